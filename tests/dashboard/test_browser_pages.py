"""What the pages say in headless Chromium, and how they update, for fleets and records that the test supplies."""

import re
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from edgehaul.fleet.monitoring.history import FleetHistory
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.records import Rollout, Step
from edgehaul.performance.profiling.store import SessionStore
from edgehaul_core.messages import Build, Traffic
from support.dashboard import built, model, seen
from support.sessions import session_of

LONG = "assembly_line_north_hall_b_second_floor_inspection_cameras"
CUT_OFF = """() => [...document.querySelectorAll("html, .wide")]
    .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText.slice(0, 60))"""


def update(page):
    """Make the live update that is next due, and wait for its end."""
    page.evaluate("refresh()")


def add_rollout(shown, *steps, file="net.onnx"):
    rollout = Rollout("r1", "gone", file, "a" * 64, "me", 0.0, RolloutOptions(), steps=steps)
    with (store := RolloutStore(shown.home)).conducting("push", rollout):
        store.record(replace(rollout, state="stopped", ended_unix_s=9.0, reason="it was abandoned"))


def big_session(ms, *settings):
    session = session_of(ms, label="threads 4, batch 16")
    nodes = tuple(f"/backbone/{LONG}/block.{number}/Conv" for number in range(150))
    layers = (replace(session.layers[0], op=f"Fused{LONG}", source_nodes=nodes), session.layers[1])
    return replace(session, layers=layers, build=Build(str(settings), "net.onnx", settings))


def test_the_all_clear_needs_every_device_and_every_build(show, page):
    shown = show(seen("a", built()), seen("b", built(version=7)))
    page.goto(f"{shown.url}models")
    verdict = page.locator("tr[data-key=net] td").last
    expect(verdict).to_have_text("Every device that has it runs the same build.")
    for third, words in (
        (DeviceSnapshot("c"), "What 1 device runs now is unknown."),
        (seen("c", built(), lost_s=60.0), "What 1 device runs now is unknown."),
        (seen("c", model()), "For 1 device, only the file is compared, as the settings are not reported."),
    ):
        shown.fleet[2:] = [third]
        update(page)
        expect(verdict).to_have_text(f"No difference is known. {words}")


def test_a_search_matches_what_is_shown_and_devices_that_differ_can_be_filtered(show, page):
    cameras = [seen(f"camera-{number}", built(digest="1")) for number in (1, 2, 10)]
    page.goto(show(*cameras, seen("gate", built("quantize dynamic", digest="1"))).url)
    names = page.locator("#devices td.name a")
    for words, found in (("camera 1", ["camera-1"]), ("111", []), ("11111111 gate", ["gate"])):
        page.get_by_role("searchbox").fill(words)
        expect(names).to_have_text(found)
    page.get_by_role("searchbox").fill("")
    expect(names).to_have_count(4)
    page.get_by_label("Build").select_option(label="differs from the rest")
    expect(names).to_have_text(["gate"])
    expect(page.locator("main")).not_to_contain_text("drift")


def test_sorting_just_after_typing_keeps_the_search_on_a_slow_link(show, page):
    page.goto(show(seen("cam-1"), seen("cam-2"), seen("gate")).url)
    page.route(lambda url: "q=cam" in url and "sort=name" not in url, lambda never_answered: None)
    page.get_by_role("searchbox").fill("cam")
    page.get_by_role("link", name="Device", exact=True).click()
    expect(page.locator("th[aria-sort]")).to_contain_text("Device")
    expect(page.locator("#devices td.name a")).to_have_text(["cam-1", "cam-2"])
    expect(page.get_by_role("searchbox")).to_have_value("cam")
    page.unroute_all(behavior="ignoreErrors")


def test_an_update_waits_while_text_is_selected_and_keeps_a_group_that_has_emptied(show, page):
    shown = show(seen("cam", groups=("line",), reasons=("41 requests failed",)))
    page.goto(f"{shown.url}?group=line")
    page.get_by_text("41 requests failed").select_text()
    shown.fleet[0] = seen("cam", reasons=("42 requests failed",))
    update(page)
    expect(page.locator("#paused")).to_contain_text("while text is selected")
    assert page.evaluate("getSelection().toString()").strip() == "41 requests failed"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator(".empty")).to_contain_text("No device matches")
    expect(page.locator("#paused")).to_be_empty()
    expect(page.get_by_label("Group")).to_have_value("line")


