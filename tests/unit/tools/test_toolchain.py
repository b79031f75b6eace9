"""tools/toolchain.sh, on a PATH that holds only what each test puts there."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from harness import ROOT

SHELL_TOOLS = ["bash", "dirname", "flock", "mkdir", "realpath", "rm", "sed", "sleep"]

# Makes its prefix in two steps, and can be told to stop or stall between them.
FAKE_INSTALLER = """#!{bash}
echo "$*" >>{calls}
while [[ $1 != --prefix ]]; do shift; done
mkdir "$2" || exit
eval "${{MIDWAY:-}}"
echo "${{*:3}}" >"$2/packages"
"""


class Machine:
    def __init__(self, directory):
        self.bin = directory / "bin"
        self.bin.mkdir()
        for name in SHELL_TOOLS:
            (self.bin / name).symlink_to(shutil.which(name))
        self.tools = shutil.copytree(ROOT / "tools", directory / "tools")
        self.toolchain = directory / "toolchain"
        self.prefix = self.toolchain / "sample"
        self.calls = directory / "calls"
        self.list_packages("zlib=1.3")

    def list_packages(self, text):
        (self.tools / "conda/sample.txt").write_text(f"{text}\n")

    def add_program(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def add_installer(self, name="micromamba"):
        self.add_program(name, FAKE_INSTALLER.format(bash=self.bin / "bash", calls=self.calls))

    def installs(self):
        return self.calls.read_text().splitlines()

    def start(self, options="", **variables):
        script = f"set -euo pipefail; source {self.tools}/toolchain.sh; need_conda sample {options}"
        variables |= {"PATH": str(self.bin), "RECURD_TOOLCHAIN": str(self.toolchain)}
        return subprocess.Popen(
            ["bash", "-c", script],
            env=os.environ | variables,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def fetch(self, options="", status=0, **variables):
        process = self.start(options, **variables)
        _, errors = process.communicate(timeout=300)
        assert process.returncode == status, errors
        return errors


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("installer", ["micromamba", "mamba", "conda"])
def test_an_installer_on_the_path_is_used_once_and_with_conda_forge_alone(machine, installer):
    machine.add_installer(installer)
    machine.fetch()
    machine.fetch()
    (call,) = machine.installs()
    assert "--override-channels --channel conda-forge" in call


def test_a_prefix_is_remade_for_new_packages_but_not_for_new_comments(machine):
    machine.add_installer()
    machine.fetch()
    machine.list_packages("# why\nzlib=1.3 # because")
    machine.fetch()
    assert len(machine.installs()) == 1
    machine.list_packages("zlib=1.3\nlibuv=1.52")
    machine.fetch()
    assert (machine.prefix / "packages").read_text() == "zlib=1.3 libuv=1.52\n"


def test_a_failed_install_is_tried_again(machine):
    machine.add_installer()
    assert "could not make" in machine.fetch(status=1, MIDWAY="exit 3")
    machine.fetch()
    assert (machine.prefix / "packages").exists()


def test_a_killed_install_is_tried_again(machine):
    machine.add_installer()
    process = machine.start(MIDWAY="sleep 60")
    while not machine.prefix.exists():
        assert process.poll() is None
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    machine.fetch()
    assert (machine.prefix / "packages").exists()


def test_two_commands_at_once_share_one_install(machine):
    machine.add_installer()
    other = machine.start(MIDWAY="sleep 0.3")
    machine.fetch(MIDWAY="sleep 0.3")
    other.communicate()
    assert other.returncode == 0
    assert len(machine.installs()) == 1


def test_a_machine_with_no_installer_and_no_python_is_told_what_to_get(machine):
    errors = machine.fetch(status=1)
    assert "micromamba, mamba or conda" in errors
    assert "python3-pip" in errors


@pytest.mark.parametrize("has_pip", [True, False], ids=["pip", "only-venv"])
def test_a_machine_with_only_python_gets_its_packages_through_rattler(machine, tmp_path, has_pip):
    """This one really downloads: py-rattler from PyPI, and zlib from conda-forge."""
    python = sys.executable
    if not has_pip:
        subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
        python = tmp_path / "bare/bin/python"
    machine.add_program("python3", f'#!{machine.bin}/bash\nexec {python} "$@"\n')

    machine.fetch()
    assert (machine.prefix / "lib/libz.so.1").exists()
    assert f"prefix={machine.prefix}\n" in (machine.prefix / "lib/pkgconfig/zlib.pc").read_text()

    machine.fetch("--no-deps")
    assert (machine.prefix / "include/zlib.h").exists()
    assert not (machine.prefix / "lib/libz.so.1").exists()
