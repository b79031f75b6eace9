"""fit, evaluate, predict and weights, from the user's side."""

import contextlib
import gc
import re
import tracemalloc

import numpy as np
import pytest

import recurd
from harness import wait_until
from recurd import Input, Sequential
from recurd.layers import GRU, LSTM, Dense, Dropout
from recurd.optimizers import Adam
from small_models import (
    assert_same_bits,
    model_with_all_kinds_of_state,
    small_data,
    small_model,
    train,
)


def linear_model(features, outputs=1, rate=0.001):
    model = Sequential([Input((features,)), Dense(outputs, use_bias=False)])
    model.compile(Adam(rate), "mse")
    return model


def test_history_and_progress(device, connection, capsys):
    model = small_model()
    model.compile("adam", "mse", metrics=["mae"])
    history = model.fit(*small_data(), 4, epochs=4, initial_epoch=2, validation_split=0.25)

    assert history is model.history
    assert history.epoch == [2, 3]
    assert list(history.history) == ["loss", "mae", "val_loss", "val_mae"]
    assert int(model.optimizer.iterations) == 2 * 5
    lines = capsys.readouterr().out.splitlines()
    assert lines[::2] == ["Epoch 3/4", "Epoch 4/4"]
    name = "cpu" if device == "cpu" else "cuda:0"
    assert re.fullmatch(rf"5/5 \[=+\] .* on {name} - loss: .* - val_mae: [\d.]+", lines[3])


def test_validation_split_takes_the_tail(connection):
    x, y = small_data()
    model = small_model()
    history = model.fit(x, y, batch_size=4, validation_split=0.25, verbose=0)
    assert history.history["val_loss"] == [model.evaluate(x[18:], y[18:], 4, verbose=0)]


def test_verbose_0_prints_nothing(connection, capsys):
    x, y = small_data()
    model = small_model()
    model.fit(x, y, epochs=2, verbose=0)
    assert model.evaluate(x, y, verbose=0, return_dict=True).keys() == {"loss"}
    model.predict(x, verbose=0)
    assert capsys.readouterr() == ("", "")


def test_one_seed_gives_one_result(device, connection):
    def run(seed):
        model = model_with_all_kinds_of_state(seed)
        model.fit(*small_data(), epochs=2, verbose=0)
        return model.get_weights()

    assert_same_bits(run(1), run(1))
    assert not np.array_equal(run(1)[0], run(2)[0])


def test_shuffling_keeps_every_sample_with_its_target(connection):
    x = np.arange(50.0)[:, None]
    model = linear_model(1, rate=0.0)
    model.set_weights([[[1.0]]])
    losses = model.fit(x, 2 * x, batch_size=8, epochs=3, verbose=0).history["loss"]
    np.testing.assert_allclose(losses, np.mean(x**2), rtol=1e-6)


def test_shuffling_changes_the_order(connection):
    shuffled, in_order = small_model(), small_model()
    shuffled.fit(*small_data(), batch_size=4, epochs=2, verbose=0)
    train(in_order)
    assert not np.array_equal(shuffled.get_weights()[0], in_order.get_weights()[0])


def test_the_learning_rate_can_be_set(connection):
    model = small_model()
    train(model)
    before = model.get_weights()
    model.optimizer.learning_rate = 0
    train(model)
    assert_same_bits(model.get_weights(), before)
    model.optimizer.learning_rate.assign(0.25)
    train(model)
    assert float(model.optimizer.learning_rate) == 0.25
    assert not np.array_equal(model.get_weights()[0], before[0])


def test_compiling_again_keeps_the_weights_and_restarts_the_optimizer(connection):
    model, fresh = small_model(), small_model(seed=1)
    train(model)
    fresh.set_weights(model.get_weights())
    # More often than a workspace has room for graphs.
    for _ in range(70):
        model.compile("adam", "mse")
        model.evaluate(*small_data(), verbose=0)
    assert train(model) == train(fresh)


def test_dropout_acts_only_in_training(device, connection):
    model = Sequential([Input((1000,)), Dropout(0.2), Dense(1, kernel_initializer="ones")])
    model.compile(Adam(0.0), "mse")
    x, y = np.ones((400, 1000)), np.full(400, 1000)
    assert model.evaluate(x, y, verbose=0) == 0
    first, second = model.fit(x, y, epochs=2, verbose=0).history["loss"]
    assert first != second
    # The variance of a sum of 1000 inputs, each kept with p = 0.8 and then divided by p.
    assert (first + second) / 2 == pytest.approx(1000 * 0.2 / 0.8, rel=0.2)


