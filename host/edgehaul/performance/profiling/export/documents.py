"""Sessions and their comparisons as JSON, the same for `--json` and for the dashboard's `/api`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from edgehaul.performance.profiling.advice import other_backends
from edgehaul.performance.profiling.comparison import Comparison
from edgehaul.performance.profiling.session import Point, Session


def session_json(session: Session) -> dict[str, Any]:
    """The first point's figures are at the top level, and every point's are under `points`."""
    points = list(map(_point_json, session.points))
    return {
        **_summary_json(session),
        **points[0],
        "provider": session.provider,
        "runtime": session.runtime,
        "agent_version": session.agent_version,
        "hardware": session.hardware and asdict(session.hardware),
        "plan": asdict(session.plan),
        "round_trip_ms": session.round_trip_ms,
        "points": points,
        "layers": list(map(asdict, session.layers)),
        "layers_mapped_share": session.layers_mapped_share,
        "no_layers_reason": session.no_layers_reason,
        "vendor_files": session.vendor_files,
        "advice": other_backends(session),
        "warnings": session.warnings,
    }


def listing_json(sessions: Iterable[Session]) -> dict[str, Any]:
    return {"sessions": list(map(_summary_json, sessions))}


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    points = list(map(asdict, comparison.points))
    return {
        "baseline": comparison.baseline.id,
        "candidate": comparison.candidate.id,
        **points[0],
        "points": points,
        "layers": None if comparison.layers is None else list(map(asdict, comparison.layers)),
        "caveats": comparison.caveats,
    }


def _summary_json(session: Session) -> dict[str, Any]:
    names = ("started_unix_s", "device", "model", "version", "digest", "backend", "simulated", "mode")
    first = {"latency_ms": asdict(session.latency_ms), "spoiled": session.points[0].spoiled}
    return {"session": session.id, **{name: getattr(session, name) for name in names}, **first}


def _point_json(point: Point) -> dict[str, Any]:
    return {**asdict(point), "too_few_samples": point.too_few_samples, "spoiled": point.spoiled}
