"""What the pages and their JSON say, over HTTP."""

import html
import json
import re
import threading
import time
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from edgehaul.cli import app
from edgehaul.fleet.dashboard import details
from edgehaul.fleet.dashboard.deployments import DeploymentMarker, deployments_of
from edgehaul.fleet.dashboard.plots import plots
from edgehaul.fleet.monitoring.events import Event
from edgehaul.fleet.monitoring.history import Series
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.records import Rollout, Step
from edgehaul.performance.profiling.store import SessionStore
from edgehaul_core.live import AutomaticRollback, RequestError
from edgehaul_core.messages import Build
from support.dashboard import model, seen
from support.sessions import session_of

ODD = """<img src=x> "a' ?b#c%2F&é"""


@pytest.fixture
def fleet(show):
    return show(
        seen("cam-10", model(), groups=("line-a",), celsius=70.0),
        seen("cam-2", model(version=7, pushed_provider="CUDA 1.1"), groups=("line-a",), celsius=0.0),
        seen("hot", model(digest="b"), groups=("line-b",), celsius=90.0, reasons=("throttled",)),
        seen("lost", model("ocr", simulated=True), lost_s=300.0),
        DeviceSnapshot("new"),
    )


def test_the_fleet_is_worst_first_and_can_be_sorted_and_filtered(fleet):
    for query, names in {
        "": "lost hot new cam-2 cam-10",
        "sort=-temperature": "hot cam-10 cam-2 lost new",
        "sort=temperature": "cam-2 cam-10 hot lost new",
        "group=LINE-A&sort=-name": "cam-10 cam-2",
        "state=degraded": "hot",
        "q=Throttled+net": "hot",
        "q=simulated": "lost",
        "q=ocr&group=line-a": "",
    }.items():
        assert [row["name"] for row in fleet.api(f"/?{query}")["devices"]] == names.split()
        assert re.findall('<tr data-key="(.*?)"', fleet.page(f"/?{query}")) == names.split()
    assert fleet.api("/")["counts"] == {"unreachable": 1, "degraded": 1, "waiting": 1, "healthy": 2}
    assert 'device="hot"' in fleet.page("/metrics")


def test_what_is_stale_simulated_or_on_a_new_runtime_says_so_in_words(fleet):
    assert all(words in fleet.page("/?q=lost") for words in ("figures 5 min old", ">simulated<", "no route to host"))
    assert "last answered 5 min ago" in fleet.page("/devices/lost")
    assert "runtime changed" in fleet.page("/?q=cam-2") and "runtime changed" not in fleet.page("/?q=cam-10")
    assert "pushed under CUDA 1.1" in fleet.page("/devices/cam-2")
    assert "waiting" in fleet.page("/devices/new")


def test_without_builds_devices_are_compared_by_file_and_not_by_their_version_numbers(fleet):
    def differing():
        return [one["device"] for one in fleet.api("/models/net")["placements"] if one["drifted"]]

    assert differing() == ["hot"] and "1 device differs" in fleet.page("/models")
    del fleet.fleet[0]
    assert differing() == ["cam-2", "hot"] and "none is the most common" in fleet.page("/models/net")


def test_odd_text_stays_text_on_every_page_and_every_link_leads_somewhere(show):
    live = {"errors": (RequestError(ODD, 1.0),), "automatic_rollback": AutomaticRollback(2, 1, ODD, ODD, time.time())}
    net = model(ODD, last_failure=ODD, build=Build(ODD, ODD, (ODD,)), **live)
    shown = show(seen("cam", net, groups=(ODD,), reasons=(ODD,), board=ODD, celsius=1.0))
    shown.history.record(shown.fleet[0])
    for ms in (10, 12):
        SessionStore(shown.home).add(session_of(ms, node=ODD))
    steps = (Step("cam", error=ODD, notes=(ODD,)),)
    with RolloutStore(shown.home).conducting(
        "push", Rollout("r1", ODD, ODD, "a", ODD, 0.0, RolloutOptions(), steps=steps)
    ):
        assert shown.api("/rollouts/r1")["rollout"]["state"] == "running"
    assert "The same command finishes it" in shown.page("/rollouts/r1") and "None" not in shown.page("/rollouts/r1")
    assert shown.api("/compare?baseline=1&candidate=2")["points"][0]["verdict"] == "slower"
    waiting, pages = {"/", "/compare?baseline=1&candidate=2"}, {}
    while waiting:
        path = waiting.pop()
        pages[path] = shown.page(path)
        waiting |= set(map(html.unescape, re.findall('(?:href|src)="(/[^"]*)"', pages[path]))) - pages.keys()
    pages = {path: text for path, text in pages.items() if text.startswith("<!doctype")}
    assert len(pages) == 11
    for text in pages.values():
        assert "<img" not in text and "&lt;img src=x&gt;" in text
        assert not re.search(r' style="|(href|src)="(\w+:|//)', text)


