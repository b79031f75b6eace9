"""Flags, the environment and the config file; listening; the log; and SIGHUP."""

import contextlib
import json
import os
import re
import resource
import stat
import subprocess

import grpc
import pytest

from harness import ROOT, binary, wait_until
from recurd.v1.admin_pb2 import GetUsageResponse
from wire import Adder, Wire

MIB = 1 << 20


def with_config(make_daemon, text, *flags, **options):
    daemon = make_daemon(*flags, **options)
    daemon.config = daemon.directory / "recurd.conf"
    daemon.config.write_bytes(text if isinstance(text, bytes) else text.encode())
    daemon.command += ["--config", str(daemon.config)]
    return daemon


def status(address):
    with Wire(address) as wire:
        return wire.call("GetStatus")


def quotas(address):
    with Wire(address) as wire:
        [usage] = GetUsageResponse.FromString(wire.call_with_bytes("GetUsage", b"")).users
    held = usage.host_memory, usage.device_memory, usage.disk, usage.streams, usage.jobs
    return [each.quota for each in held]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("flags", "variable", "expected"),
    [([], "", 300), ([], "400M", 400), (["--host-memory=500M"], "400M", 500)],
)
def test_flags_beat_the_environment_which_beats_the_file(flags, variable, expected, make_daemon):
    environment = {"RECURD_HOST_MEMORY": variable}
    daemon = with_config(make_daemon, "host-memory = 300M", *flags, environment=environment)
    assert status(daemon.start().address).host_memory.limit_bytes == expected * MIB


@pytest.mark.parametrize(
    "text",
    [
        "host-memory=256m\nstate-dir=état #1",
        "\ufeffhost-memory = 256MiB\r\n\r\nstate-dir = état\r\n",
        "; note\r\tHOST_MEMORY :\t'0.25 G'\t; note\r--state-dir ./état  \r",
        'host-memory\xa0=\xa0"256 MB"# note\nstate-dir = "état" # it\'s here\ntf32\nadmin = a,\n',
        'host-memory = 256M\nstate-dir = ~/état\nadmin = "a, b"\nadmin =\n[ User "a" ]\n',
    ],
)
def test_a_file_as_people_save_it(text, make_daemon):
    daemon = with_config(make_daemon, text.replace("état", "l'état du démon#2"))
    daemon.environment["HOME"] = str(daemon.directory)
    del daemon.command[2:4]
    assert status(daemon.start().address).host_memory.limit_bytes == 256 * MIB
    assert (daemon.directory / "l'état du démon#2/recurd.db").exists()


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("host-memory = 1,5G", 'host-memory takes a size such as 512M or 2G, not "1,5G"'),
        ("host-memroy = 1G", 'Unknown setting "host-memroy"'),
        ("device = abacus", "device takes"),  # though a flag overrides it
        ("threads", "threads takes"),
        ("user-jobs = 0", "user-jobs takes none, or"),
        ("admin = a b", "without spaces"),
        ("threads = 1\r\nthreads = 2", "set twice"),
        ('tls-key = "a', "quotes"),
        ("tls-key = “a”", "straight quotes"),
        ("private = true", "as a flag"),
        ("[server]", "Unknown section"),
        ("[user a", "cannot be read"),
        ("[user a]\r\nhost-memory = 1G", "above the first section"),
        ("[user a]\r\n[user a]", "already has a section"),
        ("\r\n".join(f"[user u{n}]" for n in range(257)), "more than 256 sections"),
        ("admin = " + ",".join(f"u{n}" for n in range(65)), "up to 64 times"),
        ("tls-key = " + "a" * 5000, "too long"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_its_file_and_line(text, phrase, make_daemon):
    daemon = with_config(make_daemon, f"# The lab\r\n\r\n{text}\r\n")
    said = daemon.refusal()
    assert f"{daemon.config}, line {3 + text.count(chr(10))}: " in said and phrase in said
    assert daemon.process.returncode == 2


def test_other_mistakes_name_their_source(make_daemon):
    assert "UTF-8" in with_config(make_daemon, "threads = 1".encode("utf-16")).refusal()
    assert "absent.conf: No such file" in make_daemon("--config", "absent.conf").refusal()
    assert "RECURD_LEASE takes" in make_daemon(environment={"RECURD_LEASE": "soon"}).refusal()


@pytest.mark.dev_only
def test_every_setting_is_in_the_manual():
    said = subprocess.check_output([binary(), "serve", "--help"], text=True)
    page = (ROOT / "docs/daemon.md").read_text()
    table = page.partition("## Settings")[2].partition("###")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    flags = set(re.findall(r"^--[\w-]+", said, re.MULTILINE)) - {"--help"}
    assert flags == set(re.findall(r"--[\w-]+", first_cells))


def test_a_reload_takes_all_of_a_file_or_none_of_it(make_daemon):
    text = "user-disk = 1M\nuser-streams = 2\nuser-jobs = 3\nthreads = 1\n"
    flags = ["--listen", "127.0.0.1:0", "--auth", "none", "--user-host-memory", "1G"]
    daemon = with_config(make_daemon, text, *flags).start()
    port = daemon.addresses[1]
    assert quotas(port) == [1024 * MIB, 0, MIB, 2, 3]
    assert not status(port).is_admin

    text += '[user other]\nuser-disk = 9M\n[user ":anonymous"]\nuser-jobs = none\n'
    text += "user-host-memory = 2G\nuser-device-memory = 3M\n"
    daemon.config.write_text(f"admin = other, :anonymous\n{text}")
    assert "warning" not in daemon.reload()
    assert quotas(port) == [2048 * MIB, 3 * MIB, MIB, 2, 0]
    assert status(port).is_admin

    daemon.config.write_text("user-disk = 5M\nuser-jobs = many\n")
    assert f"Nothing was reloaded: {daemon.config}, line 2" in daemon.reload()
    assert quotas(port) == [2048 * MIB, 3 * MIB, MIB, 2, 0]

    daemon.config.write_text("lease = 5s\n")
    assert re.findall('after a restart. setting="(.*)"', daemon.reload()) == ["threads", "lease"]
    assert quotas(port) == [1024 * MIB, 0, 0, 0, 0]
    assert not status(port).is_admin


def test_the_modes_of_sockets(make_daemon, runtime_dir):
    assert mode(make_daemon("--socket-mode", "660").start().socket) == 0o660
    assert mode(make_daemon("--private").start().socket) == 0o600
    make_daemon(listen="default").start()
    assert mode(runtime_dir / "recurd/recurd.sock") == 0o600


def test_every_address_is_served_even_after_the_server_has_run_out(make_daemon):
    ports = ["--listen", "127.0.0.1:0"] * 2
    daemon = make_daemon(*ports, "--auth", "none", "--log-format", "json").start()
    assert [address[:5] for address in daemon.addresses] == ["unix:", "127.0", "127.0"]
    server = daemon.process.pid
    assert [status(address).pid for address in daemon.addresses] == [server] * 3
    most = resource.prlimit(server, resource.RLIMIT_DATA)[1]
    resource.prlimit(server, resource.RLIMIT_DATA, (MIB, most))

    def has_restarted():
        with Wire(daemon.address) as wire, contextlib.suppress(grpc.RpcError):
            wire.call_with_bytes("Predict", os.urandom(500_000))
        return daemon.log.count("serves on") == 6

    wait_until(has_restarted, "the server has started again")
    assert [status(address).pid for address in daemon.addresses] == [server] * 3
    [last_words] = [line for line in daemon.log.splitlines() if "run out of the memory" in line]
    assert json.loads(last_words[last_words.index("{") :])["level"] == "error"


def test_a_server_that_has_run_out_starts_again_even_if_nothing_crashes(make_daemon):
    daemon = make_daemon("--lease", "1s").start()
    most = resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA)[1]
    resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (MIB, most))
    wait_until(lambda: daemon.log.count("serves on") == 2, "the server has started again")
    assert status(daemon.address).pid == daemon.process.pid


