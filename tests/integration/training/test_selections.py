"""TensorFlow's masks and sparse tensors inside a step, where no shape can depend on the data."""

import numpy as np
import pytest

import recurd
from recurd import layers, ops
from recurd.compat import tf

pytestmark = pytest.mark.usefixtures("connection")

LABELS = np.array([[1, 0, 2], [2, 2, 9], [-5, 9, 9]], np.int32)
COUNTS = np.array([3, 2, 0], np.int32)
LOGITS = np.random.default_rng(0).normal(size=(3, 6, 4)).astype("float32")


def in_a_step(function, *arrays):
    """No axis has a fixed length but the last of three."""
    inputs = [recurd.Input((None, *x.shape[2:])[: x.ndim - 1], dtype=x.dtype.name) for x in arrays]
    model = recurd.Model(inputs, layers.Lambda(lambda given: function(*given))(inputs))
    return model.predict_on_batch(list(arrays))


def sparse(labels, counts):
    shape = ops.shape(labels)
    is_label = tf.sequence_mask(counts, shape[1])
    grids = ops.meshgrid(*map(ops.arange, shape), indexing="ij")
    joined = tf.concat([tf.boolean_mask(each, is_label) for each in grids], 0)
    indices = tf.cast(tf.transpose(tf.reshape(joined, [2, -1])), tf.int64)
    return tf.SparseTensor(indices, tf.gather_nd(labels, indices), shape)


def test_a_sparse_tensor_holds_only_what_was_selected():
    found = in_a_step(lambda *given: tf.sparse.to_dense(sparse(*given), 7), LABELS, COUNTS)
    assert found.tolist() == [[1, 0, 2], [2, 2, 7], [7, 7, 7]]


def test_sparse_labels_give_the_loss_of_dense_ones():
    def loss(labels, counts, logits):
        steps = ops.ones_like(counts) * ops.shape(logits)[1]
        return tf.compat.v1.nn.ctc_loss(sparse(labels, counts), logits, steps, time_major=False)

    expected = ops.ctc_loss(LABELS, LOGITS, COUNTS, [6] * 3, mask_index=3)
    np.testing.assert_allclose(in_a_step(loss, LABELS, COUNTS, LOGITS), expected, 1e-6)
    with pytest.raises(recurd.InvalidArgumentError, match="label"):
        in_a_step(loss, LABELS, COUNTS.clip(1), LOGITS)


def test_a_decoder_in_a_step_pads_to_the_steps():
    def decoded(logits, steps):
        [path], _ = tf.nn.ctc_greedy_decoder(tf.transpose(logits, [1, 0, 2]), steps)
        return tf.sparse.to_dense(path, -1)

    logits = np.eye(4, dtype="float32")[[[1, 1, 3, 1, 0], [3, 3, 3, 3, 2]]]
    found = in_a_step(decoded, logits, np.array([5, 4], np.int32))
    assert found.tolist() == [[1, 1, 0, -1, -1], [-1] * 5]


@pytest.mark.parametrize(
    "use",
    [
        lambda chosen, x: tf.reduce_mean(chosen),
        lambda chosen, x: chosen + 1,
        lambda chosen, x: chosen == 1,
        lambda chosen, x: chosen[0],
        lambda chosen, x: tf.shape(chosen),
        lambda chosen, x: tf.reshape(chosen, [-1, 3]),
        lambda chosen, x: tf.concat([chosen, tf.boolean_mask(x, x < 2)], 0),
        lambda chosen, x: tf.concat([x[0], chosen], 0),
        lambda chosen, x: tf.gather_nd(x, chosen),
        lambda chosen, x: tf.SparseTensor([[0]], chosen, [4]),
        lambda chosen, x: chosen,
    ],
)
def test_what_would_read_the_unselected_is_refused(use):
    with pytest.raises(recurd.UnsupportedError, match=r"tf\.where"):
        in_a_step(lambda x: use(tf.boolean_mask(x, x > 0), x), LABELS)


def test_a_shape_of_free_lengths_can_be_reversed_and_joined():
    def reshaped(x):
        shape = tf.concat([tf.reverse(tf.shape(x), [0]), [1]], 0)
        return tf.transpose(tf.reshape(x, shape), [1, 0, 2])

    assert (
        in_a_step(reshaped, LABELS[:2]).tolist() == LABELS[:2].reshape(3, 2).T[..., None].tolist()
    )
