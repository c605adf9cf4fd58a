"""Profiling sessions and their comparisons, within 80 columns."""

from __future__ import annotations

from collections.abc import Sequence

from edgehaul.cli import terminal
from edgehaul.cli.views.tables import GAP, named_table, width_of
from edgehaul.performance.profiling import summary
from edgehaul.performance.profiling.advice import other_backends
from edgehaul.performance.profiling.comparison import Comparison
from edgehaul.performance.profiling.session import Point, Session, Timings
from edgehaul.performance.profiling.summary import number

_BINS, _BAR_COLUMNS, _LAYERS, _COLUMNS = 10, 44, 10, 80


def show_session(session: Session) -> None:
    first, is_sweep = session.points[0], len(session.points) > 1
    spoiled = ", spoiled" if any(point.spoiled for point in session.points) else ""
    terminal.say(f"{session.title}: session {session.id}, {session.mode}{spoiled}", "bold")
    terminal.say("")
    _show_latencies(session)
    terminal.say("")
    if is_sweep:
        terminal.say(f"With {first.label}:", "bold")
    terminal.table([], summary.facts(session, first))
    terminal.say("")
    _show_histogram(first, session.timings[0])
    terminal.say("")
    _show_layers(session)
    if advice := other_backends(session):
        terminal.say("")
        terminal.say("Another back end is worth trying:", "bold")
        for line in advice:
            terminal.say(f"  {line}")
    for path in session.vendor_files:
        terminal.say(f"vendor profile: {path}")


def show_sessions(sessions: Sequence[Session], filtered: bool) -> None:
    if not sessions:
        terminal.say("No session matches." if filtered else "No sessions. `deploy profile` makes one.")
        return
    rows = (
        (one.id, summary.when(one), one.title, summary.percentile(one.points[0], "p50"), _remarks(one))
        for one in sessions
    )
    terminal.table(["SESSION", "WHEN", "MODEL", "P50 MS", "NOTES"], rows)


def show_comparison(comparison: Comparison) -> None:
    for role, session in (("baseline ", comparison.baseline), ("candidate", comparison.candidate)):
        terminal.say(f"{role}  session {session.id}, {session.title}, {summary.when(session)}")
    for point in comparison.points:
        ratio = point.ratio
        terminal.say("")
        terminal.say(f"{point.label}: {point.verdict}" if point.label else point.verdict, "bold")
        terminal.say(
            f"p50 {number(point.baseline_p50_ms)} -> {number(point.candidate_p50_ms)} ms, ratio {ratio.value:.3f}"
            f" (95% interval {ratio.low:.3f} to {ratio.high:.3f})"
        )
    terminal.say("")
    if not comparison.layers:
        terminal.say("No layers to compare." if comparison.layers is None else "No layer moved.")
    else:
        terminal.say("Layers that moved, in ms; they have no interval:")
        rows = [
            [one.op, _time(one.baseline_ms), _time(one.candidate_ms), ", ".join(one.source_nodes)]
            for one in comparison.layers[:_LAYERS]
        ]
        _clipped_table(["OPERATOR", "BASELINE", "CANDIDATE", "SOURCE NODES"], rows)
    for caveat in comparison.caveats:
        terminal.say(f"note: {caveat}", "yellow")


def _remarks(session: Session) -> str:
    words = [session.mode] if session.plan.rate_hz or session.plan.clients > 1 else []
    words.append(f"{len(session.points)} points" if len(session.points) > 1 else session.points[0].label)
    words += ["spoiled" if flag.spoils else flag.kind for point in session.points for flag in point.flags]
    return ", ".join(filter(None, dict.fromkeys(words))).replace("_", " ")


def _show_latencies(session: Session) -> None:
    headings, rows = summary.latency_table(session)
    names = (0,) if session.points[0].label else ()
    named_table([heading.upper() for heading in headings], rows, names, _columns())
    if footnote := summary.scarcity(session.points):
        terminal.say(footnote, "dim")


def _show_histogram(point: Point, timings: Timings) -> None:
    histogram = summary.histogram_of(timings, _BINS)
    edges, bins = histogram.edges_ms, len(histogram.counts)
    digits = next((n for n in range(3, 7) if len({number(edge, n) for edge in edges}) == len(edges)), 7)
    block, most = "#" if terminal.out.options.ascii_only else "█", max(*histogram.counts, histogram.beyond)
    spans = [(edges[index], edges[index + 1], histogram.counts[index]) for index in range(bins)]
    spans += [(edges[-1], point.latency_ms.max, histogram.beyond)] if histogram.beyond else []
    rows = (
        (f"{number(low, digits)} to {number(high, digits)}", count, block * -(-count * _BAR_COLUMNS // most))
        for low, high, count in spans
    )
    terminal.table(["LATENCY MS", "RUNS", ""], rows)


def _show_layers(session: Session) -> None:
    if not session.layers:
        terminal.say(f"No layers: {session.no_layers_reason}")
        return
    layers = sorted(session.layers, key=lambda layer: -layer.time_ms)
    rows = [
        [layer.op, number(layer.time_ms), f"{layer.share:.1%}", layer.unit, ", ".join(layer.source_nodes)]
        for layer in layers[:_LAYERS]
    ]
    _clipped_table(["OPERATOR", "MS", "SHARE", "UNIT", "SOURCE NODES"], rows)
    if rest := layers[_LAYERS:]:
        share = sum(layer.share for layer in rest)
        terminal.say(f"{len(rest)} more layers take {share:.1%}; --html and --json have them all", "dim")


def _clipped_table(headings: list[str], rows: list[list[str]]) -> None:
    """The last column gets the room that the others leave."""
    room = max(_columns() - width_of(headings[:-1], [row[:-1] for row in rows]) - GAP, len(headings[-1]))
    clipped = ([*row, last[: room - 3] + "..." if len(last) > room else last or None] for *row, last in rows)
    terminal.table(headings, clipped)


def _columns() -> int:
    return terminal.out.width if terminal.out.is_terminal else _COLUMNS


def _time(time_ms: float | None) -> str:
    return "-" if time_ms is None else number(time_ms)
