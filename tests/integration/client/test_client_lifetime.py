"""The client among threads, across a fork, and as the interpreter exits."""

import gc
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recurd
from harness import TIMEOUT_SECONDS, start_python, wait_until
from recurd._transport import garbage
from small_models import assert_same_bits, small_data, small_model, train

PRELUDE = """
import atexit, multiprocessing, os, sys, threading, time, recurd
from small_models import assert_trains, small_data, small_model, train
"""


def run(source, daemon):
    """Gives what the program printed. It must end well, and complain of nothing."""
    address = daemon.address if daemon else ""
    path = os.pathsep.join(sys.path)
    process = start_python(PRELUDE + source, RECURD_ADDRESS=address, PYTHONPATH=path)
    try:
        printed, said = process.communicate(timeout=TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == 0, said
    assert [line for line in said.splitlines() if not line.startswith("recurd: ")] == [], said
    return printed


def test_threads_train_models_of_their_own(connection):
    alone, together = ([small_model(seed) for seed in range(8)] for _ in range(2))
    expected = [train(model, 5) for model in alone]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(list(pool.map(train, together, [5] * 8)), expected, rtol=1e-6)
    for first, second in zip(alone, together, strict=True):
        assert_same_bits(first.get_weights(), second.get_weights())


def test_threads_share_a_model_from_its_first_use(connection):
    x, y = small_data(64)
    reference, model = small_model(), small_model()
    calls = [
        lambda model, n: model.predict(x[:n], verbose=0),
        lambda model, n: model.predict_on_batch(x[:n]),
        lambda model, n: model(x[:n]),
        lambda model, n: model.evaluate(x[:n], y[:n], verbose=0),
        lambda model, n: model.get_weights()[0],
    ]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda n: calls[n % 5](model, n), range(1, 61)))
    for n, result in enumerate(found, 1):
        np.testing.assert_array_equal(result, calls[n % 5](reference, n))


def test_threads_that_train_one_model_lose_no_step(connection):
    model, (x, y) = small_model(), small_data(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: model.train_on_batch(x, y), range(40)))
    assert int(model.optimizer.iterations.numpy()) == 40


@pytest.mark.parametrize("is_private", [False, True])
def test_a_forked_child_is_told_what_to_do_and_harms_nothing(is_private, daemon):
    source = """
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
model = small_model()
first = train(model)
if not os.fork():
    for attempt in (lambda: train(model), assert_trains, lambda: recurd.connect()):
        try:
            attempt()
        except recurd.Error as error:
            print("spawn" in error.remedy, flush=True)
    del model
    sys.exit(0)
assert os.wait()[1] == 0
assert train(model)[-1] < first[0]
"""
    assert run(source, None if is_private else daemon).split() == ["True"] * 3


def test_children_that_are_forked_before_any_connection_can_train(daemon):
    source = """
def losses(seed):
    return train(small_model(seed))
with multiprocessing.get_context("fork").Pool(2) as pool:
    found = pool.map(losses, range(4))
print(found == [losses(seed) for seed in range(4)])
"""
    assert run(source, daemon) == "True\n"


ENDINGS = {
    "a thread is in a fit": """
model, started = small_model(), threading.Event()
tell = recurd.callbacks.LambdaCallback(on_epoch_end=lambda *_: started.set())
def fit():
    try:
        model.fit(*small_data(), epochs=10**6, verbose=0, callbacks=[tell])
    except recurd.Error:
        pass
    except Exception:
        # optree forgets its types as the interpreter exits, and then any code of Keras's may fail.
        assert recurd.tree.flatten([1]) != [1]
threading.Thread(target=fit, daemon=True).start()
started.wait()
""",
    "a callback exits": """
leave = recurd.callbacks.LambdaCallback(on_train_batch_end=lambda *_: sys.exit(0))
small_model().fit(*small_data(), batch_size=1, verbose=0, callbacks=[leave])
""",
    "predictions are unread": """
batches = small_model().predict_batches(small_data(4096)[0])
next(batches)
""",
    "a tape is open": """
model, tape = small_model(), recurd.GradientTape()
tape.__enter__()
print(end="" if model(small_data()[0]).numpy().size else "empty")
""",
    "a handler uses the model": """
model = small_model()
train(model)
atexit.register(lambda: model.get_weights())
""",
}


@pytest.mark.parametrize("is_private", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_ends_quietly_and_leaves_nothing(ending, is_private, make_daemon):
    daemon = None if is_private else make_daemon().start()
    assert run(ENDINGS[ending], daemon) == ""
    if daemon:
        connection = daemon.connect()
        wait_until(lambda: connection.status().workspaces == 0, "its models are gone")
        assert not list((daemon.state_dir / "workspaces").iterdir())


@pytest.fixture
def without_automatic_collections(monkeypatch):
    # In a process as large as pytest's, the client's own would be a minute apart.
    monkeypatch.setattr(garbage, "_SHARE_OF_TIME", 0.5)
    monkeypatch.setattr(garbage, "_due_at", 0.0)
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    yield
    gc.set_threshold(*thresholds)


def test_a_dropped_model_goes_while_the_program_idles(make_daemon, without_automatic_collections):
    connection, model = make_daemon("--lease", "1s").start().connect(), small_model()
    train(model)
    assert connection.status().workspaces == 1
    del model
    wait_until(lambda: connection.status().workspaces == 0, "it is deleted")


def test_a_dropped_model_goes_before_a_large_one_comes(make_daemon, without_automatic_collections):
    connection = make_daemon("--host-memory", "512M").start().connect()
    garbage._due_at = math.inf
    before = connection.status().workspaces
    for _ in range(3):
        model = recurd.Sequential([recurd.layers.Embedding(1 << 16, 32)])
        model.predict_on_batch(np.zeros((1, 1), int))
        assert connection.status().workspaces <= before + 1


def test_no_garbage_is_collected_for_a_model_that_has_room(make_daemon, monkeypatch):
    make_daemon("--host-memory", "2G").start().connect()
    urgencies = []
    monkeypatch.setattr(garbage, "collect", lambda is_urgent=False: urgencies.append(is_urgent))
    for _ in range(2):
        model = recurd.Sequential([recurd.layers.Embedding(1 << 16, 32)])
        model.predict_on_batch(np.zeros((1, 1), int))
    assert urgencies
    assert not any(urgencies)
