"""The users' programs, and all that is done to them and to the daemon meanwhile."""

import collections
import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import recurd
import soak_tasks
from command_line import text
from harness import TIMEOUT_SECONDS, is_running, wait_until
from sampler import MemorySampler
from scraping import http_address
from visiting import bearer, visit
from wire import Wire

HERE = Path(__file__).parent
KERAS = (sys.executable, HERE / "soak_client.py", sys.path)
TORCH = (
    os.environ["RECURD_PYTORCH_PYTHON"],
    HERE / "soak_torch_client.py",
    [str(Path(recurd.__file__).parents[1])],
)
# A program, and which of the daemon's addresses it uses. Those on the unix socket have links.
UNIX, TCP = 0, 1
USERS = {
    "user-a": (KERAS, UNIX),
    "user-b": (KERAS, UNIX),
    "user-c": (KERAS, TCP),
    "user-d": (KERAS, TCP),
    "user-e": (TORCH, UNIX),
}
# So that most programs get past their imports.
SHORTEST_LIFE_SECONDS = 20


class Crowd(contextlib.AbstractContextManager):
    def __init__(self, lab, output):
        self.lab, self.daemon, self.output, self.rng = lab, lab.daemon, output, random.Random(0)
        self.tokens = {user: lab.token(user).secret for user in USERS}
        self.events, self.peak_bytes, self._watching = collections.Counter(), 0, None
        # The next server must have the same ports.
        ports = {"--listen": self.daemon.addresses[TCP], "--http-listen": http_address(self.daemon)}
        command = self.daemon.command
        for i in range(1, len(command)):
            command[i] = ports[command[i - 1]] if command[i] == "127.0.0.1:0" else command[i]
        self._watch_memory()

    def __exit__(self, *exception):
        self._stop_watching()

    def _watch_memory(self):
        self._watching = MemorySampler(self.daemon.process.pid).__enter__()

    def _stop_watching(self):
        self._watching.__exit__()
        self.peak_bytes = max(self.peak_bytes, self._watching.peak_pss)

    def _worker(self):
        return self.lab.admin.call("GetStatus").devices[0].worker_pid

    def start_client(self, user, *arguments):
        (python, program, path), address = USERS[user]
        environment = {"RECURD_ADDRESS": self.daemon.addresses[address]}
        environment |= {"RECURD_TOKEN": self.tokens[user], "PYTHONPATH": os.pathsep.join(path)}
        with self.output.open("a") as output:
            return subprocess.Popen(
                [python, program, *arguments], env=os.environ | environment, stdout=output
            )

    def take_outcomes(self):
        """What the programs have printed since the last time, as (task, outcome)."""
        lines = self.output.read_text().splitlines()
        self.output.write_text("")
        return [tuple(line.split(" ", 1)) for line in lines]

    def kill_worker(self):
        if worker := self._worker():
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
                self.events["workers killed"] += 1
            wait_until(lambda: self._worker() != worker, "the server has noticed")

    def _restart(self, stop, event):
        worker = self._worker()
        stop()
        wait_until(lambda: not worker or not is_running(worker), "the worker has gone")
        self._stop_watching()
        self.daemon.start()
        self._watch_memory()
        # The old channel would wait before it tried again.
        self.lab.admin.channel.close()
        self.lab.admin = self.lab.enter_context(Wire(self.daemon.address))
        self.events[event] += 1

    def kill_server(self):
        self._restart(self.daemon.kill, "servers killed")

    def kill_both(self):
        self._restart(self.daemon.crash, "servers killed with their worker")

    def stop_server(self):
        self._restart(self.daemon.stop, "servers stopped")

    def cancel_fits(self, user):
        """A workspace may have no fit yet, or be parked or deleted before it is cancelled."""
        listed = self.lab.admin.call("ListWorkspaces").workspaces
        for each in (each for each in listed if each.owner == user and not each.is_parked):
            words = ("cancel", "--fit", each.id, "--reason", soak_tasks.REASON)
            try:
                text(*words, RECURD_ADDRESS=self.daemon.address)
                self.events["fits cancelled"] += 1
            except AssertionError as failure:
                assert re.search("No workspace in memory|Nothing has run on", str(failure))

    def look_at_the_page(self, user):
        def get(path):
            response = visit(self.daemon, path, None, bearer(self.tokens[user]))
            assert response.status == 200, (path, response.text)
            return response.text

        for path in ("/", "/metrics", "/api/GetStatus", "/api/GetMetrics", "/api/GetUsage"):
            get(path)
        jobs = json.loads(get("/api/ListJobs?all_users=true&with_details=true")).get("jobs", ())
        assert all(job["owner"] == user for job in jobs)
        self.events["visits to the page"] += 1

    def _note_sharing(self):
        status = self.lab.admin.call("GetStatus")
        self.events["looks with several streams"] += status.streams > 1
        with contextlib.suppress(OSError):
            maps = Path(f"/proc/{status.devices[0].worker_pid}/maps").read_text()
            self.events["looks with a link"] += "recurd-link" in maps

    def run(self, seconds, disturb_daemon):
        """Does something every few seconds. `disturb_daemon` may be None."""
        clients, started = {}, {}

        def replace(user):
            if user in clients:
                clients[user].kill()
                clients[user].wait(TIMEOUT_SECONDS)
                self.events["clients killed"] += 1
            clients[user] = self.start_client(user, str(self.rng.random()))
            started[user] = time.monotonic()

        deadline = time.monotonic() + seconds
        try:
            for user in USERS:
                replace(user)
            while time.monotonic() < deadline:
                time.sleep(self.rng.uniform(0.5, 3))
                assert all(each.poll() is None for each in clients.values()), "a client has failed"
                user, choice = self.rng.choice(list(USERS)), self.rng.random()
                self._note_sharing()
                self.look_at_the_page(user)
                if disturb_daemon and choice < 0.2:
                    disturb_daemon()
                elif choice < 0.5:
                    self.cancel_fits(user)
                elif time.monotonic() - started[user] > min(SHORTEST_LIFE_SECONDS, seconds / 2):
                    replace(user)
        finally:
            for client in clients.values():
                client.kill()
                client.wait()
