"""What the TensorBoard callback writes, which in Keras is TensorFlow's work."""

import struct
import tempfile
from pathlib import Path

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from keras_programs import compiled, set_weights

ROWS = 22
X, Y = np.random.default_rng(0).standard_normal((2, ROWS, 3), np.float32)


def small_model(keras):
    model = set_weights(keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)]))
    return compiled(keras, model, keras.optimizers.SGD(0.1), loss="mse")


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


PROGRAMS = {"tensorboard": tensorboard_program}
