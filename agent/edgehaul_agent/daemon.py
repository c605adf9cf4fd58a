"""The agent's life cycle, from locking its store to a clean stop."""

from __future__ import annotations

import fcntl
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgehaul_agent.components import AgentComponents
from edgehaul_agent.limits import allow_many_channels
from edgehaul_agent.memory_trim import TRIM_INTERVAL_S, trim_allocator
from edgehaul_agent.rpc.listeners import Listeners
from edgehaul_agent.store.catalog import read_catalog
from edgehaul_agent.store.identity import identity_file
from edgehaul_agent.store.log import AgentLog
from edgehaul_agent.store.subscription_file import has_subscription_file
from edgehaul_core import __version__
from edgehaul_core.endpoint import LOCK_NAME, running_pid
from edgehaul_core.errors import ConflictError
from edgehaul_core.files import sync
from edgehaul_core.messages import ENROLMENT_NAME

log = logging.getLogger(__name__)

RESTORE_PATIENCE_S = 5.0
"""How long the agent waits for its models to load before it accepts the first call."""
_LOCK_PATIENCE_S = 0.5


def serve(store: Path) -> None:
    """Serve what the store holds until SIGTERM or SIGINT."""
    stopping = threading.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, lambda *_: stopping.set())
    _refuse_newer(store)
    os.umask(0o077)
    allow_many_channels()
    store.mkdir(parents=True, exist_ok=True)
    os.chdir(store)
    with ExitStack() as undo:
        undo.enter_context(_sole_agent(store))
        journal = AgentLog(store)
        # A full disk must not turn every log line into a traceback.
        logging.raiseExceptions = False
        logging.basicConfig(level=logging.INFO, handlers=[journal.handler()])
        log.info("agent %s started as process %d", __version__, os.getpid())
        parts = AgentComponents(store, journal)
        _tidy(store)
        undo.callback(log.info, "agent stopped")
        undo.callback(parts.manager.stop)
        parts.manager.reset(RESTORE_PATIENCE_S)
        undo.callback(parts.following.stop)
        parts.following.start()
        if (store / ENROLMENT_NAME).exists():
            from edgehaul_agent.enrolment import enrol

            enrol(parts, store / ENROLMENT_NAME)
        undo.enter_context(Listeners(parts, store))
        trimmed_s = time.monotonic()
        # Another thread may take the signal, and the main one runs its handler only when it wakes.
        while not stopping.wait(0.25):
            parts.probations.watch(parts.router.all())
            if time.monotonic() - trimmed_s > TRIM_INTERVAL_S:
                trimmed_s = time.monotonic()
                parts.router.trim_memory()
                trim_allocator()


def _refuse_newer(store: Path) -> None:
    """Refuse a newer agent's store before writing to it.

    This agent would otherwise treat the data that it cannot read as damage, and repair or delete it.
    """
    read_catalog(store)
    identity_file(store).read()
    if has_subscription_file(store):
        from edgehaul_agent.follower.subscription_store import subscription_record

        subscription_record(store).read()


def _tidy(store: Path) -> None:
    """Remove temporary files left by a killed agent, and sync a new store's folders so they survive a power cut."""
    with suppress(OSError):
        for draft in store.glob(f".{'[0-9a-f]' * 12}.*"):
            draft.unlink()
        sync(store)
        sync(store.parent)


@contextmanager
def _sole_agent(store: Path) -> Iterator[None]:
    descriptor = os.open(store / LOCK_NAME, os.O_RDWR | os.O_CREAT)
    try:
        # Retry briefly, because `running_pid` also takes the lock for an instant.
        deadline = time.monotonic() + _LOCK_PATIENCE_S
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise ConflictError(
                    f"an agent is already serving {store}, as process {running_pid(store)}",
                    hint="Use it, or end it with `deploy agent stop`.",
                )
            time.sleep(0.01)
        # Writing in place needs no new block, so an agent starts again on a full disk.
        os.pwrite(descriptor, f"{os.getpid():<10}\n".encode(), 0)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
