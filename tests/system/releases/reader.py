"""Does what a page of the manual says, in a directory and with a daemon of the test's own."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from c_library import compile_c, install
from command_line import text
from harness import TIMEOUT_SECONDS, binary
from job_cases import endless
from scraping import tool

C_FRAME = "#include <recurd/client.h>\n#include <stdio.h>\nint main(void)\n{{\n{}}}\n"


class Reader:
    """Each `follow_` method takes a block in that language, and fails unless the block works."""

    def __init__(self, make_daemon, directory):
        self.make_daemon, self.directory = make_daemon, directory
        text("certificate", "localhost", "--dir", directory / "tls")
        tls = ["--tls-cert", f"{directory}/tls/server.pem", "--tls-key"]
        tls += [f"{directory}/tls/server.key", "--listen", "127.0.0.1:0"]
        self.daemon = make_daemon(*tls).start()
        self.python_blocks = []
        self.environment = os.environ | {
            "RECURD_ADDRESS": self.daemon.address,
            "RECURD_DEVICE": "cpu",
            "RECURD_STATE_DIR": str(directory / "state"),
            "PATH": os.pathsep.join(
                [str(Path(binary()).parent), str(tool("grpcurl").parent), os.environ["PATH"]]
            ),
        }

    def run(self, *command):
        result = subprocess.run(
            command,
            env=self.environment,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=20 * TIMEOUT_SECONDS,
        )
        assert result.returncode == 0, (command, result.stdout, result.stderr)
        return result.stdout

    def type(self, script, **values):
        """Gives every optional part of a command's form, and a value for each name in capitals."""
        script = re.sub(r"\[([^]|]*?)(\.\.\.)?( \|[^]]*)?\]", r"\1", script)
        script = re.sub(r"\b[A-Z]+\b", lambda name: shlex.quote(values[name[0]]), script)
        return self.run("bash", "-euo", "pipefail", "-c", script)

    def follow_python(self, block):
        block = re.sub(r"[\w.-]+:7878", self.daemon.addresses[-1], block)
        if 'ca="server.pem"' in block:
            token = self.type("recurd token create user-a").strip()
            block = block.replace('"..."', repr(token)).replace("server.pem", "tls/server.pem")
        self.python_blocks.append(block)

    def follow_sh(self, block):
        if block == "build/recurd serve\n":
            daemon = self.make_daemon(listen="default", environment=self.environment)
            daemon.command = [binary(), "serve"]
            assert daemon.start().connect().status().devices
        elif block.startswith("recurd cancel"):
            job = self.endless_job("-two\nlines")
            self.run("bash", "-c", block)
            assert job.state == "cancelled"
        elif block.startswith("recurd certificate"):
            self.type(re.sub("#.*", "", block), HOST="lab.example", NAME="user-a")
            assert (self.directory / "server.key").exists()
        elif block.startswith("recurd backup"):
            backup, restore = block.splitlines()
            self.type(backup, TO="backup", DIR=str(self.daemon.state_dir))
            self.type(restore, FROM="backup", DIR="restored")
            assert list((self.directory / "restored").iterdir())
        else:
            # A page may also tell its reader to install things, which a test must not do.
            assert block.startswith(("recurd ", "grpcurl ")), "follow it here, or add it to NOT_RUN"
            self.run("bash", "-euo", "pipefail", "-c", block)

    def follow_ini(self, block):
        path = self.directory / "settings"
        path.touch(0o600)
        path.write_text(re.sub(r"/(run/recurd|srv)/", f"{self.daemon.directory}/other-", block))
        if tokens := re.findall(r"(?m)^([\w-]+) = (\w{32})", block):
            daemon = self.make_daemon("--tokens", str(path), listen="127.0.0.1:0").start()
            for user, token in tokens:
                assert user in text("status", RECURD_ADDRESS=daemon.address, RECURD_TOKEN=token)
        else:
            daemon = self.make_daemon(listen="default")
            daemon.command = [binary(), "serve", "--device", "cpu", "--config", str(path)]
            assert daemon.start().address == f"unix:{self.daemon.directory}/other-recurd.sock"

    def follow_c(self, block):
        (source := self.directory / "block.c").write_text(C_FRAME.format(block))
        assert self.run(compile_c(install(self.directory), source)) == "0 jobs are running\n"

    def run_python(self, before, after):
        (self.directory / "page.py").write_text("\n".join([before, *self.python_blocks, after]))
        self.run(sys.executable, "page.py")

    def endless_job(self, name):
        self.daemon.connect()
        return endless(name=name)
