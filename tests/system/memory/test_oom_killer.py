"""Under a real cgroup limit, with no --host-memory, the kernel finds nothing to kill."""

import contextlib
import re
import signal

import pytest

import misuse
import users
from guest import PORT, Guest
from sampler import MIB
from trial import (
    TIMEOUT_SECONDS,
    Program,
    assert_reserved_calls_answer,
    full_only,
    result_of,
    size_text,
)
from wire import Wire

pytestmark = full_only

LIMIT_BYTES = 128 * MIB
# Few, since an emulated processor would spend all its time turning more away.
CLIENTS, CLIENT_BYTES = 4, 16 * MIB
UPLOAD_BYTES = 256 * MIB
READERS = 4
MODELS, MODEL_BYTES = 16, 12 * MIB
SERVE = f"/recurd serve --device cpu --auth none --listen 10.0.2.15:{PORT} --state-dir /state"


@pytest.fixture
def guest(tmp_path):
    with contextlib.closing(Guest(tmp_path / "guest")) as machine:
        machine.wait_for_prompt()
        machine.run("cd /sys/fs/cgroup && echo +memory >cgroup.subtree_control")
        # As in a Kubernetes pod, the limit is on the parent of the processes' cgroup.
        machine.run("mkdir -p pod/container && echo +memory >pod/cgroup.subtree_control")
        machine.run(f"echo {LIMIT_BYTES} >pod/memory.max")
        yield machine
        print(machine.attempt("cat /log pod/memory.events; dmesg | grep -A 60 oom-killer:")[1])


def count(guest, file, key):
    return int(re.search(rf"^{key} (\d+)", guest.run(f"cat pod/{file}"), re.M)[1])


def serve(guest, environment=""):
    guest.run(f"within pod/container env {environment} chroot /disk {SERVE} >/log 2>&1 &")
    guest.run("until grep -qs 'listening on' /log; do kill -0 $! || break; sleep 0.2; done")
    with Wire(guest.address) as wire:
        return wire.call("GetStatus")


def test_the_daemon_finds_the_limit_and_stays_under_it(guest, measurements, tmp_path):
    status = serve(guest)
    assert status.host_memory.limit_bytes <= LIMIT_BYTES
    assert "memory.max of the cgroup /pod" in status.host_limit_source
    right_result = result_of(users.ordinary_job, guest.address)
    with Wire(guest.address) as wire:
        unwanted = wire.workspace()
    guest.run("(while sleep 0.5; do cat pod/memory.stat; done >/stats) &")

    # This budget has room for one stream, so the others would only wait for the upload.
    upload = result_of(users.fit_an_upload, guest.address, str(tmp_path), UPLOAD_BYTES)
    before, after = upload["losses"]
    assert after < before / 20
    with contextlib.ExitStack() as running:
        stuck = running.enter_context(Program(misuse.never_read, guest.address, READERS))
        stuck.reply()
        stuck.process.send_signal(signal.SIGSTOP)
        keeper = running.enter_context(Program(users.keep_models, guest.address, MODELS))
        crowd = running.enter_context(Program(users.crowd, guest.address, CLIENTS, CLIENT_BYTES))
        crowd.reply()
        assert_reserved_calls_answer(guest.address, unwanted)
        assert result_of(users.ordinary_job, guest.address) == right_result
        [loss] = set(crowd.reply())
        assert isinstance(loss, float), loss
        assert keeper.reply()

    load_bytes = CLIENTS * CLIENT_BYTES + UPLOAD_BYTES + MODELS * MODEL_BYTES
    written_bytes = 512 * int(guest.run("cat /sys/block/vda/stat").split()[6])
    trial = f"{load_bytes // MIB:,} MiB of data and models, in a cgroup of {size_text(LIMIT_BYTES)}"
    kills = count(guest, "memory.events", "oom_kill")
    measurements.note(trial, "`oom_kill`", kills, 0)
    measurements.at_most(
        trial, "peak that cannot be reclaimed", unreclaimable_peak(guest), LIMIT_BYTES
    )
    measurements.note(trial, "written to the disk", f"{written_bytes / MIB:.0f} MiB")
    assert kills == 0
    assert written_bytes >= UPLOAD_BYTES


def unreclaimable_peak(guest):
    """Each sample of memory.stat begins with `anon`."""
    program = (
        '$1 == "anon" { sum = 0 } sum > peak { peak = sum } END { print peak } '
        "$1 ~ /^(anon|shmem|kernel|sock|file_dirty|file_writeback)$/ { sum += $2 } "
        '$1 == "slab_reclaimable" { sum -= $2 } '
    )
    return int(guest.run(f"awk '{program}' /stats"))


def test_a_process_that_exceeds_the_same_limit_is_killed(guest, measurements):
    def exit_status(size_bytes):
        command = f"within pod/container dd if=/dev/zero of=/dev/null bs={size_bytes} count=1"
        return guest.attempt(command)[0]

    assert exit_status(LIMIT_BYTES // 2) == 0
    assert count(guest, "memory.events", "oom_kill") == 0
    assert exit_status(2 * LIMIT_BYTES) == 128 + signal.SIGKILL
    kills = count(guest, "memory.events", "oom_kill")
    measurements.note(
        f"Control: a process of {size_text(2 * LIMIT_BYTES)} there", "`oom_kill`", kills
    )
    assert kills == 1


def test_a_daemon_that_cannot_see_the_limit_is_killed(guest, measurements):
    # Its code is charged elsewhere, or the kernel would drop and reread that for minutes first.
    guest.run("cat /disk/recurd /disk/lib/* >/dev/null")
    guest.run("mkdir -p /disk/blind/proc && cat /proc/meminfo >/disk/blind/proc/meminfo")
    assert serve(guest, "RECURD_SYSTEM_ROOT=/blind").host_memory.limit_bytes > 4 * LIMIT_BYTES
    with Program(users.keep_models, guest.address, MODELS) as keeper:
        assert keeper.has_reply(TIMEOUT_SECONDS)
    kills = count(guest, "memory.events", "oom_kill")
    measurements.note(
        "Control: the daemon there, with the limit hidden from it", "`oom_kill`", kills
    )
    assert kills > 0
