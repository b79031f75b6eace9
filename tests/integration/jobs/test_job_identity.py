"""Whatever a program chose makes its job what it is, and nothing else does."""

import json
import tarfile

import numpy as np
import pytest

import record
import recurd
from harness import ROOT, start_python
from job_cases import new_name, submit
from lab import WireJob
from recurd import _random, layers
from recurd.initializers import Constant, GlorotUniform
from recurd.v1.job_pb2 import JobTrait
from small_models import assert_same_bits, small_data
from wire import Code, refused

X, Y = small_data()
IDS = np.arange(24 * 4).reshape(24, 4) % 7
TABLE = np.random.default_rng(0).standard_normal((7, 3), np.float32)


@pytest.fixture
def unseeded(connection, monkeypatch):
    """As in a program that has never called set_random_seed."""
    monkeypatch.setattr(_random, "_given", None)


def compiled(*stack):
    model = recurd.Sequential(list(stack))
    model.compile("adam", "mse")
    return model


def plain(*middle, **last):
    return compiled(recurd.Input((5, 3)), layers.GRU(4), *middle, layers.Dense(1, **last))


def given(number):
    model = plain()
    model.set_weights([np.full_like(each, number / 10) for each in model.get_weights()])
    return model


def seeded(number):
    recurd.utils.set_random_seed(number)
    return plain(layers.Dropout(0.1))


def seeded_after_it_is_given(number):
    model = given(1)
    recurd.utils.set_random_seed(number)
    return model


def embedding(number, trainable):
    table = TABLE.copy()
    table[5, 1] += number
    first = layers.Embedding(7, 3, Constant(table), trainable=trainable)
    return compiled(recurd.Input((4,), dtype="int32"), first, layers.GRU(2), layers.Dense(1))


def with_outside_variable(number):
    scale = recurd.Variable(np.full(4, number, "float32"), trainable=False)
    return plain(layers.Lambda(lambda x: x * scale))


def reading(number):
    words = layers.TextVectorization(vocabulary=["a", str(number)], output_sequence_length=2)
    return compiled(words, layers.Embedding(4, 2), layers.GRU(1))


def fitted(model, y=Y):
    model.fit(X, y, verbose=0)
    return model


