"""A real API server takes the recipes, and its controllers make Pods at the restricted level."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from control_plane import ControlPlane
from harness import binary
from recipes import CHART, MANIFESTS, ROOT, SECRETS, SLOW_SECONDS, bare_environment, call, program

pytestmark = pytest.mark.dev_only

# Every value that has a branch in a template.
EVERYTHING = SECRETS | {
    "replicas": 3,
    "image": {"tag": "1", "pullSecrets": ["pull"]},
    "gpu": {"count": 2},
    "cpuLimit": 4,
    "storage": {"className": "fast"},
    "tls": {"secretName": "tls", "clientCaSecretName": "clients"},
    "admins": ["user-a"],
    "users": {"user-a": {"user-jobs": 1}},
    "external": {"type": "LoadBalancer", "annotations": {"example.org/internal": "true"}},
    "networkPolicy": {"clients": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "monitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "nodeSelector": {"example.org/pool": "gpu"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "podAnnotations": {"example.org/team": "a"},
}

# It makes the kind known, and checks none of its fields.
ANY_POD_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: PodMonitor, plural: podmonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
"""


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """RECURD_POD_MONITOR_CRD may name the Prometheus Operator's own definition."""
    plane = ControlPlane(tmp_path_factory.mktemp("plane"))
    try:
        plane.start()
        source = os.environ.get("RECURD_POD_MONITOR_CRD", "-")
        plane.kubectl("create", "-f", source, stdin=ANY_POD_MONITOR)
        plane.wait_for(lambda: plane.get("default", "podmonitors"))
        yield plane
    finally:
        plane.stop()


def restricted(plane, namespace):
    plane.kubectl("create", "namespace", namespace)
    plane.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    plane.wait_for(lambda: plane.get(namespace, "serviceaccount", "default"))
    return namespace


def wait_for_pods(plane, namespace, count):
    plane.wait_for(lambda: len(plane.get(namespace, "pods")["items"]) == count)
    pods = plane.get(namespace, "pods")["items"]
    assert_only_a_privileged_copy_is_refused(plane, namespace, pods[0])
    return pods


def assert_only_a_privileged_copy_is_refused(plane, namespace, pod):
    copy = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "control"}, "spec": pod["spec"]}
    copy = json.loads(json.dumps(copy))
    create = "create", "-n", namespace, "--dry-run=server", "-f", "-"
    plane.kubectl(*create, stdin=json.dumps(copy))
    daemon = copy["spec"].get("initContainers", copy["spec"]["containers"])[0]
    daemon["securityContext"] |= {"privileged": True, "allowPrivilegeEscalation": True}
    refusal = plane.kubectl(*create, stdin=json.dumps(copy), fails=True)
    assert re.search('violates PodSecurity "restricted:latest": privileged', refusal)


@pytest.mark.parametrize("path", sorted(MANIFESTS.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_manifest(path, plane):
    namespace = restricted(plane, path.stem)
    apply = "apply", "-n", namespace, "--validate=strict", "--warnings-as-errors", "-f"
    misspelt = path.read_text().replace("periodSeconds", "periodSecond")
    assert "unknown field" in plane.kubectl(
        *apply, "-", "--dry-run=server", stdin=misspelt, fails=True
    )
    plane.kubectl(*apply, path)
    [pod] = wait_for_pods(plane, namespace, 1)
    assert pod["spec"]["initContainers"][0]["restartPolicy"] == "Always"
    claims = {each["metadata"]["name"] for each in plane.get(namespace, "pvc")["items"]}
    wanted = [each.get("persistentVolumeClaim") for each in pod["spec"]["volumes"]]
    assert {each["claimName"] for each in wanted if each} == claims


def test_the_chart_with_every_option(plane):
    namespace = restricted(plane, "everything")
    release = "shared", CHART, "-n", namespace, "--values", "-"
    rendered = call(plane.home, "helm", "template", *release, stdin=json.dumps(EVERYTHING))
    strictly = "--dry-run=server", "--validate=strict", "--warnings-as-errors"
    plane.kubectl("apply", *strictly, "-f", "-", stdin=rendered)
    notes = call(plane.home, "helm", "install", *release, stdin=json.dumps(EVERYTHING))
    pods = wait_for_pods(plane, namespace, 3)

    def selected(labels):
        query = ",".join(f"{name}={value}" for name, value in labels.items())
        return [
            each["metadata"]["name"] for each in plane.get(namespace, "pods", "-l", query)["items"]
        ]

    names, name = [pod["metadata"]["name"] for pod in pods], "shared-recurd"
    assert selected(plane.get(namespace, "service", name)["spec"]["selector"]) == names
    for kind, field in (("networkpolicy", "podSelector"), ("podmonitor", "selector")):
        assert selected(plane.get(namespace, kind, name)["spec"][field]["matchLabels"]) == names
    for own, pod in zip(names, pods, strict=True):
        assert f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}.everything.svc:7878" in notes
        assert selected(plane.get(namespace, "service", own)["spec"]["selector"]) == [own]


def test_the_commands_of_the_page(plane, tmp_path):
    section = (ROOT / "docs/deploy.md").read_text().partition("## Shared daemons")[2]
    script = re.search("```sh\n(.*?)```", section, re.DOTALL)[1]
    namespace = restricted(plane, "ml")
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    environment = bare_environment(plane.home)
    environment["PATH"] = f"{Path(binary()).parent}:{program('')}:{environment['PATH']}"
    subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, check=True, timeout=SLOW_SECONDS
    )
    for volume in wait_for_pods(plane, namespace, 2)[0]["spec"]["volumes"]:
        if source := volume.get("secret"):
            keys = [each["key"] for each in source.get("items", [])] or ["tls.crt", "tls.key"]
            assert list(plane.get(namespace, "secret", source["secretName"])["data"]) == keys
