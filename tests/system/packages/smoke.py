"""Uses each part of an installed client once, and prints what it ran with.

With the argument "before" or "after", TensorFlow is imported before or after recurd, and
feeds it.
"""

import importlib
import os
import pkgutil
import platform
import signal
import sys
import tempfile
import time

import numpy as np

OPTIONAL = ("IPython", "matplotlib", "onnx", "ray", "torch")
TENSORFLOW = sys.argv[1] if len(sys.argv) > 1 else None
if TENSORFLOW == "before":
    importlib.import_module("tensorflow")
recurd = importlib.import_module("recurd")


def import_everything():
    for module in pkgutil.walk_packages(recurd.__path__, "recurd."):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as failure:
            assert failure.name.partition(".")[0] in OPTIONAL, failure


def train(x, y):
    recurd.utils.set_random_seed(0)
    model = recurd.Sequential([recurd.Input((6, 1)), recurd.layers.LSTM(8), recurd.layers.Dense(1)])
    model.compile(recurd.optimizers.Adam(0.02), "mse", metrics=["mae"])
    losses = model.fit(x, y, epochs=12, validation_split=0.25, verbose=0).history["val_loss"]
    assert losses[-1] < y.var() / 10, losses
    return model


def save_and_load(model, x):
    with tempfile.TemporaryDirectory() as directory:
        for name in ("model.keras", "model.h5"):
            path = os.path.join(directory, name)
            model.save(path)
            loaded = recurd.models.load_model(path)
            np.testing.assert_array_equal(loaded.predict(x, verbose=0), model.predict(x, verbose=0))


def run_job(model, x, y):
    job = model.submit(x, y, epochs=2, name="smoke")
    job.wait(verbose=0)
    assert job.model().evaluate(x, y, verbose=0)[0] < y.var() / 10
    job.delete()


def take_gradient():
    weight = recurd.Variable(np.float32(3))
    with recurd.GradientTape() as tape:
        square = weight * weight
    assert float(tape.gradient(square, weight)) == 6


def be_refused():
    try:
        recurd.job("absent").wait()
    except recurd.NotFoundError as error:
        assert error.remedy
    else:
        raise AssertionError("there is no such job")


def predict_from_tensorflow(model, x):
    tf = importlib.import_module("tensorflow")
    batches = tf.data.Dataset.from_tensor_slices(x / 2).map(lambda row: 2 * row).batch(32)
    np.testing.assert_array_equal(model.predict(batches, verbose=0), model.predict(x, verbose=0))
    assert tf.keras.layers.LSTM is recurd.layers.LSTM
    print("tensorflow:", tf.__version__)


def files_loaded_by(*pids):
    for pid in pids:
        with open(f"/proc/{pid}/maps") as maps:
            yield from (line[line.index("/") :].strip() for line in maps if "/" in line)


def main():
    import_everything()
    connection = recurd.connect()
    x = np.random.default_rng(0).standard_normal((256, 6, 1)).astype("float32")
    y = x.mean(axis=1)
    model = train(x, y)
    if TENSORFLOW:
        predict_from_tensorflow(model, x)
    save_and_load(model, x)
    run_job(model, x, y)
    take_gradient()
    be_refused()

    status = connection.status()
    print("python:", platform.python_version())
    for name in ("grpc", "h5py", "keras", "numpy", "google.protobuf", "recurd"):
        print(f"{name}:", importlib.import_module(name).__version__)
    print("client:", recurd.__file__)
    print("daemon:", os.readlink(f"/proc/{status.pid}/exe"))
    print("private:", connection.is_private)
    print("device:", status.devices[0].name)
    loaded = set(files_loaded_by(status.pid, status.devices[0].worker_pid))
    print("loaded:", os.pathsep.join(sorted(loaded)))
    if connection.is_private:  # The job had another started, which would stay for two minutes.
        own = recurd.connect().status().pid
        os.kill(own, signal.SIGTERM)
        while os.path.exists(f"/proc/{own}/exe"):
            time.sleep(0.02)


if __name__ == "__main__":
    main()
