"""Validation of the metrics settings, shared by host and agent."""

from __future__ import annotations

import re

from edgehaul_core.errors import UsageError
from edgehaul_core.http_common import is_loopback, require_post_url
from edgehaul_core.messages import Metrics

DEFAULT_INTERVAL_S = 60
MIN_INTERVAL_S, MAX_INTERVAL_S = 1, 120
"""The maximum ensures that, even with jitter, a five-minute rate always has two samples."""
LONGEST_BACK_OFF_S = 60.0
LONGEST_SILENCE_S = 150.0
"""The longest that a writer may take to retry, counting its interval, jitter, back-off and one time-out."""
_MAX_URL_LENGTH = 2000


def require_sound(metrics: Metrics) -> None:
    """Raise UsageError for invalid settings. The message quotes neither the URL nor the authorization."""
    if metrics.interval_s is not None and not MIN_INTERVAL_S <= metrics.interval_s <= MAX_INTERVAL_S:
        raise UsageError(f"the interval for metrics is not from {MIN_INTERVAL_S} to {MAX_INTERVAL_S} seconds")
    if metrics.authorization and not re.fullmatch(r"[!-~]+ [ -~]{1,8000}", metrics.authorization):
        raise UsageError(
            "the authorization for metrics is not a header's value",
            hint="Write one line, such as `Bearer TOKEN` or `Basic BASE64`.",
        )
    if metrics.url is not None:
        receiver_of(metrics.url, authorized=bool(metrics.authorization))


def receiver_of(url: str, *, authorized: bool = False) -> None:
    """Raise UsageError unless metrics, with an authorization if `authorized`, may be sent to `url`."""
    parts = require_post_url(url, "the URL for metrics", _MAX_URL_LENGTH)
    if authorized and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise UsageError(f"the authorization would travel to {parts.hostname} in plain text", hint="Use https.")
