"""Programs about fit and its callbacks, which must give the same on Keras as on recurd.

Each takes the `keras` module, or `recurd`, and returns a dict of arrays and text.
"""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np

from keras_programs import compiled, set_weights

PROGRAMS = {}


def program(function):
    def quietly(keras):
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            return function(keras)

    PROGRAMS[function.__name__] = quietly
    return function


def regression(keras):
    model = set_weights(keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]))
    compiled(keras, model, keras.optimizers.Adam(0.05), loss="mse", metrics=["mae"])
    x = np.random.default_rng(0).standard_normal((22, 3), np.float32)
    return model, x, x[:, :1] - x[:, 1:2]


def batches_of(x, y, size=4):
    return [(x[at : at + size], y[at : at + size]) for at in range(0, len(x), size)]


def results(model, history):
    values = {name: np.array(each) for name, each in history.history.items()}
    weights = {f"weight {index}": each for index, each in enumerate(model.get_weights())}
    return {"epochs": np.array(history.epoch), **values, **weights}


@program
def order_of_hooks(keras):
    model, x, y = regression(keras)
    calls, losses, callback = [], [], keras.callbacks.Callback()

    def record(hook):
        def hooked(*arguments, logs=None):
            logs = logs or (arguments[-1] if arguments and isinstance(arguments[-1], dict) else {})
            numbers = [each for each in arguments if isinstance(each, int)]
            calls.append(f"{hook} {numbers} {sorted(logs)}")
            losses.append(float(logs.get("loss", 0)))

        return hooked

    for hook in dir(callback):
        if hook.startswith("on_") and not hook.startswith("on_batch"):
            setattr(callback, hook, record(hook))
    # Keras calls hooks on other threads unless it is told that they may stop training.
    callback.async_safe = False
    model.fit(x, y, 8, 3, 0, [callback], 0.25, None, False, initial_epoch=1, validation_freq=3)
    params = str(sorted(callback.params.items()))
    model.evaluate(x, y, 16, 0, callbacks=[callback])
    model.predict(x, 16, 0, None, [callback])
    return {"calls": "\n".join(calls), "losses": np.array(losses), "params": params}


@program
def steps_of_arrays(keras):
    model, x, y = regression(keras)
    options = {"validation_data": (x, y), "validation_steps": 2, "validation_batch_size": 3}
    history = model.fit(x, y, 4, 5, 0, shuffle=False, steps_per_epoch=4, **options)
    scores = model.evaluate(x, y, 4, 0, None, 2)
    return results(model, history) | {
        "scores": np.array(scores),
        "outputs": model.predict(x, 4, 0, 3),
    }


@program
def steps_of_a_data_set(keras):
    model, x, y = regression(keras)
    batches, events = batches_of(x, y), []

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return len(batches)

        def __getitem__(self, index):
            return batches[index]

        def on_epoch_end(self):
            events.append(int(np.asarray(model.optimizer.iterations)))

    options = {"validation_data": (x, y), "validation_freq": [1, 3], "shuffle": False}
    history = model.fit(Batches(), epochs=3, verbose=0, **options)
    return results(model, history) | {"ends": np.unique([0, *events])}


@program
def stopping_within_an_epoch(keras):
    model, x, y = regression(keras)

    class Stop(keras.callbacks.Callback):
        def on_batch_end(self, batch, logs=None):
            self.model.optimizer.learning_rate = 0.01 * (batch + 1)
            self.model.stop_training = batch == 3

    history = model.fit(x, y, 4, 5, 0, [Stop()], validation_data=(x, y), shuffle=False)
    return results(model, history)


@program
def callbacks_together(keras):
    model, x, y = regression(keras)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        callbacks = [
            keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 1.5),
            keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
            keras.callbacks.CSVLogger(path, ";"),
        ]
        history = model.fit(x, y, 4, 30, 0, callbacks, 0.3, shuffle=False)
        header, *rows = path.read_text().splitlines()
    table = np.array([row.split(";") for row in rows], float)
    return results(model, history) | {"header": header, "table": table}


@program
def time_series(keras):
    series, found = np.arange(80.0).reshape(40, 2), {}
    for number, options in enumerate(
        [
            {"batch_size": 7},
            {"sequence_stride": 3, "sampling_rate": 2},
            {"start_index": 5, "end_index": 30, "sequence_stride": 2, "batch_size": None},
        ]
    ):
        batches = keras.utils.timeseries_dataset_from_array(series, -series[:33, 0], 4, **options)
        for index, (x, y) in enumerate(batches):
            found |= {f"{number} {index} x": np.asarray(x), f"{number} {index} y": np.asarray(y)}
    return found


@program
def class_weights(keras):
    found = {}
    x = np.random.default_rng(0).standard_normal((22, 3), np.float32)
    ids = x.argmax(axis=1)
    for loss, y in [("sparse_categorical", ids), ("categorical", np.eye(3)[ids])]:
        layers = [keras.Input((3,)), keras.layers.Dense(3, "softmax")]
        model = set_weights(keras.Sequential(layers))
        compiled(keras, model, loss=f"{loss}_crossentropy", weighted_metrics=["accuracy"])
        history = model.fit(x, y, 4, 2, 0, None, 0.25, None, False, {0: 3, 2: 0.5})
        found |= {f"{loss} {name}": each for name, each in results(model, history).items()}
        found[f"{loss} batch"] = np.array(model.train_on_batch(x, y, class_weight={1: 2}))
    return found


@program
def several_inputs_outputs_and_weights(keras):
    steps, extra = keras.Input((4, 2), name="steps"), keras.Input((3,), name="extra")
    sequence = keras.layers.Dense(1, name="each")(steps)
    joined = keras.layers.Concatenate()([keras.layers.Flatten()(sequence), extra])
    outputs = [sequence, keras.layers.Dense(2, name="whole")(joined)]
    model = set_weights(keras.Model([steps, extra], outputs))
    compiled(keras, model, loss=["mse", "mae"])
    rng = np.random.default_rng(0)
    x, y, weights = (
        [rng.random((10, *row), np.float32) for row in rows]
        for rows in ([(4, 2), (3,)], [(4, 1), (2,)], [(4,), ()])
    )
    history = model.fit(x, y, 4, 2, 0, None, 0, (x, y, weights), False, None, weights)
    named = {"steps": x[0], "extra": x[1]}
    scores = model.test_on_batch(named, y, weights, return_dict=True)
    predictions = model.predict(((tuple(x),) for _ in range(9)), verbose=0, steps=2)
    return results(model, history) | {
        "scores": np.array([scores[name] for name in sorted(scores)]),
        "each": predictions[0],
        "whole": model.predict_on_batch(x)[1],
    }
