"""Every subcommand that calls a daemon, against a real one."""

import os
import re
import signal
import socket
from pathlib import Path

import numpy as np
import pytest

import recurd
from command_line import ESCAPED, HOSTILE, Terminal, complaint, report, rows, run, text
from harness import TIMEOUT_SECONDS, wait_until
from wire import Wire, store_dataset

FOR_EVER = 1_000_000


@pytest.fixture
def lab(make_daemon, monkeypatch):
    """Its socket is the default address, and `lab.port` needs a token."""
    daemon = make_daemon("--listen", "127.0.0.1:0", "--user-jobs", "1", "--user-disk", "1G").start()
    daemon.port = daemon.addresses[1]
    monkeypatch.setenv("RECURD_ADDRESS", daemon.address)
    return daemon


def new_user(lab, name, *flags):
    """The environment of a remote user."""
    secret = text("token", "create", name, *flags).removesuffix("\n")
    return {"RECURD_ADDRESS": lab.port, "RECURD_TOKEN": secret}


def submit(user, *epochs_by_name):
    x = np.linspace(-1, 1, 64, dtype="float32").reshape(16, 4, 1)
    with recurd.connect(user["RECURD_ADDRESS"], user["RECURD_TOKEN"]):
        for name, epochs in epochs_by_name:
            model = recurd.Sequential([recurd.Input((4, 1)), recurd.layers.LSTM(1)])
            model.compile("sgd", "mse")
            model.submit(x, x[:, 0], name=name, epochs=epochs, batch_size=4)


def job_states(**user):
    return {
        job["name"]: job["state"].removeprefix("JOB_STATE_")
        for job in report("jobs", **user)["jobs"]
    }


def test_tokens_are_made_listed_and_revoked(lab, tmp_path):
    made = run("token", "create", "user-a", "--label", "気温 laptop", "--expires", "90d")
    secret = made.stdout.removesuffix("\n")
    assert secret.isprintable() and secret not in made.stderr
    (tmp_path / "token").write_text(made.stdout)
    remote = ["--address", lab.port, "--token-file", tmp_path / "token"]
    assert "You are user-a." in text("status", *remote, RECURD_TOKEN="overridden")
    assert "You are user-b, an admin." in text("status", **new_user(lab, "user-b", "--admin"))
    assert "token" in complaint("status", "--address", lab.port)
    assert "admin" in complaint("token", "create", "user-c", *remote)

    (token,) = report("token", "list", *remote)["tokens"]
    assert token["expires_at"] - token["created_at"] == pytest.approx(90 * 86400, abs=1)
    assert token["id"] in made.stderr
    text("token", "revoke", token["id"])
    assert "token" in complaint("status", *remote)
    first, second = rows(text("token", "list"))[1:]
    assert first[:4] + first[6:] == [token["id"], "user-a", "user", "revoked", "気温 laptop"]
    assert second[1:4] + second[5:] == ["user-b", "admin", "good", "never"]


