"""Installs and runs the packages as on a machine that has never seen the checkout."""

import contextlib
import functools
import os
import shutil
import subprocess
import warnings
from pathlib import Path

import recurd
from harness import ROOT, short_directory

# Only ever a bound on how long a broken test may hang.
TIMEOUT_SECONDS = 1200
_PRELUDE = """set -euo pipefail
    for part in toolchain build bundle package; do source tools/$part.sh; done
"""
_UNSHARE = [shutil.which("unshare") or "unshare", "--user", "--map-root-user", "--mount"]
_NSENTER = [shutil.which("nsenter") or "nsenter", "--user", "--mount", "--preserve-credentials"]


def packaging(script, *arguments):
    """Runs shell code that has the functions of ./dev."""
    command = ["bash", "-c", _PRELUDE + script, *arguments]
    return subprocess.check_output(command, cwd=ROOT, text=True)


TOOLCHAIN = Path(packaging('printf %s "$toolchain"'))


@functools.cache
def _can_hide():
    probe = subprocess.run([*_UNSHARE, "mount", "-t", "tmpfs", "none", ROOT], capture_output=True)
    if probe.returncode != 0:
        warnings.warn(
            "Without user namespaces the toolchain stays in reach. What is loaded is checked.",
            stacklevel=1,
        )
    return probe.returncode == 0


class Packages:
    def __init__(self, directory):
        self.directory, version = directory, recurd.__version__
        self.client = directory / f"recurd-{version}-py3-none-any.whl"
        self.server = directory / f"recurd_server-{version}-py3-none-manylinux_2_28_x86_64.whl"
        self.tarball = directory / f"recurd-{version}-linux-x86_64.tar.gz"
        self.deb = directory / f"recurd_{version}_amd64.deb"


class Place:
    """A home directory. What runs there sees the checkout and the toolchain as empty."""

    def __init__(self):
        self.directory = short_directory()
        self.bin = self.directory / "my env/bin"
        self.log = self.directory / "log"
        self._server = None
        self.environment = {
            "PATH": os.defpath,
            "HOME": str(self.directory),
            "XDG_RUNTIME_DIR": str(self.directory),
            "RECURD_MACHINE_SOCKET": str(self.directory / "machine/recurd.sock"),
            "RECURD_DEVICE": "cpu",
        }
        shutil.copy(Path(__file__).with_name("smoke.py"), self.directory)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        shutil.rmtree(self.directory)

    def make_environment(self, age):
        """With a copy of the "oldest" or the "newest" Python. It is not put on PATH."""
        base = self.directory / "python"
        subprocess.run(["cp", "-a", TOOLCHAIN / f"python-{age}", base], check=True)
        self.run(base / "bin/python", "-m", "venv", "--without-pip", self.bin.parent)
        self._wheels = TOOLCHAIN / f"wheels-{age}"

    def pip(self, *arguments, offline=True):
        """Installs. Offline, it has only the releases of that Python's age."""
        # pip is the base's own, so that the environment holds nothing but what is installed.
        command = [self.directory / "python/bin/python", "-I", "-m", "pip", "--python"]
        command += [self.bin / "python", "install", "--quiet", "--no-compile", *arguments]
        if offline:
            command += ["--no-index", "--find-links", self._wheels]
        environment = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONPATH"}}
        subprocess.run(command, cwd=self.directory, env=environment, check=True)

    def untar(self, tarball):
        subprocess.run(["tar", "-xzf", tarball], cwd=self.directory, check=True)
        return self.directory / tarball.name.removesuffix(".tar.gz")

    def _start(self, command, variables, **options):
        if _can_hide() and self._server:
            # From another namespace, a client could not look at the daemon's files in /proc.
            place = [f"--target={self._server.pid}", f"--wd={self.directory}"]
            command = [*_NSENTER, *place, *command]
        elif _can_hide():
            hide = 'for path in "$0" "$1"; do mount -t tmpfs none "$path" || exit; done; shift'
            command = [*_UNSHARE, "sh", "-c", f'{hide}; exec "$@"', TOOLCHAIN, ROOT, *command]
        return subprocess.Popen(
            command,
            cwd=self.directory,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, *command, **variables):
        with self._start(command, variables, stderr=subprocess.PIPE) as process:
            try:
                output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
            finally:
                process.kill()
        assert process.returncode == 0, output + errors
        return output

    def smoke(self, *arguments, **variables):
        """What smoke.py says that it ran with."""
        output = self.run(self.bin / "python", "smoke.py", *arguments, **variables)
        facts = dict(line.split(": ", 1) for line in output.splitlines())
        for file in facts["loaded"].split(os.pathsep):
            assert not {TOOLCHAIN, ROOT} & set(Path(file).parents), file
        return facts

    @contextlib.contextmanager
    def serving(self, *program, flags=(), **variables):
        """The user's own daemon, which clients find unasked."""
        command = [*program, "serve", *flags]
        with self.log.open("w") as log, self._start(command, variables, stderr=log) as process:
            try:
                assert process.stdout.readline().startswith("listening on "), self.log.read_text()
                self._server = process
                yield process
            finally:
                self._server = None
                process.terminate()
        assert process.returncode == 0, self.log.read_text()
