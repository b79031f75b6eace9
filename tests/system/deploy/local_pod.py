"""Does with local processes what a kubelet does with a Pod's containers.

Volumes are directories, and each mount's path is replaced by its directory's wherever it is named.
The limit is in a made-up cgroup, and a GPU is the fake CUDA. Only root can run each container as
its own user: those may then read any file, as they must the toolchain, but write only their own.
"""

import http.client
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import binary, device_environment, wait_until

IS_ROOT = os.geteuid() == 0
NODE_BYTES = 6 << 30


def quantity(text):
    return int(text[:-2]) << {"Mi": 20, "Gi": 30}[text[-2:]]


class Container:
    def __init__(self, pod, spec):
        self.spec, self.process = spec, None
        self._pod, self._log = pod, pod.directory / f"{spec['name']}.log"
        self._mounts = {
            each["mountPath"]: pod.volume(each["name"]) for each in spec["volumeMounts"]
        }
        limits = spec["resources"]["limits"]
        self.limit = quantity(limits["memory"])
        self.environment = device_environment("fake_cuda" if "nvidia.com/gpu" in limits else "cpu")
        self.environment |= {"HOME": "/nonexistent", "PYTHONUNBUFFERED": "1"}
        self.environment["RECURD_SYSTEM_ROOT"] = str(self._make_cgroup())
        for each in spec["env"]:
            self.environment[each["name"]] = self.moved(self._value(each))

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def moved(self, text):
        paths = "|".join(self._mounts)
        return re.sub(rf"(?<![\w/])({paths})(?=/|$)", lambda at: str(self._mounts[at[1]]), text)

    def start(self):
        words = self.spec.get("command", ["recurd"]) + self.spec.get("args", [])
        words = [re.sub(r"\$\((\w+)\)", lambda at: self.environment[at[1]], each) for each in words]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command(words), env=self.environment, cwd="/", stdout=log, stderr=log
            )

    def execute(self, *words, timeout=60):
        return subprocess.run(
            self._command(words),
            env=self.environment,
            cwd="/",
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )

    def passes(self, name):
        probe = self.spec[name]
        if "exec" in probe:
            try:
                words, seconds = probe["exec"]["command"], probe["timeoutSeconds"]
                return self.execute(*words, timeout=seconds).returncode == 0
            except subprocess.TimeoutExpired:
                return False
        ports = {each["name"]: each["containerPort"] for each in self.spec["ports"]}
        port = ports[probe["httpGet"]["port"]]
        client = http.client.HTTPConnection("127.0.0.1", port, timeout=probe["timeoutSeconds"])
        try:
            client.request("GET", probe["httpGet"]["path"])
            return 200 <= client.getresponse().status < 400
        except OSError:
            return False
        finally:
            client.close()

    def wait_until_started(self):
        def has_started():
            assert self.process.poll() is None, self.log
            return self.passes("startupProbe")

        wait_until(has_started, "the startup probe passes")

    def _command(self, words):
        programs = {"recurd": binary(), "python": sys.executable}
        command = [programs[words[0]], *map(self.moved, words[1:])]
        if not IS_ROOT:
            return command
        context = self.spec["securityContext"]
        user = [f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}"]
        reading = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
        reading.append("--securebits=+no_setuid_fixup")  # or access() would not heed that
        return ["setpriv", *user, f"--groups={self._pod.group}", *reading, *command]

    def _value(self, variable):
        if "value" in variable:
            return variable["value"]
        assert variable["valueFrom"] == {"resourceFieldRef": {"resource": "limits.memory"}}
        return str(self.limit)

    def _make_cgroup(self):
        root = self._pod.directory / f"{self.spec['name']}.system"
        for name, text in {
            "proc/meminfo": f"MemTotal: {NODE_BYTES >> 10} kB\nMemAvailable: {NODE_BYTES >> 10} kB",
            "proc/self/cgroup": "0::/",
            "proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup2 rw",
            "sys/fs/cgroup/cgroup.controllers": "memory",
            "sys/fs/cgroup/memory.max": self.limit,
            "sys/fs/cgroup/memory.current": 0,
        }.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")
        return root


class LocalPod:
    """`sources` has the files of each ConfigMap and Secret. Claims last as long as `node` does."""

    def __init__(self, node, workload, sources, container=Container):
        self.spec = workload["spec"]["template"]["spec"]
        self.group = self.spec["securityContext"]["fsGroup"]
        self.directory = Path(tempfile.mkdtemp(dir=node))
        self._node, self._volumes = node, {each["name"]: each for each in self.spec["volumes"]}
        for claim in workload["spec"].get("volumeClaimTemplates", []):
            name = claim["metadata"]["name"]
            self._volumes[name] = {"persistentVolumeClaim": {"claimName": name}}
        self.sidecars = [container(self, each) for each in self.spec.get("initContainers", [])]
        assert all(each.spec["restartPolicy"] == "Always" for each in self.sidecars)
        [self.main] = [container(self, each) for each in self.spec["containers"]]
        self.project(sources)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for container in [self.main, *self.sidecars]:
            if container.process:
                container.process.kill()
                container.process.wait()
            print(container.log, file=sys.stderr)

    def volume(self, name):
        claim = self._volumes[name].get("persistentVolumeClaim")
        path = self._node / claim["claimName"] if claim else self.directory / name
        if not path.exists():
            path.mkdir()
            if IS_ROOT:
                shutil.chown(path, 0, self.group)
            path.chmod(0o2777 if "emptyDir" in self._volumes[name] else 0o2775)
        return path

    def project(self, sources):
        """All of a volume's files change at once, when one link is replaced."""
        for name, volume in self._volumes.items():
            source = volume.get("configMap") or volume.get("secret") or {}
            files = sources.get(source.get("name") or source.get("secretName"))
            if files is None:
                continue
            if "items" in source:
                files = {each["path"]: files[each["key"]] for each in source["items"]}
            directory = self.volume(name)
            version = Path(tempfile.mkdtemp(dir=directory, prefix=".."))
            version.chmod(0o755)
            for file, text in files.items():
                (version / file).write_text(text)
                if not (directory / file).is_symlink():
                    (directory / file).symlink_to(f"..data/{file}")
            (directory / "..next").symlink_to(version.name)
            (directory / "..next").rename(directory / "..data")

    def start(self):
        for sidecar in self.sidecars:
            sidecar.start()
            sidecar.wait_until_started()
        self.main.start()

    def terminate(self):
        """The exit statuses, in the order of stopping."""
        statuses = []
        for container in [self.main, *reversed(self.sidecars)]:
            container.process.terminate()
            statuses.append(container.process.wait(self.spec["terminationGracePeriodSeconds"]))
        return statuses
