"""Programs that use recurd as its users do. Each runs as a trial.Program."""

import ctypes
import gc
import hashlib
import json
import os
import sys
import traceback
from pathlib import Path

import numpy as np

import recurd
from program import BUSY, end_with_parent, is_resumed
from recurd.layers import Dense
from small_models import model_with_all_kinds_of_state, small_data, small_model, train

FEATURES = 1024
ROW_BYTES = 4 * FEATURES
BATCH_ROWS = 64
# Beginning a connection can take long on a machine that runs hundreds of clients.
CONNECT_SECONDS = 240


def connect(address):
    return recurd.connect(address, timeout=CONNECT_SECONDS)


def linear_model(outputs=1):
    """So little arithmetic that moving the data is all the work."""
    recurd.utils.set_random_seed(0)
    model = recurd.Sequential([recurd.Input((FEATURES,)), Dense(outputs)])
    model.compile(recurd.optimizers.Adam(0.003), "mse")
    return model


def learnable(rows, seed=0):
    x = np.random.default_rng(seed).random((rows, FEATURES), np.float32) - np.float32(0.5)
    return x, x[:, :1].copy()


def stored_learnable(directory, size_bytes):
    """The same as a memory map. Its blocks are turns of one block, which is quick to make."""
    block, targets = learnable(2048)[0], []
    with Path(directory, "x").open("wb") as file:
        for number in range(size_bytes // block.nbytes):
            turned = np.roll(block, number, axis=1)
            turned.tofile(file)
            targets.append(turned[:, :1].copy())
    return np.memmap(file.name, np.float32, "r").reshape(-1, FEATURES), np.concatenate(targets)


def losses_around(model, fit):
    """The loss on unseen data, before and after."""
    x, y = learnable(256, seed=999)
    before = model.evaluate(x, y, verbose=0)
    fit()
    return [before, model.evaluate(x, y, verbose=0)]


def ordinary_job(address):
    with connect(address):
        model = model_with_all_kinds_of_state()
        losses = train(model, epochs=3)
        weights = b"".join(each.tobytes() for each in model.get_weights())
    assert losses[-1] < losses[0]
    yield {"losses": losses, "weights": hashlib.sha256(weights).hexdigest()}


def fit_a_generator(address, size_bytes):
    connect(address)
    model, (x, y), given_bytes = linear_model(), learnable(128 * BATCH_ROWS), 0

    def batches():
        nonlocal given_bytes
        while given_bytes < size_bytes:
            at = given_bytes // ROW_BYTES % len(x)
            given_bytes += BATCH_ROWS * ROW_BYTES
            yield x[at : at + BATCH_ROWS].copy(), y[at : at + BATCH_ROWS].copy()

    losses = losses_around(model, lambda: model.fit(batches(), verbose=0))
    yield {"losses": losses, "bytes": given_bytes}


def fit_an_upload(address, directory, size_bytes):
    connection = connect(address)
    model, (x, y), stored = linear_model(), stored_learnable(directory, size_bytes), []
    watcher = recurd.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: stored.append(connection.status().dataset_bytes)
    )
    options = {"epochs": 2, "shuffle": True, "callbacks": [watcher], "verbose": 0}
    losses = losses_around(model, lambda: model.fit(x, y, BATCH_ROWS, **options))
    os.unlink(x.filename)
    yield {"losses": losses, "bytes": max(stored)}


def keep_models(address, count):
    """Each is trained, and with Adam's slots takes 12 MiB. Yields whether the first is intact."""
    connect(address)
    models, x = [], learnable(1)[0]
    for _ in range(count):
        models.append(linear_model(outputs=FEATURES))
        models[-1].fit(x, x, verbose=0)
    yield np.array_equal(*(each.predict(x, verbose=0) for each in (models[0], models[-1])))


def _send_flat_out(address, size_bytes):
    with connect(address):
        x, y = (np.broadcast_to(a, (size_bytes // ROW_BYTES, a.shape[1])) for a in learnable(1))
        history = linear_model().fit(x, y, batch_size=120, shuffle=False, verbose=0)
    return history.history["loss"][0]


def _fork(work, gate, results):
    """gRPC has not been started in this process, so its children can use it."""
    if os.fork():
        return
    try:
        end_with_parent()
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115 (each would say that it waits)
        os.read(gate, 1)
        outcome = work()
    except BaseException:
        outcome = traceback.format_exc()[-1500:]
    os.write(results, json.dumps(outcome).encode() + b"\n")
    os._exit(0)


def crowd(address, clients, size_bytes):
    """Each client is a process. Yields as they set off together, and then their losses."""
    gate, opener = os.pipe()
    collector, results = os.pipe()
    for _ in range(clients):
        _fork(lambda: _send_flat_out(address, size_bytes), gate, results)
    os.close(results)
    os.write(opener, bytes(clients))
    yield BUSY
    with open(collector) as lines:
        yield [json.loads(line) for line in lines]


def hundred_gigabyte_model(address):
    connect(address)

    def refusal():
        model = recurd.Sequential([recurd.Input((32000,)), *(Dense(32000) for _ in range(25))])
        try:
            model.predict(np.zeros((1, 32000), np.float32), verbose=0)
        except recurd.ResourceExhaustedError as error:
            assert error.needed_bytes > 100e9, error
            return "RESOURCE_EXHAUSTED"
        return "OK"

    outcomes = {refusal()}
    yield BUSY
    while not is_resumed():
        outcomes.add(refusal())
    yield sorted(outcomes)


def repeat(address, kind, count):
    """Yields after a tenth as many to warm up, and again after `count` more."""
    connection = connect(address)
    model, (x, y) = small_model(), small_data(1000)

    def fit_steps(times):
        model.fit(x, y, batch_size=1, epochs=times // len(x), verbose=0)

    def single_steps(times):
        for _ in range(times):
            model.train_on_batch(x[:2], y[:2])

    def predictions(times):
        for _ in range(times):
            model.predict(x[:2], verbose=0)

    def models(times):
        for seed in range(times):
            small_model(seed).train_on_batch(x[:2], y[:2])
            # How many wait for the collector depends on the time, and they are no leak.
            if seed % 10 == 9:
                gc.collect()

    work = {each.__name__: each for each in (fit_steps, single_steps, predictions, models)}[kind]
    # What the imports have freed would otherwise absorb the first megabytes of a leak.
    ctypes.CDLL(None).malloc_trim(0)
    for times in (count // 10, count):
        work(times)
        connection.leases.wait_for_deletions()
        yield connection.status().workspaces
