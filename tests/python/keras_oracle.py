"""Runs keras_cases.py on Keras 3 with TensorFlow, and stores what went in and what came out.

python tests/python/keras_oracle.py OUT.npz
"""

import argparse
import logging
import os

import numpy as np

from keras_cases import CASES, build, exercise, make_data


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", metavar="OUT.npz")
    out = parser.parse_args().out

    # Keras on JAX silently drops the state of stateful layers, and a GPU would round to TF32.
    os.environ.update(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="2")
    import keras

    logging.getLogger("tensorflow").setLevel(logging.ERROR)  # It warns of each new model's tracing.
    assert keras.__version__.startswith("3."), keras.__version__
    stored = {}
    for name, case in CASES.items():
        keras.utils.set_random_seed(1)
        model = build(keras, case)
        x, y = make_data(case, model.output_shape)
        values = {"x": x, "y": y}
        values.update({f"initial/{i}": each for i, each in enumerate(model.get_weights())})
        values.update(exercise(model, case, x, y))
        stored.update({f"{name}/{key}": value for key, value in values.items()})
    np.savez_compressed(out, **stored)


if __name__ == "__main__":
    main()
