"""Arranging layers into models, and where the weights of models that share layers live."""

import copy
import gc
import pickle

import numpy as np
import pytest

import recurd
from harness import ledger, wait_until
from recurd import Input, Model, Sequential, layers
from recurd.layers import GRU, LSTM, Bidirectional, Dense, Embedding
from small_models import (
    assert_same_bits,
    small_data,
    small_model,
    train,
)

X, Y = small_data()


def workspaces(connection):
    gc.collect()
    connection.leases.wait_for_deletions()
    return connection.status().workspaces


def test_models_that_have_run_apart_can_be_joined_and_keep_their_optimizers(connection):
    first, second, twin = small_model(1), small_model(2), small_model(1)
    for model in (first, second, twin):
        train(model)
    start = Input((5, 3))
    both = Model(start, first(start) + second(start))

    np.testing.assert_allclose(both(X), first(X) + second(X), atol=1e-6)

    assert train(first) == train(twin)
    assert_same_bits(first.get_weights(), twin.get_weights())
    np.testing.assert_allclose(both(X), first(X) + second(X), atol=1e-6)


def test_shared_weights_are_freed_with_their_last_owner(make_daemon):
    connection = make_daemon().start().connect()
    start = Input((5, 3))
    shared = Bidirectional(LSTM(4))
    trained = Model(start, Dense(1)(shared(shared_again(start))))
    trained.compile("adam", "mse", metrics=["mae"])
    train(trained)
    encoder = Model(trained.input, shared.output)
    expected = encoder.predict(X, verbose=0)
    assert workspaces(connection) == 1

    del trained, shared
    np.testing.assert_array_equal(encoder.predict(X, verbose=0), expected)
    del encoder
    wait_until(lambda: workspaces(connection) == 0, "the workspace is gone")


def shared_again(x):
    """A layer that is applied to its own output."""
    layer = Dense(3)
    return layer(layer(x))


def test_a_layer_that_outlives_many_models_does_not_keep_their_memory(make_daemon):
    connection = make_daemon().start().connect()
    base, held = Dense(500, trainable=False), []
    for _ in range(8):
        model = Sequential([Input((3,)), base, Dense(500), Dense(1)])
        model.compile("adam", "mse")
        model.train_on_batch(X[:, 0], Y)
        gc.collect()
        held.append(base.get_weights()[0])
    del model
    assert workspaces(connection) == 1
    one_model = 3 * 4 * 500 * 500
    assert ledger(connection)["host", "variables"] < 2.5 * one_model
    assert_same_bits(held[:1], held[-1:])


def test_more_graphs_than_a_workspace_holds(connection):
    model = small_model()
    expected = model.predict(X, verbose=0)
    for factor in range(70):
        scaled = Model(model.inputs, model.outputs[0] * float(factor))
        np.testing.assert_allclose(scaled.predict_on_batch(X), expected * factor, atol=1e-5)


def test_a_model_can_begin_and_end_inside_another(connection):
    model = Sequential([Input((5, 3)), GRU(4, name="reader"), Dense(3, name="mixer"), Dense(1)])
    front = Model(model.inputs[0], model.get_layer("reader").output)
    back = Model(model.get_layer("mixer").input, model.get_layer(index=-1).output)
    np.testing.assert_allclose(back(front(X)), model(X), atol=1e-6)
    assert recurd.models.model_from_json(back.to_json()).input_shape == (None, 4)


def test_freezing_and_thawing_take_effect_at_the_next_fit(connection):
    model = small_model()
    for is_frozen in (True, False):
        model.layers[0].trainable = not is_frozen
        before = model.get_weights()
        train(model)
        moved = [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)]
        assert moved == [not is_frozen] * 3 + [True] * 2


