"""`model.export(format="onnx")`, against ONNX Runtime, on sizes that the export did not see."""

import numpy as np
import onnx
import onnxruntime
import pytest

import recurd as keras
from onnx_files import assert_agrees, exported, random_inputs
from recurd import layers, ops
from recurd.errors import InvalidArgumentError, UnsupportedError

pytestmark = pytest.mark.usefixtures("connection")


def stack(*parts, shape=(6, 4), dtype="float32"):
    """With weights that differ from their first values, of which many are zeros."""
    model = keras.Sequential([keras.Input(shape, dtype=dtype), *parts])
    random = np.random.default_rng(0)
    model.set_weights([x + random.uniform(0, 0.3, x.shape) for x in model.get_weights()])
    return model


def operations_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def with_gaps(x):
    """Padding at the start, in the middle and at the end, and a row that is all padding."""
    x = x.copy()
    x[0, :2] = x[1, 3] = x[1, 5] = x[2, -3:] = x[3] = 0
    return x


RECURRENT = {
    "lstm": (lambda **x: layers.LSTM(5, **x), "LSTM"),
    "gru": (lambda **x: layers.GRU(5, **x), "GRU"),
    "gru that resets first": (lambda **x: layers.GRU(5, reset_after=False, **x), "GRU"),
    "simple": (lambda **x: layers.SimpleRNN(5, activation="relu", **x), "RNN"),
    "no bias": (lambda **x: layers.GRU(5, use_bias=False, **x), "GRU"),
    "backwards": (lambda **x: layers.LSTM(5, go_backwards=True, **x), "LSTM"),
    "both ways": (lambda **x: layers.Bidirectional(layers.GRU(5, **x)), "GRU"),
    "hard gates": (lambda **x: layers.LSTM(5, "elu", "hard_sigmoid", **x), "Scan"),
}


@pytest.mark.parametrize("return_sequences", [False, True])
@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_layer_agrees_with_any_mask(tmp_path, name, return_sequences):
    make, operation = RECURRENT[name]
    [x] = random_inputs(plain := stack(make(return_sequences=return_sequences)), 5, 9)
    assert_agrees(plain, exported(plain, tmp_path), x)
    assert operation in operations_in(tmp_path / "model.onnx")
    masked = stack(layers.Masking(), make(return_sequences=return_sequences))
    assert_agrees(masked, exported(masked, tmp_path), with_gaps(x))


class MinimalCell(layers.Layer):
    state_size = 3

    def build(self, shape):
        self.gate, self.norm = layers.Dense(3, "sigmoid"), layers.LayerNormalization()
        self.gate.build((None, shape[-1] + 3))
        self.norm.build((None, 3))

    def call(self, x, states):
        kept = self.gate(ops.concatenate([x, states[0]], -1))
        state = self.norm(kept * states[0] + (1 - kept) * x[:, :3])
        return state, [state]


class Attending(layers.Layer):
    supports_masking = True

    def __init__(self, attention, **options):
        super().__init__()
        self.attention, self.options = attention, options

    def call(self, x):
        return self.attention(x, x, **self.options)


STACKS = {
    "own cell": lambda: [layers.RNN(MinimalCell(), return_sequences=True, go_backwards=True)],
    "causal": lambda: [layers.Conv1D(3, 3, padding="causal", dilation_rate=2, activation="gelu")],
    "strided": lambda: [
        layers.Conv1D(4, 4, 2, "same", groups=2),
        layers.Conv1D(4, 3, 2, "causal"),
        layers.Conv1DTranspose(2, 3, 2, "same"),
        layers.Conv1DTranspose(2, 2, 3),
    ],
    "pooled": lambda: [
        layers.SeparableConv1D(3, 2),
        layers.MaxPooling1D(3, 2, "same"),
        layers.AveragePooling1D(3, 1, "same"),
        layers.UpSampling1D(3),
        layers.GlobalAveragePooling1D(),
    ],
    "pooled with gaps": lambda: [
        layers.Conv1D(3, 1),
        layers.AveragePooling1D(2, 4, "same"),
        layers.MaxPooling1D(1, 2, "same"),
    ],
    "normalized": lambda: [
        layers.GRU(4, return_sequences=True),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
        layers.TimeDistributed(layers.Dense(2, "softmax")),
    ],
    "attention": lambda: [Attending(layers.MultiHeadAttention(2, 3), use_causal_mask=True)],
    "grouped attention": lambda: [Attending(layers.GroupQueryAttention(3, 4, 2))],
}


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("name", STACKS)
def test_a_model_agrees_at_other_lengths(tmp_path, name, is_masked):
    if is_masked and name == "strided":
        model = stack(layers.Masking(), *STACKS[name]()[:2])
    else:
        model = stack(*[layers.Masking()] * is_masked, *STACKS[name]())
    session = exported(model, tmp_path)
    for steps in (9, 12):
        [x] = random_inputs(model, 5, steps)
        assert_agrees(model, session, with_gaps(x) if is_masked else x)


