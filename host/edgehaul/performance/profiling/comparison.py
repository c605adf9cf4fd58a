"""Compares two profiling sessions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from edgehaul.performance.profiling.session import Point, Session
from edgehaul.performance.profiling.statistics import Ratio, ratio_of
from edgehaul.performance.profiling.summary import number
from edgehaul_core.errors import EdgehaulError

SLOWER, FASTER, UNCLEAR = "slower", "faster", "no clear difference"
_OF_THE_WHOLE, _OF_ITSELF = 0.02, 0.1
"""A layer counts as changed when its difference exceeds these shares of the model's time and of its own."""
_UNNAMED = re.compile(r"\w+#\d+")


@dataclass(frozen=True)
class PointChange:
    label: str
    baseline_p50_ms: float
    candidate_p50_ms: float
    ratio: Ratio
    verdict: str

    @property
    def sentence(self) -> str:
        times = f"a median of {number(self.candidate_p50_ms)} ms against {number(self.baseline_p50_ms)} ms"
        subject = f"At {self.label}, the candidate" if self.label else "The candidate"
        if self.verdict == UNCLEAR:
            return f"{subject} does not clearly differ from the baseline ({self.ratio.value - 1:+.1%}): {times}."
        change = f"{abs(self.ratio.value - 1):.1%} {'more' if self.verdict == SLOWER else 'less'} time"
        return f"{subject} is {self.verdict}, and takes {change} than the baseline: {times}."


@dataclass(frozen=True)
class LayerChange:
    """A time is None where that session has no layer for these source nodes."""

    op: str
    source_nodes: tuple[str, ...]
    baseline_ms: float | None
    candidate_ms: float | None

    @property
    def change_ms(self) -> float:
        return (self.candidate_ms or 0) - (self.baseline_ms or 0)


@dataclass(frozen=True)
class Comparison:
    """`layers` are those whose time changed, largest change first. It is None if the layers cannot be compared."""

    baseline: Session
    candidate: Session
    points: tuple[PointChange, ...]
    layers: tuple[LayerChange, ...] | None
    caveats: tuple[str, ...]

    def slowdown_error(self, allowed_percent: float | None) -> EdgehaulError | None:
        """Return an error if a point is clearly slower by more than `allowed_percent`, or cannot be judged."""
        if allowed_percent is not None and (obstacle := self._obstacle()):
            return EdgehaulError(f"session {self.candidate.id} cannot be checked against --max-slowdown: {obstacle}")
        worst = max((p for p in self.points if p.verdict == SLOWER), key=lambda p: p.ratio.value, default=None)
        if worst is None or allowed_percent is None or worst.ratio.value <= 1 + allowed_percent / 100:
            return None
        where = f" at {worst.label}" if worst.label else ""
        return EdgehaulError(
            f"session {self.candidate.id} is {worst.ratio.value - 1:.1%} slower than session {self.baseline.id}"
            f"{where}, and {allowed_percent:g}% is allowed"
        )

    def _obstacle(self) -> str:
        if len(self.candidate.points) < len(self.baseline.points) and self.candidate.omissions:
            return self.candidate.omissions[0]
        if any("p50" in point.too_few_samples for point in (*self.baseline.points, *self.candidate.points)):
            return "there are too few samples for a median; raise --runs"
        return ""


def compare(baseline: Session, candidate: Session) -> Comparison:
    """Pair the sessions' points by their settings. If no settings match, compare the first point of each."""
    places = {point.label: index for index, point in enumerate(baseline.points)}
    pairs = [(places[point.label], index) for index, point in enumerate(candidate.points) if point.label in places]
    caveats, points = list(_differences(baseline, candidate)), []
    if len(pairs or [0]) < max(len(baseline.points), len(candidate.points)):
        caveats.append("the sweeps differ, so some of their points are not compared")
    for old, new in pairs or [(0, 0)]:
        before, after = baseline.points[old], candidate.points[new]
        ratio = ratio_of(baseline.timings[old].latency_ns, candidate.timings[new].latency_ns)
        verdict = SLOWER if ratio.clearly_slower else FASTER if ratio.clearly_faster else UNCLEAR
        label = after.label if pairs else f"{after.label or 'default'} against {before.label or 'default'}"
        points.append(PointChange(label, before.latency_ms.p50, after.latency_ms.p50, ratio, verdict))
        caveats += [*_doubts(baseline, before), *_doubts(candidate, after)]
        if before.input_shapes != after.input_shapes:
            caveats.append("the inputs have different shapes")
    traced_alike = baseline.layers and candidate.layers and (pairs or [(0, 0)]).count((0, 0))
    layers = _moved(baseline, candidate) if traced_alike else None
    return Comparison(baseline, candidate, tuple(points), layers, tuple(dict.fromkeys(caveats)))


