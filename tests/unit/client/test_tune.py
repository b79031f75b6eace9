"""What of recurd.tune needs no Ray. tests/system/ray has the rest, and runs examples/search.py."""

import collections
import sys

import pytest

import recurd
from recurd.tune import _dispatcher


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(_dispatcher, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    return now


def dispatcher(addresses):
    return _dispatcher.Dispatcher(list(addresses), {each: {} for each in addresses})


def test_trials_go_where_there_are_fewest_for_the_share():
    places = dispatcher("aab")
    chosen = {trial: places.place(trial)[0] for trial in "123456"}
    assert collections.Counter(chosen.values()) == {"a": 4, "b": 2}
    for trial in [each for each in chosen if chosen[each] == "b"]:
        places.leave(trial)
    assert [places.place(trial)[0] for trial in "789"] == ["b", "b", "a"]


def test_a_daemon_that_failed_rests_unless_all_have(clock):
    places = dispatcher("ab")
    places.note_failure("a")
    assert [places.place(trial)[0] for trial in "123"] == ["b"] * 3
    for failing, other in ("ba", "ab"):
        clock[0] += 1
        places.note_failure(failing)
        assert places.place("4")[0] == other
    clock[0] += _dispatcher.REST_SECONDS
    assert places.place("5")[0] == "a"


@pytest.mark.parametrize(
    ("arguments", "options", "phrase"),
    [
        ((print, "a:1"), {}, "list of addresses"),
        ((print, []), {}, "list of addresses"),
        ((print, ["a:1", " "]), {}, "list of addresses"),
        ((dict, ["a:1"]), {}, "plain function"),
        ((print, ["a:1"]), {"tokn": "x"}, "no `tokn`"),
        ((print, {"a:1": {"address": "b:1"}}), {}, "no `address`"),
        ((print, ["a:1"]), {"wait": -1}, "wait"),
    ],
)
def test_wrong_arguments_are_refused_before_ray_starts(arguments, options, phrase):
    with pytest.raises(recurd.InvalidArgumentError, match=phrase):
        recurd.tune.spread(*arguments, **options)


def test_without_ray_or_outside_a_trial_it_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(recurd.FailedPreconditionError, match="pip install"):
        recurd.tune.spread(print, ["a:1"])
    with pytest.raises(recurd.FailedPreconditionError, match="outside a trial"):
        recurd.tune.fit(recurd.Sequential())
