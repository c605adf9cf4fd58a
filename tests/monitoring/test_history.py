import sqlite3
from contextlib import ExitStack, closing

import pytest

from edgehaul.fleet.monitoring import history as module
from edgehaul.fleet.monitoring.history import FleetHistory
from edgehaul.state.home import Home
from edgehaul_core.errors import StorageError, VersionMismatchError
from edgehaul_core.live import AutomaticRollback
from support.snapshots import TRAFFIC, lost, model, seen

START = 7200.0 * 250_000


class Clock:
    now = START

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def opened(clock):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(FleetHistory(Home.from_environment(), clock))


def texts(events):
    return [event.text for event in events]


def values(history, kind="temperature_c", since=START):
    return next(series.values for series in history.series("a", since) if series.kind == kind)


def test_series_keep_the_worst_of_a_step_and_show_gaps_after_a_restart(opened, clock):
    history = opened()
    busy = seen(models=[model(traffic=TRAFFIC)], temperature=60)
    hot = seen(models=[model()], temperature=90)
    for second, snapshot in [(0, hot), (2, busy), (10, lost()), (20, busy), (30, busy), (500, busy)]:
        clock.now = START + second
        history.record(snapshot)
    history.close()
    again = opened()
    assert values(again) == (90, None, 60, 60, None, 60)
    latest = {s.kind: s.values for s in again.series("a", START + 500) if s.source == "model/net"}
    assert latest == {"rate_hz": (12.5,), "p50_ms": (4.1,), "p99_ms": (48,), "failures": (2,)}
    assert values(again, since=0) == values(again) and again.series("b", 0) == []


def test_rows_are_bounded_and_a_device_that_left_is_forgotten(opened, clock, monkeypatch):
    monkeypatch.setattr(module, "RINGS", {10: 6, 60: 5})
    monkeypatch.setattr(module, "MAX_EVENTS", 3)
    monkeypatch.setattr(module, "MAX_ROWS_PER_STEP", 2)
    monkeypatch.setattr(module, "_PRUNE_EVERY_S", 100)
    history = opened()
    history.record(seen("gone"))
    for step in range(60):
        clock.now = START + 10 * step
        history.record(seen(models=[model(version=step)], temperature=step))
    assert values(history, since=clock.now - 30) == (56, 57, 58, 59)
    assert values(history, since=0) == (30, 35, 36, 41, 42, 47, 48, 53, 54, 59)
    assert len(history.events()) == 3
    with closing(sqlite3.connect(history.path)) as db:
        assert db.execute("SELECT device, count(*) FROM samples GROUP BY device").fetchall() == [("a", 16)]


def test_a_change_is_stored_once_among_dashboards_and_restarts(opened):
    first, second = opened(), opened()
    assert first.record(seen()) == []
    assert texts(first.record(lost())) == texts(second.record(lost())) == ["unreachable: no answer"]
    assert first.record(lost()) == second.record(lost()) == opened().record(lost()) == []
    assert len(first.events("a")) == 1 and first.events("b") == []


def test_a_flapping_device_is_held_back_and_its_last_state_is_told(opened, clock):
    history = opened()
    for step in range(41):
        clock.now += 5
        history.record(seen() if step % 2 else lost())
    assert len(history.events()) == 4 and "keeps changing" in history.events()[0].text
    clock.now += 600
    assert texts(history.record(lost())) == ["unreachable: no answer"]


def test_deployments_are_events_but_an_outage_removes_no_model(opened):
    history = opened()
    for snapshot in (seen(models=[model()]), lost(), seen(models=[model(version=2, provider="other")]), seen()):
        history.record(snapshot)
    assert [(event.kind, event.text) for event in history.events() if event.model == "net"] == [
        ("version", "net v2 (abababababab) was removed"),
        ("version", "net v2 (abababababab) replaced v1 (abababababab)"),
    ]


def test_an_automatic_rollback_is_one_event_even_if_no_poll_saw_the_failed_release(opened):
    history = opened()
    history.record(seen(models=[model()]))
    for version in (2, 3):
        back = seen(models=[model(automatic_rollback=AutomaticRollback(version, 1, "id", "it crashed", version / 2))])
        assert texts(history.record(back)) == [
            f"net v1 (abababababab) serves again, as the device rolled back from version {version} to 1: it crashed"
        ]
        assert opened().record(back) == []


@pytest.mark.field_report("dusty-nv/jetson-inference#426")
def test_a_runtime_that_changes_under_a_model_is_an_event(opened):
    history = opened()
    history.record(seen(models=[model()], versions={"l4t": "35"}))
    upgraded = seen(models=[model(provider="TensorRT 10", pushed_provider="TensorRT 8")], versions={"l4t": "36"})
    assert texts(history.record(upgraded)) == [
        "net ran on TensorRT 8, and now runs on TensorRT 10",
        "l4t went from 35 to 36",
    ]
    assert history.record(seen(models=[model(state="loading")])) == history.record(upgraded) == []


def test_a_newer_or_damaged_file_is_refused_by_name(opened):
    with opened() as history, closing(sqlite3.connect(history.path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(VersionMismatchError, match="schema 99"):
        opened()
    history.path.write_text("not a database" * 100)
    with pytest.raises(StorageError, match=r"history\.sqlite"):
        opened()
