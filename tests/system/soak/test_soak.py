"""Users come, go and are killed, and so are workers and servers. No result may be wrong, the
daemon must keep within its budget, and nothing may grow.

RECURD_SOAK_SECONDS    the time under load: 1800 by default
RECURD_PYTORCH_PYTHON  a Python that has PyTorch
"""

import collections
import contextlib
import itertools
import os
import re
import sqlite3
import time
from pathlib import Path

import soak_tasks
from crowd import Crowd
from harness import wait_until
from job_cases import everything
from scraping import HTTP_FLAGS
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_model, train

SECONDS = float(os.environ.get("RECURD_SOAK_SECONDS", 1800))
MIB = 1 << 20
BUDGET_BYTES = 256 * MIB
SPELLS = 6
# Servers and workers are killed only in the first spells, so that later growth can show.
SPELLS_WITH_KILLS = 3
FLAGS = ["--lease", "5s", "--retention", "10s", "--job-retention", "8s", "--threads", "2"]
FLAGS += ["--host-memory", f"{BUDGET_BYTES // MIB}M", *HTTP_FLAGS]
# Shorter than the lease and the usual --snapshot-interval, so that neither is what saves a model.
IDLE_SECONDS = 3
# What a client may be told, other than its result.
EXCUSES = {
    "told of a crash": "was killed by signal 9|has no workspace|its worker crashed",
    "told of a cancellation": soak_tasks.REASON,
    # A small job may be done before it can be paused or cancelled.
    "too late for a job": "has ended",
}
# malloc's arenas and SQLite's cache and pages come to rest only within these.
SLACK = {"server bytes": 4 * MIB, "worker bytes": 2 * MIB, "database bytes": MIB // 64}


class Owner:
    """Has one model through all the kills, and a twin of it on a daemon that nobody disturbs.
    It also publishes the model that everyone uses."""

    def __init__(self, lab, quiet_daemon):
        self._models, self._connections = [], []
        for connect in (lambda: lab.connect("owner"), quiet_daemon.connect):
            self._connections.append(connect())
            self._models.append(model_with_all_kinds_of_state())
            train(self._models[-1], epochs=1)
            small_model().publish(soak_tasks.SHARED_MODEL.partition("/")[2]).share(everyone=True)

    def outlast(self, disturbance):
        for model in self._models:
            train(model, epochs=1)
        time.sleep(IDLE_SECONDS)
        disturbance()
        assert_same_bits(*map(everything, self._models))

    def close(self):
        for connection in self._connections:
            connection.close()


def bytes_in_use(path):
    """The file itself stays as large as at the busiest moment, and its free pages are reused."""
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        pages, free, size = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


def measure_at_rest(lab):
    """Once all that the clients left has expired."""
    state = lab.daemon.state_dir
    for job in lab.admin.call("ListJobs", all_users=True, unfinished_only=True).jobs:
        name = {"name": job.name, "owner": job.owner}
        with contextlib.suppress(Exception):
            lab.admin.call("ControlJob", job=name, action="JOB_ACTION_DELETE")
    while models := lab.admin.call("ListModels").models:
        name = {"name": models[0].name, "owner": models[0].owner}
        lab.admin.call("DeleteModel", model=name, all_versions=True)
    wait_until(lambda: not lab.admin.call("ListJobs", all_users=True).jobs, "the jobs have expired")
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not list(state.glob("*/*")), "every file has expired")
    assert list(state.glob("*/*")) == []
    lab.admin.call("Diagnose")
    status = lab.admin.call("GetStatus")
    assert (status.workspaces, status.streams, status.devices[0].memory.used_bytes) == (0, 0, 0)
    assert (state / "recurd.db-wal").stat().st_size < 4 * MIB
    found = {"database bytes": bytes_in_use(state / "recurd.db")}
    for name, pid in {"server": status.pid, "worker": status.devices[0].worker_pid}.items():
        facts = Path(f"/proc/{pid}/status").read_text()
        found[f"{name} bytes"] = 1024 * int(re.search(r"RssAnon:\s+(\d+)", facts)[1])
        found[f"{name} descriptors"] = len(os.listdir(f"/proc/{pid}/fd"))
    return found


def undisturbed_results(crowd):
    for user in ("user-c", "user-e"):
        assert crowd.start_client(user).wait() == 0
    expected = dict(crowd.take_outcomes())
    for task, outcome in expected.items():
        assert re.fullmatch("[0-9a-f]{64}", outcome), f"{task}: {outcome}"
    return expected


def judge(task, outcome, expected, has_kills):
    if outcome == expected[task]:
        return "right"
    found = [name for name, pattern in EXCUSES.items() if re.search(pattern, outcome)]
    assert found and (has_kills or found[0] != "told of a crash"), f"{task}: {outcome}"
    return found[0]


def test_nothing_grows_and_no_result_is_wrong(make_lab, make_daemon, tmp_path, record_property):
    lab, quiet_daemon = make_lab(*FLAGS), make_daemon().start()
    rests, outcomes, right_tasks = [], collections.Counter(), set()
    with Crowd(lab, tmp_path / "output") as crowd:
        with contextlib.closing(Owner(lab, quiet_daemon)):
            expected = undisturbed_results(crowd)
        ends = [crowd.kill_worker, crowd.kill_server, crowd.kill_both, crowd.stop_server]
        disturbances = itertools.cycle([*ends, crowd.kill_worker])
        for spell in range(SPELLS):
            has_kills = spell < SPELLS_WITH_KILLS
            with contextlib.closing(Owner(lab, quiet_daemon)) as owner:
                disturb = lambda: owner.outlast(next(disturbances))  # noqa: E731
                crowd.run(SECONDS / SPELLS, disturb if has_kills else None)
            for task, outcome in crowd.take_outcomes():
                verdict = judge(task, outcome, expected, has_kills)
                outcomes[verdict] += 1
                right_tasks |= {task} if verdict == "right" else set()
            rests.append(measure_at_rest(lab))
            print(rests[-1], outcomes, crowd.events)

    figures = {name: str(count) for name, count in (outcomes + crowd.events).items()}
    figures |= {name: " ".join(str(each[name]) for each in rests) for name in rests[0]}
    figures["peak bytes"] = f"{crowd.peak_bytes} of {BUDGET_BYTES}"
    for name, figure in figures.items():
        record_property("measurement", ["Soak", name, figure, ""])
    assert crowd.peak_bytes <= BUDGET_BYTES
    for name, last in rests[-1].items():
        earlier = rests[1 if name.startswith("database") else SPELLS_WITH_KILLS][name]
        assert last <= earlier + SLACK.get(name, 0), name
    # Or the run was too short to show anything of them.
    assert right_tasks == set(expected)
    wanted = ("workers killed", "servers killed", "clients killed", "fits cancelled")
    for event in (*wanted, "looks with several streams", "looks with a link"):
        assert crowd.events[event], event
