"""Each name of Keras or TensorFlow that a release's manual listed is still there."""

import functools
import inspect
import re

import pytest

import recurd
from manual import pages_of
from record import RELEASES
from recurd.compat import tf

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)

# CHANGELOG.md has their upgrade steps.
REMOVED = {"from_keras", "to_keras"}
# Words in code spans that are not names.
WORDS = {"tf.data", "recurd.compat", "padded_shapes", "history.plot"}


def names_in(text):
    spans = re.findall(r"`([A-Za-z_][\w.]*)(?:\(\))?`", text)
    return set(spans) - REMOVED - WORDS


def between(page, start, end):
    return page.partition(start)[2].partition(end)[0]


def has(owner, path):
    try:
        functools.reduce(getattr, path.split("."), owner)
    except AttributeError:
        return False
    return True


def missing(names, *owners):
    assert names
    return {name for name in names if not any(has(each, name) for each in owners)}


@each_release
def test_the_names_of_keras(release):
    listed = between(pages_of(release)["docs/keras.md"], "## Supported", "## Different")
    modules = "activations callbacks constraints initializers layers losses metrics models"
    modules += " optimizers regularizers utils preprocessing"
    layer, optimizer = recurd.layers.LSTM(1), recurd.optimizers.Adam()
    owners = [
        *(getattr(recurd, name) for name in modules.split()),
        *(recurd, recurd.optimizers.schedules, recurd.preprocessing.text, recurd.Sequential()),
        *(layer, optimizer, recurd.Input((1,)), tf.TensorShape, recurd.callbacks.History),
    ]
    names = {name.removeprefix("recurd.").removeprefix("optimizer.") for name in names_in(listed)}
    arguments = inspect.signature(recurd.Model.compile).parameters
    assert missing(names - arguments.keys(), *owners) == set()


@each_release
def test_the_operations(release):
    page = pages_of(release)["docs/custom.md"]
    assert missing(names_in(between(page, "| Kind | Functions |", "\n\n")), recurd.ops) == set()
    assert missing(names_in(between(page, "`recurd.random` has", "\n")), recurd.random) == set()
    backend = names_in(between(page, "`recurd.backend` has", "\n").replace("`K.", "`"))
    assert missing(backend, recurd.backend) == set()


@each_release
def test_the_names_of_tensorflow(release):
    table = between(pages_of(release)["docs/loops.md"], "| Name | What it is here |", "\n\n")
    names = names_in(" ".join(row.split(" | ")[0] for row in table.splitlines()))
    names = {name.removeprefix("tf.") for name in names} - {"tf", "reduce_"}
    owners = (tf, tf.keras.datasets, tf.config.experimental, tf.data.Dataset, tf.train)
    assert missing(names, *owners) == set()