def _differences(baseline: Session, candidate: Session) -> Iterator[str]:
    for what, old, new in (
        ("device", baseline.device, candidate.device),
        ("model file", baseline.digest[:12], candidate.digest[:12]),
        ("back end", baseline.backend, candidate.backend),
        ("runtime", baseline.runtime, candidate.runtime),
        ("mode", baseline.mode, candidate.mode),
    ):
        if old != new:
            yield f"the {what} differs: {old}, then {new}"
    yield from _build_differences(baseline, candidate)


def _build_differences(baseline: Session, candidate: Session) -> Iterator[str]:
    """Yield what differs beyond the file and the back end, which have their own caveats."""
    old, new = baseline.build, candidate.build
    alike = (baseline.digest, baseline.backend) == (candidate.digest, candidate.backend)
    if old and new and old.settings != new.settings:
        before, after = (", ".join(build.settings) or "default settings" for build in (old, new))
        yield f"the build differs: {before}, then {after}"
    elif old and new and alike and old.identity != new.identity:
        yield "the build differs in options that a session does not record, such as samples or input shapes"
    elif not (old and new) and alike and baseline.version != candidate.version:
        yield "the builds may differ: these are different releases of one file, and their settings were not recorded"


def _doubts(session: Session, point: Point) -> Iterator[str]:
    if session.simulated:
        yield f"session {session.id} is simulated"
    if "p50" in point.too_few_samples:
        yield f"session {session.id} has too few samples to show a small difference"
    if point.flags:
        kinds = ", ".join(dict.fromkeys(flag.kind.replace("_", " ") for flag in point.flags))
        yield f"session {session.id} is {'spoiled' if point.spoiled else 'flagged'}: {kinds}"


def _shared_nodes(baseline: Session, candidate: Session) -> set[str]:
    """Return the nodes of both sessions. An unnamed node is identified by position, so only in the same graph."""
    old, new = ({node for layer in one.layers for node in layer.source_nodes} for one in (baseline, candidate))
    same_graph = baseline.digest == candidate.digest or old == new
    return {node for node in old & new if same_graph or not _UNNAMED.fullmatch(node)}


def _groups(baseline: Session, candidate: Session) -> dict[str, frozenset[str]]:
    """Map each shared node to the nodes that either session fused it with, whose times cannot be separated."""
    groups = {node: frozenset([node]) for node in _shared_nodes(baseline, candidate)}
    for layer in (*baseline.layers, *candidate.layers):
        group = frozenset[str]().union(*{groups[node] for node in layer.source_nodes if node in groups})
        groups |= dict.fromkeys(group, group)
    return groups


def _moved(baseline: Session, candidate: Session) -> tuple[LayerChange, ...]:
    """Return the layers whose time changed.

    Layers are paired by the source nodes that both sessions have, because those survive quantization and a change of
    kernel. Layers with no such node are summed by operator.
    """
    groups = _groups(baseline, candidate)
    ops: dict[object, str] = {}
    nodes: dict[object, list[str]] = defaultdict(list)
    times: tuple[dict[object, float], ...] = ({}, {})
    for session, time_ms in zip((baseline, candidate), times, strict=True):
        # The slowest layer of a group comes last, so the group gets its operator's name.
        for layer in sorted(session.layers, key=lambda layer: layer.time_ms):
            known = [node for node in layer.source_nodes if node in groups]
            key = groups[known[0]] if known else layer.op
            ops[key] = layer.op
            nodes[key] += known or layer.source_nodes
            time_ms[key] = time_ms.get(key, 0) + layer.time_ms
    least_ms = _OF_THE_WHOLE * max(sum(time_ms.values()) for time_ms in times)
    changes = (
        LayerChange(op, tuple(dict.fromkeys(nodes[key])), times[0].get(key), times[1].get(key))
        for key, op in ops.items()
    )
    moved = [one for one in changes if abs(one.change_ms) > max(least_ms, _OF_ITSELF * (one.baseline_ms or 0))]
    return tuple(sorted(moved, key=lambda one: -abs(one.change_ms)))
