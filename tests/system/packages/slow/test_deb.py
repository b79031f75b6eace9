"""The .deb's whole life, in a virtual machine that runs Debian's systemd."""

import shutil
import subprocess
import time

import numpy as np
import pytest

import recurd
from guest import PORT, Guest
from installing import TIMEOUT_SECONDS, TOOLCHAIN, Place, packaging
from small_models import small_data, small_model

CONFIG = "/etc/recurd/recurd.conf"
STATE = "find /var/lib/recurd -printf '%p %u %m\\n' -type f -exec md5sum {} ';' | sort | md5sum"
CONSOLE = """[Service]
ExecStart=/bin/sh /console.sh
StandardInput=tty-force
TTYPath=/dev/ttyS0
Environment=SYSTEMD_PAGER=cat SYSTEMD_COLORS=0 TERM=dumb
"""
CONSOLE_SCRIPT = """stty -echo
echo status=0
while read -r line; do
    (eval "$line") </dev/null >/run/output 2>&1
    status=$?
    cat /run/output
    echo "status=$status"
done
"""


def fill_disk(tree, packages):
    subprocess.run(["cp", "-a", TOOLCHAIN / "debian-root", tree], check=True)
    for mount_point in ("proc", "sys", "dev"):
        shutil.rmtree(tree / mount_point, ignore_errors=True)
    for name in ("passwd", "group"):
        shutil.copy(tree / f"usr/share/base-passwd/{name}.master", tree / "etc" / name)
    (tree / "etc/machine-id").write_text("1" * 32 + "\n")
    (tree / "console.sh").write_text(CONSOLE_SCRIPT)
    units = tree / "etc/systemd/system"
    (units / "console.service").write_text(CONSOLE)
    (units / "multi-user.target.wants").mkdir(exist_ok=True)
    (units / "multi-user.target.wants/console.service").symlink_to("../console.service")
    (units / "getty.target").symlink_to("/dev/null")

    shutil.copy(packages.deb, tree / "first.deb")
    with Place() as place:
        prefix = place.untar(packages.tarball)
        packaging('pack_deb "$0" "$1" "$release+1"', prefix, tree / "later.deb")
        flags = (
            '$(in_core env PKG_CONFIG_LIBDIR="$0/lib/pkgconfig" pkg-config --cflags --libs recurd)'
        )
        script = f'in_core "$triple-gcc" clients/c/example/train.c {flags} -lm -o "$1"'
        packaging(
            f'{script}; in_core patchelf --set-rpath /usr/lib/recurd "$1"', prefix, tree / "train"
        )


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(1)


class Machine(Guest):
    def fact(self, name):
        return self.run(f"systemctl show recurd --value -p {name}").strip()

    def assert_serving(self):
        assert (self.fact("ActiveState"), self.fact("StatusText")) == ("active", "Serving.")
        assert self.run("recurd health") == "serving\n"


@pytest.fixture(scope="module")
def booted(packages, tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("guest"), lambda tree: fill_disk(tree, packages))
    try:
        machine.wait_for_prompt()
        machine.run("exec switch_root -c /dev/console /disk /lib/systemd/systemd")
        yield machine
    finally:
        machine.close()


@pytest.fixture
def machine(booted):
    """With the package newly installed."""
    booted.run("dpkg -i /first.deb")
    yield booted
    print(booted.run("journalctl -u recurd -n 60"))
    booted.run("dpkg --purge recurd")
    booted.run("rm -rf /var/lib/recurd /etc/recurd /etc/systemd/system/recurd.service.d")
    booted.run("systemctl daemon-reload; systemctl reset-failed")


def test_it_serves_at_once_as_its_own_user_within_its_limit(machine):
    machine.assert_serving()
    assert machine.fact("UnitFileState") == "enabled"
    assert machine.run("systemd-analyze verify --man=no recurd.service; dpkg --verify recurd") == ""
    process = machine.run(f"cat /proc/{machine.fact('MainPID')}/status")
    for line in ("NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000000"):
        assert line in process
    assert f"Uid:\t{machine.run('id -u recurd').strip()}\t" in process
    assert {"render", "video"} <= set(machine.run("id -Gn recurd").split())
    assert machine.run("stat -c '%U %a' /var/lib/recurd") == "recurd 700\n"
    assert "memory.max" in machine.run("recurd status")

    as_nobody = "setpriv --reuid nobody --regid nogroup --clear-groups"
    assert "You are nobody" in machine.run(f"{as_nobody} recurd status")
    assert "Predicted" in machine.run(f"{as_nobody} /train")


