"""/metrics, the dashboard and the alerts, with the real Prometheus and promtool."""

import json
import re
import subprocess
import urllib.parse
import urllib.request

import pytest

import recurd
from command_line import HOSTILE
from harness import ROOT, TIMEOUT_SECONDS, wait_until
from job_cases import submit
from scraping import HTTP_FLAGS, fetch, http_address, scrape, tool
from small_models import small_data, small_model

pytestmark = pytest.mark.dev_only

RULES = ROOT / "deploy/monitoring/rules.yml"
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
PAGE = (ROOT / "docs/metrics.md").read_text()
SELECTOR = re.compile(r"\b(?:recurd_\w+|up)(?:\{.*?\})?")


def promtool(*arguments, **options):
    result = subprocess.run(
        [tool("promtool"), *arguments],
        capture_output=True,
        text=True,
        timeout=4 * TIMEOUT_SECONDS,
        check=False,
        **options,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def panel_queries():
    """As Grafana would send them."""
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    for name, value in {"$instance": ".+", "$__rate_interval": "1m", "$__range": "1h"}.items():
        queries = [each.replace(name, value) for each in queries]
    return queries


class Prometheus:
    """Set up as the page says, but for the port and the interval."""

    def __init__(self, directory, target):
        config = re.search(r"(?s)```yaml\n(.*?)```", PAGE)[1].replace("127.0.0.1:9464", target)
        config = config.replace("deploy/monitoring/rules.yml", json.dumps(str(RULES)))
        (directory / "config.yml").write_text(config + "global: {scrape_interval: 1s}\n")
        promtool("check", "config", directory / "config.yml")
        self._log = directory / "log"
        command = [tool("prometheus"), f"--config.file={directory}/config.yml"]
        command += [f"--storage.tsdb.path={directory}/data", "--web.listen-address=127.0.0.1:0"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log)

    def wait(self):
        def has_said(pattern):
            return re.search(pattern, self._log.read_text())

        listening = r'Listening on"? address=(127\.0\.0\.1:[1-9]\d*)'
        wait_until(lambda: has_said("Server is ready") and has_said(listening), "it is ready")
        self._address = has_said(listening)[1]

    def get(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)["data"]

    def values(self, query):
        return [float(each["value"][1]) for each in self.get("query", query=query)["result"]]


@pytest.fixture
def gpu(make_daemon):
    """A daemon that has every series."""
    daemon = make_daemon(*HTTP_FLAGS, "--lease", "2s", device="fake_cuda").start()
    daemon.connect()
    wait_until(lambda: 'card_utilization_ratio{device="cuda:0"}' in scrape(daemon), "NVML is read")
    return daemon


@pytest.mark.fake_cuda
def test_every_query_finds_its_series_in_a_real_prometheus(gpu, tmp_path):
    prometheus = Prometheus(tmp_path, http_address(gpu))
    try:
        prometheus.wait()
        wait_until(lambda: prometheus.values("up") == [1], "it has scraped the daemon")
        small_model().fit(*small_data(), batch_size=4, epochs=2, verbose=0)
        wait_until(lambda: prometheus.values("recurd_training_steps_total") == [12], "it has again")
        assert prometheus.values("recurd_training_samples_total") == [48]
        alerts = [rule["query"] for rule in prometheus.get("rules")["groups"][0]["rules"]]
        assert len(alerts) == RULES.read_text().count("- alert:")
        for query in [*alerts, *panel_queries(), DASHBOARD["templating"]["list"][1]["query"]]:
            selectors = SELECTOR.findall(query)
            assert selectors and all(map(prometheus.values, selectors)), query
        for query in panel_queries():
            assert prometheus.values(query), query
    finally:
        prometheus.process.kill()
        prometheus.process.wait()


@pytest.mark.fake_cuda
def test_promtool_accepts_the_page_and_the_manual_lists_all_of_it(gpu):
    page = fetch(gpu, "/metrics").text
    promtool("check", "metrics", input=page)
    table = PAGE.partition("| `recurd_` …")[2].partition("\n\n")[0]
    listed = re.findall(r"`(\w+)`", " ".join(line.split("|")[1] for line in table.splitlines()[2:]))
    assert sorted(listed) == sorted(re.findall(r"# TYPE recurd_(\w+)", page))


# For an hour, at one value a minute: how each series goes in good times, and in bad.
STORIES = {
    "RecurdDown": {'up{job="recurd"}': ("1x60", "0x60")},
    "RecurdNotReady": {"recurd_ready": ("1x60", "0x60")},
    "RecurdWorkerFaults": {"recurd_worker_faults_total": ("0x40 1x19", "0x40 1x9 2x9")},
    "RecurdDeviceDegraded": {"recurd_device_warnings": ("0x60", "1x60")},
    "RecurdHostMemoryShort": {"recurd_host_memory_short": ("0x58 1 1", "1x60")},
    "RecurdDiskNearlyFull": {
        "recurd_disk_free_bytes": ("6x60", "4x60"),
        "recurd_disk_size_bytes": ("100x60", "100x60"),
    },
    "RecurdOverloaded": {'recurd_refusals_total{reason="busy"}': ("0+1x60", "0+60x60")},
    "RecurdJobsStuck": {
        'recurd_waiting{queue="jobs"}': ("3x60", "3x60"),
        "recurd_jobs_running": ("1x60", "0x60"),
    },
    "RecurdJobsFailing": {'recurd_jobs_ended_total{state="failed"}': ("0x30 2x29", "0x30 3x29")},
    "RecurdDeviceStarved": {
        'recurd_training_seconds_total{activity="waiting_for_data"}': ("0+55x60", "0+55x60"),
        "recurd_device_busy_seconds_total": ("0+55x60", "0+5x60"),
        "recurd_training_steps_total": ("0+9x60", "0+9x60"),
    },
    "RecurdAuthenticationFailures": {
        'recurd_refusals_total{reason="unauthenticated"}': ("0+6x60", "0+600x60")
    },
}


def test_each_alert_fires_in_bad_times_alone(tmp_path):
    assert list(STORIES) == re.findall(r"- alert: (\w+)", RULES.read_text())
    promtool("check", "rules", RULES)
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": each[bad]} for name, each in story.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "1h",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * bad,
                }
            ],
        }
        for alert, story in STORIES.items()
        for bad in (False, True)
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yml")


def test_the_page_has_the_same_series_whatever_users_do(make_daemon):
    daemon = make_daemon(*HTTP_FLAGS).start()
    before, connection = scrape(daemon), daemon.connect()
    submit(small_model(), *small_data(), name=HOSTILE).wait(verbose=0)
    with pytest.raises(recurd.NotFoundError):
        recurd.job("secret")
    after = scrape(daemon)
    assert list(after) == list(before)
    assert not re.search(r"[^\n -~]|secret|<b>", fetch(daemon, "/metrics").text)
    assert after['jobs_ended_total{state="finished"}'] == 1
    assert after['calls_total{code="NOT_FOUND"}'] >= 1
    status = connection.status()
    assert after["host_memory_limit_bytes"] == status.host_memory.limit_bytes
    assert after["dataset_bytes"] == status.dataset_bytes > 0


def test_the_pages_python_runs(connection, capsys, monkeypatch):
    monkeypatch.setenv("RECURD_ADDRESS", connection.address)
    x, y = small_data(64)
    names = {"model": small_model(), "x": x, "y": y, "recurd": recurd}
    exec(re.search(r"(?s)```python\n(.*?)```", PAGE)[1], names)
    names["job"].delete()
    assert "\n3200 0.0 " in capsys.readouterr().out
