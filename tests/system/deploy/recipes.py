"""The files under deploy/, and the programs that read them."""

import os
import socket
import subprocess
from pathlib import Path

import yaml

from harness import ROOT

MANIFESTS = ROOT / "deploy/kubernetes"
CHART = ROOT / "deploy/helm/recurd"
CONTAINER = ROOT / "deploy/container"
# Only ever a bound on how long a broken test may hang.
SLOW_SECONDS = 300

SECRETS = {"tls": {"secretName": "recurd-tls"}, "tokens": {"secretName": "recurd-tokens"}}


def program(name):
    assert "RECURD_KUBERNETES_DIR" in os.environ, "run this by ./dev test deploy"
    return str(Path(os.environ["RECURD_KUBERNETES_DIR"], name))


def bare_environment(home):
    """With none of the user's clusters, proxies or plug-ins."""
    return {"HOME": str(home), "KUBECONFIG": str(home / "kubeconfig"), "PATH": "/usr/bin:/bin"}


def call(home, name, *arguments, stdin="", fails=False, **environment):
    """What it printed: on standard error, if it `fails`."""
    result = subprocess.run(
        [program(name), *map(str, arguments)],
        env=bare_environment(home) | environment,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=SLOW_SECONDS,
        check=False,
    )
    assert bool(result.returncode) == fails, result.stdout + result.stderr
    return result.stderr if fails else result.stdout


def by_kind(text):
    objects = {}
    for each in filter(None, yaml.safe_load_all(text)):
        objects.setdefault(each["kind"], []).append(each)
    return objects


def manifest(name):
    return by_kind((MANIFESTS / f"{name}.yaml").read_text())


def render(home, values, release="recurd", fails=False):
    arguments = "template", release, CHART, "--values", "-"
    text = call(home, "helm", *arguments, stdin=yaml.safe_dump(values), fails=fails)
    return text if fails else by_kind(text)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
