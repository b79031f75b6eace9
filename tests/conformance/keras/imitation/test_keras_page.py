"""docs/keras.md says what the client has."""

import re

import pytest

import recurd
from harness import ROOT

pytestmark = pytest.mark.dev_only

# The ends of the titles of each module's rows.
TITLES = {
    "layers": "layers",
    "activations": "activations",
    "losses": "losses",
    "metrics": "metrics",
    "optimizers": "optimizers",
    "optimizers.schedules": "schedules",
    "initializers": "initializers",
    "regularizers": "regularizers",
    "constraints": "constraints",
    "callbacks": "callbacks",
}


def module_of(path):
    return recurd.optimizers.schedules if "." in path else getattr(recurd, path)


def public(path):
    """The classes of a module, or for activations the functions."""
    if path == "activations":
        return {each.__name__ for each in recurd.activations._FUNCTIONS}
    return {name for name in module_of(path).__all__ if name[0].isupper()} - {"Reduction"}


def listed(section, title):
    """The names in code spans in the rows of a section whose title ends so."""
    page = (ROOT / "docs/keras.md").read_text()
    text = page.split(f"\n## {section}\n")[1].split("\n## ")[0]
    rows = re.findall(rf"^\| [^|]*\b{title}`? \|(.*)", text, re.MULTILINE | re.IGNORECASE)
    return set(re.findall(r"`(\w+)`", " ".join(rows)))


@pytest.mark.parametrize("path", TITLES)
def test_the_page_lists_exactly_what_there_is(path):
    names = listed("Supported", TITLES[path])
    assert {name for name in names if path == "activations" or name[0].isupper()} == public(path)


@pytest.mark.parametrize("path", sorted({*TITLES, "utils"} - {"activations", "constraints"}))
def test_what_the_page_calls_missing_is_missing(path):
    names = listed("Missing", path.partition(".")[0])
    assert names
    assert [name for name in names if hasattr(module_of(path), name)] == []


def test_the_page_lists_only_utilities_that_exist():
    assert set() < listed("Supported", "utils") <= set(recurd.utils.__all__)
