"""GradientTape: its numbers, what it sends, and what it must never do twice."""

import gc
from collections import Counter

import numpy as np
import pytest

import recurd
from harness import ledger
from keras_recurd.src import layer_calls
from recurd import layers, ops
from recurd._tape import kept
from recurd._tracer.replay import Recording
from recurd._transport.link_commands import LinkCommand
from recurd._transport.train_call import TrainCall
from recurd._transport.workspace import Workspace
from recurd.losses import CategoricalCrossentropy
from tape_cases import normal
from traced_steps import assert_all_close, run


def noisy_model():
    recurd.utils.set_random_seed(1)
    stack = [layers.LSTM(200, recurrent_dropout=0.3), layers.Dropout(0.5), layers.Dense(1)]
    return recurd.Sequential([recurd.Input((None, 2)), *stack]), recurd.optimizers.SGD(0.1)


def step(model, optimizer, x, scale=1.0, look=lambda *tensors: None):
    with recurd.GradientTape() as tape:
        loss = ops.mean(ops.square(model(x, training=True) - 1)) * scale
    gradients = tape.gradient(loss, model.weights)
    look(loss, *gradients)
    optimizer.apply_gradients(zip(gradients, model.weights, strict=True))
    return loss, gradients


@pytest.fixture
def calls(connection, monkeypatch):
    """Counts what goes to the daemon from now on."""
    counts, transport = Counter(), connection._service()
    creations = ("create_graph", "create_variables", "create_workspace")
    owners = {name: (transport, name) for name in creations}
    owners |= {"train": (TrainCall, "_open"), "predict": (Workspace, "_predict")}
    for name, place in [*owners.items(), ("train", (LinkCommand, "_send"))]:

        def counted(*arguments, _name=name, _call=getattr(*place), **options):  # noqa: B008
            counts[_name] += 1
            return _call(*arguments, **options)

        monkeypatch.setattr(*place, counted)
    return counts


def test_a_step_that_recurs_costs_one_call(calls):
    model, optimizer = noisy_model()
    for index in range(8):
        if index == 3:
            calls.clear()
        loss, gradients = step(model, optimizer, normal(4, 3, 2, seed=index))
        assert f"{loss:.3f}" == f"{loss.numpy():.3f}"
        del gradients
    assert calls == {"train": 5}


def test_reading_early_changes_nothing_and_shows_what_is_applied(connection):
    seen, results = [], []
    for look in (lambda *tensors: None, lambda *tensors: seen.append(list(map(np.array, tensors)))):
        model, optimizer = noisy_model()
        for _ in range(3):
            before = model.get_weights()
            loss, gradients = step(model, optimizer, normal(4, 3, 2), look=look)
        results.append([loss.numpy(), *(each.numpy() for each in gradients), *model.get_weights()])
    for unseen, looked_at in zip(*results, strict=True):
        np.testing.assert_array_equal(unseen, looked_at)
    for old, gradient, new in zip(before, seen[-1][1:], model.get_weights(), strict=True):
        np.testing.assert_allclose(new, old - 0.1 * gradient, atol=1e-7)


