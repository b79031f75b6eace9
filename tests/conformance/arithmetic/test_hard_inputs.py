"""Inputs that break other tools, each with the right result.

| Input                                              | Right result                               |
|----------------------------------------------------|--------------------------------------------|
| A small model built and fitted again and again     | Memory is flat                             |
| `predict` called without end                       | Memory is flat                             |
| An array larger than the device                    | It streams                                 |
| One-hot windows over a long run of symbols         | The ids travel once                        |
| One-hot targets too large to hold                  | The error suggests integer targets         |
| A model too large for the device                   | Bytes needed and free, before training     |
| Masks with left padding, holes or empty rows       | All work                                   |
| `recurrent_dropout`                                | It stays in the fused operation            |
| Stateful samples that do not divide into batches   | Refused, naming sizes that work            |
| Stateful, trained at 128 and sampled at 1          | Works after a reset                        |
| Stateful with validation data or a generator       | Resets are ordered with the batches        |
| A relu LSTM whose loss becomes NaN                 | Stops there, with the last good weights    |
| NaN in the features                                | Refused, with the position                 |
| Ten labels a row for one output                    | Refused, with both shapes                  |
| Padding id -1 before an Embedding                  | Refused, pointing to `mask_zero`           |
| Lists of unequal length                            | Names two rows, suggests padding           |
| Four runs with one seed                            | One result                                 |
"""

import contextlib
import gc
import tracemalloc

import numpy as np
import pytest

import recurd
from harness import idle_ledger, wait_for_ledger
from recurd import Input, Sequential, data
from recurd._data.samples import Column
from recurd._transport.rpc import Method
from recurd.callbacks import LambdaCallback
from recurd.layers import GRU, LSTM, Dense, Dropout, Embedding
from small_models import assert_same_bits, small_data, small_model, train
from trainer_cases import batches_of


def compiled(*layers, optimizer="adam", loss="mse"):
    model = Sequential(layers)
    model.compile(optimizer, loss)
    return model


def stateful(rows):
    recurd.utils.set_random_seed(0)
    return compiled(Input(batch_shape=(rows, 5, 3)), LSTM(4, stateful=True), Dense(1))


@contextlib.contextmanager
def refused_untouched(model, message):
    before = model.get_weights()
    with pytest.raises(recurd.InvalidArgumentError, match=message):
        yield
    assert_same_bits(model.get_weights(), before)
    assert int(model.optimizer.iterations) == 0


