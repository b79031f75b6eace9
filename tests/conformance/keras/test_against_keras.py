"""From equal weights, the same program gives Keras's numbers."""

import numpy as np
import pytest

import custom_cases
import keras_cases
import layer_cases
import ops_cases
import random_cases
import recurd
from keras_oracle import STORED, reference, run
from keras_programs import assert_matches

pytestmark = [] if STORED else [pytest.mark.dev_only]

# The fake CUDA is slow, and its kernels are the GPU's, so it gets one program for each kind.
ON_FAKE_CUDA = {
    *("lstm_masked", "gru", "backwards_masked", "other_activations", "bidirectional_masked"),
    *("simple_rnn_masked", "regularized", "reshaping", "conv_same", "max_pooling", "activations"),
    *("average_pooling", "batch_normalization_masked", "Maximum_masked", "multi_head", "stateful"),
    *("attention_pooling", "whole_numbers_in_a_model", "products_in_a_model"),
    *("seed_0", "seed_1", "seed_2", "seed_3"),
}


def programs(module):
    marks = {True: (), False: pytest.mark.not_on_fake_cuda}
    names = [pytest.param(each, marks=marks[each in ON_FAKE_CUDA]) for each in module.PROGRAMS]
    return pytest.mark.parametrize("name", names)


@pytest.mark.parametrize("name", keras_cases.CASES)
def test_every_loss_weight_and_output_of_a_fit_matches(name, device, connection):
    assert_matches(run("keras_cases", name, recurd), reference("keras_cases")[name])


@pytest.mark.parametrize("name", ["lstm_stacked_sequences", "gru_stacked_sequences"])
def test_initial_weights_are_drawn_as_keras_draws_them(name, connection):
    theirs = reference("keras_cases")[f"initial/{name}"].values()
    model = keras_cases.build(recurd, keras_cases.CASES[name])
    for weight, ours, expected in zip(model.weights, model.get_weights(), theirs, strict=True):
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        if weight.name == "bias":
            np.testing.assert_array_equal(ours, expected)
        elif weight.name == "recurrent_kernel":
            np.testing.assert_allclose(ours @ ours.T, expected @ expected.T, atol=1e-5)
        else:
            limit = np.sqrt(6 / sum(ours.shape))
            for kernel in (ours, expected):
                assert -limit <= kernel.min() < -0.7 * limit < 0.7 * limit < kernel.max() <= limit


@programs(layer_cases)
def test_a_layer_computes_and_learns_alike(name, device, connection):
    assert_matches(run("layer_cases", name, recurd), reference("layer_cases")[name])


@programs(random_cases)
def test_a_model_drawn_at_random_matches(name, device, connection):
    assert_matches(run("random_cases", name, recurd), reference("random_cases")[name])


@programs(ops_cases)
def test_an_operation_gives_the_same_values_types_and_gradients(name, device, connection):
    assert_matches(run("ops_cases", name, recurd), reference("ops_cases")[name])


@programs(custom_cases)
def test_a_users_own_code_matches(name, device, connection):
    assert_matches(run("custom_cases", name, recurd), reference("custom_cases")[name])
