"""`recurd top`, in a terminal and out of one."""

import math
import signal
import termios
import threading

import pytest

from command_line import ESCAPED, HOSTILE, Terminal, complaint, report, rows, text, width
from fake_daemon import fake_daemon
from harness import TIMEOUT_SECONDS, wait_until

FAST = ["--interval", "20ms"]
RESTORED = "\x1b[?7h\x1b[?25h\x1b[?1049l"


class Lab:
    """From one sample to the next the device is busy for 1 ms, a quarter of it for user-b, and the
    running job makes 5 steps."""

    def __init__(self):
        self.samples = 0
        self.hangs = False
        self.is_hanging = threading.Event()

    def status(self, request, context):
        if self.hangs:
            self.is_hanging.set()
            ended = threading.Event()
            if context.add_callback(ended.set):
                ended.wait(TIMEOUT_SECONDS)
        self.samples += 1
        memory = {"used_bytes": 3 << 29, "limit_bytes": 8 << 30}
        busy = {"name": "cuda:0", "busy_seconds": self.samples / 1000, "memory": memory}
        full = {"name": "cuda:1", "busy_seconds": self.samples * 1000, "is_drained": True}
        return {"devices": [busy, full], "host_memory": memory}

    def usage(self, request, context):
        active = {"device_seconds": self.samples / 4000, "jobs": {"used": 1, "quota": 4}}
        return {"users": [{"user": "user-b"} | active, {"user": "user-a"}]}

    def jobs(self, request, context):
        assert request.all_users and request.unfinished_only
        queued = [
            {"name": f"{place}{'予測' * 20}", "state": "JOB_STATE_QUEUED", "queue_place": place}
            for place in range(30, 0, -1)
        ]
        running = {"name": HOSTILE, "state": "JOB_STATE_RUNNING", "step": 5 * self.samples}
        running |= {"epoch": 1, "epoch_step": 2, "epoch_steps": 4, "loss": 0.125}
        return {"jobs": [{"owner": "user-b", "epochs": 4} | job for job in [*queued, running]]}

    def metrics(self, request, context):
        assert request.all_users
        recent = {"computing_seconds": 2, "waiting_for_data_seconds": 1.6}
        recent["waiting_for_device_seconds"] = 0.4
        rates = {"owner": "user-b", "samples_per_second": 320, "steps_per_second": 10}
        run = rates | {"recent": recent, "reading": {"gradient_norm": 1.5}}
        job = run | {"job": {"name": HOSTILE}, "seconds_left": 187, "notice": HOSTILE}
        fit = run | {"workspace_id": "0123456789", "seconds_left": math.nan}
        gpu = {"utilization": 0.37, "used_bytes": 1 << 30, "total_bytes": 8 << 30}
        return {"devices": [{"card": gpu}], "runs": [fit | {"seconds_since_step": 9}, job]}


@pytest.fixture
def lab(runtime_dir, monkeypatch):
    lab = Lab()
    answers = {"GetStatus": lab.status, "GetUsage": lab.usage, "ListJobs": lab.jobs}
    with fake_daemon(runtime_dir, GetMetrics=lab.metrics, **answers) as address:
        monkeypatch.setenv("RECURD_ADDRESS", address)
        yield lab


def test_rates_come_from_two_samples(lab):
    frame = report("top", *FAST)
    busy, full = (device["utilisation"] for device in frame["status"]["devices"])
    assert 0 < busy <= 0.001 / 0.02 and full == 1
    shares = {user["user"]: user["share"] for user in frame["users"]}
    assert shares == {"user-a": 0, "user-b": pytest.approx(busy / 4)}
    rates = {job["name"]: job["steps_per_second"] for job in frame["jobs"]}
    assert rates.pop(HOSTILE) == pytest.approx(busy * 5000) and set(rates.values()) == {0}
    assert frame["metrics"]["runs"][1]["job"]["name"] == HOSTILE


def test_away_from_a_terminal_it_prints_one_whole_frame(lab):
    heading, devices, users, training, jobs = text("top", *FAST).split("\n\n")
    assert "Host memory 1.5G/8.0G" in heading
    assert rows(devices)[2] == ["cuda:1", "100%", "[||||||||||]", "-", "drained"]
    assert "37% 1.0G/8.0G" in rows(devices)[1]
    assert rows(training)[1:] == [
        [ESCAPED, "user-b", "320", "3m07s", "50%", "40%", "10%", "1.5", ESCAPED],
        ["(fit 456789)", "user-b", "idle", "-", "-", "-", "-", "1.5"],
    ]
    assert [(row[0], row[3]) for row in rows(users)[1:]] == [("user-b", "1/4"), ("user-a", "0")]
    running, *queued = rows(jobs)[1:]
    assert (running[2:5], running[6]) == (["running", "2/4", "37%"], "0.12500")
    assert [row[2] for row in queued] == [f"queued #{place}" for place in range(1, 31)]


def test_once_prints_one_frame_on_a_terminal(lab):
    with Terminal("top", "--once", *FAST) as terminal:
        assert terminal.wait() == 0
        assert "queued #30" in terminal.read() and "\x1b" not in terminal.read()


def test_it_fits_the_terminal_and_follows_its_size(lab):
    with Terminal("top", *FAST, size=(24, 80)) as terminal:
        screen = terminal.wait_for("STEPS/S")
        assert max(map(width, screen)) in (79, 80)
        assert screen[-1] == f"and {30 - sum('queued #' in line for line in screen)} more"
        ends = {width(line.split("/4 ")[0]) for line in screen if "予測" in line or "0.125" in line}
        assert len(ends) == 1
        terminal.resize(50, 200)
        assert any("予測" * 20 in line for line in terminal.wait_for("queued #30"))
        for lines, columns in (12, 31), (9, 40), (5, 20), (3, 8), (1, 7):
            terminal.resize(lines, columns)
            screen = terminal.wait_for("recurd")
            assert all(width(line) <= columns and line.isprintable() for line in screen)


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM], ids=["q", "ctrl-c", "sigterm"])
@pytest.mark.parametrize("hangs", [False, True], ids=["served", "hung"])
def test_it_restores_the_terminal(lab, ending, hangs):
    with Terminal("top", *FAST, "--timeout", "1h") as terminal:
        terminal.wait_for("STEPS/S")
        assert not terminal.modes()[3] & (termios.ECHO | termios.ICANON)
        lab.hangs = hangs
        if hangs:
            wait_until(lambda: terminal.read() and lab.is_hanging.is_set(), "a call hangs")
        if isinstance(ending, str):
            terminal.type(ending)
        else:
            terminal.process.send_signal(ending)
        assert terminal.wait() == 0
        assert terminal.read().endswith(RESTORED) and terminal.modes() == terminal.first_modes


def test_it_rides_out_a_restart_but_needs_a_daemon_to_begin_with(make_daemon, monkeypatch):
    daemon = make_daemon()
    monkeypatch.setenv("RECURD_ADDRESS", f"unix:{daemon.socket}")
    assert "No daemon answers" in complaint("top")
    daemon.start()
    with Terminal("top", *FAST) as terminal:
        terminal.wait_for(r"^recurd \S+ at unix:")
        daemon.kill()
        assert any(line.startswith("cpu") for line in terminal.wait_for("old. No daemon answers"))
        daemon.start()
        terminal.wait_for(r"(?s)^recurd .*\ncpu +0%")
