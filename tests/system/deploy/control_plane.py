"""etcd, kube-apiserver and the controllers that make Pods, on loopback. There is no node."""

import contextlib
import json
import secrets
import subprocess
import time

from command_line import run
from recipes import SLOW_SECONDS, bare_environment, call, free_ports, program

CONTROLLERS = "job-controller,statefulset-controller,serviceaccount-controller"


class ControlPlane:
    def __init__(self, home):
        self.home, self._processes = home, {}

    def start(self):
        home, (client, peer, port) = self.home, free_ports(3)
        store, peers = (f"http://127.0.0.1:{each}" for each in (client, peer))
        run("certificate", "localhost", "--dir", home)
        self._write_credentials(port)
        self._launch(
            "etcd",
            f"--data-dir={home}/etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        self._launch(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--tls-cert-file={home}/server.pem",
            f"--tls-private-key-file={home}/server.key",
            f"--token-auth-file={home}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://localhost",
            f"--service-account-key-file={home}/server.pem",
            f"--service-account-signing-key-file={home}/server.key",
            "--service-cluster-ip-range=10.96.0.0/24",
            # So that a privileged Pod is valid, and only pod security can refuse it.
            "--allow-privileged",
        )
        self.wait_for(lambda: self.kubectl("get", "--raw=/readyz") == "ok")
        self._launch(
            "kube-controller-manager",
            f"--kubeconfig={home}/kubeconfig",
            f"--controllers={CONTROLLERS}",
            "--secure-port=0",
            "--leader-elect=false",
            f"--flex-volume-plugin-dir={home}/plugins",
        )

    def stop(self):
        for process in self._processes.values():
            process.kill()
            process.wait()

    def kubectl(self, *arguments, **options):
        return call(self.home, "kubectl", *arguments, **options)

    def get(self, namespace, *what):
        return json.loads(self.kubectl("get", "-n", namespace, "-o", "json", *what))

    def wait_for(self, condition):
        deadline = time.monotonic() + SLOW_SECONDS
        while True:
            for name, process in self._processes.items():
                assert process.poll() is None, (self.home / f"{name}.log").read_text()[-4000:]
            with contextlib.suppress(AssertionError):
                if found := condition():
                    return found
            assert time.monotonic() < deadline, f"gave up waiting; the logs are in {self.home}"
            time.sleep(0.5)

    def _launch(self, name, *arguments):
        with (self.home / f"{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                [program(name), *arguments], env=bare_environment(self.home), stdout=log, stderr=log
            )

    def _write_credentials(self, port):
        token, authority = secrets.token_hex(), f"{self.home}/server.pem"
        (self.home / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.home / "kubeconfig").write_text(json.dumps(config))
        (self.home / "kubeconfig").chmod(0o600)