def bytes_kept_by_each(action, times):
    def traced_after(count):
        for _ in range(count):
            action()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        warm = traced_after(times // 2)
        return (traced_after(times) - warm) / times
    finally:
        tracemalloc.stop()


def test_a_small_model_built_and_fitted_again_and_again(make_daemon):
    connection = make_daemon().start().connect()
    idle = idle_ledger(connection)

    def build_and_fit():
        # New names would go on filling a cache of a megabyte.
        first, second = LSTM(16, return_sequences=True, name="a"), LSTM(16, name="b")
        model = Sequential([Input((5, 3)), first, second, Dense(1, name="c")], name="again")
        model.compile(recurd.optimizers.Adam(name="adam"), "mse")
        model.fit(*small_data(6), verbose=0, callbacks=[recurd.callbacks.EarlyStopping("loss")])

    assert bytes_kept_by_each(build_and_fit, 24) < 2000
    wait_for_ledger(connection, idle)


def test_predict_called_without_end(connection):
    model, (x, _) = small_model(), small_data(1)
    assert bytes_kept_by_each(lambda: model.predict(x, verbose=0), 100) < 100


def test_an_array_larger_than_the_device(device, make_daemon):
    limit = ["--host-memory", "96M"] if device == "cpu" else ["--device-memory", "64M"]
    connection = make_daemon(*limit, device=device).start().connect()
    x = np.broadcast_to(np.ones(10_000), (3000, 10_000))
    model = compiled(Input((10_000,)), Dense(1))
    model.fit(x, x[:, 0], 20, verbose=0)
    status = connection.status()
    assert 4 * x.size > (status.devices[0].memory.limit_bytes or status.host_memory.limit_bytes)
    assert int(model.optimizer.iterations) == 150 and status.dataset_bytes == 0


def test_one_hot_windows_over_a_long_run_of_symbols(device, make_daemon):
    daemon = make_daemon(device=device).start()
    daemon.connect()
    ids = np.random.default_rng(0).integers(0, 359, 200_000)
    x, y = data.one_hot(data.windows(ids[:-1], 10), 359), data.one_hot(ids[10:], 359)

    def run():
        recurd.utils.set_random_seed(0)
        layers = Input((10, 359)), GRU(2), Dense(359, "softmax")
        model = compiled(*layers, loss="categorical_crossentropy")
        model.fit(x, y, steps_per_epoch=8, verbose=0)
        return model.get_weights()

    from_ids = run()
    assert [each.stat().st_size for each in (daemon.state_dir / "datasets").iterdir()] == [400_000]
    recurd.connect(daemon.address, upload=False)
    assert_same_bits(run(), from_ids)


def test_one_hot_targets_too_large_to_hold():
    ids = np.zeros((1000, 1000), np.uint8)
    with pytest.raises(recurd.ResourceExhaustedError, match=r"TiB.*integer targets"):
        np.asarray(recurd.utils.to_categorical(ids, 10**7))


def test_a_model_too_large_for_the_device(make_daemon, capsys):
    make_daemon("--host-memory", "256M").start().connect()
    bystander, reference = small_model(), small_model()
    first_half = train(bystander)
    huge = compiled(Input((5, 3)), LSTM(12_000), Dense(1))
    huge.summary()
    assert "does not fit" in capsys.readouterr().out
    with pytest.raises(recurd.ResourceExhaustedError, match=r"GiB.*MiB") as caught:
        train(huge)
    assert caught.value.needed_bytes > 4 * huge.count_params() > caught.value.available_bytes > 0
    assert first_half + train(bystander) == train(reference, 4)


def test_masks_with_left_padding_holes_or_empty_rows(device, connection):
    model = compiled(Input((None,)), Embedding(5, 3, mask_zero=True), LSTM(4))
    ids = np.array([[0, 0, 1, 2, 3], [1, 0, 2, 0, 3], [1, 2, 3, 0, 0], [0, 0, 0, 0, 0]])
    first, *_, last = model.fit(ids, np.ones((4, 4)), epochs=5, verbose=0).history["loss"]
    outputs, unpadded = model.predict(ids, verbose=0), model.predict([[1, 2, 3]], verbose=0)
    assert last < first
    np.testing.assert_allclose(outputs, [*unpadded] * 3 + [[0] * 4], atol=1e-6)


def test_recurrent_dropout(connection, monkeypatch):
    """Its speed is the benchmark's business. What makes it slow elsewhere is a loop of steps."""
    requests, once = [], Method.once
    monkeypatch.setattr(Method, "once", lambda *given: requests.append(given[1]) or once(*given))
    for length in (2, 50):
        model = compiled(Input((length, 3)), LSTM(4, recurrent_dropout=0.1), Dense(1))
        model.fit(*small_data(4, (length, 3)), verbose=0)
    short, long = (
        [node.operation for node in each.graph.nodes] for each in requests if hasattr(each, "graph")
    )
    assert short == long and long.count("lstm") == 1


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (500, {}, "500 training samples .* batches of 16. Use 496 or 512 .* batches of 10"),
        (10, {}, "10 training samples .* batches of 16. Use 16 "),
        (40, {"validation_split": 0.2}, "8 validation samples .* batches of 16. Use 16 "),
        (32, {"validation_data": small_data(20)}, "20 validation samples .* Use 16 or 32 "),
    ],
)
def test_stateful_samples_that_do_not_divide_into_batches(count, options, message, connection):
    model = stateful(16)
    with refused_untouched(model, message):
        model.fit(*small_data(count), **options)


def test_stateful_trained_at_128_and_sampled_at_1(device, connection):
    model, (x, y) = stateful(128), small_data(256)
    model.fit(x, y, shuffle=False, verbose=0)
    with pytest.raises(recurd.Error, match="reset_states"):
        model.predict(x[:1], verbose=0)
    model.reset_states()
    sampled = [model.predict(row, verbose=0) for row in (x[:1], x[128:129])]
    model.reset_states()
    np.testing.assert_allclose(np.vstack(sampled), model.predict(x, verbose=0)[::128], atol=1e-6)


