"""The fleet read back from a real Prometheus, which holds the series that agents would have written."""

import base64
import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import requests

from edgehaul.cli import terminal
from edgehaul.cli.views import watching
from edgehaul.fleet.dashboard import server
from edgehaul.fleet.dashboard.access import Access
from edgehaul.fleet.monitoring.monitor import Monitor
from edgehaul.fleet.monitoring.prometheus import api, source
from edgehaul.fleet.monitoring.prometheus.api import Api
from edgehaul.fleet.monitoring.prometheus.source import PrometheusSource
from edgehaul.state.home import Home
from edgehaul_agent.metrics.encoding import STALE, bits_of, write_request
from edgehaul_core.errors import EdgehaulError, NotFoundError, UnreachableError, UsageError
from edgehaul_core.http_client import HttpClient
from edgehaul_core.messages import Following, Health, Traffic
from edgehaul_core.metrics.device import DeviceLabels, samples_of
from edgehaul_core.telemetry import Condition, Hardware, Reading, Telemetry
from support.board import deploy, deploy_json, wait_until
from support.prometheus import Prometheus, free_address
from support.snapshots import model

ODD = 'a.*"} or up{b="\\ <img src=x> [red]\x1b[2J é/|'
TAG = "oci://registry.example/net:stable"
HOT = Condition("hot", "cpu", "cpu is at its limit")
SECRET = "s3cret-word"


def health(*models, celsius=50.0, conditions=()):
    telemetry = Telemetry((Reading("temperature_c", "cpu", celsius), Reading("load_percent", "gpu", 80)), conditions)
    hardware, reasons = Hardware("aarch64", "Pi 5", versions={"ort": "1.22"}), tuple(one.text for one in conditions)
    following = (Following(TAG, "current", model="net", last_contact_unix_s=1000.0),)
    state = "degraded" if reasons else "healthy"
    return Health(
        state, reasons, models, 20 * 10**9, None, hardware, telemetry, following, tuple(c.kind for c in conditions)
    )


def busy(seconds):
    """Ten requests a second, which take 2.5 to 5 ms, and one failure in all."""
    return Traffic(10 * seconds, int(seconds > 200), 0, 0.04 * seconds, (0, 0, 10 * seconds, *[0] * 11))


def write(prometheus, ago_s, subject, report, *, ended=False):
    unix_ms, points = round((time.time() - ago_s) * 1000), defaultdict(list)
    for sample in samples_of(subject, report):
        labels = {"__name__": sample.name, "job": "edgehaul", **sample.labels}
        series = tuple(sorted(pair for pair in labels.items() if pair[1]))
        points[series].append((unix_ms, STALE if ended else bits_of(sample.value)))
    requests.post(prometheus.write_url, write_request(points), timeout=30).raise_for_status()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as prometheus:
        # Oldest first, as Prometheus refuses what is an hour behind its newest sample.
        for ago_s, version in ((9000, 2), (7200, 1)):
            write(prometheus, ago_s, DeviceLabels("long-gone", ("b",)), health(model(version=version)))
        for ago_s, version, ended in ((120, 4, False), (100, 3, False), (80, 3, True)):
            write(prometheus, ago_s, DeviceLabels("stopped", ("b",)), health(model(version=version)), ended=ended)
        write(prometheus, 200, DeviceLabels("silent", ("b",)), health(model(), celsius=61.0))
        for ago_s in range(300, 0, -30):
            net = model(traffic=busy(400 - ago_s), input_drift=0.25)
            write(prometheus, ago_s, DeviceLabels("cam", ("a",), "id", "1.0"), health(net))
        write(prometheus, 20, DeviceLabels("moved", ("a",)), health(model(version=2), model("gone"), conditions=(HOT,)))
        write(prometheus, 10, DeviceLabels("moved", ("c",)), health(model(version=1, traffic=busy(1))))
        write(prometheus, 1, DeviceLabels(ODD, (ODD,)), health(model(ODD), conditions=(HOT,)))
        for device_id, ago_s in (("replaced", 100), ("twin-1", 3), ("twin-2", 2)):
            write(prometheus, ago_s, DeviceLabels("twins", ("d",), device_id), health())
        write(prometheus, 1, DeviceLabels("never"), Health("unreachable", ()))
        yield prometheus


