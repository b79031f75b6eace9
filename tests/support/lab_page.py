"""Follows docs/lab.md, with its paths in a temporary directory and its port on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness import ROOT, TIMEOUT_SECONDS, binary
from wire import Adder, Wire

ENDLESS_JOB = 'model.submit(x, x.mean(axis=1), epochs=100_000, name="sweep")\n'
PACKAGED = ROOT / "deploy/systemd"


class LabMachine:
    """Takes the place of sudo, systemd and the .deb."""

    def __init__(self, make_daemon):
        self.daemon = make_daemon(listen="default")
        self.root = self.daemon.directory
        self.port, self.token = 0, ""
        self.daemon.environment["RECURD_MACHINE_SOCKET"] = self.moved("/run/recurd/recurd.sock")
        self.daemon.environment["RECURD_DEVICE"] = "cpu"
        self.daemon.environment["PATH"] = f"{Path(binary()).parent}:{os.environ['PATH']}"
        (self.root / "run/recurd").mkdir(0o755, parents=True)
        (self.root / "etc/recurd").mkdir(parents=True)
        self.add_settings((PACKAGED / "recurd.conf").read_text())
        self.add_unit((PACKAGED / "recurd.service").read_text())

    def moved(self, text):
        text = re.sub(r"(?<![\w/])/(etc|var|run)/", rf"{self.root}/\1/", text)
        text = re.sub(r"(0\.0\.0\.0|lab\.example):7878", f"127.0.0.1:{self.port}", text)
        return re.sub(r"sudo (-u recurd )?|-o recurd ", "", text).replace("TOKEN", self.token)

    def add_settings(self, block):
        with open(self.moved("/etc/recurd/recurd.conf"), "a") as config:
            config.write(self.moved(block))

    def add_unit(self, block):
        arguments = re.search("ExecStart=\\S+ (.*)", self.moved(block))[1]
        self.daemon.command = [binary(), *arguments.split()]

    def manage(self, action):
        if action == "reload":
            assert "have been reloaded" in self.daemon.reload()
        elif action == "stop":
            self.daemon.stop()
        else:
            self.daemon.start()
            self.port = self.daemon.process.stdout.readline().rpartition(":")[2].strip()

    def run(self, *command):
        run = subprocess.run(
            command,
            env=self.daemon.environment,
            cwd=self.moved("/etc/recurd/tls") if self.port else self.root,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert run.returncode == 0, (command, run.stdout, run.stderr)
        return run.stdout

    def type(self, line):
        if line.startswith("sudo systemctl"):
            return self.manage(line.split()[2])
        said = self.run("sh", "-c", self.moved(line))
        if "token create" in line:
            self.token = said.strip()
        return said


def follow_lab_page(blocks, make_daemon):
    """Each block is a language and its text."""
    lab = LabMachine(make_daemon)
    notebook, said = "", {}
    for language, block in blocks:
        if "purge" in block:
            moved_notebook = re.sub(r":\d+\"", f':{lab.port}"', notebook)
            assert "Epoch 3/3" in lab.run(sys.executable, "-c", moved_notebook)
        if "recurd hold" in block:
            lab.run(sys.executable, "-c", notebook + ENDLESS_JOB)
            with Wire(lab.daemon.address) as wire:
                block = block.replace("3fa2c1", Adder(wire).id[-6:])
        if language == "sh":
            said |= {line.partition(" --")[0]: lab.type(line) for line in block.splitlines()}
            if "recurd hold" in block:
                assert "held" in said["sudo recurd hold sweep"]
                assert "stops" in said["sudo recurd cancel"]
        elif language == "ini":
            lab.add_settings(block)
        else:
            notebook += lab.moved(block)
            if "fit(" in block:
                assert "Epoch 3/3" in lab.run(sys.executable, "-c", notebook)
    assert re.search("user-a .*/200", said["sudo recurd usage"])
    assert "laptop" in said["sudo recurd token list"]
    assert "Tokens revoked: 1" in said["sudo recurd purge user-a"]
