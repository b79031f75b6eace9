"""One user's program, which takes all that it can of one thing. Its argument names the thing.

It prints a line once it has, and ends when its input does.
"""

import os
import sys
import threading

import grpc

import recurd
from lab import ENDLESS_EPOCHS
from recurd.layers import LSTM, Dense
from small_models import small_data
from wire import Wire, declaration

FITS, JOBS, MOST_WORKSPACES = 20, 70, 4096
DATA = small_data(64)


def lstm_model(units):
    model = recurd.Sequential([recurd.Input((5, 3)), LSTM(units), Dense(1)])
    model.compile("adam", "mse")
    return model


def start_fits(units):
    def fit(model):
        try:
            model.fit(*DATA, batch_size=4, epochs=ENDLESS_EPOCHS, verbose=0)
        finally:
            os._exit(1)

    for model in [lstm_model(units) for _ in range(FITS)]:
        threading.Thread(target=fit, args=[model], daemon=True).start()


def submit_jobs(units, count):
    for number in range(count):
        lstm_model(units).submit(
            *DATA, name=f"job-{number}", batch_size=4, epochs=ENDLESS_EPOCHS, verbose=0
        )


def make_idle_models(count, elements):
    wire = Wire(os.environ["RECURD_ADDRESS"], token=os.environ["RECURD_TOKEN"])
    for _ in range(count):
        try:
            wire.workspace(declaration("weights", [elements]))
        except grpc.RpcError as error:
            assert f"{MOST_WORKSPACES} workspaces in memory" in error.details()


FLOODS = {
    "small fits": lambda: start_fits(8),
    "large fits": lambda: start_fits(350),
    "small jobs": lambda: submit_jobs(8, JOBS),
    "large jobs": lambda: submit_jobs(350, 30),
    "small models": lambda: make_idle_models(MOST_WORKSPACES, 1),
    "large models": lambda: make_idle_models(60, 5_000_000),
}

if __name__ == "__main__":
    FLOODS[sys.argv[1]]()
    print("flooding", flush=True)
    sys.stdin.read()
    os._exit(0)
