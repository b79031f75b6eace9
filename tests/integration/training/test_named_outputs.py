"""Each output gets the targets, weights and scores of its name. All predictions here are zero."""

import numpy as np
import pytest

import recurd as keras
from recurd import callbacks, layers

pytestmark = pytest.mark.usefixtures("connection")

X = np.zeros((2, 1))
Y = {"a": X + 10, "z": X + 1}


def two_outputs(names="za", loss="mae", **options):
    """By default they are not in sorted order."""
    start = keras.Input((1,))
    model = keras.Model(start, [layers.Dense(1, name=each)(start) for each in names])
    model.compile(keras.optimizers.SGD(0.0), loss, **options)
    return model


@pytest.mark.parametrize(
    ("loss", "weights", "total"),
    [
        (["mae", "mae"], {"z": 2, "a": 3}, 32),
        ({"a": "mae", "z": "mae"}, {"z": 2}, 12),
        ("mae", [2, 3], 32),
    ],
)
def test_loss_weights(loss, weights, total):
    model = two_outputs(loss=loss, loss_weights=weights)
    assert model.evaluate(X, Y, verbose=0) == [total, 1, 10]


@pytest.mark.parametrize(
    ("weights", "losses"),
    [({"a": np.array([0, 1])}, [1, 5]), (np.array([0, 1]), [0.5, 5])],
)
def test_sample_weights(weights, losses):
    model = two_outputs(weighted_metrics={"z": "mae", "a": "mae"})
    assert model.evaluate(X, Y, sample_weight=weights, verbose=0) == [sum(losses), *losses, 10, 1]


def test_a_key_that_names_no_output_is_refused():
    with pytest.raises(keras.InvalidArgumentError, match=r"'b'.*'z', 'a'"):
        two_outputs(loss=["mae", "mse"]).evaluate(X, {"b": X, "z": X}, verbose=0)


def test_one_output_may_be_given_by_name():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, name="a")])
    model.compile("sgd", {"a": "mae"}, {"a": 2}, metrics=["mse"])
    assert model.evaluate(X, {"a": Y["a"]}, verbose=0) == [20, 100]


def test_only_an_output_with_a_loss_needs_targets():
    model = two_outputs(loss={"a": "mae"}, loss_weights={"a": 2})
    assert model.evaluate(X, {"a": Y["a"]}, verbose=0) == 20
    with pytest.raises(keras.InvalidArgumentError, match="'z' has a loss, but no targets"):
        two_outputs().evaluate(X, {"a": Y["a"]}, verbose=0)


def test_metrics_names_are_those_of_the_values():
    model = two_outputs(metrics=[["mse"], ["mse", "mae"]])
    values = model.evaluate(X, Y, verbose=0)
    expected = {"loss": 11, "z_loss": 1, "a_loss": 10, "z_mse": 1, "a_mse": 100, "a_mae": 10}
    assert dict(zip(model.metrics_names, values, strict=True)) == expected


def test_a_metric_that_is_also_weighted_is_returned_once():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1)])
    model.compile("sgd", "mae", metrics=["mae"], weighted_metrics=["mae"])
    assert model.test_on_batch(X, np.array([2, 4]), np.array([0, 1])) == [2, 3, 4]
    assert model.metrics_names == ["loss", "mae", "weighted_mae"]


def test_an_outputs_name_does_not_decide_which_way_is_better():
    model = two_outputs(["error_kind", "a"], metrics=[["accuracy"], []])
    stop = callbacks.EarlyStopping("error_kind_accuracy")
    rise = callbacks.LambdaCallback(on_epoch_end=lambda i, logs: logs.update({stop.monitor: i}))
    assert model.fit(X, [X, X], epochs=3, callbacks=[rise, stop], verbose=0).epoch == [0, 1, 2]


def test_a_loss_with_no_reduction_is_not_trained_on():
    model = two_outputs("a", keras.losses.MeanSquaredError(reduction=None))
    with pytest.raises(keras.UnsupportedError, match="no `reduction`"):
        model.fit(X, X, verbose=0)
