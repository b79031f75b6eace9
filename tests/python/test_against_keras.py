"""From equal weights, the same program gives Keras's numbers."""

import numpy as np
import pytest

import keras_cases
import recurd
from keras_oracle import STORED, reference, run
from keras_programs import assert_matches

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*does not support masks"),
    *([] if STORED else [pytest.mark.dev_only]),
]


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
