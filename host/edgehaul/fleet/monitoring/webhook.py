"""Posting events to a URL that the user names."""

from __future__ import annotations

import json
import logging
import queue
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Self
from urllib.parse import urlsplit

from edgehaul.fleet.monitoring.events import Event
from edgehaul_core.errors import UnreachableError, UsageError
from edgehaul_core.http_poster import HttpPoster

log = logging.getLogger(__name__)

TIMEOUT_S = 5.0
RETRY_AFTER_S = (1.0, 5.0, 25.0)
MAX_WAITING = 1000
_HEADERS = {"Content-Type": "application/json"}
_TRY_AGAIN = (408, 429)


class Webhook:
    """While it is entered, posts events in order from a thread of its own. Leaving waits `timeout_s` for the rest.

    Chat services put their secret in the URL's path or query, so messages name only its host.
    """

    def __init__(
        self, url: str, *, timeout_s: float = TIMEOUT_S, retry_after_s: Sequence[float] = RETRY_AFTER_S
    ) -> None:
        try:
            parts = urlsplit(url)
            self.host, _ = parts.hostname or "", parts.port  # Reading a malformed port raises ValueError.
            plain = url.isascii() and url.isprintable() and " " not in url
            usable = parts.scheme in ("http", "https") and self.host and parts.username is None and plain
        except ValueError:
            usable = False
        if not usable:
            raise UsageError(
                "the webhook's URL cannot be used",
                hint="Give http(s)://HOST[:PORT]/PATH in ASCII, with no space, user name or password.",
            )
        self._poster = HttpPoster(parts, _HEADERS, timeout_s)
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
        """Returns at once. The event is dropped if MAX_WAITING are waiting."""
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
                with closing(self._poster), self._poster.post(body) as response:
                    status = response.status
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
