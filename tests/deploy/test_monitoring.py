"""The dashboard and the alert rules, before a real Prometheus that scrapes a live pool."""

import json
import re
import shutil
import urllib.parse
import urllib.request
from pathlib import Path

from harness import DEADLINE, EXTENT, Weights, wait_until

from . import manual
from .site import DEPLOY, TOOLS

PROMETHEUS, PROMTOOL = (TOOLS / "prometheus/usr/bin" / name for name in ("prometheus", "promtool"))
ALERTS, ALERT_CASES = DEPLOY / "alerts.yaml", Path(__file__).with_name("alert_cases.yaml")
# What Grafana would fill in.
VARIABLES = {"$instance": ".*", "$__rate_interval": "1m"}


def fill_pool(host):
    """Leaves a sample of every metric. A new panel may need more to happen here."""
    host.start_keeper()
    for _ in range(2):
        host.replica(Weights(EXTENT), model="chat").allocate(EXTENT)
    host.leave_idle(Weights(EXTENT, seed=2), model="old")
    host.replica(Weights(EXTENT, seed=3), model="side", swap="forever")
    host.cli("sleep")
    host.cli("wake")


def dashboard_queries(panels):
    for panel in panels:
        yield from dashboard_queries(panel.get("panels", []))
        assert panel["type"] in ("row", "text") or panel["targets"], panel["title"]
        for target in panel.get("targets", []):
            yield re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])


class Prometheus:
    def __init__(self, host, target):
        configuration = manual.block("Prometheus and Grafana").replace("127.0.0.1:9478", target)
        configuration += "global: {scrape_interval: 1s, evaluation_interval: 1s}\n"
        (host.root / "prometheus.yml").write_text(configuration)
        shutil.copy(ALERTS, host.root)
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        process = host.spawn(
            PROMETHEUS, *options, "--web.listen-address=127.0.0.1:0", preload=False
        )
        self.address = process.wait_line('"Listening on"').rpartition("=")[2]
        process.wait_line("ready to receive")

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=DEADLINE) as response:
            return json.load(response)["data"]

    def values(self, query):
        return [float(row["value"][1]) for row in self.get("query", query=query)["result"]]


def test_prometheus_scrapes_a_live_pool_and_every_panel_has_data(host):
    metrics = host.start_cli("metrics", "--listen", "127.0.0.1:0")
    prometheus = Prometheus(host, re.search("//(.*)/", metrics.wait_line("serving"))[1])
    fill_pool(host)
    wait_until(lambda: prometheus.values("weightpool_pool_saved_bytes") == [EXTENT], "a scrape")

    queries = list(dashboard_queries(json.loads((DEPLOY / "dashboard.json").read_text())["panels"]))
    assert queries
    # promtool's cases make up their series, so only this shows that the rules name real ones.
    queries += set(re.findall(r"weightpool_\w+", ALERTS.read_text()))

    def empty():
        return [query for query in queries if not prometheus.values(query)]

    wait_until(lambda: not empty(), lambda: f"data for {empty()}")

    def alerts():
        return [alert["labels"]["alertname"] for alert in prometheus.get("alerts")["alerts"]]

    wait_until(lambda: not alerts(), lambda: f"a healthy pool to raise none of {alerts()}")
    metrics.kill()
    wait_until(lambda: alerts() == ["WeightpoolMetricsDown"], "the alert to be pending")


def test_each_alert_fires_when_it_should(host):
    host.run(PROMTOOL, "test", "rules", ALERT_CASES, preload=False)
    tested = re.findall(r"alertname: (\w+)\n.*\n *exp_alerts", ALERT_CASES.read_text())
    assert set(tested) == set(re.findall(r"alert: (\w+)", ALERTS.read_text()))
