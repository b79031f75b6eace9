"""A bad value is named by its position if it spoils a result, and accepted if it does not."""

import keras
import numpy as np
import pytest
from keras import ops

import recurd
from linear_models import START, X, Y, by_hand, close, kernel_of, linear

PLAIN = {"batch_size": 8, "shuffle": False, "verbose": 0}


def with_value(array, place, value=np.nan):
    changed = array.copy()
    changed[place] = value
    return changed


def masked_error(y_true, y_pred):
    return ops.square(ops.where(ops.isfinite(y_true), y_true, y_pred) - y_pred)[:, 0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1e39])
def test_targets_that_the_loss_masks_are_accepted(value):
    model = linear(loss=masked_error)
    model.fit(X, with_value(Y.astype(float), [3, 17], value), epochs=2, **PLAIN)
    close(kernel_of(model), by_hand(epochs=2, weights=with_value(np.ones(22), [3, 17], 0))[0])


def test_the_value_that_spoils_a_step_is_named_and_the_last_good_weights_stay():
    model = linear(loss=masked_error)
    with pytest.raises(recurd.InvalidArgumentError, match=r"^x\[19, 2\] is inf, and the loss"):
        model.fit(with_value(X, (19, 2), np.inf), with_value(Y, 3), epochs=3, **PLAIN)
    close(kernel_of(model), by_hand(X[:16], Y[:16], weights=with_value(np.ones(16), 3, 0))[0])
    assert int(model.optimizer.iterations) == 2


@pytest.mark.parametrize(
    ("call", "position"),
    [
        (lambda model, x: model.fit(x, Y, batch_size=4, verbose=0), r"x\[19, 2\]"),
        (lambda model, x: model.fit(x, Y, validation_split=0.25, **PLAIN), r"x\[19, 2\]"),
        (lambda model, x: model.fit(iter([(X, Y), (x, Y)])), r"Batch 1 of x: x\[19, 2\]"),
        (lambda model, x: model.evaluate(x, Y, batch_size=8), r"x\[19, 2\]"),
        (lambda model, x: model.train_on_batch(x, Y), r"x\[19, 2\]"),
        (lambda model, x: model.predict(x, batch_size=8), r"x\[19, 2\]"),
        (lambda model, x: model.predict(iter([X, x])), r"Batch 1 of x: x\[19, 2\]"),
        (lambda model, x: list(model.predict_batches(x, 8)), r"x\[19, 2\]"),
        (lambda model, x: model.predict(recurd.data.windows(x[:, 2], 3)), r"x.source\[19\]"),
    ],
)
def test_every_call_names_the_position(call, position):
    with pytest.raises(recurd.InvalidArgumentError, match=f"^{position} is nan"):
        call(linear(), with_value(X, (19, 2)))


def test_ids_and_classes_out_of_range_are_refused_before_any_step():
    layers = [keras.layers.Embedding(5, 2), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile("sgd", "sparse_categorical_crossentropy")
    ids = np.ones((22, 4), "int64")
    with pytest.raises(recurd.InvalidArgumentError, match=r"x\[20, 1\] is 5, but the Embedding"):
        model.fit(with_value(ids, (20, 1), 5), ids, **PLAIN)
    with pytest.raises(recurd.InvalidArgumentError, match=r"y\[20, 1\] is 3, but the model has 3"):
        model.fit(ids, with_value(ids, (20, 1), 3), **PLAIN)
    assert int(model.optimizer.iterations) == 0


def test_divergence_keeps_the_last_good_weights(capsys):
    model, x = linear(), with_value(X, 9, 1e30)
    with pytest.raises(recurd.NonFiniteError):
        model.fit(x, Y, **PLAIN)
    close(kernel_of(model), by_hand(X[:8], Y[:8])[0])
    model = linear()
    history = model.fit(x, Y, epochs=3, callbacks=[keras.callbacks.TerminateOnNaN()], **PLAIN)
    np.testing.assert_array_equal(history.history["loss"], [np.nan])
    assert "Batch 1: Invalid loss" in capsys.readouterr().out
    close(kernel_of(model), by_hand(X[:8], Y[:8])[0])


def test_a_step_that_assigns_its_weights_itself_is_guarded_too():
    class Scaling(keras.Model):
        def train_step(self, data):
            self.weights[0].assign(self.weights[0] * ops.max(data))
            return {}

    model = linear(Scaling)
    with pytest.raises(recurd.NonFiniteError):
        model.fit(np.full((24, 3), 1e30), **PLAIN)
    close(kernel_of(model), START * 1e30)


@pytest.mark.parametrize("shape", [(3, 1), (3,), (3, 1, 1)])
def test_targets_that_would_be_broadcast_over_the_steps_are_refused(shape):
    model = keras.Sequential([keras.Input((3, 1)), keras.layers.ReLU()])
    model.compile(loss="mse")
    with pytest.raises(recurd.InvalidArgumentError, match=r"\(3, 3, 1\) need targets of that"):
        model.evaluate(X[:3, :, None], np.ones(shape))
    close(model.evaluate(X[:3, :, None], X[:3]), np.mean(np.minimum(X[:3], 0) ** 2))
