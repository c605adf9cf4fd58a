"""The series' names and bounds, and the port that serves them."""

import gzip
import socket
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from unittest.mock import Mock

import pytest

from edgehaul_agent.health import assess
from edgehaul_agent.metrics import scrape_server
from edgehaul_agent.store.mirrored_file import restored
from edgehaul_core import telemetry as r
from edgehaul_core.errors import UsageError
from edgehaul_core.messages import Following, Health
from edgehaul_core.metrics.device import MAX_LABEL_CHARACTERS, DeviceLabels, samples_of
from edgehaul_core.metrics.families import FAMILIES
from edgehaul_core.metrics.reasons import REASONS
from edgehaul_core.metrics.text import as_text
from support.prometheus import free_address
from support.snapshots import TRAFFIC, model
from support.tools import ROOT, program


def crowded(count):
    names = [f"{'x' * 200}{number}" for number in range(count)]
    readings = [r.Reading(kind, source, 1) for kind in r.KINDS for source in ("gpu", *(f"cpu/{n}" for n in names))]
    health = Health(
        "degraded",
        tuple(f"{name} cannot load: FREE TEXT" for name in names),
        tuple(model(name, traffic=TRAFFIC, input_drift=0.5, last_failure="FREE TEXT") for name in names),
        1,
        1,
        r.Hardware(versions=dict.fromkeys(names, "1")),
        r.Telemetry(tuple(readings), tuple(r.Condition(r.HOT, name, "FREE TEXT") for name in names)),
        tuple(Following(name, "refused", "FREE TEXT", name, 1.0) for name in names),
        tuple(REASONS),
    )
    return samples_of(DeviceLabels("a", tuple(names), "id", "1", age_s=1, clock_error_s=0), health)


def test_every_family_follows_the_conventions_and_is_in_the_manual():
    samples = crowded(40)
    assert {sample.family for sample in samples} == set(FAMILIES)
    done = subprocess.run([program("promtool"), "check", "metrics"], input=as_text(samples), capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [family for family in FAMILIES if f"`{family}" not in manual] == []


def test_series_and_labels_are_bounded_and_say_what_is_left_out():
    samples = crowded(100)
    assert len({(s.name, *s.labels.items()) for s in samples}) == len(samples) == len(crowded(40)) < 1400
    values = {value for sample in samples for value in sample.labels.values()}
    assert max(map(len, values)) == MAX_LABEL_CHARACTERS and not any("FREE TEXT" in value for value in values)
    assert {s.labels["kind"]: s.value for s in samples if s.family == "omitted"}["models"] == 68
    assert "gpu" in values


def test_the_agents_own_sentences_have_codes():
    def supervisor(state, losses=0, fell=False):
        found = Mock(state=state, fell_to_the_cpu=fell, provider="CPU", last_failure=UsageError("no"))
        found.release.manifest.name, found.recent_losses.return_value = "net", losses
        found.release.automatic_rollback = None
        found.traffic.configure_mock(failed_rollback="", failing=str, nan_output=str, drift=str)
        return found

    parts = Mock()
    parts.sensors.latest.return_value = r.Hardware(), r.Telemetry(conditions=(r.Condition(r.HOT, "cpu", "90 °C"),))
    parts.blobs.free_bytes.return_value = 0
    parts.following.faults.return_value = ["any words"]
    parts.router.statuses.return_value = []
    parts.router.damage.return_value = [restored("identity.json")]
    parts.router.all.return_value = [supervisor("failed"), supervisor("loading"), supervisor("serving", 2, fell=True)]
    health = assess(parts, ["any words"])
    of_models = {"accelerator_lost", "model_failed", "model_restarting", "workers_lost"}
    assert set(health.reason_codes) == {*of_models, "disk_low", "store_damaged", "port_closed", "following", "hot"}
    assert len(health.reasons) == 9 and set(health.reason_codes) <= set(REASONS)


@pytest.fixture
def served():
    with closing(
        scrape_server.serve_metrics(free_address(), lambda: samples_of(DeviceLabels("a"), Health("healthy", ())))
    ) as server:
        yield server.server_address


def get(address, path="/metrics", **headers):
    with closing(HTTPConnection(*address, timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def test_idle_and_confused_callers_do_not_keep_a_scrape_out(served):
    with ExitStack() as idle:
        for _ in range(scrape_server.MAX_CONNECTIONS):
            idle.enter_context(socket.create_connection(served))
        status, body = get(served, **{"Accept-Encoding": "gzip"})
    assert status == 200 and b'edgehaul_up{device="a"} 1.0' in gzip.decompress(body)
    assert get(served, "/other")[0] == 404
    assert get(served, Padding="x" * 20_000)[0] == 431
    assert get(served)[1] == gzip.decompress(body)