def test_sessions_that_arrive_leave_or_are_damaged_change_no_choice(show, page):
    store = SessionStore((shown := show()).home)
    for session in (session_of(10), session_of(11), big_session(12, "quantize dynamic")):
        store.add(session)
    page.goto(f"{shown.url}sessions")
    baseline, candidate = page.get_by_label("Baseline"), page.get_by_label("Candidate")
    labels = [text.partition(": ")[2] for text in baseline.locator("option").all_inner_texts()]
    assert len(set(labels)) == 3 and "quantize dynamic" in labels[0]
    baseline.select_option("1")
    for _ in range(4):
        store.add(session_of(13))
    with closing(sqlite3.connect(shown.home.root / "sessions/sessions.sqlite")) as db, db:
        db.execute("UPDATE sessions SET record = '{' WHERE id = 4")
        db.execute("UPDATE sessions SET record = CAST(x'ff' AS TEXT) WHERE id = 5")
        db.execute("UPDATE sessions SET record = json_set(record, '$.points', json('[]')) WHERE id = 6")
    store.remove(["1"])
    update(page)
    expect(page.locator("tbody td.name")).to_have_text(["Session 7", "Session 3", "Session 2"])
    expect(page.locator(".warning")).to_contain_text([f"session {number} is damaged" for number in (6, 5, 4)])
    assert (baseline.input_value(), candidate.input_value()) == ("1", "3")
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url("**/compare?baseline=1&candidate=3")


def test_a_comparison_is_one_sentence_with_short_lists_and_its_terms(show, page):
    store = SessionStore((shown := show()).home)
    store.add(big_session(10))
    store.add(big_session(12, "quantize dynamic"))
    page.goto(f"{shown.url}compare?baseline=1&candidate=2")
    expect(page.locator(".verdict")).to_contain_text("is slower, and takes 20.0% more time than the baseline")
    expect(page.locator(".warning")).to_have_text("the build differs: default settings, then quantize dynamic")
    expect(page.locator("#terms dt")).to_contain_text(["p50", "ratio", "95% interval", "source nodes"])
    layer = page.locator("tr", has_text="147 more")
    assert layer.bounding_box()["height"] < 200
    layer.get_by_text("147 more").click()
    update(page)
    expect(layer.locator("details")).to_have_attribute("open", "")


@pytest.mark.parametrize("span", ["1h", "7d"])
def test_a_chart_marks_the_first_rollback_rises_after_its_cause_and_gives_the_last_reading(show, page, span):
    def serving(version, p50_ms, pushed_unix_s):
        traffic = Traffic(p50_ms=p50_ms)
        return seen("cam", model(version=version, traffic=traffic, pushed_unix_s=pushed_unix_s, input_drift=1.5))

    now = time.time()
    polls = [(now - 3 * 86_400, serving(2, 29.0, 0.0))]
    polls += [(now - ago_s, serving(2, 29.0, 0.0)) for ago_s in range(3000, 1500, -100)]
    polls += [(now - ago_s, serving(1, 404.0 if ago_s > 100 else 29.0, -1.0)) for ago_s in range(1500, 0, -100)]
    shown = show(polls[-1][1])
    with FleetHistory(shown.home, iter(unix_s for unix_s, _ in polls).__next__) as history:
        for _, snapshot in polls:
            history.record(snapshot)
    page.goto(f"{shown.url}devices/cam?span={span}")
    chart = page.locator("figure", has_text="net latency")
    expect(chart.locator("figcaption")).to_contain_text("last 29.0 ms, highest 404 ms")
    expect(chart.locator(".mark title")).to_have_text(["net back to v1"])
    drawn = " ".join(path.get_attribute("d") for path in chart.locator("path").all())
    numbers, mark_x = list(map(float, re.findall(r"[\d.]+", drawn))), chart.locator(".mark line").get_attribute("x1")
    points = list(zip(numbers[::2], numbers[1::2], strict=True))
    rise = next(place for place, (_, y) in enumerate(points) if y != points[0][1])
    assert points[rise - 1][0] == points[rise][0] == float(mark_x)
    expect(page.locator("figcaption", has_text="net input drift")).to_contain_text("last 1.50")
    expect(page.locator(".card")).to_contain_text("far from the release's real samples")


