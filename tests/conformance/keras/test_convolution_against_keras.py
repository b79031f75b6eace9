"""Convolution, pooling and ConvLSTM give the numbers of Keras on TensorFlow."""

import pytest

import convolution_cases
import recurd
from keras_oracle import STORED, reference, run
from keras_programs import assert_matches

pytestmark = [] if STORED else [pytest.mark.dev_only]

# The fake CUDA is slow, so it gets one program for each kind.
ON_FAKE_CUDA = {"causal_1d", "grouped_3d", "separable_2d", "transposed_2d", "conv_lstm_2d"}
NAMES = [
    pytest.param(name, marks=() if name in ON_FAKE_CUDA else pytest.mark.not_on_fake_cuda)
    for name in convolution_cases.PROGRAMS
]


@pytest.mark.parametrize("name", NAMES)
def test_a_layer_computes_and_learns_alike(name, device, connection):
    assert_matches(run("convolution_cases", name, recurd), reference("convolution_cases")[name])