def test_a_port_beyond_loopback_needs_tls(make_daemon):
    # An address that is kept for documentation, so that no machine can listen on it.
    daemon = make_daemon("--listen", "192.0.2.1:0")
    assert "--no-tls" in daemon.refusal()
    assert not daemon.socket.exists()


def test_the_log_as_json_holds_any_text_and_the_workers_lines(make_daemon):
    daemon = with_config(make_daemon, "", "--log-format", "json").start()
    daemon.config.write_bytes(b'threads = a"\\\x1b[31m\xff\xc3\xa9')
    daemon.reload()
    daemon.config.write_text("threads = 1")
    daemon.reload()
    with Wire(daemon.address) as wire:
        Adder(wire)
    # The worker then has nowhere to park its workspace, and says so itself.
    (daemon.state_dir / "workspaces").rmdir()
    daemon.process.terminate()
    assert daemon.wait() == 1
    events = [json.loads(line) for line in daemon.log.splitlines()]
    assert all(list(event)[:3] == ["time", "level", "message"] for event in events)
    errors = [event["message"] for event in events if event["level"] == "error"]
    assert 'not "a"\\?[31m?é"' in errors[0] and "workspaces" in errors[1]
    assert [event["setting"] for event in events if "setting" in event] == ["threads"]


def test_the_log_level(make_daemon):
    daemon = with_config(make_daemon, "log-level = error").start()
    daemon.config.write_text("levitate")
    daemon.reload()
    daemon.stop()
    assert [line.split()[1] for line in daemon.log.splitlines()] == ["error:"]