def test_jobs_are_listed_and_controlled(lab):
    user_a, user_b = new_user(lab, "user-a"), new_user(lab, "user-b")
    submit(user_b, ("short", 3))
    submit(user_a, (HOSTILE, FOR_EVER), ("next", FOR_EVER))
    expected = {"short": "FINISHED", HOSTILE: "RUNNING", "next": "QUEUED"}
    wait_until(lambda: job_states() == expected, "the quota holds one job back")
    listed = rows(text("jobs"))[1:]
    assert [row[:3] for row in listed] == [
        ["user-b", "short", "finished"],
        ["user-a", ESCAPED, "running"],
        ["user-a", "next", "queued #1"],
    ]
    assert listed[2][-1] == report("jobs", "next", **user_a)["job"]["reason"] != ""
    assert job_states(**user_b) == {"short": "FINISHED"}
    assert "admin" in complaint("cancel", "next", "--user", "user-a", **user_b)

    history = report("jobs", "short", **user_b)
    assert [epoch["step"] for epoch in history["epochs"]] == [4, 8, 12]
    shown = rows(text("jobs", "short", "--user", "user-b").split("\n\n")[1])[1:]
    losses = [epoch["scores"][0] for epoch in history["epochs"]]
    assert [float(row[4]) for row in shown] == pytest.approx(losses, rel=1e-4)

    def is_seen_working():
        frame = report("top", "--interval", "100ms")
        (job,) = (job for job in frame["jobs"] if job["name"] == HOSTILE)
        (user,) = (user for user in frame["users"] if user["user"] == "user-a")
        rates = frame["status"]["devices"][0]["utilisation"], user["share"], job["steps_per_second"]
        return all(rates)

    wait_until(is_seen_working, "top shows the work")
    assert text("pause", HOSTILE, **user_a) == f'The job "{ESCAPED}" of user-a is paused.\n'
    assert "is cancelled" in text("cancel", "next", "--user", "user-a")
    assert re.search("is (queued|running)", text("resume", HOSTILE, **user_a))
    assert "is deleted" in text("delete", HOSTILE, **user_a)
    assert job_states() == {"short": "FINISHED", "next": "CANCELLED"}

    usage = {row[0]: row for row in rows(text("usage", "--days", "2"))}
    assert usage["user-a"][2] == "0/1" and usage["user-a"][6].endswith("/1.0G")
    (own,) = report("usage", **user_b)["users"]
    assert own["user"] == "user-b" and own["device_seconds"] > 0


def test_a_drained_device_has_no_worker_until_it_is_resumed(lab):
    user = new_user(lab, "user-a")
    submit(user, ("long", FOR_EVER))
    wait_until(lambda: job_states() == {"long": "RUNNING"}, "the job runs")
    assert "admin" in complaint("drain", **user)
    assert "cuda:7" in complaint("drain", "cuda:7")
    assert text("drain", "cpu") == "cpu is drained, and has no worker.\n"
    assert "cpu: idle, with no worker\nIt is drained" in text("status")
    assert job_states() == {"long": "QUEUED"}
    assert text("drain", "--resume") == "Every device is back in service.\n"
    wait_until(lambda: job_states() == {"long": "RUNNING"}, "the job runs again")


def test_data_sets_are_listed_and_deleted(lab):
    user = new_user(lab, "user-a")
    with Wire(lab.address) as wire:
        dataset = store_dataset(wire, np.zeros(512, "float32"))
    owner = report("status")["user"]
    assert [row[:3] for row in rows(text("datasets"))[1:]] == [[owner, dataset, "2.0K"]]
    assert report("datasets", **user)["datasets"] == []
    complaint("datasets", "delete", dataset, "--user", owner, **user)
    text("datasets", "delete", dataset, "--user", owner, **new_user(lab, "user-b", "--admin"))
    assert report("datasets")["datasets"] == []


def test_purging_asks_first(lab):
    submit(new_user(lab, "user-a"), ("long", FOR_EVER))
    assert "kept for a job" in text("datasets")
    assert "Add --yes" in complaint("purge", "user-a")
    for answer, status, said in ("y", 1, "Nothing was deleted"), ("user-a", 0, "Jobs: 1."):
        assert list(job_states()) == ["long"]
        with Terminal("purge", "user-a") as terminal:
            terminal.type(answer + "\n")
            assert terminal.wait() == status and said in terminal.read()
    assert job_states() == {} and report("datasets")["datasets"] == []
    assert report("purge", "user-a", "--yes") == {
        "jobs": 0,
        "workspaces": 0,
        "datasets": 0,
        "tokens": 0,
        "model_versions": 0,
    }


def test_health_needs_no_token_and_gives_up_on_a_hung_daemon(lab):
    patient = ["--timeout", "30s"]
    assert text("health", "--address", lab.port, *patient) == "serving\n"
    assert report("health", *patient) == {"is_serving": True, "cause": ""}
    lab.process.send_signal(signal.SIGSTOP)
    try:
        assert "did not answer within 0.2 s" in complaint("health", "--timeout", "200ms")
    finally:
        lab.process.send_signal(signal.SIGCONT)
    lab.stop()
    down = report("health", *patient, status=1)
    assert not down["is_serving"] and down["cause"].endswith("(No such file or directory)")


