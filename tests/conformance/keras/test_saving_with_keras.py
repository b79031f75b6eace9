"""A model trained here and opened in Keras, and the reverse, predicts and goes on the same."""

import contextlib
import pickle
import subprocess
import sys

import pytest

import recurd
import saved_models
import saving_oracle
from keras_programs import assert_matches
from saved_models import CASES, FORMATS, our_files, predictions, training
from saving_oracle import attempt

PREDICTION_TOLERANCE = 1e-5

pytestmark = [
    pytest.mark.dev_only,
    pytest.mark.filterwarnings("error::UserWarning", "ignore:On Keras's other back ends"),
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "mes modèles"


@pytest.fixture(scope="module")
def results(request, directory, shared_daemon):
    """What each side found, for the cases of the tests that were chosen."""
    ours = [each for each in request.session.items if each.module is request.module]
    names = list(dict.fromkeys(each.callspec.params["name"] for each in ours))
    daemon, found = shared_daemon("cpu"), {}
    connection = daemon.connect()
    for name in names:
        recurd.utils.set_random_seed(0)
        own = directory / "recurd" / name
        found[name, "recurd wrote"] = attempt(saved_models.write, recurd, name, own)
    connection.close()
    oracle = saving_oracle.__file__
    subprocess.run([sys.executable, oracle, directory, *names], check=True)
    found |= pickle.loads((directory / "results.pickle").read_bytes())

    def result(*key):
        if isinstance(found[key], str):
            pytest.fail(found[key], pytrace=False)
        return found[key]

    return result


def assert_same(found, expected):
    assert_matches(found["predictions"], expected["predictions"], PREDICTION_TOLERANCE)
    if "training" in found:
        assert_matches(found["training"], expected["training"])


@pytest.mark.parametrize(("name", "file"), [(n, file) for n in CASES for file in our_files(n)])
def test_keras_opens_our_file(name, file, results):
    assert_same(results(name, file), results(name, "recurd wrote"))


@pytest.mark.parametrize("file", FORMATS)
@pytest.mark.parametrize("name", CASES)
def test_we_open_the_file_of_keras(name, file, results, directory, connection):
    expected = results(name, "wrote")
    # Keras leaves these out of an .h5 file: a vocabulary, and the shape of a subclass's input.
    is_incomplete = file == "model.h5" and name.startswith(("text", "subclass"))
    whole = "weights" not in file and not is_incomplete

    # Nor does it say there which layers nested models share, so its optimizer has too few slots.
    is_unshared = (name, file) == ("nested_and_shared", "model.h5")

    with pytest.warns(match="does not fit SGD") if is_unshared else contextlib.nullcontext():
        model, x = saved_models.read(recurd, name, directory / "keras" / name / file, whole)

    found = {"predictions": predictions(model, x)}
    if not is_incomplete and not is_unshared:
        found["training"] = training(model, x)
    assert_same(found, expected)
