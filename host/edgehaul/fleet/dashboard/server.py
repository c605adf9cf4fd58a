"""Monitors a fleet and serves its dashboard."""

from __future__ import annotations

import errno
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import uvicorn
from starlette.types import ASGIApp

from edgehaul.common.addresses import HostPort
from edgehaul.fleet.dashboard.access import Access
from edgehaul.fleet.dashboard.app import app_of
from edgehaul.fleet.dashboard.last_known import LastKnown
from edgehaul.fleet.monitoring.history import FleetHistory
from edgehaul.fleet.monitoring.monitor import HealthSource, Monitor
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul.fleet.monitoring.webhook import Webhook
from edgehaul.state.home import Home
from edgehaul_core.errors import ConflictError, UsageError

_CLOSING_S = 2


@contextmanager
def dashboard(
    home: Home,
    source: HealthSource,
    interval_s: float,
    *,
    access: Access,
    port: int,
    webhook_url: str | None = None,
) -> Iterator[str]:
    """Poll the fleet and serve its dashboard during the block. Yields the dashboard's URL.

    Port 0 picks a free port. Bad arguments and a port in use are refused before any device is contacted.
    """
    with ExitStack() as undo:
        webhook = undo.enter_context(Webhook(webhook_url)) if webhook_url is not None else None
        listener = undo.enter_context(listen(access.host, port))
        history, last_known = undo.enter_context(FleetHistory(home)), LastKnown(home, source)

        def record(snapshot: DeviceSnapshot) -> None:
            last_known.note(snapshot)
            for event in history.record(snapshot, with_figures=source.origin is None):
                if webhook:
                    webhook.send(event)

        monitor = undo.enter_context(Monitor(source, interval_s=interval_s, on_snapshot=record))
        yield undo.enter_context(serving(app_of(home, monitor, history, last_known, access), listener))


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError) as error:
        raise UsageError(f"--host {host!r} is no address", hint="Give one of this machine's, with no port.") from error
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            hint = "Another dashboard may be running. Give another --port, or 0 for any free one."
            raise ConflictError(f"port {port} of {host} is in use", hint=hint) from error
        reason = os.strerror(error.errno) if error.errno else error
        hint = "Check --host and --port."
        raise UsageError(f"cannot listen on {HostPort(host, port)}: {reason}", hint=hint) from error


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[str]:
    """Serve `app` from a background thread, so that the caller keeps handling signals. Requests are not logged."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_CLOSING_S,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="dashboard", daemon=True)
    host, port, *_ = listener.getsockname()
    thread.start()
    try:
        yield f"http://{HostPort(socket.gethostname() if host in ('0.0.0.0', '::') else host, port)}/"
    finally:
        server.should_exit = True
        thread.join()
