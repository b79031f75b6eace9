"""Training loops with GradientTape give TensorFlow's numbers."""

import pytest

import recurd
import tape_cases
from keras_oracle import reference, run
from keras_programs import assert_matches


@pytest.mark.parametrize("name", tape_cases.PROGRAMS)
def test_a_program_matches_tensorflow(name, device, connection):
    assert_matches(run("tape_cases", name, recurd), reference("tape_cases")[name])
