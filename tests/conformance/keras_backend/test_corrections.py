"""Each correction gives the value worked out by hand, and without it Keras gives another."""

import inspect
import warnings

import keras
import numpy as np
import pytest
from keras import layers, losses, metrics, ops
from keras.src.models import Functional
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.trainers import compile_utils

from recurd.errors import InvalidArgumentError, NonFiniteError
from traced_steps import assert_all_close, gradients_of, run


def steps(*values, mask=None):
    """One sequence of single numbers, whose zeros are padding unless there is a `mask`."""
    x = np.array(values, "float32").reshape(1, -1, 1)
    valid = x[..., 0] != 0 if mask is None else np.array([mask], bool)
    return ops.array(x).with_mask(ops.array(valid))


def targets(*values):
    return np.array(values, "float32").reshape(1, -1, 1)


def nan_padded(*values):
    """Targets with NaN for each zero. The daemon takes NaN only if it is computed there."""
    return ops.where(targets(*values), targets(*values), ops.sqrt(targets(*values) - 1))


def summing(**options):
    """A recurrent layer whose state is the sum of its inputs, and 1 for each step."""
    return layers.SimpleRNN(1, "linear", True, "ones", "ones", "ones", **options)


def mean_square(y_pred):
    return losses.MeanSquaredError()(np.zeros(y_pred.shape, "float32"), y_pred)


def measured(metric, y_true, y_pred):
    metric.update_state(y_true, y_pred)
    return metric.result()


def two_lengths():
    metric = metrics.MeanAbsoluteError()
    metric.update_state(targets(0), steps(1))
    return measured(metric, targets(0, 0, 0), steps(3, 0, 0))


def accuracy_of_logits():
    y_true, y_pred = np.array([[1], [0]], "float32"), ops.array([[0.25], [-0.25]])
    losses.BinaryCrossentropy(from_logits=True)(y_true, y_pred)
    return measured(compile_utils.get_metric("accuracy", y_true, y_pred), y_true, y_pred)


def clipped_step(**limit):
    weight = keras.Variable(np.zeros(2, "float32"))
    keras.optimizers.SGD(1.0, **limit).apply([ops.array([3e30, -4e30])], [weight])
    return weight[1]


def activity(wrap=lambda layer: layer):
    layer = layers.Dense(
        1, None, True, "ones", "ones", activity_regularizer=keras.regularizers.L1(1)
    )
    wrap(layer)(steps(2, 0))
    return sum(layer.losses, ops.zeros(()))


def after_attention():
    x = steps(2, 0)
    layers.MultiHeadAttention(1, 1)(x, x)
    return summing()(x)


def doubled():
    inputs = keras.Input((2, 1))
    return keras.Model(inputs, summing()(layers.Masking()(inputs) * 2))(targets(2, 0))


def joined():
    return layers.Add()([steps(2, 0), ops.array(targets(1, 5))])


def convolved():
    return layers.Conv1D(1, 3, padding="same", kernel_initializer="ones")(steps(1, 7, mask=[1, 0]))


def distributed():
    return layers.TimeDistributed(layers.Dense(1, None, True, "ones", "ones"))(steps(2, 0))


def both_ways():
    return layers.Bidirectional(summing(return_sequences=True), "sum")(steps(2, 0))


def backwards():
    return summing(return_sequences=True, go_backwards=True)(steps(2, 0))


def after_training_dropout():
    inputs = keras.Input((1,))
    outputs = layers.BatchNormalization(epsilon=0)(layers.Dropout(0)(inputs, training=True))
    return keras.Model(inputs, outputs)(np.array([[1], [3]]))[1]


def training_by_call():
    model = keras.Sequential([keras.Input((1,)), layers.BatchNormalization(epsilon=0)])
    return model.call(ops.array([[1.0], [3]]), training=True)[1]


