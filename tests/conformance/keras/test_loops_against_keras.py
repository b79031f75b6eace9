"""Cells, loops and second derivatives give the numbers of Keras on TensorFlow."""

import pytest

import loop_cases
import recurd
from keras_oracle import reference, run
from keras_programs import assert_matches


@pytest.mark.parametrize("name", loop_cases.PROGRAMS)
def test_a_program_matches_tensorflow(name, device, connection):
    assert_matches(run("loop_cases", name, recurd), reference("loop_cases")[name])
