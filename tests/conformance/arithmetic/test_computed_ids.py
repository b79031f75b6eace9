"""An id that is computed out of range is an error, and its step changes nothing."""

import grpc
import numpy as np
import pytest

import recurd
from recurd import layers, ops
from recurd.errors import InvalidArgumentError
from recurd.v1.stream_pb2 import Command, Resume
from wire import declaration, floats, node, outputs, read, refused, steps, variable

pytestmark = pytest.mark.filterwarnings("ignore:.* does not support masks")

GOOD, BAD = np.array([[1, 2, 3]]), np.array([[1, 2, 7]])
Y = np.ones((1, 1))
FIRST_LAYERS = {
    "masking": (lambda: layers.Masking(-1), 7),
    "arithmetic": (lambda: layers.Lambda(lambda ids: ids + 1), 8),
}


def reader(first, batch_size=None, **options):
    model = recurd.Sequential(
        [
            recurd.Input((3,), batch_size=batch_size),
            first,
            layers.Embedding(5, 2, name="words"),
            layers.GRU(1, **options),
        ]
    )
    model.compile("adam", "mse")
    return model


def assert_same(arrays, expected):
    for array, wanted in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(array, wanted)


@pytest.mark.parametrize("first", FIRST_LAYERS)
def test_every_call_names_the_node_and_the_id(first, connection, device):
    make, bad_id = FIRST_LAYERS[first]
    model = reader(make())
    model.train_on_batch(GOOD, Y)
    before, expected = model.get_weights() + model.optimizer.get_weights(), model(GOOD).numpy()
    many = np.concatenate([*[GOOD] * 9, BAD, *[GOOD] * 9])
    for call in (
        lambda: model.predict(BAD, verbose=0),
        lambda: model.predict(many, batch_size=1, verbose=0),
        lambda: model(BAD).numpy(),
        lambda: model.evaluate(many, np.ones((19, 1)), batch_size=1, verbose=0),
        lambda: model.train_on_batch(BAD, Y),
    ):
        with pytest.raises(InvalidArgumentError, match=f"words/embedding.* id {bad_id}, .* 0 to 4"):
            call()
        assert_same(model.get_weights() + model.optimizer.get_weights(), before)
        np.testing.assert_allclose(model.predict(GOOD, verbose=0), expected, rtol=1e-6)


def test_a_fit_keeps_the_steps_before_it_and_none_after(connection, device):
    model, twin = reader(layers.Masking(-1)), reader(layers.Masking(-1))
    twin.set_weights(model.get_weights())
    x, options = np.concatenate([*[GOOD] * 5, BAD, *[GOOD] * 5]), {"shuffle": False, "verbose": 0}
    with pytest.raises(InvalidArgumentError, match=r"Step 6 was not applied: .* id 7,"):
        model.fit(x, np.ones((11, 1)), 1, **options)
    twin.fit(x[:5], np.ones((5, 1)), 1, **options)
    assert_same(model.get_weights(), twin.get_weights())


def test_a_failed_prediction_leaves_the_state(connection, device):
    model = reader(layers.Masking(-1), batch_size=1, stateful=True)
    expected = [model.predict(GOOD, verbose=0) for _ in range(2)]
    model.reset_states()
    first = model.predict(GOOD, verbose=0)
    with pytest.raises(InvalidArgumentError, match="id 7,"):
        model.predict(BAD, verbose=0)
    assert_same([first, model.predict(GOOD, verbose=0)], expected)


def test_a_batch_in_parts_is_checked_in_each(make_daemon, capsys):
    make_daemon("--device-memory", "400K").start().connect()
    model = recurd.Sequential(
        [recurd.Input((60,)), layers.Masking(-1), layers.Embedding(5, 16), layers.LSTM(16)]
    )
    model.compile("sgd", "mse")
    x, y = np.ones((23, 60)), np.ones((23, 16))
    model.train_on_batch(x, y)
    model.fit(x, y, verbose=0)
    assert "split into" in capsys.readouterr().err
    before = model.get_weights()
    for row in (0, 11, 22):
        with pytest.raises(InvalidArgumentError, match="id 9,"):
            model.train_on_batch(np.where(np.arange(23)[:, None] == row, 9, x), y)
    assert_same(model.get_weights(), before)


def test_a_job_fails_with_the_cause(make_daemon):
    make_daemon().start().connect()
    job = reader(layers.Masking(-1)).submit(BAD, Y, name="bad id", verbose=0)
    with pytest.raises(recurd.errors.Error, match="id 7,"):
        job.wait(verbose=0)


def test_a_tape_applies_nothing(connection, device):
    model = reader(layers.Masking(-1))
    before = model.get_weights()
    with pytest.raises(InvalidArgumentError, match="id 7,"):
        with recurd.GradientTape() as tape:
            loss = ops.sum(model(BAD))
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        float(loss)
    assert_same(model.get_weights(), before)


def test_a_held_step_that_failed_cannot_be_resumed(wire, device):
    workspace = wire.workspace(declaration("table", [2, 1]))
    nodes = [
        variable("table"),
        node("ids", "abs", "x"),
        node("rows", "embedding", "table", "ids"),
        node("loss", "sum", "rows"),
        node("d", "gradient", "loss", "table"),
        node("rate", "constant", value=1),
        node("step", "sgd", "table", "d", "rate"),
    ]
    graph = wire.graph(workspace, [declaration("x", [1])], nodes, ["loss"])
    with refused(grpc.StatusCode.INVALID_ARGUMENT, 'Node "rows" is given the id 2,'):
        wire.run(workspace, steps("hold", graph, 1, floats([2])))
    with refused(grpc.StatusCode.NOT_FOUND, "holds no step 1"):
        wire.run(workspace, Command(resume=Resume(held=1)))
    assert outputs(wire.run(workspace, read("table"))) == [0, 0]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, ids: ops.take(x, ids, axis=1),
        lambda x, ids: ops.take(ops.cast(x, "int32"), ids, axis=1),
        lambda x, ids: ops.take_along_axis(x, ids[:, None], axis=1),
        lambda x, ids: ops.in_top_k(ids, x, 1),
        lambda x, ids: recurd.losses.sparse_categorical_crossentropy(ids, x),
        lambda x, ids: recurd.losses.sparse_categorical_crossentropy(ids, x, ignore_class=-1),
    ],
)
def test_other_lookups(use, connection):
    with pytest.raises(InvalidArgumentError, match="id 3,"):
        use(ops.ones((2, 3)), ops.array([0, 2]) + 1).numpy()


def test_an_id_that_float32_may_have_rounded_is_refused(connection):
    table, last = ops.arange(2**24 + 2), np.array([2**24 + 1])
    assert ops.take(table, last).numpy() == last
    with pytest.raises(InvalidArgumentError, match="as int32"):
        ops.take(table, ops.cast(last, "float32")).numpy()
