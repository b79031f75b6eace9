"""A daemon that has lost its state directory does not say that it is serving."""

import shutil

import pytest

from command_line import complaint, text
from harness import TIMEOUT_SECONDS
from scraping import HTTP_FLAGS, fetch
from wire import Wire

SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


@pytest.mark.parametrize("part", ["", "recurd.db", "jobs", "workspaces", "datasets", "replaced"])
def test_health_follows_the_state_directory(part, make_daemon):
    daemon = make_daemon(*HTTP_FLAGS).start()
    place = daemon.state_dir / part.removeprefix("replaced")
    aside = daemon.directory / "aside"
    with Wire(daemon.address) as wire:
        method = wire.channel.unary_stream("/grpc.health.v1.Health/Watch")
        watch = method(b"", timeout=TIMEOUT_SECONDS)
        assert next(watch) == SERVING

        place.rename(aside)
        if part == "replaced":
            shutil.copytree(aside, place)
        assert "state directory is gone" in complaint("health", "--address", daemon.address)
        assert next(watch) == NOT_SERVING
        assert (fetch(daemon, "/readyz").status, fetch(daemon, "/healthz").status) == (503, 200)

        shutil.rmtree(place, ignore_errors=True)
        aside.rename(place)
        assert text("health", "--address", daemon.address) == "serving\n"
        assert next(watch) == SERVING
        watch.cancel()