def read(prometheus, *chosen, **options):
    reported = PrometheusSource(Api(prometheus.url), *chosen, **options)
    reported.refresh()
    return {snapshot.name: snapshot for snapshot in reported.snapshots()}


def test_a_status_comes_back_as_it_was_sent_with_rates_from_the_counters(running):
    cam = read(running, ["CAM"])["cam"]
    status, sent = cam.answer, health(model())
    assert (status.state, cam.groups, status.agent.version, status.agent.pid) == ("healthy", ("a",), "1.0", None)
    assert (status.hardware, status.following, status.disk_free_bytes) == (sent.hardware, sent.following, 20 * 10**9)
    assert set(status.telemetry.readings) == set(sent.telemetry.readings) and status.memory_available_bytes is None
    (net,) = status.models
    assert replace(net, traffic=None) == model(input_drift=0.25) and net.traffic.requests == 3700
    assert net.traffic.rate_hz == pytest.approx(10, rel=0.25) and net.traffic.recent_failures == 1
    assert (net.traffic.p50_ms, net.traffic.p99_ms) == pytest.approx((3.75, 4.975))
    assert 30 <= cam.age_s < 180 and not cam.is_stale(15)


def test_only_the_latest_report_counts_and_one_sample_gives_no_rate(running):
    moved = read(running, [], ["c"])["moved"]
    assert (moved.answer.models, moved.answer.reasons, moved.answer.telemetry.conditions) == ((model(),), (), ())
    assert list(read(running, [], ["a"])) == ["cam"]
    assert set(read(running, ["cam"], ["C"])) == {"cam", "moved"}


def test_a_device_that_stopped_reporting_is_unreachable_with_what_it_last_ran(running):
    fleet = read(running)
    for name, version, least_s in (("long-gone", 1, 7200), ("stopped", 3, 100), ("silent", 1, 200)):
        seen = fleet[name]
        assert (seen.state, seen.groups, seen.last_good.models) == ("unreachable", ("b",), (model(version=version),))
        assert least_s <= seen.age_s < least_s * 1.1 + 90 and "not reported since 20" in seen.status.reasons[0]
    assert fleet["silent"].last_good.telemetry.value("temperature_c", "cpu") == 61
    assert fleet["stopped"].last_good.telemetry is None
    assert (fleet["never"].state, fleet["never"].last_good, fleet["never"].age_s) == ("unreachable", None, None)
    assert read(running, ["cam"], lost_after_s=20)["cam"].state == "unreachable"


def test_a_refresh_takes_few_requests_and_searches_the_past_once_and_in_portions(running, monkeypatch):
    asked, fetch = [], HttpClient.fetch
    monkeypatch.setattr(HttpClient, "fetch", lambda *words, **more: asked.append(words) or fetch(*words, **more))
    monkeypatch.setattr(source, "MAX_LOOKED_UP", 2)
    reported, counts = PrometheusSource(Api(running.url)), []
    for _ in range(3):
        reported.refresh()
        counts.append((len(asked), sum(seen.last_good is None for seen in reported.snapshots())))
    assert counts == [(4, 2), (8, 1), (11, 1)]


def refreshed(reported):
    reported.refresh()
    return {seen.name: seen for seen in reported.snapshots()}


def test_a_failed_search_of_the_past_keeps_the_present_and_is_not_repeated_at_once(running, monkeypatch, caplog):
    monkeypatch.setattr(source.queries, "past_facts", lambda matcher: "not PromQL")
    reported = PrometheusSource(Api(running.url))
    for _ in range(2):
        fleet = refreshed(reported)
        assert (fleet["moved"].state, fleet["long-gone"].status.reasons) == ("healthy", ("it has stopped reporting",))
    assert caplog.text.count("past of silent devices") == 1


