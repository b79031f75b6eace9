"""need_debian in tools/toolchain.sh, against a repository in a directory."""

import hashlib
import os
import shutil
import subprocess

import pytest

from harness import ROOT

TOOLCHAIN_SCRIPT = ROOT / "tools/toolchain.sh"
CONTROL = "Package: sample\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a file\n"


@pytest.fixture
def machine(tmp_path):
    """The environment of a machine whose one source has never been listed."""
    for directory in ("package/DEBIAN", "package/usr/share", "repository", "etc", "lists/partial"):
        (tmp_path / directory).mkdir(0o755, parents=True)
    (tmp_path / "package/DEBIAN/control").write_text(CONTROL)
    (tmp_path / "package/usr/share/greeting").write_text("hello")
    archive = tmp_path / "repository/sample.deb"
    subprocess.run(["dpkg-deb", "--build", tmp_path / "package", archive], check=True)
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    (tmp_path / "repository/Packages").write_text(
        f"{CONTROL}Filename: sample.deb\nSize: {archive.stat().st_size}\nSHA256: {digest}\n"
    )
    (tmp_path / "etc/sources.list").write_text(f"deb [trusted=yes] copy:{archive.parent} ./\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc "{tmp_path}/etc"; Dir::State::Lists "{tmp_path}/lists"; Dir::Cache "{tmp_path}";'
    )
    settings = {"APT_CONFIG": tmp_path / "apt.conf", "RECURD_TOOLCHAIN": tmp_path / "toolchain"}
    return os.environ | settings


def fetch(machine, package):
    script = f"set -euo pipefail; source {TOOLCHAIN_SCRIPT}; need_debian files {package}"
    return subprocess.run(["bash", "-c", script], env=machine, capture_output=True, text=True)


def test_a_package_is_unpacked_without_the_systems_lists(machine, tmp_path):
    result = fetch(machine, "sample")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "toolchain/files/usr/share/greeting").read_text() == "hello"
    assert sorted(os.listdir(tmp_path / "toolchain/files")) == [".recipe", "usr"]
    assert os.listdir(tmp_path / "lists") == ["partial"]


def test_an_unknown_package_fails_by_name(machine, tmp_path):
    result = fetch(machine, "absent")
    assert result.returncode == 1
    assert "absent" in result.stderr
    assert not (tmp_path / "toolchain/files/.recipe").exists()


def test_a_machine_without_apt_is_told_what_it_needs(machine, tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("bash", "dirname", "flock", "mkdir", "realpath", "rm"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    result = fetch(machine | {"PATH": str(tmp_path / "bin")}, "sample")
    assert result.returncode == 1
    assert "Debian's sample, and apt-get" in result.stderr