def test_stateful_trained_at_128_samples_at_1_after_a_reset(device, connection):
    def make(batch):
        return Sequential([Input(batch_shape=(batch, None, 3)), LSTM(4, stateful=True), Dense(1)])

    model, single, (x, y) = make(128), make(1), small_data(256)
    model.compile("adam", "mse")
    model.fit(x, y, shuffle=False, verbose=0)
    single.set_weights(model.get_weights())
    with pytest.raises(ValueError, match=r"batches of 128, but this batch has 1.*reset_states"):
        model.predict(x[:1], verbose=0)

    model.reset_states()
    for step in range(3):
        found = model.predict(x[:1, step : step + 1], verbose=0) if step else model(x[:1, :1])
    np.testing.assert_allclose(found, single.predict(x[:1, :3], verbose=0), atol=1e-6)

    model.reset_states()
    assert np.isfinite(model.fit(x, y, shuffle=False, verbose=0).history["loss"]).all()


def test_a_carried_state_can_be_set(connection):
    layer, state = GRU(2, stateful=True), np.array([[0.5, -0.25]], np.float32)
    model = Sequential([Input(batch_shape=(1, 5, 3)), layer])
    layer.reset_states([state])
    np.testing.assert_array_equal(model(X[:1]), layer(X[:1], initial_state=[state]))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_as_the_original_does_without_touching_it(duplicate, connection):
    model = small_model()
    train(model)
    twin = duplicate(model)
    assert train(twin) == train(model)
    assert_same_bits(twin.get_weights(), model.get_weights())


def test_a_stack_can_grow_and_shrink_after_it_has_run(connection):
    model = small_model()
    before = model.predict(X, verbose=0)
    model.add(layers.Activation("sigmoid"))
    np.testing.assert_allclose(model.predict(X, verbose=0), 1 / (1 + np.exp(-before)), atol=1e-6)
    model.pop()
    np.testing.assert_array_equal(model.predict(X, verbose=0), before)


def test_training_given_in_the_wiring_is_kept(connection):
    start = Input((400,))
    model = Model(start, layers.Dropout(0.5)(start, training=True))
    for each in (model, recurd.models.model_from_json(model.to_json())):
        first, second = (each.predict(np.ones((2, 400)), verbose=0) for _ in range(2))
        assert 0.4 < (first == 0).mean() < 0.6 and 0.4 < (first == second).mean() < 0.6


TABLE = np.arange(12.0).reshape(4, 3)
OLD_SPELLINGS = [
    (lambda: Dense(2, input_dim=3), (None, 3)),
    (lambda: Embedding(4, 3, input_length=6), (None, 6)),
    (lambda: LSTM(2, input_dim=3, input_length=6, implementation=2), (None, 6, 3)),
    (lambda: layers.CuDNNLSTM(2, input_shape=(6, 3)), (None, 6, 3)),
    (lambda: layers.CuDNNGRU(2, batch_input_shape=(4, 6, 3), stateful=True), (4, 6, 3)),
    (lambda: Bidirectional(LSTM(2, input_shape=(6, 3))), (None, 6, 3)),
    (lambda: layers.TimeDistributed(Dense(1), input_shape=(None, 3)), (None, None, 3)),
    (lambda: layers.Convolution1D(2, 2, input_shape=(6, 3), batch_size=2), (2, 6, 3)),
    (lambda: layers.LeakyReLU(alpha=0.1, input_shape=(3,)), (None, 3)),
]


@pytest.mark.parametrize(("layer", "shape"), OLD_SPELLINGS)
def test_an_old_spelling_gives_the_input_its_shape(layer, shape):
    assert Sequential([layer()]).input_shape == shape


def test_a_layer_can_be_given_its_weights(connection):
    first = Embedding(4, 3, weights=[TABLE], trainable=False)
    model = Sequential([first, Dense(3, weights=[np.eye(3), np.ones(3)])])
    np.testing.assert_array_equal(
        model.predict(np.array([[3, 1]]), verbose=0)[0], TABLE[[3, 1]] + 1
    )
    assert len(model.trainable_weights) == 2


def test_a_padding_id_of_minus_1_is_refused_even_inside_a_subclass(device, connection):
    class Reader(Model):
        def __init__(self):
            super().__init__()
            self.embed = Embedding(4, 3)

        def call(self, words):
            return self.embed(words)

    for use in (Reader().predict, Reader()):
        with pytest.raises(ValueError, match=r"(?=.*\[1, 1\])(?=.*-1).*mask_zero"):
            use(np.array([[1, 2], [3, -1]]))
