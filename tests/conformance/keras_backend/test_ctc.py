"""CTC against the sums over all paths, and what it refuses."""

import collections
import itertools
import math

import keras
import numpy as np
import pytest
from keras import layers, ops

from recurd._ops._ctc import ctc_loss
from recurd.compat import tf
from recurd.errors import InvalidArgumentError

LOGITS = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")
PROBABILITIES = np.exp(LOGITS) / np.exp(LOGITS).sum(-1, keepdims=True)


def likelihoods(probabilities, blank):
    """Of every labelling, from every path."""
    found = collections.Counter()
    for path in itertools.product(range(3), repeat=len(probabilities)):
        labels = tuple(each for each, _ in itertools.groupby(path) if each != blank)
        found[labels] += math.prod(
            float(row[each]) for row, each in zip(probabilities, path, strict=True)
        )
    return found


def padded(labels):
    return [*labels, *[-1] * (5 - len(labels))]


@pytest.mark.parametrize("blank", [0, 1, -1])
def test_the_loss_and_a_wide_beam_agree_with_the_sums_over_paths(blank):
    labellings, expected = zip(
        *likelihoods(PROBABILITIES[0, :4], blank % 3).most_common(), strict=True
    )
    count = len(labellings)
    logits = np.repeat(LOGITS[:1], count, 0)
    logits[:, 4] = np.nan
    given = [*map(padded, labellings)], logits, [*map(len, labellings)], [4] * count
    np.testing.assert_allclose(ops.ctc_loss(*given, blank), -np.log(expected), 1e-5)
    gradient = ops.grad(lambda x: ops.ctc_loss(given[0], x, *given[2:], blank))(logits)
    assert np.isfinite(gradient).all() and not np.asarray(gradient)[:, 4].any()
    paths, scores = ops.ctc_decode(logits[:1], [4], "beam_search", 50, count + 1, True, blank)
    np.testing.assert_array_equal(paths[:, 0], [*given[0], padded([])])
    np.testing.assert_allclose(scores[0], [*np.log(expected), -np.inf], 1e-5)


def test_a_long_sequence_keeps_its_digits():
    """With equal logits, the loss counts paths, and the gradient is the same from either end."""
    steps, count, classes = 4000, 300, 30
    labels, logits = [1 + np.arange(count) % 2], np.zeros((1, steps, classes), "float32")
    expected = steps * math.log(classes) - math.log(math.comb(steps + count, 2 * count))
    np.testing.assert_allclose(ops.ctc_loss(labels, logits, [count], [steps]), expected, 1e-6)
    gradient = np.asarray(ops.grad(lambda x: ops.ctc_loss(labels, x, [count], [steps]))(logits))[0]
    np.testing.assert_allclose(gradient[:, 1], gradient[::-1, 2], atol=1e-4)
    np.testing.assert_allclose(gradient.sum(1), 0, atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "count", "steps", "message"),
    [
        ([1, 2, 1], 3, 6, "the length 6, but the logits have 5 steps"),
        ([1, 2, 1], 3, -1, "the length -1,"),
        ([1, 2, 1], 4, 5, "the label length 4, but the labels have 3 columns"),
        ([1, 3, 1], 3, 5, "the label 3, but the classes run from 0 to 2"),
        ([1, -(2**31), 1], 3, 5, r"the label -\d+ or beyond"),
        ([1, 0, 1], 3, 5, "the blank, 0, among"),
        ([1, 1, 1], 3, 4, "fewer than the 5 steps that its labels need"),
        ([1, 1, 1], 1, 0, "fewer than the 1 steps"),
    ],
)
def test_a_bad_sample_is_an_error_that_says_why(labels, count, steps, message):
    with pytest.raises(InvalidArgumentError, match=message):
        np.asarray(ops.ctc_loss([[1, 2, 9], labels], LOGITS, [2, count], [5, steps]))


def test_a_model_does_not_train_on_a_sample_that_cannot_be_aligned():
    model = keras.Sequential([keras.Input((5, 3)), layers.Dense(3)])
    model.compile("sgd", keras.losses.CTC())
    good, bad = np.array([[1, 1, 2, 0], [0, 0, 0, 0]]), np.array([[1, 1, 2, 0], [2, 2, 2, 2]])
    assert model.train_on_batch(LOGITS, good) > model.evaluate(LOGITS, good, verbose=0)
    before = model.get_weights()
    with pytest.raises(InvalidArgumentError, match="cannot align a sample"):
        model.fit(LOGITS, bad, verbose=0)
    np.testing.assert_array_equal(model.get_weights()[0], before[0])


def test_a_label_that_has_no_chance_costs_infinity_unless_that_is_to_be_zero():
    logits = LOGITS.copy()
    logits[0, :, 1] = -np.inf
    rest = [[1], [1]], [1, 1], [5, 5], 0
    assert np.isposinf(ctc_loss(logits, *rest)).tolist() == [True, False]
    assert np.equal(ctc_loss(logits, *rest, True), 0).tolist() == [True, False]
    gradient = np.asarray(ops.grad(lambda x: ctc_loss(x, *rest, True))(logits))
    assert gradient.any((1, 2)).tolist() == [False, True]


def test_a_second_derivative_is_refused():
    gradient = ops.grad(lambda x: ops.ctc_loss([[1], [2]], x, [1, 1], [5, 5]))
    with pytest.raises(InvalidArgumentError, match="CTC loss, which can be differentiated only"):
        np.asarray(ops.grad(lambda x: gradient(x) ** 2)(LOGITS))


def test_keras_2_has_probabilities_and_the_blank_last():
    backend, found = tf.keras.backend, [likelihoods(each, 2) for each in PROBABILITIES]
    costs = backend.ctc_batch_cost([[0, 0, 1], [1, 99, 99]], PROBABILITIES, [[5], [5]], [[3], [3]])
    np.testing.assert_allclose(costs, -np.log([[found[0][0, 0, 1]], [found[1][(1,)]]]), 1e-4)
    [path], _ = backend.ctc_decode(np.eye(3)[[[0, 0, 2, 0, 1]]], np.array([4.0]))
    np.testing.assert_array_equal(path, [padded([0, 0])])
    paths, _ = backend.ctc_decode(PROBABILITIES, [5, 5], greedy=False, top_paths=2)
    for sample, each in enumerate(found):
        best = [padded(labels) for labels, _ in each.most_common(2)]
        np.testing.assert_array_equal([path[sample] for path in paths], best)


def test_a_tie_in_the_beam_goes_to_the_lower_labels():
    logits = np.float32([[[0, 5, 5, 0], [0, 0, 0, 9]]])
    paths, scores = ops.ctc_decode(logits, [2], "beam_search", 2, 2)
    np.testing.assert_array_equal(paths[:, 0], [[1, 3], [2, 3]])
    assert scores[0, 0] == scores[0, 1]