NEED_THEIR_LENGTH = {
    "flattened": lambda: [layers.MaxPooling1D(3), layers.Flatten(), layers.Dense(2)],
    "a weight for each step": lambda: [layers.PReLU()],
    "another branch for None": lambda: [layers.Lambda(lambda x: x / (x.shape[1] or 1))],
}


@pytest.mark.parametrize("name", NEED_THEIR_LENGTH)
def test_a_length_that_the_model_needs_stays_fixed(tmp_path, name):
    model = stack(layers.GRU(3, return_sequences=True), *NEED_THEIR_LENGTH[name]())
    session = exported(model, tmp_path)
    assert session.get_inputs()[0].shape == ["batch", 6, 4]
    assert_agrees(model, session, *random_inputs(model, 5, 6))


def test_an_input_of_a_fixed_length_leaves_the_others_free(tmp_path):
    table, series = keras.Input((3, 2), name="table"), keras.Input((6, 4), name="series")
    valid = keras.Input((6,), dtype="bool", name="valid")
    sums = layers.Dense(2)(layers.Flatten()(table)) + layers.GRU(2)(series, mask=valid)
    session = exported(keras.Model([table, series, valid], sums), tmp_path)
    assert [each.shape[1] for each in session.get_inputs()] == [3, "series_1", "valid_1"]


def test_frames_agree_at_another_length(tmp_path):
    model = stack(
        layers.TimeDistributed(layers.DepthwiseConv2D(2, depth_multiplier=2)),
        layers.ConvLSTM2D(2, (3, 2), padding="same"),
        layers.MaxPooling2D(),
        shape=(3, 6, 5, 2),
    )
    assert_agrees(model, exported(model, tmp_path), *random_inputs(model, 2, 4))


UNARY = """abs square exp expm1 sin cos tan arctan sinh cosh tanh arcsinh erf sign floor ceil round
    relu relu6 selu gelu silu hard_silu sigmoid hard_sigmoid log_sigmoid softplus softsign elu
    leaky_relu negative logical_not isnan isinf isfinite log_softmax transpose argmax argsort sort
    cumsum prod min mean flip"""
BINARY = """add subtract multiply divide maximum minimum mod floor_divide equal not_equal greater
    greater_equal less less_equal logical_and logical_or logical_xor divide_no_nan"""


def whole(x):
    return ops.cast(x * 3, "int32")


