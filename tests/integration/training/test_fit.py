"""Generators, callbacks and old spellings."""

import csv
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
import pytest

import recurd
from harness import TIMEOUT_SECONDS
from recurd._transport.link_commands import LinkCommand
from recurd._transport.links import Link
from recurd._transport.rpc import Method
from recurd._transport.stream import Stream
from recurd._transport.train_call import TrainCall
from recurd.callbacks import (
    Callback,
    CSVLogger,
    EarlyStopping,
    LambdaCallback,
    ModelCheckpoint,
    TensorBoard,
    TerminateOnNaN,
)
from recurd.data import PyDataset
from small_models import assert_same_bits, small_data, small_model, train
from trainer_cases import batches_of

X, Y = small_data()


def weights_after(*arguments, **options):
    model = small_model()
    model.fit(*arguments, verbose=0, **options)
    return model.get_weights()


def steps_of(model):
    return int(model.optimizer.iterations)


class Loader:
    """As PyTorch's: lists of tensors, which only convert to arrays."""

    class Tensor:
        def __init__(self, array):
            self._array, self.shape, self.dtype = array, array.shape, object()

        def __array__(self, dtype=None, copy=None):
            return self._array

    def __len__(self):
        return 6

    def __iter__(self):
        return ([self.Tensor(x), self.Tensor(y)] for x, y in batches_of(X, Y))


class Indexed(PyDataset):
    def __init__(self):
        super().__init__()
        self.asked = []

    def __len__(self):
        return 6

    def __getitem__(self, index):
        self.asked.append(index)
        return batches_of(X, Y)[index]


def reusing_its_buffers():
    x, y = np.empty((4, 5, 3)), np.empty((4, 1))
    for x[:], y[:] in cycle(batches_of(X, Y)):
        yield x, y


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (Loader, {}),
        (Loader, {"steps_per_epoch": 3, "epochs": 4}),
        (Indexed, {"shuffle": False}),
        (reusing_its_buffers, {"steps_per_epoch": 4.0, "epochs": 3}),
    ],
)
def test_every_source_of_batches_trains_as_arrays_do(source, options, connection):
    expected = weights_after(X, Y, 4, epochs=2, shuffle=False)
    assert_same_bits(weights_after(source(), **{"epochs": 2} | options), expected)


def test_a_data_set_is_shuffled_by_batch(connection):
    source = Indexed()
    weights_after(source, epochs=2)
    first, second = source.asked[:6], source.asked[6:]
    assert sorted(first) == sorted(second) == list(range(6)) and first != second


def test_a_spent_generator_ends_training_with_a_warning(connection, capsys):
    model = small_model()
    with pytest.warns(UserWarning, match="training stops before epoch 2"):
        history = model.fit(iter(batches_of(X, Y)), epochs=3)
    assert (history.epoch, steps_of(model)) == ([0], 6)
    assert "6/6" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="ran out after 6 of 9 steps"):
        model.evaluate(iter(batches_of(X, Y)), steps=9)
    with pytest.warns(UserWarning, match="`batch_size=8` does not apply to x, .* batches of 4"):
        model.predict(Loader(), batch_size=8)


@pytest.mark.parametrize("failure", ["bad value", "exception"])
def test_the_batches_before_a_failing_one_are_all_applied(failure, connection):
    def batches():
        yield from batches_of(X[:12], Y[:12])
        if failure == "exception":
            raise ValueError("a file is missing")
        yield X[:4], np.float32([0, 0, np.inf, 0])

    model = small_model()
    with pytest.raises(ValueError, match=r"Batch 3 of x: y\[2\] is inf|a file is missing"):
        model.fit(batches(), verbose=0)
    assert_same_bits(model.get_weights(), weights_after(X[:12], Y[:12], 4, shuffle=False))


def test_a_callback_or_a_generator_may_use_the_model(device, connection):
    model, seen = small_model(), []

    def look(*_):
        seen.append(steps_of(model))
        model.predict(X, 5, verbose=0)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(model.evaluate, X, Y, verbose=0).result(TIMEOUT_SECONDS)

    def batches():
        for batch in cycle(batches_of(X, Y)):
            look()
            yield batch

    callback = LambdaCallback(on_epoch_end=look)
    model.fit(batches(), epochs=2, steps_per_epoch=3, callbacks=[callback], verbose=0)
    assert seen == [0, 1, 2, 3, 3, 4, 5, 6]
    assert_same_bits(model.get_weights(), weights_after(X, Y, 4, shuffle=False))


