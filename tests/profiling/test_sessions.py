"""Statistics, the store, comparisons and exports, on sessions made from seeded samples."""

import json
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from edgehaul import Progress
from edgehaul.cli import app, progress
from edgehaul.performance.profiling.comparison import LayerChange, compare
from edgehaul.performance.profiling.export.page import page_of
from edgehaul.performance.profiling.export.perfetto import trace_of
from edgehaul.performance.profiling.layers import Layer
from edgehaul.performance.profiling.session import Moment
from edgehaul.performance.profiling.statistics import paired_ratio, ratio_of
from edgehaul.performance.profiling.store import SessionStore
from edgehaul.performance.profiling.sweep import resized
from edgehaul.state.home import Home
from edgehaul_core.errors import NotFoundError, StorageError, UsageError, VersionMismatchError
from edgehaul_core.measurement import Batch, SensorSample
from edgehaul_core.telemetry import Condition, Telemetry
from support.sessions import session_of


@pytest.fixture
def store():
    return SessionStore(Home.from_environment())


def sessions(*arguments, expect=0, **options):
    done = CliRunner().invoke(app, ["sessions", *arguments], catch_exceptions=False, **options)
    assert done.exit_code == expect, done.output
    return done.stdout


def test_an_interval_holds_the_truth_although_neighbouring_samples_are_alike():
    random = np.random.default_rng(0)

    def run():
        return 1e6 * np.exp(np.convolve(random.normal(0, 0.01, 1100), np.ones(100), "valid"))

    ratios = [ratio_of(run(), run()) for _ in range(100)]
    assert sum(ratio.low <= 1 <= ratio.high for ratio in ratios) >= 95
    assert ratio_of(run(), 1.5 * run()).clearly_slower
    assert not ratio_of([1000], [2000]).clearly_slower


def test_interleaved_rounds_give_a_ratio_through_changing_load_and_stalls():
    random = np.random.default_rng(0)
    batches = [
        Batch(subject, number, (0,), (int(1e6 * load * factor * random.normal(1, 0.01) * random.choice(stalls)),))
        for stalls in [[1] * 9 + [20]]
        for number, load in enumerate(random.uniform(1, 4, 60))
        for subject, factor in enumerate((1, 0.9))
    ]
    ratio = paired_ratio(batches)
    assert 0.88 < ratio.low <= ratio.value <= ratio.high < 0.92
    assert ratio.clearly_faster and not paired_ratio(batches[:2]).clearly_faster
    with pytest.raises(UsageError):
        paired_ratio(batches[:1])


def test_throttling_between_two_readings_spoils_a_run_and_earlier_throttling_does_not():
    past = Telemetry(conditions=(Condition("throttled", "cpu", "it has been throttled", now=False),))
    assert session_of(sensors=[SensorSample(0, Telemetry()), SensorSample(1, past)]).points[0].spoiled
    assert not session_of(sensors=[SensorSample(0, past), SensorSample(1, past)]).points[0].flags


def test_other_shapes_repeat_the_samples_own_values():
    assert resized({"ids": np.array([[7, 8, 9]])}, {"ids": (2, 4)})["ids"].tolist() == [[7, 8, 9, 7]] * 2


def test_concurrent_writers_lose_nothing_and_the_oldest_are_forgotten(monkeypatch):
    home, session = Home.from_environment(), session_of()
    with monkeypatch.context() as patch, ThreadPoolExecutor(8) as threads:
        patch.setattr("edgehaul.performance.profiling.store.MAX_SESSIONS", 5)
        added = list(threads.map(lambda _: SessionStore(home).add(session), range(16)))
    monkeypatch.setattr("edgehaul.performance.profiling.store.MAX_BYTES", 1)
    store = SessionStore(home)
    assert sorted(int(one.id) for one in added) == list(range(1, 17))
    assert [one.id for one in store.recent()] == ["16", "15", "14", "13", "12"]
    last = store.get("last")
    assert last == replace(session, id="16")
    assert all(np.array_equal(value, vars(last.timings[0])[key]) for key, value in vars(session.timings[0]).items())
    with pytest.raises(NotFoundError):
        store.remove(["16", "1"])
    assert store.remove(["16"]) == ["16"] and store.add(session).id == "17" and len(store.recent()) == 1


