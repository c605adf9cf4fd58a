"""A session as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from edgehaul.profiling import charts, figures
from edgehaul.profiling.layers import Layer
from edgehaul.profiling.session import Session

_OPEN_LAYERS = 20
_STYLE = """
body { margin: 0 auto; padding: 24px 20px 48px; max-width: 900px; background: var(--paper); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 26px; } h2 { margin: 32px 0 8px; font-size: 18px; }
p { margin: 6px 0; } .faint, th, dt, summary { color: var(--faint); } summary { margin: 10px 0; cursor: pointer; }
.warning { padding: 6px 12px; border-left: 3px solid var(--heat);
  background: color-mix(in srgb, var(--heat) 9%, transparent); }
.wide { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 14px 5px 0; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top; }
th { font-size: 13px; font-weight: 500; } th, td:not(:last-child), .latency td { white-space: nowrap; }
.latency { margin-top: 16px; font-size: 17px; } .layers { font-size: 14px; } .layers td:last-child { width: 45%; }
meter { width: 100px; margin-right: 8px; background: none; } meter::-moz-meter-bar { background: var(--time); }
meter::-webkit-meter-bar { background: none; border: 0; }
meter::-webkit-meter-optimum-value { background: var(--time); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 3px 24px; } dd { margin: 0; }
"""
STYLE = charts.STYLE + _STYLE


def page_of(session: Session) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{escape(session.title)}</title><style>{STYLE}</style></head>\n<body>\n"
        + body_of(session)
        + "\n</body></html>\n"
    )


def body_of(session: Session) -> str:
    """HTML for a page that has `STYLE`. It holds no style of its own, so it suits a strict Content-Security-Policy."""
    return "\n".join(_sections(session))


def _sections(session: Session) -> Iterator[str]:
    yield f"<h1>{escape(session.title)}</h1>"
    yield _paragraph(f"Session {session.id}, {figures.when(session)}, {session.mode}", "faint")
    yield from (_paragraph(warning, "warning") for warning in session.warnings)
    headings, rows = figures.latency_table(session)
    yield _table("latency", headings, (map(escape, row) for row in rows))
    yield _paragraph(figures.scarcity(session.points), "faint")
    for point, timings in zip(session.points, session.timings, strict=True):
        setting = escape(f": {point.label}") if len(session.points) > 1 else ""
        yield f"<h2>Latency{setting}</h2>{charts.distribution(point, timings)}"
        yield f"<h2>Over time{setting}</h2>{charts.over_time(point, timings)}"
        yield _list(figures.facts(session, point))
    yield from _layers(session)
    yield f"<h2>Model and device</h2>{_list(_provenance(session))}"


def _layers(session: Session) -> Iterator[str]:
    yield f"<h2>Layers{escape(f': {session.points[0].label}') if len(session.points) > 1 else ''}</h2>"
    if not session.layers:
        yield _paragraph(f"None: {session.no_layers_reason}", "faint")
        return
    mapped = f"{session.layers_mapped_share:.0%} of the time maps to source nodes"
    yield _paragraph(f"From a separate pass. {mapped}.", "faint")
    headings = ("operator", "ms", "share", "unit", "source nodes")
    layers = sorted(session.layers, key=lambda layer: -layer.time_ms)
    rows = [_layer_cells(layer, layers[0].share or 1) for layer in layers]
    yield _table("layers", headings, rows[:_OPEN_LAYERS])
    if rest := rows[_OPEN_LAYERS:]:
        yield f"<details><summary>{len(rest)} more</summary>{_table('layers', headings, rest)}</details>"


def _layer_cells(layer: Layer, largest_share: float) -> list[str]:
    return [
        f'<span title="{escape(layer.name)}">{escape(layer.op)}</span>',
        figures.number(layer.time_ms),
        f'<meter value="{layer.share / largest_share:.3f}" aria-hidden="true"></meter>{layer.share:.1%}',
        escape(layer.unit),
        escape(", ".join(layer.source_nodes) or "-"),
    ]


def _provenance(session: Session) -> Iterator[tuple[str, str]]:
    yield from (("SHA-256", session.digest), ("provider", session.provider), ("agent", session.agent_version))
    if hardware := session.hardware:
        cores = (f"{len(group.cores)} x {group.name}" for group in hardware.cores)
        parts = (hardware.board, hardware.machine, *cores, *(one.name for one in hardware.accelerators))
        yield "hardware", ", ".join(filter(None, (*parts, hardware.power_mode)))
        yield "system", ", ".join(filter(None, (hardware.os, hardware.kernel)))
        yield from hardware.versions.items()


def _paragraph(words: str, style: str) -> str:
    return words and f'<p class="{style}">{escape(words)}</p>'


def _list(pairs: Iterable[tuple[str, str]]) -> str:
    return "<dl>" + "".join(f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in pairs) + "</dl>"


def _table(style: str, headings: Sequence[str], rows_of_html: Iterable[Iterable[str]]) -> str:
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows_of_html)
    return f'<div class="wide"><table class="{style}"><tr>{head}</tr>{body}</table></div>'