def test_an_evaluation_in_the_middle_of_an_epoch_has_scores_of_its_own(connection):
    model, reference, losses = small_model(), small_model(), []

    def look(batch, logs):
        losses.append(model.evaluate(X, 100 + Y, verbose=0))

    history = model.fit(X, Y, 4, 2, 0, [LambdaCallback(on_batch_end=look)], shuffle=False)
    assert history.history["loss"] == train(reference)
    assert losses[-1] == reference.evaluate(X, 100 + Y, verbose=0)


def test_a_failure_is_raised_by_the_fit_even_if_another_call_came_upon_it(connection):
    model = small_model()

    def batches():
        yield X[:4], np.full(4, 1e30)
        model.get_weights()
        yield X[:4], Y[:4]

    with pytest.raises(recurd.NonFiniteError):
        model.fit(batches(), verbose=0)
    assert steps_of(model) == 0


@pytest.fixture
def round_trips(monkeypatch):
    """Unary calls, streams, and waits within a stream."""
    trips = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: trips.append(name) or original(*a, **k))

    count(Method, "once"), count(Link, "predict"), count(TrainCall, "_open"), count(Stream, "wait")
    count(LinkCommand, "_send")
    return trips


def test_only_a_callback_for_batches_waits_for_each(connection, round_trips, tmp_path):
    model = small_model()
    model.save = lambda path, **_: None

    def waits(*callbacks):
        round_trips.clear()
        model.fit(X, Y, 2, epochs=3, callbacks=callbacks, validation_data=(X, Y), verbose=0)
        return round_trips.count("wait")

    assert waits() == 0
    usual = [EarlyStopping(patience=9), ModelCheckpoint("a.keras"), CSVLogger(tmp_path / "log")]
    assert waits(*usual, TerminateOnNaN(), Callback(), LambdaCallback(on_epoch_end=print)) <= 3
    assert waits(TensorBoard(tmp_path)) <= 3 * 3
    assert waits(LambdaCallback(on_batch_end=lambda batch, logs: None)) >= 3 * 12


def test_a_small_batch_takes_one_round_trip(connection, round_trips):
    model = small_model()
    calls = [
        lambda: model.train_on_batch(X, Y),
        lambda: model.test_on_batch(X, Y),
        lambda: model.predict_on_batch(X),
        lambda: model(X).numpy(),
        lambda: model.predict(X[:1], verbose=0),
    ]
    for call in calls:
        call()
        round_trips.clear()
        call()
        assert len(round_trips) == 1