FUNCTIONS = {
    "unary": lambda x: [getattr(ops, name)(x) for name in UNARY.split()],
    "positive": lambda x: [f(x * x + 0.1) for f in (ops.sqrt, ops.rsqrt, ops.log, ops.reciprocal)],
    "near zero": lambda x: [ops.log1p(x * 1e-6) * 1e6, ops.expm1(x * 1e-6) * 1e6],
    "activations": lambda x: [keras.activations.mish(x), ops.gelu(x, False), ops.clip(x, -0.2, 1)],
    "binary": lambda x: [getattr(ops, name)(x, ops.flip(x, 1)) for name in BINARY.split()],
    "whole numbers": lambda x: [
        getattr(ops, name)(whole(x), divisor) for name in BINARY.split() for divisor in (2, -3)
    ],
    "movement": lambda x: [
        *(ops.pad(x, [(0, 0), (2, 1), (0, 3)], constant_values=2), x[:, -2:0:-2], x[:, -1]),
        *(ops.tile(x, (1, 2, 3)), ops.repeat(x, 3, 1), ops.roll(x, 2, 1), ops.tril(x)),
        ops.broadcast_to(x[:, :1], ops.shape(x)) + ops.arange(ops.shape(x)[1])[:, None],
        ops.slice_update(x, (0, whole(x[0, 0, 0]) % 3, 0), x[:, :2] * 2),
    ],
    "lookups": lambda x: [
        *(ops.one_hot(whole(x), 3), *ops.top_k(x, 2), ops.take(x, [-1, 0], 2)),
        ops.take_along_axis(x, ops.argmin(x[:1], 1, keepdims=True), 1),
        ops.where(x > 0, whole(x), 7),
    ],
    "loops": lambda x: [
        *ops.scan(lambda s, e: (s * 0.5 + e, s), x[:, 0], ops.swapaxes(x, 0, 1), reverse=True),
        ops.fori_loop(0, 4, lambda _, s: ops.tanh(s + x), x),
    ],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_operations_of_an_own_layer_agree(tmp_path, name):
    class Own(keras.Model):
        def call(self, x):
            return FUNCTIONS[name](x)

    model, x = Own(), np.random.default_rng(0).uniform(-1.4, 1.4, (3, 7, 4)).astype("float32")
    session = exported(model, tmp_path, input_signature=[keras.InputSpec(shape=(None, None, 4))])
    found = session.run(None, {"input_0": x})
    for ours, theirs in zip(model(x), found, strict=True):
        assert theirs.dtype == ours.dtype
        np.testing.assert_allclose(theirs, np.array(ours), rtol=1e-5, atol=1e-5)


def test_inputs_and_outputs_keep_their_names_and_types(tmp_path):
    words = keras.Input((5,), dtype="int32", name="words")
    state = keras.Input((3,), name="state")
    last = layers.GRU(3)(layers.Embedding(9, 2, mask_zero=True)(words), initial_state=state)
    model = keras.Model({"words": words, "state": state}, {"state": last, "up": last > 0})
    session = exported(model, tmp_path)
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [
        ("state", "tensor(float)", ["batch", 3]),
        ("words", "tensor(int32)", ["batch", "words_1"]),
    ]
    assert [x.name for x in session.get_outputs()] == ["state_output", "up"]
    x = {
        "words": np.array([[1, 0, 8, 2, 0], [0] * 5], "int32"),
        "state": np.ones((2, 3), "float32"),
    }
    assert_agrees(model, session, x)


def test_a_stateful_layer_gives_its_states_to_the_caller(tmp_path):
    model = keras.Sequential([keras.Input((2, 1), batch_size=3), layers.LSTM(4, stateful=True)])
    session = exported(model, tmp_path)
    first, *states = session.get_inputs()
    held = {each.name: np.zeros(each.shape, "float32") for each in states}
    for x in np.random.default_rng(0).random((3, 3, 5, 1), "float32"):
        y, *later = session.run(["output", *(f"{n}/next" for n in held)], {first.name: x, **held})
        held = dict(zip(held, later, strict=True))
        np.testing.assert_allclose(y, model.predict(x, verbose=0), atol=1e-5)
    assert len(held) == 2


def test_a_model_of_text_takes_the_ids_of_its_first_layer(tmp_path):
    vectorize = layers.TextVectorization(vocabulary=["a", "b", "c"])
    parts = [vectorize, layers.Embedding(5, 2, mask_zero=True), layers.LSTM(3)]
    model, texts = stack(*parts, shape=(1,), dtype="string"), np.array(["a c b", "b z"], object)
    session = exported(model, tmp_path)
    [found] = session.run(None, {session.get_inputs()[0].name: np.array(vectorize(texts), "int32")})
    np.testing.assert_allclose(found, model.predict(texts, verbose=0), atol=1e-5)


def test_a_subclass_takes_the_shape_that_it_was_called_with(tmp_path):
    class Tagger(keras.Model):
        def __init__(self):
            super().__init__()
            self.gru = layers.GRU(2)

        def call(self, x):
            return self.gru(x)

    model = Tagger()
    with pytest.raises(InvalidArgumentError, match="never been called"):
        model.export(tmp_path / "model.onnx", format="onnx")
    model(np.ones((2, 3, 4)))
    assert_agrees(model, exported(model, tmp_path), np.ones((5, 8, 4), "float32"))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: ops.fft((x, x))[0], r"spectrum.* the operation fft"),
        (lambda x: keras.random.dropout(x, 0.5, seed=1), r"spectrum.* the operation dropout"),
    ],
)
def test_what_onnx_lacks_is_refused_by_name_and_the_old_file_stays(tmp_path, function, cause):
    (path := tmp_path / "model.onnx").write_text("before")
    with pytest.raises(UnsupportedError, match=cause):
        stack(layers.Lambda(function, name="spectrum")).export(path, format="onnx")
    assert path.read_text() == "before"


def test_another_format_is_refused_with_the_one_that_works(tmp_path, capsys):
    model = stack(layers.GRU(2))
    with pytest.raises(UnsupportedError, match='format="onnx"'):
        model.export(tmp_path / "model")
    model.export(tmp_path / "model.onnx", format="onnx")
    [start] = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_inputs()
    assert f"It takes {start.name} (float32, ('batch'," in capsys.readouterr().out