CALL, WRAPPER = (layers.Layer, "__call__"), (metrics.MeanMetricWrapper, "update_state")
# What is computed, its right value, and the methods that are corrected for it.
CASES = {
    "mask out of RNN": (
        lambda: mean_square(summing(return_sequences=True)(steps(1, 1, 0))),
        (2**2 + 4**2) / 2,
        [(layers.RNN, "__init__"), CALL],
    ),
    "mask out of Bidirectional": (
        lambda: mean_square(both_ways()),
        6**2,
        [(layers.Bidirectional, "__init__"), CALL],
    ),
    "mask out of TimeDistributed": (
        lambda: mean_square(distributed()),
        3**2,
        [(layers.TimeDistributed, "__init__"), CALL],
    ),
    "mask of reversed outputs": (
        lambda: mean_square(backwards()),
        3**2,
        [(layers.RNN, "compute_mask")],
    ),
    "initial_state": (lambda: summing()(steps(2, 0), initial_state=[ops.ones((1, 1))]), 4, [CALL]),
    "merge with an unmasked input": (lambda: summing()(joined()), 4, [CALL]),
    "mask after attention": (after_attention, 3, [CALL]),
    "arithmetic between layers": (doubled, 5, [(Functional, "__call__"), CALL]),
    "Softmax over steps": (
        lambda: layers.Softmax(1)(ops.ones((1, 2, 2)).with_mask(steps(1, 0).mask))[0, 0, 0],
        1,
        [(layers.Softmax, "call")],
    ),
    "normalization over steps": (
        lambda: layers.LayerNormalization(1, 1e-9)(steps(1, 3, 0))[0, 0],
        -1,
        [CALL],
    ),
    "activity inside TimeDistributed": (lambda: activity(layers.TimeDistributed), 3, [CALL]),
    "activity": (activity, 3, [CALL]),
    "Conv1D": (lambda: mean_square(convolved()), 1, [(layers.Conv1D, "call"), CALL]),
    "MaxPooling1D": (
        lambda: layers.MaxPooling1D(2, padding="same")(steps(-1, 0)),
        -1,
        [(layers.MaxPooling1D, "call")],
    ),
    "AveragePooling1D": (
        lambda: layers.AveragePooling1D(2, padding="same")(steps(4, 0)),
        4,
        [(layers.AveragePooling1D, "call")],
    ),
    "GlobalMaxPooling1D": (
        lambda: layers.GlobalMaxPooling1D()(steps(-1, 0)),
        -1,
        [(layers.GlobalMaxPooling1D, "call")],
    ),
    "average of nothing": (
        lambda: layers.GlobalAveragePooling1D()(steps(0, 0)),
        0,
        [(layers.GlobalAveragePooling1D, "call")],
    ),
    "Flatten": (
        lambda: ops.sum(layers.Flatten()(steps(1, 7, mask=[1, 0]))),
        1,
        [(layers.Flatten, "call")],
    ),
    "RMSE": (
        lambda: measured(metrics.RootMeanSquaredError(), targets(0, 0, 0, 0), steps(2, 0, 0, 0)),
        2,
        [(metrics.RootMeanSquaredError, "update_state")],
    ),
    "R2": (
        lambda: measured(
            metrics.R2Score(),
            np.array([[1, 0], [3, 0]], "float32"),
            ops.array([[2.0, 0], [3, 0]]).with_mask(ops.array([[True, False]] * 2)),
        ),
        0.5,
        [(metrics.R2Score, "update_state")],
    ),
    "precision": (
        lambda: measured(metrics.Precision(), targets(1, 0), steps(0.9, 0.9, mask=[1, 0])),
        1,
        [(metrics.Precision, "update_state")],
    ),
    "recall": (
        lambda: measured(metrics.Recall(), targets(1, 1), steps(0.9, 0)),
        1,
        [(metrics.Recall, "update_state")],
    ),
    "AUC": (
        lambda: measured(metrics.AUC(), targets(1, 0, 1), steps(0.9, 0.5, 0)),
        1,
        [(metrics.AUC, "update_state")],
    ),
    "ignore_class of a metric": (
        lambda: measured(
            metrics.SparseCategoricalCrossentropy(ignore_class=0),
            ops.array([1, 0]),
            ops.array([[0.5, 0.5]] * 2),
        ),
        np.log(2),
        [(metrics.Mean, "update_state")],
    ),
    "batches of two lengths": (two_lengths, 2, [WRAPPER]),
    "accuracy of logits": (accuracy_of_logits, 1, [(compile_utils, "get_metric")]),
    "NaN target of a loss": (
        lambda: losses.MeanSquaredError()(nan_padded(1, 0), steps(3, 0)),
        4,
        [(losses.Loss, "__call__")],
    ),
    "huge target of a loss": (
        lambda: losses.MeanSquaredError()(targets(0, 1e30), steps(2, 0)),
        4,
        [(losses.Loss, "__call__")],
    ),
    "NaN target of a metric": (
        lambda: measured(metrics.MeanSquaredError(), nan_padded(1, 0), steps(3, 0)),
        4,
        [WRAPPER],
    ),
    "training of one layer": (after_training_dropout, 3, [CALL]),
    "training given to call": (training_by_call, 1, [(Functional, "call")]),
    "clipnorm": (lambda: clipped_step(clipnorm=1), 0.8, [(BaseOptimizer, "_clip_gradients")]),
    "global_clipnorm": (
        lambda: clipped_step(global_clipnorm=1),
        0.8,
        [(BaseOptimizer, "_clip_gradients")],
    ),
}