def test_a_free_time_axis_takes_any_length(device, connection):
    model = Sequential([Input((None, 3)), GRU(5, return_sequences=True), Dense(2)])
    model.compile("adam", "mse")
    for length in (4, 9):
        model.fit(small_data(6, (length, 3))[0], np.ones((6, length, 2)), verbose=0)
    x, _ = small_data(6, (11, 3))
    whole, start = model.predict(x, verbose=0), model.predict(x[:, :3], verbose=0)
    np.testing.assert_allclose(start, whole[:, :3], atol=1e-6)


def test_a_model_without_an_input_takes_its_shape_from_the_data(connection):
    model = Sequential([LSTM(3), Dense(1)])
    model.compile("adam", "mse")
    assert model.get_weights() == []
    with pytest.raises(ValueError, match="expected ndim=3"):
        model.predict(np.ones((2, 5)))
    train(model)
    assert model.input_shape == (None, 5, 3)
    assert model.predict(np.ones((2, 9, 3)), verbose=0).shape == (2, 1)
    assert_same_bits(model.layers[1].get_weights(), model.get_weights()[3:])


def test_the_default_batch_is_the_inputs_but_not_that_of_the_first_data(connection):
    declared, learnt = Sequential([Input((3,), batch_size=2), Dense(1)]), Sequential([Dense(1)])
    learnt(np.ones((2, 3)))
    assert [len(next(each.predict_batches(np.ones((40, 3))))) for each in (declared, learnt)] == [
        2,
        32,
    ]


def test_first_data_fixes_no_axis_that_the_layers_leave_free(connection):
    batches = iter([np.ones((3, 5, 7)), np.ones((2, 7, 5))])
    assert Sequential([recurd.layers.Flatten()]).predict(batches, verbose=0).shape == (5, 35)


def test_state_is_carried_until_it_is_reset(device, connection):
    model = model_with_all_kinds_of_state()
    x, _ = small_data(8)
    on_the_stream = model.predict(x, verbose=0)
    model.reset_states()
    one_by_one = [model.predict(x[:4], verbose=0), model.predict(x[4:], verbose=0)]
    np.testing.assert_array_equal(np.concatenate(one_by_one), on_the_stream)
    model.reset_states()
    assert not np.array_equal(model.predict(x[4:], verbose=0), on_the_stream[4:])


@pytest.mark.parametrize("batch_size", [7, 300, 1000])
def test_weights_batches_and_outputs_may_exceed_a_message(batch_size, device, connection):
    rng = np.random.default_rng(0)
    # Small whole numbers keep the products exact.
    x, kernel = rng.integers(-3, 4, (700, 450)), rng.integers(-3, 4, (450, 500))
    model = linear_model(450, 500)
    model.set_weights([kernel])
    np.testing.assert_array_equal(model.get_weights()[0], kernel)
    expected = x.astype(float) @ kernel
    np.testing.assert_array_equal(model.predict(x, batch_size, verbose=0), expected)
    assert model.evaluate(x, expected + 2, batch_size, verbose=0) == pytest.approx(4, rel=1e-4)


def test_more_epochs_than_a_message_has_room_for_commands(connection):
    model = linear_model(1, rate=0.01)
    history = model.fit([[1.0]] * 3, [5.0] * 3, batch_size=2, epochs=1500, verbose=0)
    assert history.epoch == list(range(1500))
    assert model.get_weights()[0].item() == pytest.approx(5, abs=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda array: array.astype(np.int8),
        lambda array: array.astype(">f8"),
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    ],
    ids=["list", "fortran", "int8", "big-endian", "strided"],
)
def test_any_layout_of_array_gives_the_same_result(convert, connection):
    x, y = (np.round(4 * each) + 0 for each in small_data())

    def run(x, y):
        return small_model().fit(x, y, batch_size=5, verbose=0).history

    assert run(convert(x), convert(y)) == run(x, y)


def test_a_large_array_is_never_copied_whole(connection):
    x = np.broadcast_to(np.ones(1000), (20_000, 1000))
    model = linear_model(1000)
    tracemalloc.start()
    try:
        model.fit(x, x[:, 0], batch_size=100, verbose=0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 20


def test_a_dropped_model_is_deleted_even_after_it_has_failed(make_daemon):
    connection, model = make_daemon().start().connect(), small_model()
    train(model)
    with contextlib.suppress(recurd.NonFiniteError):
        model.fit(small_data()[0], np.full(24, 1e30), verbose=0)
    assert connection.status().workspaces == 1
    del model
    gc.collect()
    wait_until(lambda: connection.status().workspaces == 0, "the model is deleted")


def test_a_closed_connection_says_so(connection):
    model = small_model()
    train(model)
    connection.close()
    with pytest.raises(recurd.FailedPreconditionError, match="was closed"):
        train(model)
