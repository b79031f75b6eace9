"""Long use leaves neither the daemon nor the client larger."""

import pytest

import users
from sampler import MIB, MemorySampler
from trial import Program, sized

# A leak has less time to show in the quick form, so less is allowed.
ALLOWED_BYTES = sized(2 * MIB, 5 * MIB)
KINDS = {
    "fit_steps": (sized(20_000, 100_000), "steps in `fit`"),
    "single_steps": (sized(1000, 20_000), "calls of `train_on_batch`"),
    "predictions": (sized(3000, 100_000), "predictions"),
    "models": (sized(200, 2000), "models trained and dropped"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_grows(make_daemon, measurements, kind):
    count, what = KINDS[kind]
    daemon = make_daemon().start()
    with Program(users.repeat, daemon.address, kind, count) as client:
        samplers = {
            "daemon": MemorySampler(daemon.process.pid),
            "client": MemorySampler(client.process.pid),
        }
        workspaces = client.reply()
        warm = {name: sampler.own() for name, sampler in samplers.items()}
        assert client.advance() == workspaces
        for name, sampler in samplers.items():
            assert warm[name] > 0
            growth = sampler.own() - warm[name]
            measurements.at_most(f"{count:,} {what}", f"the {name}'s growth", growth, ALLOWED_BYTES)
