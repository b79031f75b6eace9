"""Callbacks in programs that run unchanged on Keras and on recurd."""

import csv
import json
import struct
import tempfile
from pathlib import Path

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from keras_programs import compiled, set_weights

ROWS = 22
X, Y = np.random.default_rng(0).standard_normal((2, ROWS, 3), np.float32)
SCORES = [0.5, 0.6, 0.604, 0.55, 0.7, 0.69, 0.705, 0.6, 0.65, 0.9]


def small_model(keras):
    model = set_weights(keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)]))
    return compiled(keras, model, keras.optimizers.SGD(0.1), loss="mse")


def steering_program(keras):
    """A scripted score rises, stalls, rises again, and stalls for good."""
    callbacks, saved = keras.callbacks, []
    model = small_model(keras)
    model.save_weights = lambda path, **options: saved.append(Path(path).name)
    script = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(s=SCORES[epoch]))
    watch = {"monitor": "s", "mode": "max"}
    with tempfile.TemporaryDirectory() as directory:
        pattern, table = (
            f"{directory}/{{epoch:02}}-{{s:.2f}}.weights.h5",
            Path(directory, "log.csv"),
        )
        chosen = [
            script,
            callbacks.ModelCheckpoint(
                pattern, save_best_only=True, save_weights_only=True, **watch
            ),
            callbacks.ReduceLROnPlateau(factor=0.5, patience=1, cooldown=2, min_lr=0.02, **watch),
            callbacks.EarlyStopping(min_delta=0.01, patience=3, restore_best_weights=True, **watch),
            callbacks.CSVLogger(table),
            callbacks.TerminateOnNaN(),
        ]
        history = model.fit(X, Y, ROWS, len(SCORES), 0, chosen, shuffle=False)
        header, *rows = csv.reader(table.read_text().splitlines())
    assert isinstance(history, callbacks.History)
    listener = callbacks.LambdaCallback(on_epoch_end=lambda *arguments: saved.append(arguments))
    callbacks.CallbackList([listener], model=model).on_epoch_end(7, {"loss": 1.5})
    return {name: np.array(values) for name, values in history.history.items()} | {
        "names": json.dumps([saved, header, history.epoch]),
        "table": np.array([row[:4] for row in rows], float),
        "weights": model.get_weights()[0],
    }


def fields(message):
    return {each.field_number: each.data for each in UnknownFieldSet(Empty.FromString(message))}


def scalars_in(log_dir):
    """By run, tag and step. It needs no TensorBoard, which a machine with a card may lack."""
    found = {}
    for path in Path(log_dir).glob("*/events.out.tfevents.*"):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack_from("<Q", data)
            event, data = fields(data[12 : 12 + length]), data[16 + length :]
            if 5 in event:
                entry = fields(fields(event[5])[1])
                # TensorFlow wraps the number in a tensor.
                bits = fields(entry[8])[4] if 8 in entry else struct.pack("<I", entry[2])
                key = f"{path.parent.name}/{entry[1].decode()}/{event.get(2, 0)}"
                found[key] = np.frombuffer(bits, "<f4")
    return found


def tensorboard_program(keras):
    with tempfile.TemporaryDirectory() as directory:
        board = keras.callbacks.TensorBoard(directory, write_graph=False, update_freq=2)
        small_model(keras).fit(X, Y, 11, 3, 0, [board], validation_data=(Y, X), shuffle=False)
        return scalars_in(directory)


PROGRAMS = {"steering": steering_program, "tensorboard": tensorboard_program}