def test_a_newer_or_damaged_store_is_named(store):
    home = Home.from_environment()
    path = home.root / "sessions" / "sessions.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(VersionMismatchError, match="schema 99"):
        SessionStore(home)
    path.write_bytes(b"no database" * 100)
    with pytest.raises(StorageError, match="delete the file"):
        store.recent()


def test_a_comparison_says_what_is_clear_and_which_layers_moved(store):
    for session in (session_of(), session_of(seed=1), session_of(12.0, seed=2)):
        store.add(session)
    assert "no clear difference" in sessions("compare", "1", "2", "--max-slowdown", "0")
    assert "faster" in sessions("compare", "3", "1", "--max-slowdown", "0")
    assert "conv1" in sessions("compare", "1", "3", "--max-slowdown", "30")
    found = json.loads(sessions("compare", "1", "last", "--max-slowdown", "10", "--json", expect=1))
    assert found["ratio"]["low"] < 1.2 < found["ratio"]["high"] and not found["ok"]
    assert found["layers"] == [{"op": "Conv", "source_nodes": ["conv1"], "baseline_ms": 5, "candidate_ms": 7}]


def test_a_quantized_layer_pairs_with_its_original_and_places_in_two_graphs_do_not():
    def traced(digest, *layers):
        traced = tuple(Layer("", op, ms, 0, "CPU", tuple(nodes.split())) for op, ms, nodes in layers)
        return replace(session_of(), digest=digest, layers=traced)

    original = traced("a", ("Conv", 9, "c1 bn relu"), ("Add", 1, "Add#3"), ("Add", 5, "Add#4"))
    tuned = traced("b", ("QLinearConv", 2, "dq c1 q"), ("Relu", 1, "relu"), ("Add", 5, "Add#3"), ("Add", 1, "Add#7"))
    (moved,) = compare(original, tuned).layers
    assert moved == LayerChange("QLinearConv", ("c1", "relu"), 9, 3)


def test_the_points_of_two_sweeps_pair_by_their_settings():
    def sweep(*parts):
        return replace(parts[0], **{key: sum((vars(p)[key] for p in parts), ()) for key in ("points", "timings")})

    one, two = session_of(20.0, label="threads 1"), session_of(label="threads 2")
    comparison = compare(sweep(one, two), sweep(two, one))
    assert [(point.label, point.ratio.value) for point in comparison.points] == [("threads 2", 1), ("threads 1", 1)]
    assert comparison.layers is None


def test_sessions_are_listed_shown_within_80_columns_and_removed(store):
    store.add(session_of(runs=1))
    store.add(session_of(node="/encoder/layer.0/attention" * 9, label="images=1x3x640x640, batch 16, threads 4"))
    assert "p50 needs 7, p90 needs 64, p99 needs 662" in sessions("show", "1")
    shown = sessions("show", "2")
    assert max(map(len, shown.splitlines())) <= 80 and "copy, compute    1.00 ms" in shown
    assert "conv1 v1 on conv1" in sessions("list", "--model", "conv1")
    assert "No session matches" in sessions("list", "--model", "conv")
    sessions("remove", "1", input="y\n")
    assert [one["session"] for one in json.loads(sessions("list", "--json"))["sessions"]] == ["2"]
    sessions("remove", "--all", "--yes")
    assert "No sessions" in sessions("list")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--runs 0", "--runs must be"),
        ("--duration nan", "--duration must be"),
        ("--rate 5 --clients 2", "exclude each other"),
        ("--threads 1,x", "whole numbers"),
        ("--batch 0", "at least 1"),
        ("--threads 1,2,3,4,5,6,7,8,9 --batch 1,2,3,4,5,6,7,8", "72 points"),
        ("--max-slowdown 5", "--against"),
    ],
)
def test_wrong_flags_are_refused_before_a_device_is_reached(flags, words):
    with pytest.raises(UsageError, match=words):
        CliRunner().invoke(app, ["profile", "net", "-d", "local", *flags.split()], catch_exceptions=False)


