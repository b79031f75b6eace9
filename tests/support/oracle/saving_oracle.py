"""Keras's side of test_saving_with_keras.py, in one process.

python tests/support/oracle/saving_oracle.py DIRECTORY [CASE...]

It opens the files in DIRECTORY/recurd/CASE and writes its own in DIRECTORY/keras/CASE. What it
found, or the traceback of a failure, goes to DIRECTORY/results.pickle.
"""

import pickle
import sys
import traceback
import warnings
from functools import partial
from pathlib import Path

import saved_models
from keras_oracle import import_keras
from keras_programs import dense_gradients
from saved_models import CASES, FORMATS, our_files, predictions, training


def prepared(keras, model):
    dense_gradients(keras, model.optimizer)
    return model


def outcome(keras, model, x, resumes):
    found = {"predictions": predictions(model, x)}
    if resumes:
        found["training"] = training(prepared(keras, model), x)
    return found


def opened(keras, name, path):
    is_old = path.name not in FORMATS[:2]
    whole = "weights" not in path.name and (not is_old or CASES[name](keras).is_whole_in_h5)
    model, x = saved_models.read(keras, name, path, whole)
    # Keras restores no optimizer from the older format, and the newer two store it alike.
    resumes = path.name == "model.keras" or (name, path.name) == ("stack", "model.weights.h5")
    return outcome(keras, model, x, resumes)


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception:
        return traceback.format_exc()


def main():
    directory, names = Path(sys.argv[1]), sys.argv[2:]
    keras = import_keras()
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)  # Tracing so many models would take minutes.
    warnings.simplefilter("ignore")
    results = {}
    for name in names:
        keras.utils.set_random_seed(1)
        own = directory / "keras" / name
        own.mkdir(parents=True)
        prepare = partial(prepared, keras)
        results[name, "wrote"] = attempt(saved_models.write, keras, name, own, prepare)
        for file in our_files(name):
            results[name, file] = attempt(opened, keras, name, directory / "recurd" / name / file)
    (directory / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
