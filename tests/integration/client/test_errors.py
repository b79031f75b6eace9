"""Every error is a short `recurd.Error`, and one for bad input is a ValueError too."""

import ast
import builtins
import errno
import pickle
import traceback
from pathlib import Path

import pytest

import recurd
from harness import TIMEOUT_SECONDS, start_python
from job_cases import submit
from public_calls import (
    X,
    Y,
    data_calls,
    job_calls,
    model_calls,
    model_with,
    parameters,
    published_calls,
)
from recurd import callbacks, ops
from small_models import small_data, small_model

PACKAGE = Path(recurd.__file__).parent
WRONG = ["text", None, -1, 1.5, float("nan"), object(), [], ["a", 1]]
# Values of the right type, which only the daemon can refuse.
NOT_BAD_INPUT = {
    ("job", "name"): recurd.NotFoundError,
    ("job", "owner"): (recurd.NotFoundError, recurd.AccessError),
    ("model", "best"): recurd.FailedPreconditionError,
    ("model", "name"): recurd.NotFoundError,
    ("load_into", "best"): recurd.FailedPreconditionError,
}
# Each is caught, and made into one of ours, before it leaves the client.
CAUGHT_INSIDE = {
    "_transport/jobs.py": "TimeoutError",
    "_transport/probes.py": "OSError",
    "_transport/routes.py": "ValueError",
    "_files/paths.py": "OSError",
    "_lazy_imports.py": "ImportError",
}


def test_the_client_raises_no_built_in_exception():
    found = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            raised = node.exc if isinstance(node, ast.Raise) else None
            name = getattr(getattr(raised, "func", raised), "id", "")
            # Without a message it marks a method that our own subclasses all have.
            is_abstract = name == "NotImplementedError" and isinstance(raised, ast.Name)
            if hasattr(builtins, name) and name != "type" and not is_abstract:
                found.add((str(path.relative_to(PACKAGE)), name))
    assert found == set(CAUGHT_INSIDE.items())


def untidy_failures(calls):
    found, refused = [], 0
    for call in calls:
        function = call.function
        tries = [(name, value) for name in parameters(function) for value in WRONG]
        if hasattr(function, "__self__") or (isinstance(function, type) and tries):
            tries.append(("misspelt", 1))
        for name, value in tries:
            try:
                call.use(function(**call.arguments() | {name: value}))
            except NOT_BAD_INPUT.get((function.__name__, name), ()):
                pass
            except Exception as error:
                refused += 1
                is_ours = isinstance(error, recurd.Error) and isinstance(error, ValueError)
                if not is_ours or not error.remedy or len(str(error)) > 1000:
                    found.append(f"{function.__name__}({name}={value!r}): {error!r}")
    assert refused
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.dev_only
@pytest.mark.parametrize("part", ["data", "a model", "a job"])
def test_a_wrong_value_for_any_argument_is_a_value_error(part, connection, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if part == "a job":
        job = submit(model_with(), X, Y)
        job.wait(verbose=0)
        calls = job_calls(job)
    else:
        calls = model_calls() if part == "a model" else data_calls()
    assert untidy_failures(calls) == []


def test_so_is_one_for_a_published_model(make_daemon):
    make_daemon().start().connect()
    assert untidy_failures(published_calls()) == []


def test_a_refusal_by_python_shows_the_call():
    with pytest.raises(TypeError, match=r"^Sequential.fit\(epoch=3\) .*'epoch'") as caught:
        small_model().fit(epoch=3)
    assert isinstance(caught.value, recurd.InvalidArgumentError)


def test_a_failure_in_the_users_own_code_is_left_alone():
    class Broken(recurd.Layer):
        def call(self, x):
            return {}["key"]

    with pytest.raises(KeyError):
        recurd.Sequential([recurd.Input((2,)), Broken()])


@pytest.mark.parametrize(
    ("kind", "attempt"),
    [
        (IndexError, lambda: ops.ones((1, 2))[:, 2]),
        (TypeError, lambda: len(ops.convert_to_tensor(1.0))),
        (AttributeError, lambda: recurd.to_keras),
        (FileNotFoundError, lambda: recurd.models.load_model("absent.keras")),
        (FileNotFoundError, lambda: recurd.layers.TextVectorization(vocabulary="absent.txt")),
        (NotADirectoryError, lambda: callbacks.TensorBoard(__file__).set_model(small_model())),
    ],
)
def test_an_error_keeps_the_built_in_type_that_programs_catch(kind, attempt):
    with pytest.raises(kind) as caught:
        attempt()
    assert isinstance(caught.value, recurd.InvalidArgumentError)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))


def test_a_file_error_has_the_usual_facts(tmp_path):
    with pytest.raises(recurd.FileError, match=r"Cannot read .*absent\.keras: No such") as caught:
        recurd.models.load_model(tmp_path / "absent.keras")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.errno, copy.filename) == (errno.ENOENT, str(tmp_path / "absent.keras"))


@pytest.mark.parametrize(
    "line",
    [
        "recurd.job('absent')",
        "recurd.connect('unix:' + sys.argv[1], timeout=0.1)",
        "m = recurd.Sequential([recurd.layers.Dense(1)]); m.compile('sgd', 'mse'); "
        "m.fit([[1.0]], [[1.0, 2.0]])",
        "m = recurd.Sequential([recurd.layers.Dense(1)]); m.compile('sgd', 'mse'); "
        "m.fit([[1e30]], [[1e30]], epochs=3)",
    ],
)
def test_a_program_ends_with_its_own_line_and_one_of_explanation(line, daemon, runtime_dir):
    absent = str(runtime_dir / "absent")
    process = start_python(f"import sys, recurd\n{line}", absent, RECURD_ADDRESS=daemon.address)
    _, said = process.communicate(timeout=TIMEOUT_SECONDS)
    heading, frame, error = said.splitlines()
    assert heading.startswith("Traceback") and "line 2" in frame
    assert error.startswith("recurd.errors.") and "grpc" not in said.lower()


@pytest.mark.parametrize("setting", ["", "1"])
def test_a_traceback_keeps_the_users_frames_and_ours_on_request(setting, connection, monkeypatch):
    def in_a_callback(epoch, logs):
        recurd.job("absent")

    monkeypatch.setenv("RECURD_TRACEBACK", setting)
    with pytest.raises(recurd.NotFoundError) as caught:
        small_model().fit(*small_data(), callbacks=[callbacks.LambdaCallback(in_a_callback)])
    names = [each.name for each in traceback.extract_tb(caught.tb)]
    assert "in_a_callback" in names
    assert len(names) > 2 if setting else len(names) == 2


def test_the_traceback_of_kerass_error_has_only_the_users_frames(connection, monkeypatch):
    monkeypatch.delenv("RECURD_TRACEBACK", raising=False)
    with pytest.raises(ValueError, match="Invalid input shape") as caught:
        small_model().predict([[1.0, 2.0]])
    assert {each.filename for each in traceback.extract_tb(caught.tb)} == {__file__}
