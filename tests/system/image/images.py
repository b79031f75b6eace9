"""Builds the images with buildah, and runs them with only namespaces and chroot."""

import json
import os
import shlex
import ssl
import subprocess

from recipes import CONTAINER, ROOT


class Images:
    def __init__(self, directory):
        self._buildah = ["buildah", f"--root={directory}/images", f"--runroot={directory}/run"]
        self._buildah += ["--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true"]
        self._built = {}

    def make_bases(self):
        """In place of the two that the Containerfile would pull."""
        base = self._call("from", "scratch")
        self._call("add", base, os.environ["RECURD_DEBIAN_ROOT"], "/")
        self._call("commit", base, "localhost/base")
        install = "apt-get update && apt-get install -y --no-install-recommends python3-venv"
        self._call("run", "--isolation=chroot", base, "--", "sh", "-c", install)
        # So that pip reaches the same index there as here.
        self._call("copy", base, ssl.get_default_verify_paths().cafile, "/trusted.pem")
        self._call("config", "--env=PIP_CERT=/trusted.pem", base)
        if index := os.environ.get("PIP_INDEX_URL"):
            self._call("config", f"--env=PIP_INDEX_URL={index}", base)
        self._call("commit", "--rm", base, "localhost/python")

    def get(self, target):
        if target not in self._built:
            name = f"localhost/recurd-{target}"
            self._call(
                *("build", "--isolation=chroot", "--pull-never", "--format=docker"),
                *("--build-arg=BASE=localhost/base", "--build-arg=PYTHON=localhost/python"),
                *(f"--target={target}", f"--tag={name}", f"--file={CONTAINER}/Containerfile"),
                ROOT / "dist",
            )
            config = json.loads(self._call("inspect", "--type=image", name))["Docker"]["config"]
            root = self._call("mount", self._call("from", "--pull-never", name))
            self._built[target] = Image(root, config)
        return self._built[target]

    def unmount(self):
        self._call("rm", "--all")

    def _call(self, *arguments):
        return subprocess.check_output([*self._buildah, *arguments], text=True).strip()


class Image:
    def __init__(self, root, config):
        self.root, self.config = root, config
        self.environment = dict(each.split("=", 1) for each in config["Env"])

    def command(self, words, mounts, *, user=None, group=None, read_only=(), as_pid_1=False):
        """It has a read-only root, no capabilities, and a network with only loopback."""
        steps = [["ip", "link", "set", "lo", "up"], ["mount", "--bind", self.root, self.root]]
        for path, source in {"/dev": "/dev", **mounts}.items():
            os.makedirs(self.root + path, exist_ok=True)
            steps.append(["mount", "--rbind", str(source), self.root + path])
        steps.append(["mount", "-t", "proc", "proc", f"{self.root}/proc"])
        steps += [["mount", "-o", "remount,bind,ro", self.root + each] for each in ("", *read_only)]
        uid, gid = (user or self.config["User"]).split(":")
        drop = [f"--reuid={uid}", f"--regid={gid}", f"--groups={group or gid}", "--no-new-privs"]
        enter = ["unshare", f"--root={self.root}", f"--wd={self.config['WorkingDir']}"]
        inside = [
            "setpriv",
            *drop,
            "--bounding-set=-all",
            "env",
            f"PATH={self.environment['PATH']}",
        ]
        steps.append(["exec", *enter, *inside, *words])
        script = " && ".join(["PATH=/usr/sbin:/usr/bin:/sbin:/bin", *map(shlex.join, steps)])
        own_pids = ["--pid", "--kill-child"] if as_pid_1 else []
        return ["unshare", "--mount", "--net", *own_pids, "sh", "-c", script]