CHOICES = {
    "set_random_seed": (seeded, X, "starting weights, seed"),
    "shuffling": (seeded_after_it_is_given, X, "seed"),
    "dropout": (lambda n: plain(layers.Dropout(0.1, seed=n)), X, "seed"),
    "initializer": (lambda n: plain(kernel_initializer=GlorotUniform(n)), X, "starting weights"),
    "set_weights": (given, X, "starting weights"),
    "set_weights and fit": (lambda n: fitted(given(n)), X, "starting weights"),
    "a fit on other data": (lambda n: fitted(plain(), Y * n), X, "starting weights"),
    "table": (lambda n: embedding(n, True), IDS, "starting weights"),
    "frozen table": (lambda n: embedding(n, False), IDS, "constant tables or frozen weights"),
    "variable": (with_outside_variable, X, "constant tables or frozen weights"),
    "vocabulary": (reading, np.array(["a b", "b 1", "a 2"] * 8), "data, vocabulary"),
    "layers": (lambda n: plain(layers.Dense(n)), X, "model, loss or optimizer.*"),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_another_choice_is_refused_by_name_and_the_same_attaches(choice, unseeded):
    (make, x, difference), name = CHOICES[choice], new_name()
    first = submit(make(1), x, Y, name=name)
    with pytest.raises(recurd.InvalidArgumentError, match=rf"differs in its {difference}\. "):
        submit(make(2), x, Y, name=name)
    assert submit(make(1), x, Y, name=name).submitted_at == first.submitted_at


def test_other_data_and_arguments_are_named(unseeded):
    name = new_name()
    submit(plain(), X, Y, name=name)
    with pytest.raises(recurd.InvalidArgumentError, match=r"differs in its data\. "):
        submit(plain(), X, -Y, name=name)
    with pytest.raises(recurd.InvalidArgumentError, match=r"differs in its arguments\. "):
        submit(plain(), X, Y, name=name, epochs=2)


SCRIPT = """
import sys, numpy as np, recurd
from recurd.layers import GRU, Dense, Dropout
if sys.argv[2] == "seeded":
    recurd.utils.set_random_seed(3)
x = np.linspace(0, 1, 90).reshape(6, 5, 3)
model = recurd.Sequential([recurd.Input((5, 3)), GRU(4, dropout=0.1), Dropout(0.2), Dense(1)])
model.compile("adam", "mse")
model.fit(x, x[:, 0, 0], 2, verbose=0)
for stage in "12":
    job = model.submit(x, x[:, 0, 0], 2, epochs=2, name=sys.argv[1] + stage, verbose=0)
    job.wait(verbose=0)
    print(job.submitted_at, model.predict(x, verbose=0).tolist())
"""


@pytest.mark.parametrize("kind", ["seeded", "unseeded"])
def test_a_script_that_is_run_again_attaches_at_every_stage(kind, daemon):
    name = new_name()
    first, second = (
        start_python(SCRIPT, name, kind, RECURD_ADDRESS=daemon.address).communicate()
        for _ in range(2)
    )
    assert first[1] == ""
    assert second[0] == first[0]
    assert second[1].count("attached to job") == 2


@pytest.mark.parametrize("compiles", [False, True])
def test_a_cell_that_is_run_again_attaches(compiles, connection):
    model, name, ends = seeded(0), new_name(), []
    for _ in range(3):
        if compiles:
            model.compile("adam", "mse")
        submit(model, X, Y, name=name, epochs=2)
        job = submit(model, X, Y, name=name, epochs=2)
        job.wait(verbose=0)
        ends.append(model.get_weights())
        assert int(model.optimizer.iterations) == 2
    assert_same_bits(ends[0], ends[2])

    job.delete()
    submit(model, X, Y, name=name, epochs=2).wait(verbose=0)
    assert int(model.optimizer.iterations) == 4
    with pytest.raises(recurd.InvalidArgumentError, match="starting weights"):
        submit(seeded(0), X, Y, name=name, epochs=2)


def test_the_script_of_a_job_that_the_first_release_stored_is_told_what_to_do(make_daemon):
    daemon = make_daemon("--listen", "127.0.0.1:0")
    with tarfile.open(ROOT / "tests/support/releases/0.1.0/stored.tar.xz") as archive:
        members = [each for each in archive if each.name.startswith("state")]
        archive.extractall(daemon.directory, members, filter="data")
    expected = json.loads((ROOT / "tests/support/releases/0.1.0/expected.json").read_text())
    with recurd.connect(daemon.start().addresses[-1], expected["token"]):
        model = record.make_model()
        terms = {"epochs": record.EPOCHS, "validation_split": 0.25, **record.FIT}
        advice = r"from recurd 0\.1\.0.*job = recurd\.job\('finished'\).*job\.load_into\(model\)"
        with pytest.raises(recurd.InvalidArgumentError, match=advice):
            model.submit(record.X, record.Y, name="finished", **terms)
        job = recurd.job("finished")
        job.wait(verbose=0)
        job.load_into(model)
        np.testing.assert_allclose(record.predictions(model), expected["trained"], atol=1e-5)


@pytest.mark.parametrize(
    "traits",
    [
        [("", "a")],
        [("a\n", "a")],
        [("a", "a" * 129)],
        [("a", "1"), ("a", "2")],
        [(str(n), "") for n in range(17)],
    ],
)
def test_traits_that_cannot_be_stored_are_refused(traits, wire):
    job = WireJob(wire, new_name(), epochs=1, samples=2)
    given = [JobTrait(name=name, digest=digest) for name, digest in traits]
    with refused(Code.INVALID_ARGUMENT, "traits"):
        wire.call("SubmitJob", workspace_id=job.learner.id, name="x", plan=job.plan, traits=given)
