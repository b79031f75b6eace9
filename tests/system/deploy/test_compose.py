"""The compose file as Compose reads it, and its daemon and Prometheus as local processes."""

import http.client
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import wait_until
from recipes import CHART, CONTAINER, ROOT, call, free_ports
from recurd import __version__

pytestmark = pytest.mark.dev_only


def services(home, *files, **environment):
    flags = [f"--file={CONTAINER / name}" for name in ("compose.yaml", *files)]
    environment["GRAFANA_PASSWORD"] = "x"
    text = call(home, "docker-compose", *flags, "config", "--format=json", **environment)
    return json.loads(text)["services"]


def bound_files(service):
    binds = [each for each in service["volumes"] if each["type"] == "bind"]
    return {each["target"]: Path(each["source"]) for each in binds}


def test_every_service_is_confined_and_has_its_files(tmp_path):
    for files, target in (([], "cpu"), (["compose.cuda.yaml"], "cuda")):
        found = services(tmp_path, *files, RECURD_MEMORY="6G")
        for service in found.values():
            assert service["read_only"] and service["cap_drop"] == ["ALL"]
            assert [each["host_ip"] for each in service["ports"]] == ["127.0.0.1"]
            assert all(path.is_file() for path in bound_files(service).values())
        build = found["recurd"]["build"]
        recipe = Path(os.path.normpath(Path(build["context"], build["dockerfile"]))).read_text()
        assert build["target"] == target and f" AS {target}\n" in recipe
        assert int(found["recurd"]["mem_limit"]) == 6 << 30
    unset = call(tmp_path, "docker-compose", "-f", CONTAINER / "compose.yaml", "config", fails=True)
    assert "GRAFANA_PASSWORD" in unset


def test_prometheus_scrapes_the_daemon_and_has_the_alerts(make_daemon, tmp_path):
    found, (port, web_port) = services(tmp_path), free_ports(2)
    daemon = make_daemon(listen="default")
    flags = " ".join(found["recurd"]["command"][1:]).replace("/run/recurd", str(daemon.directory))
    flags = flags.replace("0.0.0.0:7878", "127.0.0.1:0").replace(
        "0.0.0.0:7879", f"127.0.0.1:{port}"
    )
    daemon.command += flags.replace("=", " ").split()
    daemon.start()
    for target, source in bound_files(found["prometheus"]).items():
        text = source.read_text().replace("recurd:7879", f"127.0.0.1:{port}").replace("15s", "1s")
        (tmp_path / Path(target).name).write_text(text)

    def ask(path):
        client = http.client.HTTPConnection("127.0.0.1", web_port, timeout=30)
        try:
            client.request("GET", f"/api/v1/{path}")
            return json.load(client.getresponse())["data"]
        except (OSError, ValueError, KeyError):
            return {}
        finally:
            client.close()

    command = [
        shutil.which("prometheus", path=os.environ["RECURD_MONITORING_PATH"]),
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{web_port}",
    ]
    with subprocess.Popen(command) as prometheus:
        try:
            wait_until(lambda: ask("query?query=recurd_build_info").get("result"), "it has scraped")
            assert ask("query?query=up")["result"][0]["metric"]["job"] == "recurd"
            assert "RecurdDown" in str(ask("rules"))
        finally:
            prometheus.kill()


def test_the_recipes_have_this_release_and_the_pinned_cuda_libraries():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    paths = [*ROOT.glob("deploy/*/*.yaml"), ROOT / "docs/deploy.md"]
    tags = re.findall(r"\brecurd[\w-]*:(\d+\.[\d.]+)", " ".join(path.read_text() for path in paths))
    assert set(tags) == {__version__}
    pinned = re.findall(r"^nvidia\S+", (ROOT / "tools/pip/cuda.txt").read_text(), re.MULTILINE)
    assert f'CUDA_PACKAGES="{" ".join(pinned)}"' in (CONTAINER / "Containerfile").read_text()
