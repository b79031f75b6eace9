"""A change to a Python value that traced code has read takes effect, or is an error."""

import argparse
import dataclasses
import functools
import gc
import random
import sys
import weakref

import numpy as np
import pytest

import recurd
from recurd import layers, ops

pytestmark = pytest.mark.usefixtures("connection")

X = np.ones((4, 2), np.float32)
FACTOR = 2.0
SETTINGS = {"factor": 2.0, "step": 0}


def model_of(*stack):
    return recurd.Sequential([recurd.Input((2,)), *stack])


def output(model):
    return model.predict_on_batch(X)[0, 0]


class Scale(layers.Layer):
    """Multiplies by what `read` finds in the object that it holds."""

    def __init__(self, held, read):
        super().__init__()
        self.held, self.read, self.traces = held, read, 0

    def call(self, x):
        self.traces += 1
        return x * self.read(self.held)


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: float = 2.0


class Defaults:
    factor = 2.0

    @property
    def indirect(self):
        return self.factor


def set_item(key):
    return lambda held: held.__setitem__(key, 3.0)


def set_factor(held):
    held.factor = 3.0


HELD = {
    "list": (lambda: [2.0], lambda held: held[0], set_item(0)),
    "length": (lambda: [0, 0], lambda held: len(held), lambda held: held.append(0)),
    "dict": (lambda: {"a": 2.0}, lambda held: held["a"], set_item("a")),
    "new key": (dict, lambda held: held.get("a", 2.0), set_item("a")),
    "set": (set, lambda held: 2.0 + (1 in held), lambda held: held.add(1)),
    "array": (lambda: np.full(2, 2.0), lambda held: held, set_item(0)),
    "nested": (
        lambda: ({"a": [2.0]},),
        lambda h: h[0]["a"][0],
        lambda h: h[0].update({"a": [3.0]}),
    ),
    "namespace": (lambda: argparse.Namespace(factor=2.0), lambda held: held.factor, set_factor),
    "slots": (Slotted, lambda held: held.factor, set_factor),
    "class's default": (Defaults, lambda held: held.factor, set_factor),
    "property": (Defaults, lambda held: held.indirect, set_factor),
    "class": (lambda: type("Config", (), {"factor": 2.0}), lambda held: held.factor, set_factor),
    "computed name": (
        lambda: argparse.Namespace(factor=2.0),
        lambda held: getattr(held, "FACTOR".lower()),
        set_factor,
    ),
}


@pytest.mark.parametrize("kind", HELD)
def test_a_change_inside_an_attribute_takes_effect(kind):
    make, read, change = HELD[kind]
    layer = Scale(make(), read)
    model = model_of(layer)
    assert output(model) == output(model) == 2
    traces = layer.traces
    assert output(model) == 2 and layer.traces == traces
    change(layer.held)
    assert output(model) == 3


@pytest.mark.parametrize("kind", ["list", "length", "dict", "new key", "set", "nested"])
def test_a_change_to_what_keras_has_copied_is_an_error_whose_remedy_works(kind):
    make, read, change = HELD[kind]
    held = make()
    layer = Scale(held, read)
    model = model_of(layer)
    assert output(model) == 2
    change(held)
    for _ in range(2):
        with pytest.raises(recurd.InvalidArgumentError, match=r"`held`.*Set the attribute again"):
            output(model)
    layer.held = held
    assert output(model) == 3


def test_a_global_takes_effect_through_a_helper(monkeypatch):
    def helper(x):
        return ops.stack([each * FACTOR for each in ops.unstack(x, axis=1)], 1)

    model = model_of(layers.Lambda(lambda x: helper(x)))
    assert output(model) == 2
    monkeypatch.setattr(sys.modules[__name__], "FACTOR", 3.0)
    assert output(model) == 3


def test_a_closure_a_partial_and_a_lambdas_arguments_take_effect():
    def times(x, by):
        return x * by[0]

    factor, bound = 2.0, [1.0]
    given = layers.Lambda(times, arguments={"by": [1.0]})
    partial = layers.Activation(functools.partial(times, by=bound))
    model = model_of(layers.Lambda(lambda x: x * factor), partial, given)
    assert output(model) == 2
    factor = 3.0
    assert output(model) == 3
    bound[0] = 5.0
    assert output(model) == 15
    given.arguments["by"] = [7.0]
    assert output(model) == 105


def test_only_the_key_that_is_read_has_the_code_traced_again(monkeypatch):
    layer = Scale(None, lambda held: SETTINGS["factor"])
    model = model_of(layer)
    assert output(model) == 2
    traces = layer.traces
    monkeypatch.setitem(SETTINGS, "step", 1)
    assert output(model) == 2 and layer.traces == traces
    monkeypatch.setitem(SETTINGS, "factor", 3.0)
    assert output(model) == 3


