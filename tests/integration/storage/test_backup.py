"""`recurd backup` and `recurd restore`."""

import hashlib
import os
import stat
import subprocess

import numpy as np
import pytest

import command_line
import recurd
from harness import Daemon, binary
from wire import Adder, Code, Wire, outputs, refused, store_dataset


def run(command, directory, state_dir, status=0, largest_file="unlimited", flags=()):
    limit = ["prlimit", f"--fsize={largest_file}"]  # gRPC's threads do not survive a preexec_fn.
    done = subprocess.run(
        [*limit, binary(), command, str(directory), "--state-dir", str(state_dir), *flags],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def source():
    """A daemon that runs, with a parked workspace, a data set and a token."""
    daemon = Daemon().start()
    with Wire(daemon.address) as wire:
        daemon.adder = Adder(wire)
        wire.run(daemon.adder.id, daemon.adder.add([3]))
        daemon.dataset_id = store_dataset(wire, np.arange(500_000, dtype="<f4"))
    daemon.stop()
    daemon.start()
    command = [binary(), "token", "create", "user-a", "--address", daemon.address]
    daemon.token = subprocess.check_output(command, text=True).strip()
    (daemon.state_dir / f"datasets/00000001-{'0' * 64}.partial").write_text("half")
    yield daemon
    daemon.dispose()


@pytest.fixture
def backup(source, tmp_path):
    assert "3 files" in run("backup", tmp_path / "the backup", source.state_dir)
    return tmp_path / "the backup"


def test_a_restored_daemon_has_what_the_running_one_had(source, backup, make_daemon):
    files = contents(backup)
    listed = [line.split("  ") for line in files.pop("SHA256SUMS").decode().splitlines()]
    sums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert {name: digest for digest, name in listed} == sums
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in backup.rglob("*"))

    daemon = make_daemon()
    run("restore", backup, daemon.state_dir, flags=["--keep-tokens", backup])
    assert contents(daemon.state_dir) == files | {"lock": b""}
    with Wire(daemon.start().address) as wire:
        adder = source.adder
        responses = wire.run(adder.id, adder.add([4]), dataset_ids=[source.dataset_id])
        assert outputs(responses) == [7]
    with recurd.connect(daemon.address, token=source.token) as connection:
        assert connection.status().user == "user-a"


@pytest.mark.parametrize("has_later_state", [False, True])
def test_a_token_that_was_revoked_after_the_backup_stays_so(has_later_state, make_daemon, tmp_path):
    old, new = make_daemon().start(), make_daemon()
    with Wire(old.address) as wire:
        good, revoked = (wire.call("CreateToken", user="user-a") for _ in range(2))
    command_line.run("backup", tmp_path / "backup", "--state-dir", old.state_dir)
    with Wire(old.address) as wire:
        wire.call("RevokeToken", id=revoked.token.id)
    old.kill()  # The revocation is then only in the write-ahead log.
    restore = "restore", tmp_path / "backup", "--state-dir", new.state_dir
    wrong = command_line.complaint(*restore, "--keep-tokens", tmp_path)
    assert "Cannot compare the tokens" in wrong and os.listdir(tmp_path) == ["backup"]

    said = command_line.text(*restore, *[f"--keep-tokens={old.state_dir}"] * has_later_state)
    new.start()
    for made in [revoked] if has_later_state else [revoked, good]:
        with Wire(new.address, token=made.secret) as wire, refused(Code.UNAUTHENTICATED, "revoked"):
            wire.call("GetStatus")
    assert f"Tokens revoked: {2 - has_later_state}." in said
    if has_later_state:
        with Wire(new.address, token=good.secret) as wire:
            assert wire.call("GetStatus").user == "user-a"


def cut_lines(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


def lead_outside(path):
    path.write_text(path.read_text().replace("datasets/", "datasets/../../"))


@pytest.mark.parametrize(
    ("name", "damage", "phrase"),
    [
        ("SHA256SUMS", os.unlink, "cut short"),
        ("SHA256SUMS", cut_lines, "cut short"),
        ("SHA256SUMS", lambda path: os.truncate(path, 100), "cut short"),
        ("SHA256SUMS", lead_outside, "line 1"),
        ("workspaces/*", os.unlink, "is missing"),
        ("datasets/*", lambda path: os.truncate(path, 100), "does not match"),
        ("recurd.db", lambda path: path.write_bytes(path.read_bytes()[::-1]), "does not match"),
    ],
)
def test_a_damaged_backup_writes_nothing(name, damage, phrase, backup, tmp_path):
    damage(next(backup.glob(name)))
    assert phrase in run("restore", backup, tmp_path / "state", status=1)
    assert list(tmp_path.iterdir()) == [backup]


def test_nothing_is_written_over(source, backup, tmp_path, make_daemon):
    before = contents(backup)
    assert "not empty" in run("backup", backup, source.state_dir, status=1)
    assert "not empty" in run("restore", backup, backup, status=1)
    assert "Cannot find recurd.db" in run("backup", tmp_path / "other", tmp_path, status=1)
    assert contents(backup) == before and list(tmp_path.iterdir()) == [backup]
    daemon = make_daemon().start()
    assert "Stop the daemon" in run("restore", backup, daemon.state_dir, status=1)
    daemon.stop()
    before = contents(daemon.state_dir)
    assert "not empty" in run("restore", backup, daemon.state_dir, status=1)
    assert contents(daemon.state_dir) == before


@pytest.mark.parametrize("room", [40_000, 1_000_000])
def test_a_full_disk_leaves_no_half_copy(room, source, backup, tmp_path):
    assert "Cannot" in run("backup", tmp_path / "other", source.state_dir, 1, room)
    assert not (tmp_path / "other").exists()
    assert "Cannot write" in run("restore", backup, tmp_path / "state", 1, room)
    assert os.listdir(tmp_path / "state") == ["lock"]
    run("restore", backup, tmp_path / "state")


@pytest.mark.parametrize("arguments", [[], [""], ["a", "b"], ["--state-dir", "a"], ["a", "--x"]])
def test_wrong_arguments(arguments, tmp_path):
    done = subprocess.run([binary(), "backup", *arguments], cwd=tmp_path, capture_output=True)
    assert done.returncode == 2 and b"Usage" in done.stderr
    assert list(tmp_path.iterdir()) == []
