"""The arguments of fit, and its callbacks, do what they do in Keras."""

import pytest

import recurd
import trainer_cases
from keras_oracle import STORED, reference, run
from keras_programs import assert_matches

pytestmark = [] if STORED else [pytest.mark.dev_only]


@pytest.mark.parametrize("name", trainer_cases.PROGRAMS)
def test_a_program_gives_what_it_gives_on_keras(name, connection):
    assert_matches(run("trainer_cases", name, recurd), reference("trainer_cases")[name])