def test_devices_get_time_to_write_again_after_an_outage(running, monkeypatch):
    reported, told, clock = PrometheusSource(Api(running.url), ["cam", "moved", "stopped"]), [], time.monotonic

    def after_an_outage():
        with monkeypatch.context() as patch, pytest.raises(EdgehaulError):
            patch.setattr(api, "MAX_ANSWER_BYTES", 1)
            reported.refresh()
        told.clear()
        return {name: seen.state for name, seen in refreshed(reported).items()}

    reported.start(15, lambda seen: told.append(seen.name))
    assert refreshed(reported)["cam"].state == "healthy"
    facts = source.queries.facts
    monkeypatch.setattr(source.queries, "facts", lambda matcher: facts(f'{matcher}, device!="cam"'))
    assert after_an_outage() == {"cam": "waiting", "moved": "healthy", "stopped": "unreachable"} and "cam" not in told
    later = SimpleNamespace(time=time.time, monotonic=lambda: clock() + source.LONGEST_SILENCE_S)
    monkeypatch.setattr(source, "time", later)
    assert after_an_outage()["cam"] == "unreachable" and "cam" in told


def test_a_name_with_several_live_devices_is_degraded(running):
    twins = read(running, ["twins"], lost_after_s=read(running, ["twins"])["twins"].age_s + 50)["twins"].status
    assert (twins.state, twins.reason_codes) == ("degraded", ("name_shared",))
    assert "2 devices report under this name, such as twin-1, twin-2;" in twins.reasons[0]


def test_a_group_that_empties_does_not_fail_later_refreshes(running, monkeypatch):
    reported, roster = PrometheusSource(Api(running.url), [], ["a", "d"]), source.queries.roster
    assert set(refreshed(reported)) == {"cam", "twins"}
    monkeypatch.setattr(source.queries, "roster", lambda devices, groups: roster(devices, ["a"]))
    assert set(refreshed(reported)) == {"cam"}


def test_names_are_taken_literally(running):
    assert list(read(running, [ODD])) == list(read(running, [], [ODD])) == [ODD]
    for chosen in (([".*"], []), (["c.m"], []), ([], ["a|b"]), (["cam", "\udcff\n"], [])):
        with pytest.raises(NotFoundError, match="has no device"):
            read(running, *chosen)


def test_too_many_devices_or_bytes_are_an_error_and_no_partial_fleet(running, monkeypatch):
    monkeypatch.setattr(source, "MAX_DEVICES", 2)
    with pytest.raises(EdgehaulError, match=r"has 8 such devices.*--group"):
        read(running)
    monkeypatch.setattr(api, "MAX_ANSWER_BYTES", 1000)
    with pytest.raises(EdgehaulError, match="answers with more than"):
        read(running, ["cam"])


def test_status_shows_the_fleet_with_no_device_file_and_starts_no_agent(running, home):
    text = deploy("status", "--prometheus", running.url, expect=3).stdout
    assert "\x1b" not in text and "[red]" in text and "a part is too hot" in text
    assert f"net follows {TAG} (current)" in text and "its figures are 2 h old" in text
    (entry,) = deploy_json("status", "--prometheus", running.url, "-d", "stopped", expect=3)["devices"]
    assert (entry["ok"], entry["state"], entry["last_known"]["models"][0]["version"]) == (False, "unreachable", 3)
    assert "leaves no" in deploy("status", "--prometheus", running.url, "-g", "c", "--exclude=Moved", expect=1).stderr
    assert "Did you mean 'moved'" in deploy("status", "--prometheus", running.url, "--exclude", "move", expect=1).stderr
    (entry,) = deploy_json("status", "--prometheus", running.url, "-g", "c")["devices"]
    assert (entry["device"], entry["following"][0]["address"]) == ("moved", TAG)
    assert entry["following"][0]["interval_s"] is None
    assert not list(home.glob("agents/*"))


def test_the_dashboard_shows_the_fleet_and_says_so_when_prometheus_is_gone(running):
    with server.dashboard(
        Home.from_environment(), PrometheusSource(Api(running.url)), 0.3, access=Access(), port=0
    ) as url:

        def page(path=""):
            return requests.get(url + path, timeout=60)

        wait_until(lambda: page("api/").json()["warning"] is None)
        assert page("api/").json()["counts"] == {"unreachable": 4, "degraded": 2, "healthy": 2}
        odd = page(f"devices/{requests.utils.quote(ODD, safe='')}")
        assert odd.ok and all("<img" not in text and "&lt;img" in text for text in (page().text, odd.text))
        assert all(words in page("devices/cam").text for words in ("net latency", "cpu temperature", TAG, "no logs"))
        charts = {(one["kind"], one["source"]): one["values"] for one in page("api/devices/cam").json()["series"]}
        assert charts["input_drift", "model/net"][-1] == 0.25 and "net input drift" in page("devices/cam").text
        assert "only the file is compared" in page("models").text
        assert charts["load_percent", "gpu"][-1] == 80 and page("metrics").status_code == 404

        running.stop()
        try:
            wait_until(lambda: page("api/").json()["warning"])
            assert page("api/").json()["counts"] == {"unreachable": 0, "degraded": 0, "waiting": 8, "healthy": 0}
            assert all("does not answer" in page(path).text for path in ("", "models", "devices/cam"))
        finally:
            running.start()
        wait_until(lambda: page("api/").json()["counts"]["healthy"])


