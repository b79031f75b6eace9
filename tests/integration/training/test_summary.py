"""summary shows the memory that training will need."""

import re

import numpy as np

import recurd
from harness import ledger
from recurd import Input, Sequential
from recurd._sizes import size_text
from recurd.callbacks import LambdaCallback
from recurd.layers import LSTM, Dense
from small_models import small_model


def summary(model, **options):
    lines = []
    model.summary(print_fn=lines.append, **options)
    return "\n".join(lines)


def free_length_model():
    model = Sequential([Input((None, 3)), LSTM(64, return_sequences=True), Dense(5)])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def test_the_estimate_is_what_a_fit_then_takes(device, make_daemon):
    connection, model, taken = make_daemon(device=device).start().connect(), free_length_model(), {}
    text = summary(model, batch_size=8, timesteps=30)
    assert "for batches of 8 with 30 steps" in text and connection.status().workspaces == 0
    look = LambdaCallback(on_epoch_end=lambda *_: taken.update(ledger(connection)))
    model.fit(np.ones((8, 30, 3)), np.ones((8, 30)), verbose=0, callbacks=[look])
    side, name = ("host", "cpu") if device == "cpu" else ("device", "cuda:0")
    [line] = re.findall(rf".* on {name} \(.*", text)
    for use in ("variables", "activations"):
        assert f"{use} {size_text(taken[side, use])}" in line


def test_it_says_when_batches_will_be_split(make_daemon):
    make_daemon("--host-memory", "128M").start().connect()
    assert "split" not in summary(free_length_model())
    assert re.search(r"split into \d+ parts", summary(free_length_model(), timesteps=4000))


def test_without_a_daemon_the_table_is_still_printed(monkeypatch, tmp_path):
    monkeypatch.setenv("RECURD_BINARY", str(tmp_path / "absent"))
    assert re.search(r"Total params.*memory: unknown. RECURD_BINARY", summary(small_model()), re.S)


def test_it_leaves_the_model_as_it_was(connection):
    start = Input((2,))
    model = recurd.Model(start, [Dense(1, name=name)(start) for name in "ab"])
    model.compile("adam", {"a": "mse", "b": "mae"}, metrics={"a": "mae"})
    assert "for batches of 32:" in summary(model) and not model.optimizer.built
    y = {"a": np.ones((4, 1)), "b": np.ones((4, 1))}
    assert "a_mae" in model.fit(np.ones((4, 2)), y, verbose=0).history


def test_a_subclass_has_the_shapes_of_its_first_data(connection):
    class Reader(recurd.Model):
        def __init__(self):
            super().__init__()
            self.read = LSTM(2)

        def call(self, x):
            return self.read(x)

    model = Reader()
    model(np.ones((1, 5, 3)))
    assert "compile the model" in summary(model)
    model.compile("sgd", "mse")
    assert "for batches of 7:" in summary(model, batch_size=7)