@pytest.mark.parametrize("source", ["validation data", "generator"])
def test_stateful_with_validation_data_or_a_generator(source, device, connection):
    model, reference, (x, y) = stateful(4), stateful(4), small_data()
    expected = []
    for _ in range(3):
        reference.fit(x, y, shuffle=False, verbose=0)
        reference.reset_states()
        expected.append(reference.evaluate(x[:8], y[:8], verbose=0))
        reference.reset_states()

    def batches():
        for _ in range(3):
            yield from batches_of(x, y)
            model.reset_states()

    def reset(*_):
        model.reset_states()

    if source == "generator":
        model.fit(batches(), verbose=0)
    else:
        callback = LambdaCallback(on_test_begin=reset, on_epoch_end=reset)
        history = model.fit(x, y, 4, 3, 0, [callback], 0, (x[:8], y[:8]), shuffle=False)
        assert history.history["val_loss"] == expected
    assert_same_bits(model.get_weights(), reference.get_weights())


def test_a_relu_lstm_whose_loss_becomes_nan(device, connection):
    def build():
        recurd.utils.set_random_seed(0)
        layers = Input((30, 1)), LSTM(8, "relu"), Dense(1)
        return compiled(*layers, optimizer=recurd.optimizers.SGD(0.05))

    x, y = np.ones((4, 30, 1)), np.full(4, 30)
    model, reference = build(), build()
    with pytest.raises(recurd.NonFiniteError) as caught:
        model.fit(x, y, epochs=100, verbose=0)
    step = caught.value.step
    assert step > 1 and f"step {step}" in str(caught.value)
    assert np.isfinite(reference.fit(x, y, epochs=step - 1, verbose=0).history["loss"]).all()
    assert model.history.history == reference.history.history
    assert_same_bits(model.get_weights(), reference.get_weights())


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e39])
def test_nan_in_the_features(bad, device, connection):
    model, reference, (x, y) = small_model(), small_model(), small_data(30_000)
    x = x.astype(np.float64)
    x[29_990, 2, 1] = bad
    with pytest.raises(recurd.InvalidArgumentError, match=rf"x\[29990, 2, 1\] is {str(bad)[:2]}"):
        model.fit(x, y, 1000, shuffle=False, verbose=0)
    reference.fit(x[:29_000], y[:29_000], 1000, verbose=0, shuffle=False)
    assert int(model.optimizer.iterations) == 29
    assert_same_bits(model.get_weights(), reference.get_weights())


def test_ten_labels_a_row_for_one_output(connection):
    model = small_model()
    with refused_untouched(model, r"shape \(24, 1\) need .* have shape \(24, 10\)"):
        model.fit(small_data()[0], np.ones((24, 10)))


def test_padding_id_minus_1_before_an_embedding(device, connection, monkeypatch):
    model = compiled(Input((3,)), Embedding(9, 2), GRU(1))
    ids = np.ones((100, 3), int)
    ids[98, 2] = -1
    for call in (lambda: model.fit(ids, ids[:, 0], 2), lambda: model.predict(ids)):
        with refused_untouched(model, r"x\[98, 2\] is -1.*mask_zero"):
            call()
    # The daemon does not rely on the client for this.
    monkeypatch.setattr(Column, "check", lambda column: None)
    with refused_untouched(model, r"-1 at \[98, 2\].*mask_zero"):
        model.fit(ids, ids[:, 0], 100, shuffle=False, verbose=0)


@pytest.mark.parametrize("rows", [3, 61_000])
@pytest.mark.parametrize("container", [list, lambda rows: np.array(rows, object)])
def test_lists_of_unequal_length(rows, container, connection):
    model, x = compiled(Input((2,)), Dense(1)), container([[1, 2]] * rows + [[3]])
    with refused_untouched(model, rf"x\[0\] has length 2, but x\[{rows}\] has length 1. Pad"):
        model.fit(x, np.ones(rows + 1))


def test_four_runs_with_one_seed(device, connection):
    def run():
        recurd.utils.set_random_seed(5)
        layers = (
            Embedding(9, 4),
            Dropout(0.3),
            LSTM(4, dropout=0.2, recurrent_dropout=0.2),
            Dense(1),
        )
        model = compiled(*layers)
        ids = np.random.randint(0, 9, (50, 6))
        history = model.fit(ids, ids[:, 0], 8, 2, 0, validation_split=0.2).history
        return history, [each.tobytes() for each in model.get_weights()]

    assert [run() for _ in range(3)] == [run()] * 3