def test_several_inputs_and_outputs_go_by_order_or_by_name(connection):
    a, b = recurd.Input((2,), name="a"), recurd.Input((1,), name="b")
    model = recurd.Model([a, b], {"sum": a + b, "double": 2 * b})
    first, second = np.arange(10.0).reshape(5, 2), np.arange(5.0)
    out = {"sum": np.zeros((5, 2)), "double": np.zeros((5, 1))}
    for found in (
        model.predict([first, second.tolist()], 2),
        model.predict({"b": second, "a": first, "unused": first}, 2, out=out) and out,
        model.predict([first[at : at + 1], second[at : at + 1]] for at in range(5)),
    ):
        np.testing.assert_array_equal(found["sum"], first + second[:, None])
        np.testing.assert_array_equal(found["double"], 2 * second[:, None])
    for x, message in [
        (first, "expects 2 .*'a', 'b'"),
        ({"a": first, "c": second}, 'Missing data for input "b"'),
        ([first, second[:4]], r"5 samples, but x\[1\] has 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(x)


@pytest.mark.parametrize(
    ("x", "samples"),
    [([np.ones((7, 3))], 7), ([np.ones((3, 1))], 1), ([np.ones((7, 3, 1))], 7), ([[1, 2, 3]], 1)],
)
def test_a_list_of_one_is_an_input_or_a_sample_as_its_shape_says(x, samples, connection):
    model = recurd.Sequential([recurd.Input((3, 1)), recurd.layers.Flatten()])
    assert model.predict(x).shape == (samples, 3)


def test_old_spellings(connection):
    model, reference = small_model(), small_model()
    with pytest.warns(UserWarning, match="`workers`"):
        model.fit_generator(cycle(batches_of(X, Y)), 6, 1, 0, workers=4, max_queue_size=2)
    model.fit(X, Y, batch_size=4, nb_epoch=2, shuffle=False, verbose=0)
    train(reference, epochs=3)
    outputs = reference.predict(X, 4, verbose=0)
    np.testing.assert_array_equal(model.predict_generator(Loader()), outputs)
    np.testing.assert_array_equal(model.predict_proba(X, 4), outputs)
    assert model.evaluate_generator(Loader(), 6) == pytest.approx(np.mean((outputs - Y) ** 2))
    for width, expected in [(1, [[1], [0]]), (2, [0, 1])]:
        plain = recurd.Sequential([recurd.Input((width,)), recurd.layers.Activation("linear")])
        assert plain.predict_classes(np.eye(2)[:, :width]).tolist() == expected


@pytest.mark.parametrize(
    ("options", "saved"),
    [
        ({"filepath": "{epoch:02d}.h5", "period": 2}, {"02.h5": 12, "04.h5": 24}),
        (
            {"filepath": "{epoch}-{batch}.keras", "save_freq": 10},
            {"2-4.keras": 10, "4-2.keras": 20},
        ),
        (
            {"filepath": "{acc:.1f}.h5", "monitor": "accuracy", "save_best_only": True},
            {"0.2.h5": 12, "0.7.h5": 24},
        ),
        ({"filepath": "a.weights.h5", "save_weights_only": True}, {"weights a.weights.h5": 24}),
    ],
)
def test_checkpoints_are_taken_at_the_right_steps(options, saved, connection, tmp_path):
    model, found, scores = small_model(), {}, [np.nan, 0.2, 0.2, 0.7]
    directory = f"{tmp_path}/new/"
    model.save = lambda path, **_: found.update({path.removeprefix(directory): steps_of(model)})
    model.save_weights = lambda path, **_: model.save(path.replace(directory, "weights "))
    scorer = LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(acc=scores[epoch]))
    checkpoint = ModelCheckpoint(**options | {"filepath": directory + options["filepath"]})
    model.fit(X, Y, 4, 4, 0, [scorer, checkpoint])
    assert found == saved


def test_a_log_keeps_text_as_text_and_numbers_as_numbers(connection, tmp_path):
    extra = {"=name": "=1+1", "note": ' @a,"b"\nc', "shift": -1.5, "word": "-x\x1b"}
    adder = LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(extra))
    model = small_model()
    for _ in range(2):
        model.fit(X, Y, callbacks=[adder, CSVLogger(tmp_path / "log.csv", append=True)])
    with open(tmp_path / "log.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2
    assert float(rows[1]["loss"]) == model.history.history["loss"][0]
    cells = [rows[0][key] for key in ("'=name", "note", "shift", "word", "val_loss")]
    assert cells == ["'=1+1", '\' @a,"b"\nc', "-1.5", "'-x\\x1b", "NA"]


def test_terminate_on_nan_ends_a_fit_quietly_with_the_last_good_weights(connection, capsys):
    y = Y.copy()
    y[13] = 1e30
    model, ends = small_model(), []
    callbacks = [TerminateOnNaN(), LambdaCallback(on_train_end=ends.append)]
    history = model.fit(X, y, 4, 3, 0, callbacks, validation_data=(X, Y), shuffle=False)
    assert "Batch 3: Invalid loss" in capsys.readouterr().out
    assert list(history.history) == ["loss", "val_loss"] and len(ends) == 1
    assert history.epoch == [0] and np.isnan(history.history["loss"]).all()
    assert_same_bits(model.get_weights(), weights_after(X[:12], Y[:12], 4, shuffle=False))


def test_a_history_can_be_pickled_and_does_not_keep_its_model(connection):
    model = small_model()
    history = model.fit(X, Y, verbose=0)
    assert history.model is model
    assert pickle.loads(pickle.dumps(history)).history == history.history
    del model
    gc.collect()
    assert history.model is None


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean_with_sample_weight"])
@pytest.mark.parametrize("steps", [3, 4])
def test_one_weight_for_a_sample_applies_to_all_its_steps(steps, reduction, connection):
    model = recurd.Sequential([recurd.Input((steps, 1)), recurd.layers.Identity()])
    scores = ["mae", recurd.metrics.RootMeanSquaredError(), recurd.metrics.FalsePositives()]
    model.compile(loss=recurd.losses.MeanSquaredError(reduction), weighted_metrics=scores)
    x, weights = np.arange(3.0 * steps).reshape(3, steps, 1) / 12, np.array([1.0, 0, 5])
    each = np.repeat(weights, steps)
    squares, mean = x.ravel() ** 2, np.average(x.ravel() ** 2, weights=each)
    loss = mean if reduction == "mean_with_sample_weight" else np.mean(squares * each)
    expected = [loss, np.average(x.ravel(), weights=each), mean**0.5, each @ (x.ravel() > 0.5)]
    assert model.evaluate(x, 0 * x, sample_weight=weights, verbose=0) == pytest.approx(expected)


def test_a_metrics_default_name_is_numbered_only_within_its_model(connection):
    for _ in range(2):
        model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Activation("sigmoid")])
        model.compile(loss="mse", metrics=[recurd.metrics.Recall(x) for x in (0.5, 0.8)])
        logs = model.evaluate([[1.0], [2.0]], [[1], [1]], verbose=0, return_dict=True)
        assert (logs["recall"], logs["recall_1"]) == (1, 0.5)


