"""Renders a page's data as JSON, or as HTML with every value escaped."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any
from urllib.parse import quote, urlencode

from edgehaul.fleet.dashboard.plots import plots
from edgehaul.fleet.monitoring.snapshot import STALE_S, format_age
from edgehaul.fleet.rollouts.records import advice_on, models_of, names_of, shown_steps
from edgehaul.performance.profiling import summary
from edgehaul.performance.profiling.export.page import body_of, templates_of
from edgehaul_core.files import format_size

_TONES = {
    **dict.fromkeys(["healthy", "serving", "passed", "faster", "done", "unchanged", "current"], "good"),
    **dict.fromkeys(["degraded", "loading", "skipped", "pending", "returning", "returned", "interrupted"], "warn"),
    **dict.fromkeys(["unreachable", "failed", "slower", "stopped", "refused"], "bad"),
    **dict.fromkeys(["running", "pushing", "soaking", "updating"], "time"),
}


def html_of(template: str, data: Mapping[str, Any]) -> str:
    return _templates.get_template(template).render(data, now=time.time())


def json_of(data: Mapping[str, Any]) -> str:
    return json.dumps(_plain(data), allow_nan=False)


def _plain(value: Any) -> Any:
    """Convert to JSON values. Fields that a dataclass omits from its repr, such as secrets, are omitted here too."""
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value) if field.repr}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _number(value: float | None, digits: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return "-"
    return summary.number(value, digits)


def _when(unix_s: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_s))
    except (OverflowError, OSError, ValueError):
        return "an impossible time"


def _address(view: Mapping[str, str], **changes: str) -> str:
    return "?" + urlencode({name: value for name, value in {**view, **changes}.items() if value})


_templates = templates_of("edgehaul.fleet.dashboard")
_templates.globals.update(advice_on=advice_on, figures=summary, plots=plots, stale_s=STALE_S)
_templates.globals.update(shown_steps=shown_steps, models_of=models_of, names_of=names_of)
_templates.filters.update(
    address=_address,
    age=format_age,
    number=_number,
    report=body_of,
    segment=lambda name: quote(name, safe=""),
    size=lambda size_bytes: "" if size_bytes is None else format_size(int(size_bytes)),
    tone=lambda word: _TONES.get(word, "idle"),
    when=_when,
    whole=lambda value: "" if value is None else f"{value:.0f}",
    zone=lambda unix_s: time.strftime("in %Z", time.localtime(unix_s)),
)
