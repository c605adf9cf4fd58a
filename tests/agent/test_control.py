"""Looking at an agent that holds its store and does not listen, as one does on its way in or out."""

import fcntl
import os
import socket
import threading
from contextlib import ExitStack

import pytest

from edgehaul.client import local
from edgehaul_agent import control
from edgehaul_core.endpoint import LOCK_NAME, running_pid, socket_path
from edgehaul_core.errors import UnreachableError

LOOKS = {
    "from this machine": lambda store: local.endpoint_of(store, start=False),
    "through ssh": lambda store: control.connect(store, start_first=False).close(),
}


@pytest.fixture
def held(home):
    store = home / "agents" / "board"
    store.mkdir(parents=True)
    with (store / LOCK_NAME).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(os.getpid(), file=lock, flush=True)
        yield store, lock


@pytest.mark.parametrize("way", LOOKS)
def test_a_look_does_not_bring_back_an_agent_that_is_stopping(held, way):
    store, lock = held
    threading.Timer(0.3, lock.close).start()
    with pytest.raises(UnreachableError, match="not running"):
        LOOKS[way](store)
    assert running_pid(store) is None


@pytest.mark.parametrize("way", LOOKS)
def test_a_look_waits_for_an_agent_that_is_starting(held, way):
    store, _ = held
    with ExitStack() as undo:
        listener = undo.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(socket_path(store)))
        (starting := threading.Timer(0.3, listener.listen)).start()
        undo.callback(starting.join)
        LOOKS[way](store)
        assert listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
