"""Renders a page's data as JSON, or as HTML with every value escaped."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from edgehaul.fleet.dashboard.plots import plots
from edgehaul.fleet.dashboard.rollout_view import REFUSED, UNFINISHED, step_counts, step_views
from edgehaul.fleet.monitoring.history import figures_of
from edgehaul.fleet.monitoring.snapshot import STALE_S, format_age
from edgehaul.fleet.rollouts.records import advice_on, models_of, names_of
from edgehaul.performance.profiling import summary
from edgehaul.performance.profiling.export.page import body_of, templates_of
from edgehaul_core.files import format_size
from edgehaul_core.messages import Build

_TONES = {
    **dict.fromkeys(["healthy", "serving", "passed", "faster", "done", "unchanged", "current"], "good"),
    **dict.fromkeys(["degraded", "loading", "skipped", "pending", "returning", "returned", "interrupted"], "warn"),
    **dict.fromkeys(["unreachable", "failed", "slower", "stopped", "refused", REFUSED, "not possible"], "bad"),
    **dict.fromkeys(UNFINISHED.values(), "warn"),
    **dict.fromkeys(["running", "pushing", "soaking", "updating"], "time"),
}
_UTC_TIME = re.compile(r"\b(\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?) UTC\b")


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


def _in_host_zone(text: str) -> str:
    """Rewrite the UTC times in a message, so that a page has only one zone."""

    def local(found: re.Match[str]) -> str:
        try:
            moment = datetime.fromisoformat(f"{found[1]}+00:00").astimezone()
        except (OverflowError, OSError, ValueError):
            return found[0]
        return f"{moment:%Y-%m-%d %H:%M:%S}"[: len(found[1])]

    return _UTC_TIME.sub(local, text)


def _address(view: Mapping[str, str], **changes: str) -> str:
    return "?" + urlencode({name: value for name, value in {**view, **changes}.items() if value})


_templates = templates_of("edgehaul.fleet.dashboard")
_templates.globals.update(advice_on=advice_on, build_of=Build.of, figures=summary, plots=plots, stale_s=STALE_S)
_templates.globals.update(figures_of=figures_of, step_counts=step_counts, step_views=step_views)
_templates.globals.update(models_of=models_of, names_of=names_of)
_templates.filters.update(
    address=_address,
    age=format_age,
    in_host_zone=_in_host_zone,
    number=_number,
    report=body_of,
    segment=lambda name: quote(name, safe=""),
    size=lambda size_bytes: "" if size_bytes is None else format_size(int(size_bytes)),
    tone=lambda word: _TONES.get(word, "idle"),
    when=_when,
    whole=lambda value: "" if value is None else f"{value:.0f}",
    zone=lambda unix_s: time.strftime("%Z", time.localtime(unix_s)),
)
