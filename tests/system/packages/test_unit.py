"""systemd's opinion of the unit that the .deb installs. slow/test_deb.py runs it."""

import os
import re
import shutil
import subprocess

import pytest

from installing import TOOLCHAIN

UNIT = "usr/lib/systemd/system/recurd.service"


@pytest.fixture
def root(packages, tmp_path):
    """The package, and the units that it refers to."""
    debian = TOOLCHAIN / "debian-root"
    subprocess.run(["dpkg-deb", "--extract", packages.deb, tmp_path], check=True)
    units = "usr/lib/systemd/system"
    shutil.copytree(debian / units, tmp_path / units, symlinks=True, dirs_exist_ok=True)
    (tmp_path / "bin").mkdir()
    shutil.copy(debian / "bin/sh", tmp_path / "bin")
    return tmp_path


def analyze(root, *arguments):
    """Debian's own, with Debian's libraries, so that this machine needs no systemd."""
    debian = TOOLCHAIN / "debian-root/usr"
    libraries = debian / "lib/x86_64-linux-gnu"
    loader = [
        libraries / "ld-linux-x86-64.so.2",
        "--library-path",
        f"{libraries}:{libraries}/systemd",
    ]
    return subprocess.run(
        [*loader, debian / "bin/systemd-analyze", f"--root={root}", *arguments, "recurd.service"],
        env={"PATH": os.defpath},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_it_is_accepted_without_a_remark(root):
    result = analyze(root, "verify", "--man=no")
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(
    ("right", "wrong"), [("WatchdogSec", "WatchDogSec"), ("/usr/bin/recurd", "/usr/bin/absent")]
)
def test_a_mistake_would_be_remarked_on(root, right, wrong):
    (root / UNIT).write_text((root / UNIT).read_text().replace(right, wrong))
    assert wrong in analyze(root, "verify", "--man=no").stdout


def test_it_is_hardened(root):
    said = analyze(root, "security", "--offline=yes").stdout
    assert float(re.search(r"exposure level for recurd.service: (\S+)", said)[1]) <= 2.5, said


def test_nvidia_modprobe_may_make_the_device_files_and_the_daemon_may_not(root):
    """DevicePolicy binds even the commands that start with "+"."""
    unit = (root / UNIT).read_text()
    assert re.search(r"^ExecStartPre=-\+/usr/bin/nvidia-modprobe ", unit, re.MULTILINE)
    allowed = dict(re.findall(r"^DeviceAllow=(\S+) (\w+)$", unit, re.MULTILINE))
    assert allowed["char-nvidia*"] == "rwm"
    assert re.search(r"^CapabilityBoundingSet=$", unit, re.MULTILINE)
