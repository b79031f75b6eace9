"""An idle daemon is small, and a small one trains on data far larger than itself."""

import users
from sampler import GIB, MIB, MemorySampler
from small_models import assert_trains
from trial import result_of, size_text, sized

BUDGET_BYTES = 128 * MIB


def test_an_idle_daemon_is_small(make_daemon, measurements):
    daemon = make_daemon().start()
    daemon.connect()
    assert_trains()
    daemon.finish_test()
    with MemorySampler(daemon.process.pid) as sampler:
        pass
    measurements.at_most("Idle, with its worker", "PSS", sampler.peak_pss, 40 * MIB)
    # PSS is lowered by whatever else runs the same code.
    measurements.note("Idle, with its worker", "summed RSS", f"{sampler.resident() / MIB:.1f} MiB")


def assert_learns(make_daemon, measurements, trial, program, *arguments, size_bytes):
    daemon = make_daemon("--host-memory", str(BUDGET_BYTES)).start()
    with MemorySampler(daemon.process.pid) as sampler:
        result = result_of(program, daemon.address, *arguments, size_bytes)
    measurements.at_most(
        f"{size_text(size_bytes)} {trial}", "peak PSS", sampler.peak_pss, BUDGET_BYTES
    )
    assert result["bytes"] >= size_bytes
    before, after = result["losses"]
    assert after < before / 20


def test_a_generator_of_many_times_the_budget(make_daemon, measurements):
    size_bytes = sized(512 * MIB, 4 * GIB)
    trial = "from a generator"
    assert_learns(make_daemon, measurements, trial, users.fit_a_generator, size_bytes=size_bytes)


def test_a_shuffled_upload_of_many_times_the_budget(make_daemon, measurements, tmp_path):
    size_bytes = sized(256 * MIB, 2 * GIB)
    trial, program = "uploaded and shuffled", users.fit_an_upload
    assert_learns(make_daemon, measurements, trial, program, str(tmp_path), size_bytes=size_bytes)
