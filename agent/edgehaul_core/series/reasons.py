"""Why a device is degraded, as one of a few codes. The sentences themselves are no labels."""

from __future__ import annotations

import re

from edgehaul_core import readings as r
from edgehaul_core.reports import Health

OTHER = "other"
# A sentence may end in a runtime's own words, so those that quote one come first and match from the start.
_SENTENCES = {
    "model_failed": r"\S+ cannot load: ",
    "model_restarting": r"\S+ is restarting: ",
    "workers_lost": r"\S+ lost \d+ workers ",
    "accelerator_lost": r"\S+ has lost its accelerator",
    "port_closed": r"the \w+ port is closed: ",
    "following": r"following \S+ \(",
    "disk_low": r"only .* of disk is free|the catalog cannot be saved",
    "clock_wrong": r"the device's clock ",
    "certificate_ending": r"the device's certificate ",
    "store_damaged": r".*\bdamaged\b",
}
REASONS = {
    "model_failed": "a model cannot load",
    "model_restarting": "a model is restarting",
    "workers_lost": "a model keeps losing its workers",
    "accelerator_lost": "a model has lost its accelerator",
    "port_closed": "a port cannot be opened",
    "following": "a followed release was not taken, or its registry has long been silent",
    "disk_low": "the disk is nearly full",
    "clock_wrong": "the device's clock is wrong",
    "certificate_ending": "the device's certificate ends soon",
    "store_damaged": "the store is damaged",
    r.THROTTLED: "a part is throttled",
    r.UNDER_VOLTAGE: "the supply voltage is low",
    r.HOT: "a part is too hot",
    r.FAULT: "a part reports a fault",
    OTHER: "something else is wrong",
}
"""Each code, and what it means."""


def reason_codes(health: Health) -> list[str]:
    conditions = health.telemetry.conditions if health.telemetry else ()
    kinds = {condition.text: condition.kind for condition in conditions if condition.degrading}
    return sorted({kinds.get(reason) or _code_of(reason) for reason in health.reasons})


def _code_of(reason: str) -> str:
    return next((code for code, pattern in _SENTENCES.items() if re.match(pattern, reason)), OTHER)