def test_a_session_is_the_same_json_here_and_on_the_command_line(show):
    shown = show()
    for ms in (10, 12):
        SessionStore(shown.home).add(session_of(ms))
    for path, command, only_there in (
        ("/sessions", "list", {}),
        ("/sessions/2", "show 2", {}),
        ("/compare?baseline=1&candidate=2", "compare 1 2", {"ok": True}),
    ):
        done = CliRunner(env={"EDGEHAUL_HOME": str(shown.home.root)}).invoke(app, f"sessions {command} --json")
        assert shown.api(path) | only_there == json.loads(done.stdout) | {"origin": None, "warning": None}
    assert "<h1>Sessions</h1>" in shown.page("/sessions") and 'aria-current="page">Sessions' in shown.page(
        "/sessions/2"
    )


def test_what_only_lays_out_a_page_is_not_in_its_json(fleet):
    for path in ("/", "/devices/hot", "/rollouts"):
        assert not {"limit", "spans", "differing", "view"} & fleet.api(path).keys()


def test_an_empty_fleet_says_what_to_do_and_a_wrong_address_says_what_is_wrong(show):
    shown = show()
    assert all("<code>deploy " in shown.page(path) for path in ("/", "/models", "/rollouts", "/sessions"))
    for status, paths in {
        404: ("/nowhere", "/devices/x", "/models/x", "/rollouts/x", "/sessions/1"),
        400: ("/?sort=x", "/?build=x", "/?state=x", "/compare"),
    }.items():
        for path in paths:
            page, data = shown.ask(path), shown.ask(f"/api{path}")
            assert page.status == data.status == status and data.text.startswith('{"error": ')


def test_a_chart_breaks_at_a_gap_and_marks_pushes_and_rollbacks_once():
    now = time.time()
    history = SimpleNamespace(releases=[SimpleNamespace(version=2, pushed_unix_s=now - 50, automatic_rollback=None)])
    texts = {10: "v1 (a) replaced v2 (b)", 48: "v2 (b) replaced v1 (a)"}
    events = [Event(now - ago, "cam", "version", ODD, f"{ODD} {text}") for ago, text in texts.items()]
    marks = deployments_of([], {ODD: history}, events)
    assert marks == [DeploymentMarker(now - 50, f"{ODD} v2"), DeploymentMarker(now - 10, f"{ODD} back to v1")]
    hot = Series("temperature_c", "cpu/0", (now - 60, now - 40, now - 20), (50.0, None, 40.0))
    (plot,) = plots(
        [hot, replace(hot, source="cpu/1", values=(45.0, None, 61.0))], {("temperature_c", "cpu/1"): 41.0}, marks, now
    )
    svg = ElementTree.fromstring(plot.svg)
    assert (plot.title, plot.words) == ("cpu temperature", "last 41.0 °C, highest 61.0 °C")
    assert len(list(svg.iter("path"))) == 2
    assert {title.text for title in svg.iter("title")} == {mark.label for mark in marks}
    disks = [Series("disk_used_bytes", "disk", (now,), (size_bytes,)) for size_bytes in (4.1e6, 4.1e9)]
    assert [plot.words for disk in disks for plot in plots([disk], {}, [], now)] == [
        "highest 4.10 MB",
        "highest 4.10 GB",
    ]


def test_a_release_is_marked_each_time_it_serves_and_never_after_the_host_saw_it():
    texts = ("v2 (b) replaced v1 (a)", "v1 (a) replaced v2 (b)", "v2 (b) replaced v1 (a)", "v2 (b) was removed")
    events = [Event(100.0 * turn, "cam", "version", "net", f"net {text}") for turn, text in enumerate(texts, 1)]
    clock_ahead = model(version=2, pushed_unix_s=150.0)
    marks = [(one.unix_s, one.label) for one in deployments_of([clock_ahead], {}, events)]
    assert marks == [(100, "net v2"), (200, "net back to v1"), (300, "net v2"), (400, "net removed")]


def test_a_device_that_hangs_holds_no_page_and_is_asked_once(monkeypatch):
    monkeypatch.setattr(details, "_WAIT_S", 0.01)
    thawed, asked = threading.Event(), []

    def frozen(name):
        asked.append(name)
        thawed.wait()

    reader = details.DetailReader(frozen)
    assert [reader.read("cam", []).read_unix_s for _ in range(3)] == [None] * 3
    thawed.set()
    assert len(asked) <= 1


def test_a_large_fleet_comes_in_pages_and_is_counted_whole(show):
    shown = show(*(seen(f"cam-{number}", model()) for number in range(201)))
    for path, key in (("/", "devices"), ("/models/net", "placements")):
        assert [len(shown.api(f"{path}?page={page}")[key]) for page in (1, 2, 9)] == [200, 1, 1]
        assert "cam-200" in shown.page(f"{path}?page=2") and 'page=2">Next' in shown.page(path)
    assert shown.api("/?page=2")["counts"]["healthy"] == 201 and shown.ask("/?page=0").status == 400