def test_a_reload_and_a_wrong_setting(machine):
    machine.run(f"echo 'user-jobs = many' >>{CONFIG}; systemctl reload recurd")
    eventually(lambda: machine.fact("StatusText").startswith("Nothing was reloaded"))
    assert machine.fact("ActiveState") == "active"
    assert machine.attempt("systemctl restart recurd")[0] != 0
    assert (machine.fact("ActiveState"), machine.fact("NRestarts")) == ("failed", "0")


def test_the_watchdog_replaces_a_server_that_hangs_and_no_other(machine):
    drop_in = "/etc/systemd/system/recurd.service.d"
    settings = "[Service]\\nWatchdogSec=30s\\nTimeoutAbortSec=1s\\n"
    machine.run(f"mkdir {drop_in} && printf '{settings}' >{drop_in}/soon.conf")
    machine.run("systemctl daemon-reload && systemctl restart recurd")
    pid, started = machine.fact("MainPID"), int(machine.fact("WatchdogTimestampMonotonic"))
    eventually(lambda: int(machine.fact("WatchdogTimestampMonotonic")) > started + 35_000_000)
    assert machine.fact("MainPID") == pid

    machine.run(f"kill -STOP {pid}")
    eventually(lambda: machine.fact("NRestarts") == "1" and machine.fact("SubState") == "running")
    assert "Watchdog timeout" in machine.run("journalctl -u recurd")
    machine.assert_serving()


def open_to_the_network(machine):
    """As docs/lab.md does."""
    machine.run("install -d -o recurd /etc/recurd/tls")
    as_recurd = "setpriv --reuid recurd --regid recurd --init-groups"
    machine.run(f"{as_recurd} recurd certificate lab.example --dir /etc/recurd/tls")
    settings = [f"listen = 0.0.0.0:{PORT}", "tls-cert = tls/server.pem", "tls-key = tls/server.key"]
    for line in [*settings, "http-listen = 127.0.0.1:9100"]:
        machine.run(f"echo '{line}' >>{CONFIG}")
    machine.run("systemctl restart recurd")
    token = machine.run("recurd token create user-a 2>/dev/null").strip()
    certificate = machine.run("cat /etc/recurd/tls/server.pem").encode()
    return recurd.connect(machine.address, token, ca=certificate, timeout=TIMEOUT_SECONDS)


def test_an_upgrade_a_removal_and_a_purge_keep_what_users_have(machine):
    connection = open_to_the_network(machine)
    x, y = small_data()
    done = small_model().submit(x, y, name="done", epochs=2)
    done.wait(verbose=0)
    weights = done.model().get_weights()
    running = small_model().submit(x, y, name="running", epochs=1_000_000)
    eventually(lambda: running.step > 0)

    def assert_nothing_is_lost(step):
        machine.assert_serving()
        for now, then in zip(recurd.job("done").model().get_weights(), weights, strict=True):
            np.testing.assert_array_equal(now, then)
        assert running.durable_step >= step
        resumed_at = running.step
        eventually(lambda: running.step > resumed_at)

    pid, config, step = machine.fact("MainPID"), machine.run(f"cat {CONFIG}"), running.step
    machine.run("dpkg -i /later.deb")
    assert machine.run("dpkg-query -W -f '${Version}' recurd") == f"{recurd.__version__}+1"
    assert machine.fact("MainPID") != pid and machine.run(f"cat {CONFIG}") == config
    assert_nothing_is_lost(step)

    step = running.step
    machine.run("dpkg --remove recurd")
    assert machine.fact("ActiveState") == "inactive" and machine.run(f"cat {CONFIG}") == config
    state = machine.run(STATE)
    machine.run(f"cp {CONFIG} /kept.conf")
    assert "remain in /var/lib/recurd" in machine.run("dpkg --purge recurd")
    assert machine.run(STATE) == state
    left = machine.run("find /usr /etc /var/cache -name '*recurd*'; id -un recurd")
    assert left.split() == ["/etc/recurd", "recurd"]  # The certificates are the admin's.

    machine.run(f"dpkg -i /first.deb && cp /kept.conf {CONFIG} && systemctl restart recurd")
    assert_nothing_is_lost(step)
    connection.close()


def test_an_upgrade_leaves_a_disabled_daemon_stopped(machine):
    machine.run("systemctl disable --now recurd && dpkg -i /later.deb")
    assert (machine.fact("UnitFileState"), machine.fact("ActiveState")) == ("disabled", "inactive")


def test_it_installs_where_systemd_is_not_running(machine):
    machine.run("dpkg --purge recurd")
    machine.run("unshare --mount sh -c 'mount -t tmpfs none /run && dpkg -i /first.deb'")
    assert (machine.fact("UnitFileState"), machine.fact("ActiveState")) == ("enabled", "inactive")