def test_each_outputs_loss_weights_batches_by_their_rows(connection):
    start = recurd.Input((1,))
    model = recurd.Model(start, [recurd.layers.Identity(name=name)(start) for name in "ab"])
    model.compile(loss=["mae", "mse"])
    x = np.arange(5.0)[:, None]
    logs = model.evaluate(x, [0 * x, 0 * x], 4, verbose=0, return_dict=True)
    assert logs == pytest.approx({"a_loss": 2, "b_loss": 6, "loss": 8})


def test_a_stack_whose_first_layer_takes_several_inputs_is_given_a_list(connection):
    model = recurd.Sequential([recurd.layers.Concatenate()])
    assert model.predict([np.ones((4, 2)), np.ones((4, 3))], verbose=0).shape == (4, 5)


def fit(*arguments, **options):
    small_model().fit(*(arguments or (X, Y)), verbose=0, **options)


class Endless(PyDataset):
    pass


REFUSED = {
    "`y` is given, but x is a Loader": lambda: fit(Loader(), Y),
    "`validation_split` needs arrays": lambda: fit(Loader(), validation_split=0.5),
    "x has masked elements": lambda: fit(np.ma.masked_less(X, 0), Y),
    "y[1] is nan": lambda: fit(X[:2], [1, None]),
    "x gave no batches": lambda: fit(iter([])),
    "Batch 0 of x has 4 parts": lambda: fit(iter([(X, Y, Y, Y)])),
    "x has no length": lambda: fit(Endless()),
    "`steps_per_epoch` is 2.5": lambda: fit(steps_per_epoch=2.5),
    "`validation_freq` is 0": lambda: fit(validation_freq=0),
    "`validation_data` is a ndarray": lambda: fit(validation_data=X),
    "validation_data[1] is missing": lambda: fit(validation_data=(X,)),
    "validation_data[1][3, 0] is nan": lambda: fit(
        validation_data=(X, np.where(np.arange(24)[:, None] == 3, np.nan, Y))
    ),
    "24 samples, but sample_weight has 2": lambda: fit(sample_weight=[1, 2]),
    "weights of shape (24,), but": lambda: fit(sample_weight=np.ones((24, 5))),
    "Both `class_weight` and": lambda: fit(class_weight={0: 2}, sample_weight=Y),
    "dict(enumerate(weights))": lambda: fit(class_weight=[1, 2]),
    "argument 'epoch'": lambda: fit(epoch=3),
    "holds the class TerminateOnNaN": lambda: fit(callbacks=[TerminateOnNaN]),
    "`callbacks` holds a object": lambda: fit(callbacks=[object()]),
}


@pytest.mark.parametrize("phrase", REFUSED)
def test_a_mistake_is_named(phrase, connection):
    with pytest.raises(recurd.InvalidArgumentError) as caught:
        REFUSED[phrase]()
    assert phrase in str(caught.value) and caught.value.remedy


def test_a_model_is_built_from_its_first_batch_before_callbacks_begin(connection):
    events = []

    class Batches(recurd.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            events.append(index)
            return np.ones((2, 3)), np.ones((2, 1))

        def on_epoch_begin(self):
            events.append("epoch")

    model = recurd.Sequential([recurd.layers.Dense(1)])
    model.compile("sgd", "mse")
    look = recurd.callbacks.LambdaCallback(on_train_begin=lambda _: events.append(model.built))
    model.fit(Batches(), epochs=2, shuffle=False, callbacks=[look], verbose=0)
    assert events == ["epoch", 0, True, 1, "epoch", 0, 1]
    assert int(model.optimizer.iterations) == 4