def value(compute):
    return ops.convert_to_numpy(compute()).item()


@pytest.mark.parametrize("case", CASES)
def test_the_value_is_right(case):
    compute, right, _ = CASES[case]
    assert value(compute) == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_keras_still_needs_the_correction(case, monkeypatch):
    compute, right, corrected = CASES[case]
    for owner, name in corrected:
        monkeypatch.setattr(owner, name, inspect.unwrap(getattr(owner, name)))
    try:
        wrong = value(compute)
    except (NonFiniteError, InvalidArgumentError) as error:
        assert "finite" in str(error)  # A variable does not take NaN.
        wrong = np.nan
    assert wrong != pytest.approx(right, rel=1e-2)


def test_accuracy_of_probabilities_or_with_a_threshold_is_keras_s():
    y_true, y_pred = np.array([[0]], "float32"), ops.array([[0.25]])
    losses.BinaryCrossentropy()(y_true, y_pred)
    assert measured(compile_utils.get_metric("accuracy", y_true, y_pred), y_true, y_pred) == 1
    losses.BinaryCrossentropy(from_logits=True)(y_true, y_pred)
    assert measured(metrics.BinaryAccuracy(threshold=0.5), y_true, y_pred) == 1


@pytest.mark.parametrize(
    ("loss", "gradient"),
    [("mse", 8), (lambda y_true, y_pred: (y_true - y_pred) ** 2, 8), ("mae", 2)],
)
def test_a_masked_nan_target_leaves_the_gradient_alone(loss, gradient):
    model = keras.Sequential([keras.Input((2, 1)), layers.Masking(), layers.Dense(1, None, False)])
    model.set_weights([np.ones((1, 1))])

    def step(x, y):
        y_pred, y = model(x), ops.sqrt(y)
        return gradients_of(compile_utils.get_loss(loss, y, y_pred)(y, y_pred), model.weights)

    assert_all_close(run(step, targets(2, 0), targets(0, -1)), [[[gradient]]])


@pytest.mark.parametrize("labels", [2, 3])
def test_a_loss_of_whole_sequences_gets_every_label(labels):
    """As CTC does, whose labels are not one for each step, even if they are as many."""

    class OfSequences(losses.Loss):
        def call(self, y_true, y_pred):
            return ops.sum(y_pred, (1, 2)) * ops.sum(y_true, 1)

    layer = summing(return_sequences=True)

    def step(x, y):
        loss = OfSequences()(y, layer(layers.Masking()(x)))
        return [loss, *gradients_of(loss, [layer.cell.bias])]

    results = run(step, targets(2, 0, 0), np.ones((1, labels), "float32"), free_axes=2)
    assert_all_close(results, [3 * labels, [labels]])


def test_a_layer_that_treats_each_step_alone_keeps_the_mask():
    assert value(lambda: summing()(layers.Lambda(lambda x: x + 1)(steps(2, 0)))) == 4


def running_sum(x):
    return ops.tri(x.shape[1]) @ x


class Running(layers.Layer):
    def call(self, x):
        return running_sum(x)


@pytest.mark.parametrize("make", [Running, lambda: layers.Lambda(running_sum)])
@pytest.mark.parametrize(
    ("use", "masked", "unmasked"),
    [
        (lambda x: summing()(layers.Dropout(0.5)(x)), 8, 14),
        (lambda x: ops.sum(layers.Flatten()(x)), 6, 11),
        (mean_square, (1 + 25) / 2, (1 + 25 + 25) / 3),
    ],
)
def test_a_lost_mask_is_an_error_whose_remedies_work(make, use, masked, unmasked):
    layer = make()
    with pytest.raises(InvalidArgumentError, match=f"{layer.name} drops its input's mask"):
        use(layer(steps(1, 4, 0)))
    layer.supports_masking = True
    assert value(lambda: use(layer(steps(1, 4, 0)))) == pytest.approx(masked)
    layer = make()
    layer.compute_mask = lambda inputs, mask: None
    assert value(lambda: use(layer(steps(1, 4, 0)))) == pytest.approx(unmasked)


