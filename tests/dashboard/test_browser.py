"""`deploy dashboard` in headless Chromium, with a real agent."""

import json
import os
import queue
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from edgehaul_core.endpoint import running_pid
from support.board import DEPLOY, Board

TOKEN = "0123456789abcdef"
NAME = "<script>"


@pytest.fixture
def page(browser):
    with browser.new_page(http_credentials={"username": "anybody", "password": TOKEN}) as page:
        yield page


@pytest.fixture
def webhook():
    """Its URL, and a queue of what was posted."""
    posted = queue.SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", posted
        server.shutdown()


@pytest.mark.timeout(240)
def test_a_fleet_is_watched_from_the_keyboard_with_no_reload(home, monkeypatch, old, page, webhook):
    (home / "devices" / "spare.toml").write_text("")
    with ExitStack() as undo:
        board = undo.enter_context(Board(home, "board", monkeypatch, 'groups = ["line-a"]'))
        board.push(old, name=NAME, compile=False)
        command = [*DEPLOY, "dashboard", "--port", "0", "--interval", "0.5", "--webhook", webhook[0]]
        environment = {**os.environ, "EDGEHAUL_DASHBOARD_TOKEN": TOKEN}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        server = undo.enter_context(subprocess.Popen(command, env=environment, **pipes))
        undo.callback(server.kill)
        url = server.stdout.readline().split()[-1]
        complaints, requested = [], []
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
        page.on("request", lambda request: requested.append(request.url))

        page.goto(f"{url}devices/board")
        expect(page.locator(".card")).to_contain_text("x: float32")
        expect(page.locator(".log")).to_contain_text(NAME)
        expect(page.locator("svg.plot").first).to_be_visible()
        page.get_by_role("link", name=NAME).click()
        expect(page.locator("h1")).to_have_text(NAME)
        page.get_by_role("link", name="Fleet").click()
        page.wait_for_url(url)
        page.evaluate("window.neverReloaded = true")
        names, row = page.locator("#devices td.name a"), page.locator("tr[data-key=board]")
        expect(names).to_have_text(["spare", "board"])
        expect(row).to_contain_text("healthy")
        expect(row.get_by_role("link", name=NAME)).to_be_visible()
        assert page.locator("script").count() == 1

        page.get_by_label("Group").select_option("line-a")
        expect(names).to_have_text(["board"])
        page.get_by_label("Group").select_option("")
        expect(names).to_have_count(2)
        page.get_by_role("link", name="Device", exact=True).press("Enter")
        expect(names).to_have_text(["board", "spare"])
        page.keyboard.type("/<scr")
        expect(names).to_have_text(["board"])

        board.kill_agent()
        expect(row).to_contain_text("unreachable")
        expect(row).to_contain_text("s old")
        expect(names).to_have_text(["board"])
        expect(page.get_by_role("searchbox")).to_be_focused()
        expect(page.get_by_role("searchbox")).to_have_value("<scr")
        expect(page.locator("th[aria-sort]")).to_contain_text("Device")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        events = iter(lambda: webhook[1].get(timeout=60), None)
        assert any(event["text"].startswith("board: unreachable") for event in events)

        server.terminate()
        expect(page.get_by_role("alert")).to_contain_text("The dashboard does not answer")
        assert page.evaluate("window.neverReloaded") and not complaints
        assert all(address.startswith(url) and TOKEN not in address for address in requested)
        printed = "".join(server.communicate(timeout=60))
        assert server.returncode == 0 and TOKEN not in printed and "Traceback" not in printed
        assert running_pid(home / "agents" / "spare") is None
