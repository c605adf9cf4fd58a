"""The shipped files, and a real agent, against the real Prometheus."""

import json
import re
import subprocess

from edgehaul_core.metrics.families import FAMILIES
from support.board import Board, wait_until
from support.prometheus import Prometheus, free_address
from support.tools import ROOT, program

SHIPPED = ROOT / "monitoring"
# Only a device that follows a tag, or is degraded, or has a thermometer, has these.
NOT_ON_EVERY_DEVICE = ("following_state", "degraded_reason", "temperature_celsius", "model_input_drift")


def test_the_configuration_is_valid_and_every_alert_is_tested():
    for arguments in (("check", "config", "prometheus.yml"), ("test", "rules", "alerts.test.yml")):
        done = subprocess.run([program("promtool"), *arguments], cwd=SHIPPED, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    alerts, tests = ((SHIPPED / name).read_text() for name in ("alerts.yml", "alerts.test.yml"))
    assert set(re.findall(r"alert: (\w+)", alerts)) == set(re.findall(r"alertname: (\w+)", tests))
    named = re.findall(r"edgehaul_(\w+?)(?:_total|_bucket)?\b", alerts + (SHIPPED / "grafana.json").read_text())
    assert set(named) <= set(FAMILIES)


def test_scrapes_and_writes_give_the_same_series_and_fill_the_dashboard(home, monkeypatch, tmp_path, old, new):
    address = free_address()
    with Prometheus(tmp_path / "prometheus", [address]) as prometheus:
        keys = f'metrics_address = "{address}"\nmetrics_url = "{prometheus.write_url}"\nmetrics_interval_s = 1\n'
        scraped, written = f'instance="{address}"', f'instance!="{address}"'

        def series(way):
            found = prometheus.query(f'{{__name__=~"edgehaul_(model|device|group|up|state).*", {way}}}')
            return {frozenset({**one["metric"], "instance": ""}.items()) for one in found}

        with Board(home, "line-1", monkeypatch, keys + 'groups = ["line"]') as board:
            board.push(old)
            prometheus.wait_for(f'edgehaul_model_info{{version="1", {written}}}')
            board.push(new)
            board.factor()
            for way in (scraped, written):
                prometheus.wait_for(f'rate(edgehaul_model_requests_total{{version="2", {way}}}[1m]) >= 0')
            assert series(scraped) == series(written)
            (release,) = prometheus.query(f"edgehaul_model_info{{{written}}}")
            facts = {"device": "line-1", "version": "2", "digest": board.model().digest, "check": "passed"}
            assert facts.items() <= release["metric"].items()
            assert prometheus.query(f'edgehaul_device_info{{device_id="{board.status().agent.device_id}"}}')
            assert prometheus.query('edgehaul_group_info{group="line"}')

            for panel in json.loads((SHIPPED / "grafana.json").read_text())["panels"]:
                for target in panel["targets"]:
                    result = prometheus.query(re.sub(r"\$(device|model)", ".+", target["expr"]))
                    assert result or any(name in target["expr"] for name in NOT_ON_EVERY_DEVICE), panel["title"]

            board.stop_agent()
            wait_until(lambda: not prometheus.query("edgehaul_up"))