@pytest.mark.parametrize("mask_zero", [True, False])
def test_saving_and_loading_say_once_that_other_back_ends_differ(tmp_path, mask_zero):
    embedding = layers.Embedding(3, 2, mask_zero=mask_zero)
    model = keras.Sequential([keras.Input((4,)), embedding, layers.Conv1D(1, 2, name="conv")])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.save(tmp_path / "model.keras")
        model.save(tmp_path / "model.keras")
        keras.models.load_model(tmp_path / "model.keras").save(tmp_path / "model.keras")
    told = [each for each in caught if "padding counts as data in or after conv" in str(each)]
    assert len(told) == 2 * mask_zero


def test_layers_that_claim_to_support_masks_do_not_read_padding_silently():
    with pytest.raises(InvalidArgumentError, match="Use LayerNormalization"):
        layers.GroupNormalization(1)(steps(2, 0))
    assert value(lambda: summing()(layers.Dot(2)([steps(2, 0), steps(1, 7, mask=[1, 0])]))) == 3


def test_a_loss_added_in_a_branch_is_refused():
    def step(x):
        return [ops.cond(ops.sum(x) > 0, lambda: layers.ActivityRegularization(1)(x), lambda: x)]

    with pytest.raises(InvalidArgumentError, match="adds a loss in a branch"):
        run(step, targets(-1))


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 3)])
@pytest.mark.parametrize("function", ["mse", lambda _, y: ops.mean(ops.reshape(y * y, (2, -1)), 1)])
def test_a_mask_may_have_a_last_axis_of_one(shape, function):
    y_pred = ops.array(np.array([2, 5], "float32").repeat(np.prod(shape) // 2).reshape(shape))
    y_pred, y_true = y_pred.with_mask(ops.array([[True], [False]])), np.zeros(shape, "float32")
    assert compile_utils.get_loss(function, y_true, y_pred)(y_true, y_pred) == 4


def test_an_error_inside_a_layer_keeps_its_remedy():
    model = keras.Sequential([keras.Input((3, 1)), layers.Masking(), Running(), summing()])
    with pytest.raises(InvalidArgumentError) as caught:
        model(targets(1, 4, 0))
    assert "supports_masking = True" in caught.value.remedy


def test_evaluate_compares_a_logit_with_zero():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile(loss=losses.BinaryCrossentropy(from_logits=True), metrics=["accuracy"])
    assert model.evaluate(np.array([[0.25], [-0.25]]), np.array([1, 0]), verbose=0)[1] == 1


@pytest.mark.parametrize(("regressors", "score"), [(1, 1 - 0.2 * 3 / 2), (3, 0.8)])
def test_an_adjusted_r2_can_be_traced(regressors, score):
    metric, y = metrics.R2Score(num_regressors=regressors), np.arange(4.0).reshape(4, 1)
    model = keras.Sequential([keras.Input((1,)), layers.Identity()])
    model.compile(loss="mse", metrics=[metric])
    assert model.evaluate(y + 0.5, y, verbose=0)[1] == pytest.approx(score)


def test_an_image_of_a_free_size_is_never_cropped_to_less_than_was_asked():
    model = keras.Sequential([keras.Input((None, None, 1)), layers.CenterCrop(2, 2)])
    image = np.arange(16.0).reshape(1, 4, 4, 1)
    assert model.predict(image, verbose=0).ravel().tolist() == [5, 6, 9, 10]
    # Keras enlarges the middle square of an image that is too small.
    assert model.predict(image[:, :1], verbose=0).ravel().tolist() == [1, 1, 1, 1]


def test_fit_takes_nan_targets_under_a_mask():
    last = layers.Dense(1, None, False, "ones")
    model = keras.Sequential([keras.Input((2, 1)), layers.Masking(), last])
    model.compile(keras.optimizers.SGD(0.125), "mse", metrics=["mae"])
    history = model.fit(targets(2, 0), targets(0, np.nan), verbose=0).history
    assert (history, last.kernel.numpy().item()) == ({"loss": [4], "mae": [2]}, 0)
