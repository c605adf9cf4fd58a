"""A dashboard over real HTTP, of a fleet whose snapshots the test supplies."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from edgehaul.fleet.dashboard.access import Access
from edgehaul.state.home import Home
from support import tools
from support.dashboard import Shown


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=tools.program("chromium"), args=["--disable-gpu", "--disable-quic"]
        )
        expect.set_options(timeout=60_000)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Its zone is not the host's. An error in a script fails the test."""
    errors = []
    with browser.new_page(timezone_id="Pacific/Kiritimati") as page:
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
    assert not errors


@pytest.fixture
def show():
    with ExitStack() as running:
        yield lambda *snapshots, **access: running.enter_context(
            Shown(Home.from_environment(), snapshots, Access(**access))
        )
