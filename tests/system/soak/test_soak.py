"""Users come, go and are killed, and so are workers. Nothing may grow, and no result may be wrong.

RECURD_SOAK_SECONDS is the time under load: 1800 by default.
"""

import collections
import contextlib
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import soak_client
from harness import wait_until
from job_cases import everything
from small_models import assert_same_bits, model_with_all_kinds_of_state, train

SECONDS = float(os.environ.get("RECURD_SOAK_SECONDS", 1800))
USERS = ["user-a", "user-b", "user-c", "user-d"]
SPELLS = 6
# Workers are killed only in the first spells, so that the last worker's growth can show.
SPELLS_WITH_KILLS = 3
FLAGS = ["--lease", "5s", "--retention", "10s", "--job-retention", "8s", "--log-level", "warning"]
# Shorter than the lease and the usual --snapshot-interval, so that neither is what saves a model.
IDLE_SECONDS = 3
# What a client may be told, other than its result, when its worker has been killed.
LOSS = re.compile("was killed by signal 9|has no workspace|its worker crashed")
# A small job may be done before it can be paused or cancelled.
TOO_LATE = re.compile("has ended")
MIB = 1 << 20
# malloc's arenas and SQLite's cache and pages come to rest only within these.
SLACK = {"server bytes": 4 * MIB, "worker bytes": 2 * MIB, "database bytes": MIB // 64}


def worker_of(lab):
    return lab.admin.call("GetStatus").devices[0].worker_pid


class Crowd:
    def __init__(self, lab, output):
        self.lab, self.output, self.rng = lab, output, random.Random(0)
        self.tokens = {user: lab.token(user).secret for user in USERS}
        self.kills = collections.Counter()

    def start_client(self, user):
        environment = {"RECURD_ADDRESS": self.lab.daemon.addresses[-1]}
        environment |= {"RECURD_TOKEN": self.tokens[user], "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, soak_client.__file__, str(self.rng.random())]
        with self.output.open("a") as output:
            return subprocess.Popen(command, env=os.environ | environment, stdout=output)

    def kill_client(self, client):
        assert client.poll() is None, "a client has failed"
        client.kill()
        client.wait()
        self.kills["clients"] += 1

    def kill_worker(self):
        if worker := worker_of(self.lab):
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
                self.kills["workers"] += 1
            wait_until(lambda: worker_of(self.lab) != worker, "the server has noticed")

    def run(self, seconds, owner):
        """Workers are killed only if there is an `owner`, between its fits."""
        clients = {user: self.start_client(user) for user in USERS}
        deadline = time.monotonic() + seconds
        try:
            while time.monotonic() < deadline:
                time.sleep(self.rng.uniform(0.5, 4))
                user = self.rng.choice(USERS)
                if owner and self.rng.random() < 0.4:
                    owner.fit_and_rest()
                    self.kill_worker()
                    owner.check()
                else:
                    self.kill_client(clients[user])
                    clients[user] = self.start_client(user)
        finally:
            for client in clients.values():
                client.kill()
                client.wait()


class Owner:
    """Has one model through all the kills, and a twin of it on a daemon that nobody disturbs."""

    def __init__(self, lab, quiet_daemon):
        self._models, self._connections = [], []
        for connect in (lambda: lab.connect("owner"), quiet_daemon.connect):
            self._connections.append(connect())
            self._models.append(model_with_all_kinds_of_state())
            train(self._models[-1], epochs=1)

    def fit_and_rest(self):
        for model in self._models:
            train(model, epochs=1)
        time.sleep(IDLE_SECONDS)

    def check(self):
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


def test_nothing_grows_and_no_result_is_wrong(make_lab, make_daemon, tmp_path, record_property):
    lab, quiet_daemon = make_lab(*FLAGS), make_daemon().start()
    with lab.connect(USERS[0]):
        expected = {each.__name__: soak_client.digest_of(each) for each in soak_client.TASKS}
    crowd, rests, outcomes = Crowd(lab, tmp_path / "output"), [], collections.Counter()
    for spell in range(SPELLS):
        kills_workers = spell < SPELLS_WITH_KILLS
        crowd.output.write_text("")
        with contextlib.closing(Owner(lab, quiet_daemon)) as owner:
            crowd.run(SECONDS / SPELLS, owner if kills_workers else None)
        for line in crowd.output.read_text().splitlines():
            task, _, result = line.partition(" ")
            is_excused = TOO_LATE.search(result) or (kills_workers and LOSS.search(result))
            assert result == expected[task] or is_excused, line
            outcomes["told of a loss or too late" if is_excused else "right"] += 1
        rests.append(measure_at_rest(lab))
        print(rests[-1], outcomes, crowd.kills)

    for name, count in (outcomes + crowd.kills).items():
        record_property("measurement", ["Soak", name, str(count), ""])
    for name in rests[0]:
        record_property(
            "measurement", ["Soak", name, " ".join(str(each[name]) for each in rests), ""]
        )
    assert outcomes["right"] > 0 and crowd.kills["workers"] > 0
    for name, last in rests[-1].items():
        earlier = rests[SPELLS_WITH_KILLS if name.startswith("worker") else 1][name]
        assert last <= earlier + SLACK.get(name, 0), name