def test_a_model_that_is_replayed_trains_as_when_its_code_runs(connection, monkeypatch):
    results, replays, replay = [], [], Recording.replay
    monkeypatch.setattr(Recording, "replay", lambda *given: replays.append(1) or replay(*given))
    for repetition in (layer_calls.repetition, lambda *_: None):
        monkeypatch.setattr(layer_calls, "repetition", repetition)
        recurd.utils.set_random_seed(1)
        stack = [layers.GRU(3, stateful=True, return_sequences=True), layers.BatchNormalization()]
        stack += [dropout := layers.Dropout(0.5), layers.Dense(2, "softmax")]
        model = recurd.Sequential([recurd.Input((3, 2), 4), layers.Masking(), *stack])
        optimizer, loss_of, found = recurd.optimizers.SGD(0.1), CategoricalCrossentropy(), []
        for index in range(10):
            x, dropout.rate = normal(4, 3, 2, seed=index) * [[1], [1], [0]], 0.5 / (1 + index // 5)
            with recurd.GradientTape() as tape:
                loss = loss_of(np.abs(normal(4, 3, 2)), model(x, training=True))
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            found += [loss.numpy(), model(x).numpy()]
        results.append([*found, *model.get_weights()])
        assert len(replays) == 9
    np.testing.assert_equal(*results)


def test_each_step_draws_new_masks(connection):
    model, _ = noisy_model()
    losses = [step(model, recurd.optimizers.SGD(0.0), normal(4, 3, 2))[0] for _ in range(3)]
    assert len({float(each) for each in losses}) == 3


@pytest.mark.parametrize("rows", [2, 300], ids=["fetched", "kept on the device"])
@pytest.mark.parametrize("write", ["apply", "set_weights", "fit"])
def test_a_tensor_keeps_the_value_of_its_time(rows, write, connection):
    model, x = recurd.Sequential([recurd.Input((3,)), layers.Dense(70)]), normal(rows, 3)
    model.compile("sgd", "mse")
    expected = model.predict(x, verbose=0)
    with recurd.GradientTape() as tape:
        outputs = model(x)
    derived = outputs > 0
    if write == "apply":
        model.optimizer.apply(tape.gradient(outputs, model.weights), model.weights)
    elif write == "set_weights":
        model.set_weights([each + 1 for each in model.get_weights()])
    else:
        model.fit(x, np.ones((rows, 70)), verbose=0)
    assert not np.allclose(model.predict(x, verbose=0), expected)
    np.testing.assert_allclose(outputs + 0, expected, atol=1e-6)
    np.testing.assert_array_equal(derived, outputs.numpy() > 0)


def settled_object_count():
    """A collection stops tracking only one level of nested tuples, so one is not enough."""
    counts = []
    while len(counts) < 2 or counts[-1] < counts[-2]:
        gc.collect()
        counts.append(len(gc.get_objects()))
    return counts[-1]


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize("is_tied", [False, True])
def test_an_embeddings_gradient_is_kept_by_rows_with_the_same_bits(
    connection, monkeypatch, dtype, is_tied
):
    ids = np.random.default_rng(0).integers(0, 50, (3, 16, 20)).astype(dtype)

    def held_gradients():
        recurd.utils.set_random_seed(0)
        table = layers.Embedding(9000, 64, mask_zero=True)
        model = recurd.Sequential([recurd.Input((20,)), table, layers.GRU(4, dropout=0.2)])
        optimizer, held = recurd.optimizers.Adam(0.1), []
        for batch in ids:
            with recurd.GradientTape() as tape:
                loss = ops.mean(ops.square(model(batch, training=True) - 1))
                loss += ops.sum(ops.square(table.embeddings)) if is_tied else 0
            held.append(tape.gradient(loss, model.trainable_weights))
            optimizer.apply_gradients(zip(held[-1], model.trainable_weights, strict=True))
        by_rows = held[0][0].node.operation == "segment_sum"
        return by_rows, [each.numpy().tobytes() for step in held for each in step]

    by_rows, found = held_gradients()
    monkeypatch.setattr(kept, "_only_lookup", lambda gradient: None)
    assert by_rows != is_tied and np.frombuffer(found[0], "float32").any()
    assert held_gradients() == (False, found)


def test_changing_scalars_and_lengths_grow_nothing(connection):
    model = recurd.Sequential([recurd.Input((None, 2)), layers.GRU(4, return_sequences=True)])
    optimizer, sizes = recurd.optimizers.Adam(), []
    for index in range(240):
        x = normal(60, 70 + index % 60, 2)
        with recurd.GradientTape() as tape:
            outputs = model(x)
            loss = ops.mean(ops.square(outputs)) * (1 + index / 1000)
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        if index % 120 == 119:
            objects, held = settled_object_count(), ledger(connection)
            sizes.append((held["host", "graphs"] + held["host", "variables"], objects))
    assert sizes[1][0] <= sizes[0][0] * 1.05
    assert sizes[1][1] <= sizes[0][1] + 100


def test_a_step_that_diverges_keeps_the_weights_and_the_loop_can_go_on(connection):
    model, optimizer = noisy_model()
    before = model.get_weights()
    with pytest.raises(recurd.NonFiniteError):
        step(model, optimizer, normal(4, 3, 2), scale=float("inf"))
    np.testing.assert_equal(model.get_weights(), before)
    assert np.isfinite(step(model, optimizer, normal(4, 3, 2))[0])
    assert int(optimizer.iterations) == 1


def test_a_loop_may_skip_a_step_whose_loss_is_not_finite(connection):
    weight, steps = recurd.Variable([1.0]), recurd.Variable(0, trainable=False)
    for divisor in (0.0, 1.0):
        with recurd.GradientTape() as tape:
            loss = ops.sum(weight / divisor)
            steps.assign_add(1)
        gradient = tape.gradient(loss, weight)
        if np.isfinite(loss):
            recurd.optimizers.SGD(0.5).apply([gradient], [weight])
        else:
            skipped = gradient
    assert (weight.numpy(), int(steps)) == ([0.5], 2)
    with pytest.raises(recurd.FailedPreconditionError, match=r"its step failed.*not finite"):
        skipped.numpy()


def test_misuse_is_explained(connection):
    weight = recurd.Variable([1.0, 2.0])
    with recurd.GradientTape() as tape, recurd.GradientTape() as late:
        loss = ops.sum(weight * weight)
    with pytest.raises(recurd.InvalidArgumentError, match="not with NumPy"):
        recurd.GradientTape().gradient(float(loss), weight)
    with pytest.raises(recurd.InvalidArgumentError, match="not a ndarray"):
        tape.watch(np.ones(2))
    gradient = tape.gradient(loss, weight)
    with pytest.raises(recurd.FailedPreconditionError, match="persistent=True"):
        tape.gradient(loss, weight)
    recurd.optimizers.SGD(0.25).apply([gradient], [weight])
    with pytest.raises(recurd.FailedPreconditionError, match="already run"):
        late.gradient(loss, weight)
    assert weight.numpy().tolist() == [0.5, 1.0]


def test_gradients_can_be_applied_inside_the_block(connection):
    weight, optimizer = recurd.Variable([4.0]), recurd.optimizers.SGD(0.25)
    for _ in range(2):
        with recurd.GradientTape() as tape:
            optimizer.apply([tape.gradient(weight * weight, weight)], [weight])
    assert weight.numpy().tolist() == [1.0]


def test_a_gradient_of_a_gradient(connection):
    weight = recurd.Variable([4.0])
    with recurd.GradientTape() as outer:
        with recurd.GradientTape() as inner:
            loss = weight * weight * weight
        derivative = inner.gradient(loss, weight)
    assert outer.gradient(derivative, weight).numpy().tolist() == [24.0]


@pytest.mark.parametrize("is_traced", [False, True])
def test_output_gradients_are_constant_only_to_their_own_tape(connection, is_traced):
    def function(x):
        with recurd.GradientTape() as outer:
            outer.watch(x)
            with recurd.GradientTape() as inner:
                inner.watch(x)
                y = x * x
            first = inner.gradient(y, x, output_gradients=ops.sin(x))
        return [first, outer.gradient(first, x)]

    x = normal(3)
    found = run(function, x) if is_traced else function(ops.array(x))
    assert_all_close(found, [2 * x * np.sin(x), 2 * np.sin(x) + 2 * x * np.cos(x)])


def test_output_gradients_may_come_from_the_same_weights(connection):
    weight = recurd.Variable([1.0, 2.0])
    with recurd.GradientTape() as outer:
        with recurd.GradientTape() as inner:
            y = weight * weight
        first = inner.gradient(y, weight, output_gradients=y)
    assert_all_close([first, outer.gradient(first, weight)], [[2, 16], [6, 24]])
