"""A dashboard over real HTTP, of a fleet whose snapshots the test supplies."""

from contextlib import ExitStack

import pytest

from edgehaul.fleet.dashboard.access import Access
from edgehaul.state.home import Home
from support.dashboard import Shown


@pytest.fixture
def show():
    with ExitStack() as running:
        yield lambda *snapshots, **access: running.enter_context(
            Shown(Home.from_environment(), snapshots, Access(**access))
        )
