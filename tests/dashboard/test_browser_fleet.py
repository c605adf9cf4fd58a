"""The dashboard in headless Chromium, with real agents: builds, restarts, and releases that live traffic refuses."""

from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

import edgehaul
from edgehaul.fleet.dashboard.access import Access
from edgehaul.fleet.dashboard.server import dashboard
from edgehaul.fleet.monitoring.polling import PollingSource
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from support import models
from support.board import Board, wait_until
from support.live import TABLE, keeps, row, send, table

pytestmark = pytest.mark.timeout(240)


@contextmanager
def watching(home):
    source = PollingSource(Home.from_environment(), lambda: Inventory(home / "devices").names())
    with dashboard(Home.from_environment(), source, 0.2, access=Access(), port=0) as url:
        yield url


def test_builds_of_one_file_differ_and_a_lost_device_keeps_its_place_after_a_restart(home, monkeypatch, save, page):
    graph = "g (float[1, 3, 4, 64] x) => (float[1, 3, 4, 64] y) { y = MatMul(x, w) }"
    net = save(graph, "net.onnx", w=np.random.default_rng(0).random((64, 64), np.float32))
    with ExitStack() as undo:
        for name, options in {"plain": {}, "small": {"quantize": "dynamic"}, "turned": {"layout": "nhwc"}}.items():
            board = undo.enter_context(Board(home, name, monkeypatch, 'groups = ["line"]'))
            board.push(net, compile=edgehaul.CompileOptions(**options))
        with watching(home) as url:
            page.goto(f"{url}models")
            models_row = page.locator("tr[data-key=net]")
            builds = ["default settings; pushed 20", "quantize dynamic; pushed 20", "layout nhwc; pushed 20"]
            expect(models_row.locator(".build")).to_contain_text(builds)
            expect(models_row).to_contain_text("net.onnx")
            expect(models_row).to_contain_text("The builds differ")
            # Nobody opens the device's page while it answers.
            wait_until(lambda: len(list(home.glob("last-known/*.details.json"))) == 3)
            (home / "devices/small.toml").write_text("nonsense")
            page.goto(f"{url}?group=line")
            expect(page.locator("tr[data-key=small]")).to_contain_text("small.toml")
        board.kill_agent()
        (home / "devices/never.toml").write_text("nonsense")

        with watching(home) as url:
            page.goto(f"{url}models/net")
            expect(page.locator("#builds tbody tr")).to_have_count(3)
            expect(page.locator("#agreement")).to_contain_text("What 3 devices run now is unknown")
            expect(page.locator("[data-key=unknown]")).to_contain_text("never")
            page.goto(f"{url}?group=line&sort=name")
            groups = page.locator("#devices td.name small:not(.hardware)")
            expect(groups).to_have_text(["groups unknown", "line", "line", "line"])
            page.goto(f"{url}devices/turned")
            expect(page.locator("h1")).to_contain_text("unreachable")
            expect(page.locator(".card")).to_contain_text("x: float32 [1, 4, 64, 3]")
            expect(page.locator(".log")).to_contain_text("net: ")


def test_a_refused_canary_and_a_release_that_the_device_rolled_back_read_clearly(home, board, tmp_path, page):
    whole, short = (models.save(tmp_path / str(rows) / "net.onnx", TABLE, w=table(rows)) for rows in (100, 10))
    renamed = models.save(tmp_path / "new/net.onnx", TABLE.replace(" i)", " index)"), w=table(100))
    board.push(whole)
    send(board, row(1))
    keeps(board, 1)
    refused = edgehaul.roll_out([board], renamed).rollout
    passed = edgehaul.roll_out([board], short).rollout
    with watching(home) as url:
        page.goto(f"{url}rollouts/{refused.id}")
        canary = page.locator("tr.failed")
        expect(canary).to_contain_text("fails 1 of 1 live requests")
        expect(canary.locator("[data-label]")).to_contain_text(["stayed on v1", "refused on live requests"])

        page.goto(f"{url}devices/board")
        expect(page.locator(".card")).to_contain_text("the device returns to v1 by itself if this release fails")
    send(board, row(50), row(60))
    failed = wait_until(lambda: board.model().automatic_rollback).from_version
    send(board, row(1000))
    with watching(home) as url:
        page.goto(f"{url}devices/board")
        expect(page.locator(".rollback")).to_contain_text(f"rolled back by itself from v{failed} to v1")
        expect(page.locator("[data-key=releases] .tag")).to_have_text(["↩ rolled back", "active"])
        expect(page.locator("[data-key=events]")).to_contain_text(f"rolled back from version {failed} to 1")
        expect(page.locator(".errors")).to_contain_text("1000")
        marks = page.locator("svg.plot").first.locator(".mark title")
        expect(marks).to_have_text([f"net v{failed} rolled back", f"net v{failed}", "net v1"])
        page.goto(f"{url}rollouts/{passed.id}")
        expect(page.locator("tr[data-key=board]")).to_contain_text("since then, the device rolled back")
        page.goto(url)
        expect(page.locator("tr[data-key=board]")).to_contain_text(f"v{failed} rolled back")
