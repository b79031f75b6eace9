"""One Ctrl-C ends any call, even while the worker is held up."""

import os
import select
import signal
import time

import pytest

from harness import start_python

PROGRAM = """
import sys, numpy as np, recurd

def make():
    model = recurd.Sequential([recurd.Input((3,)), recurd.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model

model, x = make(), np.ones((8, 3), "float32")
y = x[:, :1]
model.fit(x, y, verbose=0)
before = model.predict_on_batch(x)
print(flush=True)
sys.stdin.readline()
try:
    print(flush=True)
    eval(sys.argv[1])
except KeyboardInterrupt:
    print("interrupted", flush=True)
sys.stdin.readline()
model.fit(x, y, verbose=0)
print(np.abs(model.predict_on_batch(x) - y).max() < np.abs(before - y).max())
"""
CALLS = [
    "model.predict_on_batch(x)",
    "model.predict(x, batch_size=2, verbose=0)",
    "model.fit(x, y, verbose=0)",
    "model.train_on_batch(x, y)",
    "model.evaluate(x, y, verbose=0)",
    "model.get_weights()",
    "model.summary(print_fn=len)",
    "model.submit(x, y, name='a', verbose=0)",
    "make().predict_on_batch(x)",
]


@pytest.mark.parametrize(
    "call, shares_memory",
    [*((each, "0") for each in CALLS), ("model.fit(x, y, verbose=0)", "1"), (CALLS[0], "1")],
)
def test_one_interrupt_is_enough_and_the_model_goes_on(call, shares_memory, make_daemon):
    daemon = make_daemon().start()
    client = start_python(
        PROGRAM, call, RECURD_ADDRESS=daemon.address, RECURD_SHARED_MEMORY=shares_memory
    )
    client.stdout.readline()
    worker = daemon.connect().status().devices[0].worker_pid
    os.kill(worker, signal.SIGSTOP)
    try:
        print(file=client.stdin, flush=True)
        client.stdout.readline()
        time.sleep(0.5)
        client.send_signal(signal.SIGINT)
        is_prompt = bool(select.select([client.stdout], [], [], 3)[0])
    finally:
        os.kill(worker, signal.SIGCONT)
    assert client.communicate("\n") == ("interrupted\nTrue\n", "")
    assert is_prompt