def test_a_dead_prometheus_is_one_error_which_hides_the_password():
    done = deploy("status", "--prometheus", f"http://me:{SECRET}@{free_address()}", "--json", expect=3)
    assert "Connection refused" in json.loads(done.stdout)["error"] and done.stderr.count("error:") == 1
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.parametrize("as_json", [False, True])
def test_watching_a_dead_prometheus_shows_the_error_and_no_empty_fleet(monkeypatch, as_json):
    shown = []

    def show(frame, **_):
        shown.append(str(frame))
        raise KeyboardInterrupt

    monkeypatch.setattr(terminal, "print_json" if as_json else "show", show)
    with (
        Monitor(PrometheusSource(Api(f"http://{free_address()}")), interval_s=60) as monitor,
        suppress(KeyboardInterrupt),
    ):
        monitor.wait_for_first_round()
        watching.watch(monitor, as_json)
    assert "does not answer" in shown[0] and "0 devices" not in shown[0]


@contextmanager
def answering(status, body=b"", *, hangs=False):
    """What may stand in front of Prometheus. Gives its address, and the Authorization header of each request."""
    offered, released = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            offered.append(self.headers["Authorization"])
            if hangs:
                released.wait()
                return
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{proxy.server_port}", offered
        finally:
            released.set()
            proxy.shutdown()


def test_a_password_or_a_token_is_sent_and_never_shown(tmp_path, monkeypatch):
    (tmp_path / "token").write_text(f"{SECRET}-file\n")
    with answering(401, SECRET.encode()) as (address, offered):
        runs = [deploy("status", "--prometheus", f"http://me:{SECRET}%2F@{address}", expect=1)]
        monkeypatch.setenv("EDGEHAUL_PROMETHEUS_TOKEN", SECRET)
        for more in ((), ("--prometheus-token-file", tmp_path / "token")):
            runs.append(deploy("status", "--prometheus", f"http://{address}", *more, expect=1))
    basic = base64.b64encode(f"me:{SECRET}/".encode()).decode()
    assert offered == [f"Basic {basic}", f"Bearer {SECRET}", f"Bearer {SECRET}-file"]
    assert all("refuses access" in done.stderr and SECRET not in done.stdout + done.stderr for done in runs)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((302,), "redirects are not"),
        ((200, b"<html>"), "not as its API"),
        ((200, b"[]"), "not as its"),
        ((503,), "503"),
    ],
)
def test_what_is_not_prometheus_is_an_error(answer, words):
    with answering(*answer) as (address, offered), pytest.raises(EdgehaulError, match=words):
        PrometheusSource(Api(f"http://{address}")).refresh()
    assert len(offered) == 1


def test_a_prometheus_that_hangs_meets_a_deadline():
    with answering(200, hangs=True) as (address, _), pytest.raises(UnreachableError, match="timed out"):
        PrometheusSource(Api(f"http://{address}", timeout_s=0.05)).refresh()


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("localhost:9090", None),
        (f"http://me:{SECRET}/@localhost", None),
        (f"http://me:1/{SECRET}@localhost", None),
        (f"http://localhost/?key={SECRET}", None),
        (f"http://me:{SECRET}@localhost", SECRET),
        ("http://localhost", f"{SECRET}\nHost: x"),
    ],
)
def test_an_unusable_url_or_token_is_refused_unquoted(url, token):
    with pytest.raises(UsageError) as refusal:
        Api(url, token)
    assert SECRET not in str(refusal.value)
