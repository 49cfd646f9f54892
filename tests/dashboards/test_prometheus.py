"""The dashboard's queries and the alert rules, on a real Prometheus that scrapes a real host."""

import json
import re
import signal
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.dashboards.broker import TARIFF
from tests.helpers import ROOT, free_port, need, until
from tests.host.rig import SITE, Rig

pytestmark = pytest.mark.firmware
FOLDER = ROOT / "examples" / "grafana"
LIMIT = "[[limits]]\nwatts = 2000\nwindow_minutes = 15\n"
CONFIG = """\
global: {{ scrape_interval: 250ms, scrape_timeout: 250ms, evaluation_interval: 250ms }}
rule_files: [{rules}]
scrape_configs:
  - job_name: wattherd
    authorization: {{ credentials_file: {token} }}
    static_configs: [{{ targets: ["{target}"] }}]
"""


class Prometheus:
    def __init__(self, rig):
        self.target, self._address = rig.url.removeprefix("http://"), f"127.0.0.1:{free_port()}"
        config = rig.folder / "prometheus.yml"
        config.write_text(CONFIG.format(rules=FOLDER / "alerts.yml", token=rig.data / "token", target=self.target))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={rig.folder}/tsdb", "--log.level=error"]
        self.process = subprocess.Popen([need("prometheus"), *flags, f"--web.listen-address={self._address}"])
        self._client = httpx.Client(base_url=f"http://{self._address}/api/v1", trust_env=False, timeout=30)

    def get(self, path, **query):
        return self._client.get(path, params=query).raise_for_status().json()["data"]

    def values(self, query):
        for variable, value in (("$instance", self.target), ("$__range", "10m"), ("$__rate_interval", "1m")):
            query = query.replace(variable, value)
        return [float(each["value"][1]) for each in self.get("query", query=query)["result"]]

    def is_scraping(self):
        with suppress(httpx.HTTPError):
            return self.values("wattherd_control_up") == [1]
        return False

    def alerts(self):
        return {alert["labels"]["alertname"]: alert["annotations"]["summary"] for alert in self.get("alerts")["alerts"]}


@pytest.fixture
def scraped(tmp_path):
    with Rig(tmp_path, SITE + LIMIT + TARIFF) as rig:
        prometheus = Prometheus(rig)
        try:
            until(prometheus.is_scraping, "the first scrape")
            yield rig, prometheus
        finally:
            prometheus.process.terminate()
            prometheus.process.wait(30)


def test_every_query_has_an_answer_the_rules_notice_faults_and_no_counter_goes_back(scraped):
    rig, prometheus = scraped
    rig.client.post("/api/jobs", {"command": ["sleep", "600"]})
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        until(lambda query=query: prometheus.values(query), query)
    (price,) = prometheus.values("sum(wattherd_energy_cost_total) / sum(wattherd_cluster_energy_joules_total) * 3.6e6")
    assert price == pytest.approx(0.3)
    until(lambda: not prometheus.alerts(), "a sound site to raise no alert")

    metrics = rig.client.raw("GET", "/metrics")
    subprocess.run([need("promtool"), "check", "metrics"], input=metrics, check=True)
    named = set(re.findall(r"wattherd_\w+", (FOLDER / "alerts.yml").read_text()))
    assert named <= set(re.findall(r"# TYPE (\w+)", metrics.decode()))

    rig.client.post("/api/overrides", {"kind": "pause", "minutes": 5})
    rig.meter.watts = 1500
    until(
        lambda: {"WattherdOverLimit", "WattherdAlarm", "WattherdNotInControl"} <= prometheus.alerts().keys(), "alerts"
    )
    assert re.match(r"At [\d.]+kW, .* the 1 kW limit", prometheus.alerts()["WattherdOverLimit"])
    rig.meter.watts = None
    until(lambda: {"WattherdMeterSilent", "WattherdLoadUnknown"} <= prometheus.alerts().keys(), "the meter's alerts")

    (before,) = prometheus.values("max_over_time(wattherd_import_energy_joules_total[10m])")
    rig.stop(signal.SIGKILL)
    until(lambda: "WattherdDown" in prometheus.alerts(), "the host to be missed")
    rig.meter.watts = 100
    rig.start()
    until(lambda: prometheus.values(f"wattherd_import_energy_joules_total > {before + 300}"), "the count to go on")
    counters = re.findall(r"# TYPE (\w+_(?:joules|seconds|grams|cost|credit)_total) counter", metrics.decode())
    assert "wattherd_import_energy_joules_total" in counters
    for counter in counters:
        assert prometheus.values(f"resets({counter}[10m])") == [0]
    assert {rule["health"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]} == {"ok"}
