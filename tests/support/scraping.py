"""A daemon's HTTP port, as a probe or a scraper sees it, and the real tools that use a daemon."""

import http.client
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import TIMEOUT_SECONDS

HTTP_FLAGS = ("--http-listen", "127.0.0.1:0")


def tool(name):
    path = os.environ.get("RECURD_MONITORING_PATH", "") + os.pathsep + os.environ["PATH"]
    found = shutil.which(name, path=path)
    assert found, f"{name} is missing; ./dev test slow fetches it"
    return Path(found)


def with_grpcurl(script, address, **environment):
    path = f"{tool('grpcurl').parent}:{os.environ['PATH']}"
    return subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=os.environ | {"PATH": path, "RECURD_ADDRESS": address} | environment,
        capture_output=True,
        text=True,
        timeout=4 * TIMEOUT_SECONDS,
        check=False,
    )


def objects(output):
    return [json.loads(each) for each in re.findall(r"(?ms)^\{$.*?^\}$", output)]


def http_address(daemon):
    return re.findall(r'over HTTP\. address="(.*)"', daemon.log)[-1]


def fetch(daemon, path, method="GET", **options):
    """The response, with its body as `text`."""
    client = http.client.HTTPConnection(http_address(daemon), timeout=TIMEOUT_SECONDS)
    try:
        client.request(method, path, **options)
        response = client.getresponse()
        response.text = response.read().decode()
        return response
    finally:
        client.close()


def scrape(daemon):
    """Each series by its name and labels, without the "recurd_"."""
    lines = [line for line in fetch(daemon, "/metrics").text.splitlines() if line[0] != "#"]
    pairs = [line.removeprefix("recurd_").rsplit(" ", 1) for line in lines]
    assert len(dict(pairs)) == len(pairs), "a series is repeated"
    return {name: float(value) for name, value in pairs}


def series_names(daemon):
    return sorted({each.partition("{")[0] for each in scrape(daemon)})
