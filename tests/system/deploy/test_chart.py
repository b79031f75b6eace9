"""What the chart renders, and its Pod as a local process."""

import pytest

import recurd
from command_line import report, run
from harness import wait_until
from local_pod import LocalPod
from recipes import CHART, SECRETS, call, free_ports, render

pytestmark = pytest.mark.dev_only

FIRST, SECOND = "g" * 32, "h" * 32


def test_helm_finds_nothing_to_say(tmp_path):
    secrets = "--set", "tls.secretName=a,tokens.secretName=b"
    assert "0 chart(s) failed" in call(tmp_path, "helm", "lint", "--strict", CHART, *secrets)


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ({"tls": {}}, "Set tls.secretName"),
        ({"tokens": {}}, "Set tokens.secretName"),
        ({"replica": 2}, "replica"),
        ({"memory": "8"}, "memory"),
        ({"admins": ["a\nauth = none"]}, "admins"),
        ({"quotas": {"user-jobs": "1\nauth = none"}}, "user-jobs"),
        ({"users": {"user-a": {"threads": 1}}}, "threads"),
        ({"settings": {"listen": "0.0.0.0:1"}}, "settings.listen is set by the chart"),
    ],
)
def test_wrong_values_are_refused(values, phrase, tmp_path):
    assert phrase in render(tmp_path, SECRETS | values, fails=True)


def test_only_settings_that_cannot_be_reloaded_restart_the_daemons(tmp_path):
    def template(**values):
        return render(tmp_path, SECRETS | values)["StatefulSet"][0]["spec"]["template"]

    assert template(admins=["a"], quotas={"user-jobs": 1}, users={"a": {}}) == template()
    assert template(settings={"idle-release": "1m"}) != template()


def test_the_network_policy_admits_only_those_named(tmp_path):
    def policy(**values):
        return render(tmp_path, SECRETS | {"networkPolicy": values})["NetworkPolicy"][0]["spec"]

    usual = policy()
    assert usual["policyTypes"] == ["Ingress", "Egress"] and "egress" not in usual
    assert usual["ingress"][0] == {"from": [{"podSelector": {}}], "ports": [{"port": 7878}]}
    assert policy(clients=[])["ingress"] == usual["ingress"][1:]
    assert not policy(clients=[], scrapers=[])["ingress"]


@pytest.mark.parametrize(("gpus", "is_mutual"), [(1, False), (0, True)])
def test_the_pod_serves_and_takes_up_changed_secrets(gpus, is_mutual, node, tmp_path):
    port, http_port = free_ports(2)
    values = SECRETS | {
        "gpu": {"count": gpus},
        "memory": "1Gi",
        "listen": {"host": "127.0.0.1", "port": port, "httpPort": http_port},
        "admins": ["user-b"],
        "quotas": {"user-jobs": 2, "user-disk": 10_000_000_000},
        "users": {"user-a": {"user-jobs": 5}},
        "settings": {"snapshot-interval": "1s", "tf32": False},
    }
    run("certificate", "*.recurd.default.svc", "--dir", tmp_path)
    run("certificate", "--client", "laptop", "--dir", tmp_path)
    tls = {"ca": tmp_path / "server.pem"}
    if is_mutual:
        values["tls"] = values["tls"] | {"clientCaSecretName": "clients"}
        tls |= {"cert": tmp_path / "client-laptop.pem", "key": tmp_path / "client-laptop.key"}
    objects, address = render(tmp_path, values), f"127.0.0.1:{port}"
    sources = {
        "recurd": objects["ConfigMap"][0]["data"],
        "recurd-tokens": {"tokens": f"user-a = {FIRST}\n"},
        "recurd-tls": {
            "tls.crt": (tmp_path / "server.pem").read_text(),
            "tls.key": (tmp_path / "server.key").read_text(),
        },
        "clients": {"ca.crt": (tmp_path / "clients.pem").read_text()},
    }

    def as_holder_of(token, *words, status=0):
        flags = [f"--{name}={path}" for name, path in tls.items()]
        command = run if status else report
        return command(*words, "--address", address, *flags, RECURD_TOKEN=token, status=status)

    with LocalPod(node, objects["StatefulSet"][0], sources) as pod:
        probes = "startupProbe", "readinessProbe", "livenessProbe"
        assert not any(map(pod.main.passes, probes))
        pod.start()
        pod.main.wait_until_started()
        assert all(map(pod.main.passes, probes))
        with recurd.connect(address, FIRST, **tls) as connection:
            model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(1)])
            model.compile("sgd", "mse")
            first, second = model.fit([[1.0]], [[9.0]], epochs=2, verbose=0).history["loss"]
            assert second < first
            assert connection.status().devices[0].name.startswith("cuda" if gpus else "cpu")
        [usage] = as_holder_of(FIRST, "usage")["users"]
        assert (int(usage["jobs"]["quota"]), int(usage["disk"]["quota"])) == (5, 10_000_000_000)
        assert "user-a" in pod.main.execute("recurd", "usage").stdout
        if is_mutual:
            with pytest.raises(recurd.AccessError):
                recurd.connect(address, FIRST, ca=tls["ca"])

        pod.project({"recurd-tokens": {"tokens": f"user-b = {SECOND}\n"}})
        wait_until(lambda: "have been reloaded" in pod.main.log, "the Secret is taken up")
        assert "does not know" in as_holder_of(FIRST, "status", status=1).stderr
        assert len(as_holder_of(SECOND, "usage")["users"]) > 1
        assert pod.terminate() == [0]
