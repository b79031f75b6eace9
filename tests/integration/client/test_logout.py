"""Logging out removes $XDG_RUNTIME_DIR, and leaves the user's daemon running."""

import os
import shutil
import time
from pathlib import Path

import recurd
from command_line import report
from harness import wait_until
from small_models import assert_same_bits, small_data, small_model


def log_out_and_in(runtime_dir):
    shutil.rmtree(runtime_dir)
    runtime_dir.mkdir(0o700)


def test_the_daemon_and_its_jobs_are_found_after_a_logout(make_daemon, runtime_dir):
    daemon = make_daemon(listen="default").start()
    with recurd.connect():
        small_model().submit(*small_data(), name="a", verbose=0).wait(verbose=0)
    shutil.rmtree(runtime_dir)
    try:
        assert recurd.connect().status().pid == report("status")["pid"] == daemon.process.pid
        assert recurd.job("a").epoch == 1
    finally:
        runtime_dir.mkdir(0o700)
    assert recurd.connect().status().pid == daemon.process.pid


def test_a_program_that_is_running_keeps_its_daemon(make_daemon, runtime_dir):
    daemon = make_daemon(listen="default").start()
    with recurd.connect(patience=1):
        model = small_model()
        weights = model.get_weights()
        shutil.rmtree(runtime_dir)
        try:
            time.sleep(3)  # The client closes a connection that is idle.
            assert_same_bits(model.get_weights(), weights)
            assert not runtime_dir.exists()
        finally:
            runtime_dir.mkdir(0o700)
    daemon.stop()


def test_removed_sockets_come_back_and_go_with_the_daemon(make_daemon, runtime_dir):
    daemon = make_daemon(listen="default").start()
    with recurd.connect() as connection:
        paths = {Path(each.removeprefix("unix:")) for each in (daemon.address, connection.address)}
    assert len(paths) == 2
    for path in paths:
        path.unlink()
    log_out_and_in(runtime_dir)
    wait_until(lambda: all(map(Path.exists, paths)), "they are back")
    for path in paths:
        assert path.stat().st_mode & 0o777 == 0o600
        assert report("status", "--address", f"unix:{path}")["pid"] == daemon.process.pid
    daemon.stop()
    assert not any(map(Path.exists, paths))


def test_a_daemon_leaves_a_socket_that_another_has_taken(make_daemon, runtime_dir):
    address = f"unix:{runtime_dir}/a.sock"
    first = make_daemon(listen=address).start()
    log_out_and_in(runtime_dir)
    second = make_daemon(listen=address).start()
    first.stop()
    assert report("status", "--address", address)["pid"] == second.process.pid


def test_a_login_and_a_cron_job_look_in_the_same_place(monkeypatch):
    from recurd._transport.local_sockets import lasting_socket

    elsewhere = lasting_socket()
    monkeypatch.setenv("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    at_login = lasting_socket()
    monkeypatch.delenv("XDG_RUNTIME_DIR")
    assert at_login == lasting_socket() == f"/tmp/recurd-{os.getuid()}/recurd.sock" != elsewhere
