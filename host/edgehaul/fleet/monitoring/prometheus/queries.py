"""The PromQL queries. Each covers all selected devices, and puts the name of what it computes in the label SERIES.

Prometheus keeps returning a remotely written series for five minutes after its last sample, so a replaced release would
appear beside its successor. Facts are therefore queried with their time stamps, and the reader keeps the newest.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping

from edgehaul.fleet.monitoring.history import FAILURES, INPUT_DRIFT, P50_MS, P99_MS, RATE_HZ
from edgehaul_core.metrics.families import PREFIX, SENSORS

SERIES = "edgehaul_series"
LOOKBACK_S = 300
MEMORY_S = 7 * 86_400
RATE_WINDOW_S = 300
EVERY_DEVICE = 'device!=""'

_EXACT_S, _EXACT_STEP_S, _COARSE_STEP_S = 900, 5, 600
_LASTING_FACTS = ("device_info", "group_info", "model_info", "model_state")
_FACTS = (*_LASTING_FACTS, "state", "degraded_reason", "condition", "runtime_info", "following_info", "following_state")
_SENSORS = tuple(family for family, _ in SENSORS.values())
_FIGURES = (
    *_SENSORS,
    "disk_free_bytes",
    "memory_available_bytes",
    "following_last_contact_timestamp_seconds",
    "model_latency_seconds_sum",
    "model_input_drift",
    *(f"model_{counted}_total" for counted in ("restarts", "requests", "failures", "rejections")),
)


def one_of(label: str, values: Iterable[str], *, any_case: bool = False) -> str:
    """Return a label matcher for any of `values`, with regular-expression characters escaped."""
    texts = (value.encode(errors="replace").decode() for value in values)
    # re.escape also escapes white space, which RE2 refuses.
    pattern = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text) for text in texts)
    return f"{label}=~{json.dumps('(?i)' * any_case + pattern, ensure_ascii=False)}"


def roster(devices: Iterable[str], groups: Iterable[str]) -> list[str]:
    """Return selectors that match `devices` and the members of `groups`, or all devices if both are empty."""
    wanted = (("state", "device", list(devices)), ("group_info", "group", list(groups)))
    selectors = [_series(name, one_of(label, values, any_case=True)) for name, label, values in wanted if values]
    return selectors or [_series("state", EVERY_DEVICE)]


def facts(matcher: str) -> str:
    """Return the query for info and state series that are now 1. Each result's value is its sample's time."""
    return _named({family: _time_of(family, matcher) for family in _FACTS})


def past_facts(matcher: str) -> str:
    """Like `facts`, but for the latest samples within MEMORY_S. An old time is rounded down to a coarse step.

    Over a long range, timestamp() of a bare selector takes quadratic time in Prometheus 2.
    """

    def last_time(family: str) -> str:
        exact = f"max_over_time(({_time_of(family, matcher)})[{_EXACT_S}s:{_EXACT_STEP_S}s])"
        step = f"timestamp(last_over_time({_series(family, matcher)}[{_COARSE_STEP_S}s]) == 1)"
        return f"{exact} or max_over_time({step}[{MEMORY_S}s:{_COARSE_STEP_S}s]) - {_COARSE_STEP_S}"

    return _named({family: last_time(family) for family in _LASTING_FACTS})


def figures(matcher: str) -> str:
    return f"{_families(_FIGURES, matcher)} or {_named(_traffic(matcher, RATE_WINDOW_S, 'version'))}"


def charts(matcher: str, step_s: int) -> str:
    """Return the query for a device's charts. All releases of a model are summed into one line."""
    drift = {INPUT_DRIFT: f"max by (device, model) ({_series('model_input_drift', matcher)})"}
    return f"{_families(_SENSORS, matcher)} or {_named(_traffic(matcher, max(step_s, RATE_WINDOW_S)) | drift)}"


def _traffic(matcher: str, window_s: int, *apart: str) -> dict[str, str]:
    def rate(counter: str, *more: str) -> str:
        # The inner `max` counts a device once if it is both scraped and written.
        each = f"max by (device, model, version, le) (rate({_series(counter, matcher)}[{window_s}s]))"
        return f"sum by ({', '.join(('device', 'model', *apart, *more))}) ({each})"

    buckets = rate("model_latency_seconds_bucket", "le")
    return {
        RATE_HZ: rate("model_requests_total"),
        FAILURES: f"60 * {rate('model_failures_total')}",
        P50_MS: f"1000 * histogram_quantile(0.5, {buckets})",
        P99_MS: f"1000 * histogram_quantile(0.99, {buckets})",
    }


def _time_of(family: str, matcher: str) -> str:
    series = _series(family, matcher)
    return f"timestamp({series}) and {series} == 1" if family.endswith("state") else f"timestamp({series})"


def _series(name: str, matcher: str) -> str:
    return f"{PREFIX}{name}{{{matcher}}}"


def _families(names: Iterable[str], matcher: str) -> str:
    return f"{{{one_of('__name__', (PREFIX + name for name in names))}, {matcher}}}"


def _named(expressions: Mapping[str, str]) -> str:
    return " or ".join(f'label_replace({text}, "{SERIES}", "{name}", "", "")' for name, text in expressions.items())
