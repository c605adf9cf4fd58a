"""Posts events to a webhook."""

from __future__ import annotations

import json
import logging
import queue
import threading
from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

from edgehaul.fleet.monitoring.events import Event
from edgehaul_core.errors import UnreachableError
from edgehaul_core.http_client import HttpClient
from edgehaul_core.http_common import require_post_url

log = logging.getLogger(__name__)

TIMEOUT_S = 5.0
RETRY_AFTER_S = (1.0, 5.0, 25.0)
MAX_WAITING = 1000
_HEADERS = {"Content-Type": "application/json"}
_TRY_AGAIN = (408, 429)


class Webhook:
    """A context manager that posts events in order from a thread. On exit, it waits `timeout_s` for queued events.

    Chat services put their secret in the URL's path or query, so messages name only its host.
    """

    def __init__(
        self, url: str, *, timeout_s: float = TIMEOUT_S, retry_after_s: Sequence[float] = RETRY_AFTER_S
    ) -> None:
        self._url, self.host = url, require_post_url(url, "the webhook's URL").hostname
        self._timeout_s, self._retry_after_s = timeout_s, retry_after_s
        self._waiting: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._overflowing = False
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._work, name="webhook", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._waiting.put(None)
        self._thread.join(self._timeout_s)
        if self._thread.is_alive():
            log.warning("some events had not reached the webhook at %s", self.host)

    def send(self, event: Event) -> None:
        """Queue the event without blocking. It is dropped if the queue already holds MAX_WAITING events."""
        was_overflowing, self._overflowing = self._overflowing, self._waiting.qsize() >= MAX_WAITING
        if not self._overflowing:
            self._waiting.put(event)
        elif not was_overflowing:
            log.warning("%d events wait for the webhook at %s, so new ones are dropped", MAX_WAITING, self.host)

    def _work(self) -> None:
        for event in iter(self._waiting.get, None):
            # Chat services show `text` alone, and Slack reads what is between angle brackets as a mention or link.
            line = f"{event.device}: {event.text}".replace("<", "\u2039").replace(">", "\u203a")
            if failure := self._deliver(json.dumps({**asdict(event), "detail": event.text, "text": line}).encode()):
                log.warning("an event of %s did not reach the webhook at %s: %s", event.device, self.host, failure)

    def _deliver(self, body: bytes) -> str | None:
        """Post with retries. Returns the reason if that failed."""
        for pause_s in (*self._retry_after_s, None):
            try:
                status = self._post(body)
            except UnreachableError as error:
                failure = error.message
            else:
                if 200 <= status < 300:
                    return None
                failure = f"it answered {status}" + ", and redirects are not followed" * (300 <= status < 400)
                if status < 500 and status not in _TRY_AGAIN:
                    break
            if pause_s is None or self._leaving.wait(pause_s):
                break
        return failure

    def _post(self, body: bytes) -> int:
        with HttpClient(use_environment=False) as client:
            response = client.fetch(
                "POST", self._url, data=body, headers=_HEADERS, timeout_s=self._timeout_s, max_bytes=0
            )
        return response.status_code
