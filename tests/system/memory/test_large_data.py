"""An idle daemon is small, and a small one trains on data far larger than itself."""

import users
from gauge import GIB, MIB, Gauge
from small_models import assert_trains
from trial import result_of, size_text, sized

BUDGET_BYTES = 128 * MIB


def test_an_idle_daemon_is_small(make_daemon, figures):
    daemon = make_daemon().start()
    daemon.connect()
    assert_trains()
    daemon.finish_test()
    with Gauge(daemon.process.pid) as gauge:
        pass
    figures.at_most("Idle, with its worker", "PSS", gauge.peak_pss, 40 * MIB)
    # PSS is lowered by whatever else runs the same code.
    figures.note("Idle, with its worker", "summed RSS", f"{gauge.resident() / MIB:.1f} MiB")


def assert_learns(make_daemon, figures, trial, program, *arguments, size_bytes):
    daemon = make_daemon("--host-memory", str(BUDGET_BYTES)).start()
    with Gauge(daemon.process.pid) as gauge:
        result = result_of(program, daemon.address, *arguments, size_bytes)
    figures.at_most(f"{size_text(size_bytes)} {trial}", "peak PSS", gauge.peak_pss, BUDGET_BYTES)
    assert result["bytes"] >= size_bytes
    before, after = result["losses"]
    assert after < before / 20


def test_a_generator_of_many_times_the_budget(make_daemon, figures):
    size_bytes = sized(512 * MIB, 4 * GIB)
    trial = "from a generator"
    assert_learns(make_daemon, figures, trial, users.fit_a_generator, size_bytes=size_bytes)


def test_a_shuffled_upload_of_many_times_the_budget(make_daemon, figures, tmp_path):
    size_bytes = sized(256 * MIB, 2 * GIB)
    trial, program = "uploaded and shuffled", users.fit_an_upload
    assert_learns(make_daemon, figures, trial, program, str(tmp_path), size_bytes=size_bytes)