def test_a_page_that_cannot_be_written_is_refused_before_a_device_is_reached():
    with pytest.raises(NotFoundError, match="no folder absent"):
        CliRunner().invoke(app, ["profile", "net", "-d", "local", "--html", "absent/page.html"], catch_exceptions=False)


@pytest.mark.parametrize("runs", [1, 200])
def test_the_page_loads_nothing_and_shows_names_as_text(runs):
    name, tags, texts = '"><script src=x></script>', [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(page_of(session_of(runs=runs, node=name, label=name)))
    assert not {"script", "link", "img", "src", "href"} & set(tags) and tags.count("svg") == 2 and name in texts


@pytest.mark.parametrize(("ms", "runs"), [(0.004, 3), (10.0, 2000), (90_000.0, 7)])
def test_the_charts_hold_every_run_and_each_sensor_within_their_frames(ms, runs):
    session = session_of(ms, runs)
    moments = (Moment(0.0, 50.0, 1800.0), Moment(ms * runs / 1000, 84.0, 600.0))
    page = page_of(replace(session, points=(replace(session.points[0], sensors=moments),)))
    bars, heat, clock = map(ElementTree.fromstring, re.findall("<svg.*?</svg>", page))
    drawn = sum(int(title.text.split()[0]) for title in bars.findall(".//rect/title"))
    assert drawn + sum(map(int, re.findall(r"(\d+) slower, up to", page))) == runs
    assert "p50" in [text.text for text in bars.iter("text")]
    for svg, style, rises in ((heat, "heat", True), (clock, "clock", False)):
        heights = [float(y) for y in svg.find(f".//g[@class='{style}']/path").get("d").split()[2::3]]
        assert (heights[-1] < heights[0]) == rises
        assert 0 <= min(heights) < max(heights) <= float(svg.get("viewBox").split()[3])


def test_the_page_folds_away_all_but_the_slowest_layers_or_says_why_it_has_none():
    layers = tuple(Layer("", f"Op{ms}", ms, ms / 253, "CPU", ()) for ms in range(1, 23))
    shown, folded = page_of(replace(session_of(), layers=layers)).split("<summary>2 more</summary>")
    assert re.findall(r">Op(\d+)<", shown) == [str(ms) for ms in range(22, 2, -1)]
    assert re.findall(r">Op(\d+)<", folded) == ["2", "1"]
    assert "None: &lt;why&gt;" in page_of(replace(session_of(), layers=(), no_layers_reason="<why>"))


def test_only_a_page_loads_the_libraries_that_make_it():
    probe = "import sys, edgehaul.cli.commands.profile; print(*{'jinja2', 'leather'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True, timeout=120).split() == []


def test_a_trace_gives_concurrent_requests_tracks_on_which_they_do_not_overlap():
    spans = [event for event in trace_of(session_of(clients=4))["traceEvents"] if event["name"] == "inference"]
    tracks = [[span for span in spans if span["tid"] == tid] for tid in {span["tid"] for span in spans}]
    assert len(spans) == 200 and len(tracks) >= 4
    assert all(one["ts"] + one["dur"] <= later["ts"] + 1e-6 for track in tracks for one, later in pairwise(track))


def test_half_an_hour_of_progress_takes_few_lines_of_a_log(monkeypatch, capsys):
    with progress.showing_progress() as display, monkeypatch.context() as patch:
        for second in range(1800):
            patch.setattr(progress.time, "monotonic", lambda second=second: second)
            display.update("pi", Progress("timing", detail=f"{second} runs"))
    lines = capsys.readouterr().err.splitlines()
    assert lines[:2] == ["pi: timing: 0 runs", "pi: timing: 5 runs"] and len(lines) < 25