def test_with_no_address_it_tries_your_own_daemon_and_then_the_machines(make_daemon, runtime_dir):
    shared = Path(os.environ["RECURD_MACHINE_SOCKET"])
    assert f"No daemon answers at unix:{shared}" in complaint("status")
    shared.parent.mkdir(mode=0o755)
    machines = make_daemon(listen=f"unix:{shared}").start()
    own = make_daemon(listen="default").start()
    assert report("status")["pid"] == own.process.pid
    own.kill()
    assert report("status")["pid"] == machines.process.pid
    for directory in shared.parent, runtime_dir / "recurd":
        directory.chmod(0o777)
        assert f"{directory} is not a directory that only" in complaint("status")


def test_a_sockets_path_is_taken_as_it_is(make_daemon, runtime_dir):
    daemon = make_daemon(listen=f"unix:{runtime_dir}/a%41 ?#é").start()
    assert report("status", "--address", daemon.address)["pid"] == daemon.process.pid


@pytest.fixture
def files(tmp_path):
    (tmp_path / "other").mkdir()
    for directory in tmp_path, tmp_path / "other":
        text("certificate", "--dir", directory, "localhost")
    text("certificate", "--dir", tmp_path, "--client", "user-a")
    return tmp_path


def serve_tls(make_daemon, files, *flags):
    identity = ["--tls-cert", files / "server.pem", "--tls-key", files / "server.key"]
    daemon = make_daemon(*identity, "--auth", "none", *flags, listen="127.0.0.1:0").start()
    return daemon.address.replace("127.0.0.1", "localhost")


def test_tls_trusts_what_it_is_told_to(make_daemon, files, monkeypatch):
    address, ca = serve_tls(make_daemon, files), files / "server.pem"
    monkeypatch.setenv("RECURD_ADDRESS", address)
    text("status", "--ca", ca, RECURD_CA=files / "other/server.pem")
    text("status", RECURD_CA=ca)
    text("status", "--address", f"tls://{address}", GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=ca)
    untrusted = "Name the daemon's certificate in RECURD_CA"
    assert untrusted in complaint("status", "--address", f"tls://{address}")
    assert untrusted in complaint("status", "--ca", files / "other/server.pem")
    assert "If the daemon uses TLS" in complaint("status")
    assert "holds no certificate" in complaint("status", "--ca", files / "server.key")
    assert "No such file" in complaint("status", "--ca", files / "absent")


def test_mutual_tls(make_daemon, files, monkeypatch):
    address = serve_tls(make_daemon, files, "--tls-client-ca", files / "clients.pem")
    monkeypatch.setenv("RECURD_ADDRESS", address)
    monkeypatch.setenv("RECURD_CA", str(files / "server.pem"))
    cert, key = files / "client-user-a.pem", files / "client-user-a.key"
    text("status", "--cert", cert, "--key", key)
    text("status", RECURD_CERT=cert, RECURD_KEY=key)
    assert "RECURD_CERT and RECURD_KEY" in complaint("status")
    assert "go together" in complaint("status", "--cert", cert)
    assert "not hold the key" in complaint("status", "--cert", cert, "--key", files / "server.key")


def test_a_unix_socket_has_no_tls(daemon, files):
    text("status", "--address", daemon.address, RECURD_CA=files / "server.pem")
    assert "has no TLS" in complaint(
        "status", "--address", daemon.address, "--ca", files / "server.pem"
    )


def test_only_other_machines_are_reached_through_a_proxy(lab, monkeypatch):
    """The proxy accepts, and never answers or connects onward."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "")
        for address in lab.address, lab.port, lab.port.replace("127.0.0.1", "localhost"):
            text("health", "--address", address, "--timeout", "30s")
        proxy.settimeout(TIMEOUT_SECONDS)
        with Terminal("status", "--address", "lab.invalid:7"), proxy.accept()[0] as client:
            assert client.recv(100).startswith(b"CONNECT lab.invalid:7 ")
