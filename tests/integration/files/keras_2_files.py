"""Writes keras_2_files.zip: small models as Keras 2 saves them, and what it computes with them.

Keras 2 cannot be installed beside the CPU build of TensorFlow that the tests use, so the files are
kept. To write them again, in an environment with tf-keras:

python tests/integration/files/keras_2_files.py
"""

import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).with_suffix(".zip")
STEPS, FEATURES = 3, 2


def stack(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            layers.Conv1D(3, 2, padding="same", input_shape=(STEPS, FEATURES)),
            layers.BatchNormalization(),
            layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
            layers.TimeDistributed(layers.Dense(2, kernel_regularizer="l2")),
            layers.LeakyReLU(0.1),
            layers.GRU(2, reset_after=False, implementation=1),
            layers.Dense(2, name="top/dense"),
        ]
    )


def wired(keras):
    import tensorflow as tf

    layers = keras.layers
    ids, x = keras.Input((STEPS,)), keras.Input((STEPS, FEATURES))
    inner = keras.Input((STEPS, FEATURES))
    block = keras.Model(inner, layers.Dense(FEATURES)(layers.BatchNormalization()(inner)))
    embedded = layers.Embedding(4, FEATURES, input_length=STEPS, trainable=False)(ids)
    _, *states = layers.LSTM(2, return_state=True)(block(embedded))
    decoded = layers.LSTM(2, return_sequences=True)(x, initial_state=states)
    decoded = keras.Sequential([layers.Dense(2), layers.LayerNormalization()])(decoded)
    mixed = 1 - layers.MultiHeadAttention(1, 2)(decoded, x) * 2 + x
    pooled = tf.concat([tf.reduce_mean(mixed, axis=1), mixed[:, -1]], axis=-1)
    return keras.Model([ids, x], [layers.Lambda(lambda t: t * 3, name="triple")(pooled), block(x)])


def hard_gates(keras):
    layers, hard = keras.layers, {"recurrent_activation": "hard_sigmoid"}
    first = layers.LSTM(3, return_sequences=True, input_shape=(STEPS, FEATURES), **hard)
    return keras.Sequential([first, layers.GRU(2, reset_after=False, **hard)])


def gated(keras, lstm, gru):
    first = lstm(3, return_sequences=True, input_shape=(STEPS, FEATURES))
    return keras.Sequential([first, keras.layers.Bidirectional(gru(2)), keras.layers.Dense(2)])


def small(keras):
    layers = keras.layers
    return keras.Sequential([layers.SimpleRNN(2, input_shape=(STEPS, FEATURES)), layers.Dense(2)])


def randomised(model):
    rng = np.random.default_rng(0)
    model.set_weights(
        [rng.uniform(-1, 1, each.shape) + 2 * ("variance" in each.name) for each in model.weights]
    )
    return model


def record(model, path, trains=True):
    """Saves it after some steps, with its outputs then and its weights after one more."""
    rng = np.random.default_rng(1)
    x = [rng.integers(0, 4, (4, *each.shape[1:])).astype(np.float32) for each in model.inputs]
    y = [rng.uniform(-1, 1, (4, *each.shape[1:])).astype(np.float32) for each in model.outputs]
    if trains:
        model.train_on_batch(x, y)
        model.train_on_batch(x, y)
    if not path.exists():
        model.save(path)
    outputs = model.predict_on_batch(x)
    if trains:
        model.train_on_batch(x, y)
    lists = {"x": x, "y": y, "output": outputs if len(y) > 1 else [outputs]}
    lists["weight"] = model.get_weights()
    arrays = {f"{key}/{i}": each for key, values in lists.items() for i, each in enumerate(values)}
    np.savez(f"{path}.npz", **arrays)


def write(directory):
    import tf_keras as keras
    from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM

    new, old, rate = keras.optimizers, keras.optimizers.legacy, {"learning_rate": 0.05}
    adam = {"epsilon": 1e-3, **rate}
    for name, build, optimizer in [
        ("stack.h5", stack, old.Adam(decay=0.1, **adam)),
        ("stack.keras", stack, new.Adam(**adam)),
        ("wired.h5", wired, new.Adam(amsgrad=True, **adam)),
        ("wired.keras", wired, new.SGD(clipvalue=0.1, **rate)),
        ("old_rmsprop.h5", small, old.RMSprop(**rate)),
        ("old_sgd.h5", small, old.SGD(momentum=0.9, **rate)),
        ("new_rmsprop.h5", small, new.RMSprop(momentum=0.5, **rate)),
        ("old_nadam.h5", small, old.Nadam(**adam)),
        ("hard_gates.h5", hard_gates, old.Adam(**adam)),
    ]:
        keras.backend.clear_session()
        model = randomised(build(keras))
        loss = keras.losses.Huber() if build is stack else "mse"
        model.compile(optimizer, loss, metrics=["mae"], run_eagerly=True)
        record(model, directory / name)
        if name == "wired.keras":
            model.load_weights(directory / name)
            model.save_weights(directory / "wired.weights.h5")
    (directory / "hard_gates.json").write_text(model.to_json())

    # These layers run only on a GPU, so Keras 2's own conversion of them gives the outputs.
    cudnn = randomised(gated(keras, CuDNNLSTM, CuDNNGRU))
    cudnn.save(directory / "cudnn.h5")
    cudnn.save_weights(directory / "cudnn_weights.hdf5")
    plain = gated(keras, keras.layers.LSTM, keras.layers.GRU)
    plain.load_weights(directory / "cudnn.h5")
    record(plain, directory / "cudnn.h5", trains=False)


def main():
    os.environ.update(CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="2")
    with tempfile.TemporaryDirectory() as name:
        write(Path(name))
        with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path(name).iterdir()):
                archive.write(path, path.name)


if __name__ == "__main__":
    main()