def ones(**options):
    return model_of(layers.Dense(1, use_bias=False, kernel_initializer="ones", **options))


def test_the_settings_of_losses_regularizers_and_schedules_take_effect():
    loss, penalty = recurd.losses.Huber(delta=1.0), recurd.regularizers.L2(0.0)
    schedule = recurd.optimizers.schedules.ExponentialDecay(0.0, 1, 1.0)
    model, y = ones(kernel_regularizer=penalty), np.full(4, 6.0)
    model.compile(recurd.optimizers.SGD(schedule), loss)
    assert model.train_on_batch(X, y) == 3.5
    loss.delta = 2.0
    assert model.train_on_batch(X, y) == 6
    penalty.l2 = 1.0
    assert model.train_on_batch(X, y) == 8
    penalty.l2, schedule.initial_learning_rate = 0.0, 0.5
    model.train_on_batch(X, y)
    assert output(model) == 4


def test_a_weights_regularizer_and_a_metrics_setting_take_effect():
    model, metric = ones(), recurd.metrics.BinaryAccuracy(threshold=0.5)
    model.compile(recurd.optimizers.SGD(0.0), "mae", metrics=[metric])
    assert model.evaluate(X / 4, X[:, 0], verbose=0) == [0.5, 0]
    metric.threshold = 0.25
    assert model.evaluate(X / 4, X[:, 0], verbose=0) == [0.5, 1]
    model.weights[0].regularizer = recurd.regularizers.L2(1.0)
    assert model.evaluate(X / 4, X[:, 0], verbose=0) == [2.5, 1]


def test_a_callback_can_change_what_a_loss_reads_between_epochs():
    weight = {"now": 1.0}
    model = ones()
    model.compile(recurd.optimizers.SGD(0.0), lambda y, found: weight["now"] * found)
    change = recurd.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: weight.update(now=epoch)
    )
    history = model.fit(X, X[:, 0], epochs=3, callbacks=[change], verbose=0)
    assert history.history["loss"] == [0, 2, 4]


def test_a_large_array_is_read_only_for_as_long_as_the_model_lasts():
    whole = np.full(200_000, 2.0)
    table, older_view = whole[:100_000], whole[:]
    model = model_of(Scale(table, lambda held: held[7]))
    assert output(model) == 2
    for array in (table, whole):
        with pytest.raises(ValueError, match="read-only"):
            array[7] = 3
    older_view[:] = 3
    assert output(model) == 3
    del model
    gc.collect()
    table[7] = whole[8] = 4


def test_an_array_of_which_only_the_size_is_read_stays_writable():
    data = np.zeros((100_000, 2))
    model = model_of(layers.Lambda(lambda x: x * data.shape[1] * len(data)))
    assert output(model) == 200_000 and data.flags.writeable


GENERATOR = np.random.default_rng(0)
NOISES = {
    "np.random": lambda x: x + np.random.normal(size=2),
    "random": lambda x: x * 2 if random.random() < 1e-9 else x,
    "a generator": lambda x: x + GENERATOR.normal(),
    "a new generator": lambda x: x + np.random.default_rng().normal(size=2),
}


@pytest.mark.parametrize("kind", NOISES)
def test_random_numbers_that_would_be_frozen_are_refused(kind):
    model = model_of(layers.Lambda(NOISES[kind]))
    for _ in range(2):
        with pytest.raises(recurd.InvalidArgumentError, match=r"Use keras\.random"):
            output(model)


def test_random_numbers_that_are_meant_to_be_fixed_are_allowed():
    def shifted(x):
        return x + np.random.default_rng(1).normal(size=2) + 0 * recurd.random.normal((2,))

    expected = 1 + np.random.default_rng(1).normal()
    assert output(model_of(layers.Lambda(shifted))) == pytest.approx(expected)


def test_watching_a_model_does_not_keep_it_alive():
    class Doubling(recurd.Model):
        def __init__(self):
            super().__init__()
            self.stack = [layers.Dense(1)]

        def call(self, x):
            return 2 * self.stack[0](x)

    model = Doubling()
    output(model)
    weight = weakref.ref(model.weights[0])
    del model
    gc.collect()
    assert weight() is None


def test_weights_that_are_set_on_a_normalization_take_effect():
    x = np.float32([[1, 10], [3, 50]])
    adapted, copy = (recurd.Sequential([recurd.Input((2,)), layers.Normalization()]) for _ in "ab")
    adapted.layers[0].adapt(x)
    np.testing.assert_allclose(copy.predict(x, verbose=0), x)
    copy.set_weights(adapted.get_weights())
    np.testing.assert_allclose(copy.predict(x, verbose=0), [[-1, -1], [1, 1]], 1e-6)
