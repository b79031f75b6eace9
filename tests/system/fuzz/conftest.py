"""RECURD_FUZZ_SECONDS   how long each target runs; without it, a fixed number of trials
RECURD_FUZZ_SEED      by default 0
"""

import os
import random
import time

import pytest

from rig import Rig

SECONDS = float(os.environ.get("RECURD_FUZZ_SECONDS", 0))


@pytest.fixture
def rng():
    return random.Random(int(os.environ.get("RECURD_FUZZ_SEED", 0)))


@pytest.fixture
def long_seconds():
    return SECONDS


@pytest.fixture
def is_long():
    return SECONDS > 0


@pytest.fixture
def make_rig(tmp_path, request):
    def make(*flags):
        rig = Rig(tmp_path, *flags)
        request.addfinalizer(rig.close)
        return rig

    return make


@pytest.fixture
def fuzz(rng, request):
    """Tries edits of the inputs, and goes on from those that reach new code."""

    def run(rig, inputs, edit, attempt, *, trials):
        for each in inputs:
            attempt(each)
        seed_count, edges = len(inputs), rig.probe.edges_found
        corpus, done, deadline = list(inputs), 0, time.monotonic() + SECONDS
        while time.monotonic() < deadline if SECONDS else done < trials:
            before = rig.probe.edges_found
            edited = edit(rng.choice(rng.choice([inputs, corpus])))
            try:
                attempt(edited)
            except BaseException:
                print(f"Trial {done} was:\n{edited}")
                raise
            done += 1
            if rig.probe.edges_found > before:
                corpus.append(edited)
        assert len(corpus) > seed_count, "no edit reached new code"
        summary = f"{done} trials from {seed_count} seeds; {edges} edges became"
        request.node.user_properties.append(
            ("measurement", [request.node.name, summary, str(rig.probe.edges_found), ""])
        )

    return run
