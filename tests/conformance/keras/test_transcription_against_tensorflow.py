"""Images, sparse tensors and CTC give TensorFlow's numbers."""

import pytest

import recurd
import transcription_cases
from keras_oracle import reference, run
from keras_programs import assert_matches


@pytest.mark.parametrize("name", transcription_cases.PROGRAMS)
def test_a_program_matches_tensorflow(name, connection):
    assert_matches(run("transcription_cases", name, recurd), reference("transcription_cases")[name])