def test_an_ended_rollout_says_what_became_of_each_device(show, page):
    shown, check = show(seen("soaked")), "the check failed on the device, with real samples"
    add_rollout(
        shown,
        Step("soaked", "canary", "soaking", True, 1, version=2, check="passed"),
        Step("first", "canary", "returned", version=1, check="passed"),
        Step("crashed", "batch 1", "returned", previous_version=3, version=4, check="passed", error="the soak failed"),
        Step("wrong", "batch 1", "failed", previous_version=3, error=check),
        Step("later", previous_version=5),
    )
    page.goto(f"{shown.url}rollouts/r1")
    rows = [" ".join(text.split()) for text in page.locator("tbody tr").all_inner_texts()]
    assert rows == [
        "crashed batch 1 ✕ failed the soak failed back on v3, from v4 ● passed",
        f"wrong batch 1 ✕ failed {check} stayed on v3 ✕ failed",
        "soaked canary ▲ soak not finished v1 → v2 ● passed",
        "first canary ▲ returned v1 was removed again ● passed",
        "later preflight ○ not started stayed on v5 –",  # noqa: RUF001
    ]
    expect(page.locator("tr.failed")).to_have_count(2)
    expect(page.locator("main :is(dl, table) a")).to_have_text(["soaked"])
    page.goto(f"{shown.url}rollouts")
    expect(page.locator("tbody")).to_contain_text("2 failed, 1 not started, 1 returned, 1 soak not finished")


def test_nothing_is_cut_off_at_any_width_and_empty_columns_go(show, page):
    busy = built("quantize dynamic", traffic=Traffic(rate_hz=1200.0, recent_failures=12345, p50_ms=9.0, p99_ms=1475.0))
    shown = show(seen(LONG, replace(busy, name=LONG), busy, groups=(LONG,), reasons=(LONG,), celsius=100.0))
    shown.fleet.append(seen("lost", busy, lost_s=600.0))
    for ms in (1000, 1200):
        SessionStore(shown.home).add(replace(big_session(ms), device=LONG))
    add_rollout(shown, Step(LONG, "canary", "failed", error=f"the check failed: {LONG}"), file=LONG)
    pages = ("models", "models/net", f"devices/{LONG}", "rollouts", "rollouts/r1", "sessions", "sessions/1")
    for path in (*pages, "compare?baseline=1&candidate=2", "?sort=load", ""):
        page.goto(shown.url + path)
        for width in (360, 761, 1090, 1201):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(CUT_OFF) == [], (path, width)
    expect(page.locator("#devices thead")).to_contain_text("p99 ms")
    expect(page.locator("#devices thead")).not_to_contain_text("GPU/NPU")


@pytest.fixture
def tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


def test_every_time_is_in_the_hosts_zone(show, page, tokyo):
    shown = show(seen("cam", built(), reasons=("it has not reported since 2023-11-14 22:13 UTC",)))
    page.goto(f"{shown.url}devices/cam")
    expect(page.locator(".warning").first).to_have_text("it has not reported since 2023-11-15 07:13")
    expect(page.locator(".card")).to_contain_text("2023-11-15 07:13:20")
    expect(page.locator("footer")).to_contain_text("JST")
    page.route("**/devices/cam", lambda route: route.abort())
    expect(page.locator("#lost")).to_contain_text("does not answer")
    shown_at = re.search(r"at (.*)\.", page.locator("#lost").inner_text())[1]
    assert abs(time.mktime(time.strptime(shown_at, "%Y-%m-%d %H:%M:%S")) - time.time()) < 600
