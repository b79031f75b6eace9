"""The attention layers reach the fused operation, and give what Keras's own code does."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from recurd._ops._attention import attention
from recurd.errors import InvalidArgumentError
from traced_steps import assert_all_close, gradients_of, operations, run, traced

RANDOM = np.random.default_rng(0)
QUERY, VALUE = (RANDOM.normal(size=(3, steps, 4)).astype("float32") for steps in (5, 7))
HEADS = RANDOM.normal(size=(3, 37, 2, 4)).astype("float32")
QUERY_MASK = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 0], [1, 1, 0, 0, 0]], bool)
VALUE_MASK = np.array([[1, 1, 1, 1, 1, 0, 0], [0, 0, 1, 0, 1, 1, 1], [0] * 7], bool)
PAIRS = RANDOM.random((3, 5, 7)) < 0.6
LAYERS = {
    "heads": lambda: layers.MultiHeadAttention(2, 3, 5, bias_initializer="uniform"),
    "dropout": lambda: layers.MultiHeadAttention(2, 3, dropout=0.4, seed=1, output_shape=(2, 3)),
    "window": lambda: layers.MultiHeadAttention(2, 3, sliding_window=2, use_gate=True),
    "groups": lambda: layers.GroupQueryAttention(3, 4, 2, dropout=0.4, seed=1, use_gate=True),
    "one head": lambda: layers.Attention(use_scale=True, dropout=0.4, seed=1),
}


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_what_it_gives_with_its_scores(name, is_causal):
    layer = LAYERS[name]()

    def step(query, value, query_mask, value_mask, pairs, with_scores=False):
        query, value = query.with_mask(query_mask), value.with_mask(value_mask)
        options = {"use_causal_mask": is_causal, "return_attention_scores": with_scores}
        if name == "one head":
            output = layer([query, value], training=True, **options)
        else:
            output = layer(query, value, attention_mask=pairs, training=True, **options)
        output = keras.tree.flatten(output)[0].with_mask(None)
        return [output, *gradients_of(ops.sum(ops.sin(output + 1)), layer.trainable_weights)]

    arrays = (QUERY, VALUE, QUERY_MASK, VALUE_MASK, PAIRS)
    graph = traced(step, *arrays, free_axes=2)
    assert operations(graph)["attention"] == 1
    assert not {"softmax", "matmul", "transpose", "repeat", "logical_and"} & {*operations(graph)}
    seeds = [(each, each.numpy()) for each in layer.variables if not each.trainable]
    fused = graph.run(arrays)
    for variable, state in seeds:
        variable.assign(state)
    assert_all_close(fused, run(lambda *given: step(*given, with_scores=True), *arrays))


def test_a_subclass_has_its_own_stage_called():
    class Uniform(layers.MultiHeadAttention):
        def _compute_attention(self, query, key, value, *args):
            return super()._compute_attention(0 * query, key, value, *args)

    output = np.asarray(Uniform(2, 3)(QUERY, VALUE))
    np.testing.assert_allclose(output, np.repeat(output[:, :1], 5, 1), atol=1e-6)


@pytest.mark.parametrize("soft_cap", [None, 50.0], ids=["in blocks", "plainly"])
def test_what_masked_steps_hold_changes_no_result_and_no_gradient(soft_cap):
    valid = np.arange(37) < np.array([[37], [20], [0]])
    valid[1, 3] = False
    masks = [valid[:, None, :, None], valid[:, None, None, :]]

    def attended(x):
        return attention(x, x, x, masks=masks, soft_cap=soft_cap)

    gradient = ops.grad(lambda x: ops.sin(attended(x) + 1))
    spoilt = np.where(valid[..., None, None], HEADS, np.nan)
    for function in (attended, gradient):
        np.testing.assert_array_equal(function(spoilt), function(HEADS))
        assert not np.asarray(function(spoilt))[~valid].any()
    alone = HEADS[1:2, valid[1]]
    expected = attention(alone, alone, alone, soft_cap=soft_cap)[0]
    np.testing.assert_allclose(np.asarray(attended(spoilt))[1, valid[1]], expected, atol=1e-6)


def test_a_bias_may_be_huge_or_infinite():
    def gradient(bias):
        return np.asarray(ops.grad(lambda x: attention(0 * x, x, x, bias=bias) ** 2)(HEADS))

    np.testing.assert_allclose(gradient(np.full(37, -1e9)), gradient(np.zeros(37)), atol=1e-6)
    assert not gradient(np.full(37, -np.inf)).any()


def test_a_users_layer_leaves_padding_out_without_being_told():
    class Attending(layers.Layer):
        def call(self, x):
            heads = ops.reshape(x, (ops.shape(x)[0], ops.shape(x)[1], 2, 2))
            return ops.sum(ops.dot_product_attention(heads, heads, heads), 2)

    pooling = layers.GlobalAveragePooling1D()
    model = keras.Sequential([keras.Input((None, 4)), layers.Masking(), Attending(), pooling])
    padded = np.pad(QUERY, [(0, 0), (2, 3), (0, 0)])
    assert_all_close([model.predict(padded, verbose=0)], [model.predict(QUERY, verbose=0)])


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(3, 5, 4)] * 3, {}),
        ([(3, 5, 3, 4), (3, 5, 2, 4), (3, 5, 2, 4)], {}),
        ([(3, 5, 2, 4), (3, 5, 2, 4), (3, 6, 2, 4)], {}),
        ([(3, 5, 2, 4)] * 3, {"mask": np.ones((3, 5, 5), bool)}),
        ([(3, 5, 2, 4)] * 3, {"bias": np.ones(4)}),
    ],
)
def test_shapes_that_do_not_fit_are_named(shapes, options):
    with pytest.raises(InvalidArgumentError, match=r"Attention.* shape"):
        ops.dot_product_attention(*map(np.ones, shapes), **options)


def test_the_memory_of_training_grows_linearly_with_the_length(connection):
    layer = layers.MultiHeadAttention(2, 8, dropout=0.1)

    def step(x, mask):
        x = x.with_mask(mask)
        output = layer(x, x, use_causal_mask=True, training=True)
        return gradients_of(ops.sum(output), layer.trainable_weights)

    graph = traced(step, QUERY, QUERY_MASK, free_axes=2)

    def needed(steps):
        request = graph.estimate_request([(1, steps, 4), (1, steps)])
        uses = connection._service().estimate_memory(request).device_memory.uses
        return sum(each.bytes for each in uses if each.name == "activations")

    assert 3 * needed(25_000) < needed(100_000) < 4.1 * needed(25_000)
    assert needed(100_000) < 200e6


@pytest.mark.parametrize(
    ("equation", "shape", "bias_axes", "is_product"),
    [
        ("abcd,de->abce", (37, 2, 5), "e", True),
        ("abcd,cde->abe", (37, 5), None, True),
        ("...d,def->...ef", (3, 5), "ef", True),
        ("abcd,de->abce", (37, 2, 5), "ce", False),
        ("abcd,dce->abe", (37, 5), "e", False),
        ("abcd,cde->abce", (37, 2, 5), "e", False),
    ],
)
def test_an_einsum_layer_is_one_product_if_it_can_be(equation, shape, bias_axes, is_product):
    layer = layers.EinsumDense(equation, shape, "tanh", bias_axes, bias_initializer="uniform")
    graph = traced(lambda x: [layer(x)], HEADS, free_axes=1)
    assert is_product != bool({"add", "transpose"} & {*operations(graph)})
    bias = layer.bias.numpy() if bias_axes else 0
    expected = np.tanh(np.einsum(equation, HEADS, layer.kernel.numpy()) + bias)
    assert_all_close(graph.run([HEADS]), [expected])
