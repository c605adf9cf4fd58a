"""Charts as inline SVG. They take their colours from `STYLE`, and run no script."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from edgehaul.profiling.figures import histogram_of, number, slices_of
from edgehaul.profiling.session import Point, Timings

STYLE = """
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2330; --faint: #5d6778; --rule: #e2e6ec;
  --time: #2563c9; --heat: #c2410c; --clock: #0f766e; }
@media (prefers-color-scheme: dark) { :root { --paper: #14181f; --ink: #e6e9ef; --faint: #9aa4b5; --rule: #2b323e;
  --time: #6ea3f7; --heat: #fb923c; --clock: #2dd4bf; } }
.chart { width: 100%; height: auto; font-size: 12px; }
.chart text { fill: var(--faint); }
.chart .grid { stroke: var(--rule); }
.chart .mark { stroke: var(--ink); stroke-dasharray: 3 3; }
.chart rect { fill: var(--time); }
.chart polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; stroke-linecap: round; }
.chart .thin { stroke-width: 1; opacity: .5; }
.chart polyline.heat { stroke-dasharray: 6 5; }
.chart text[class] { fill: currentColor; }
.time { color: var(--time); } .heat { color: var(--heat); } .clock { color: var(--clock); }
"""
_WIDTH, _LEFT, _RIGHT, _TOP, _BELOW = 880, 60, 820, 30, 42
_BINS, _SLICES = 60, 150


@dataclass(frozen=True)
class _Axis:
    """Round ticks that enclose the values, laid from pixel `start` to `end`."""

    ticks: tuple[float, ...]
    start: float
    end: float

    @classmethod
    def over(cls, low: float, high: float, start: float, end: float, least_step: float = 0) -> _Axis:
        steps = min(max(abs(end - start) // 30, 3), 14)
        rough = max(((high - low) or abs(high) or 1) / steps, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first = math.floor(low / step)
        return cls(tuple(step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)), start, end)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)

    def labels(self) -> list[tuple[float, str]]:
        decimals = max(-math.floor(math.log10((self.ticks[1] - self.ticks[0]) * 1.01)), 0)
        return [(self.at(tick), f"{tick:.{decimals}f}") for tick in self.ticks]


def distribution(point: Point, timings: Timings) -> str:
    histogram, bottom = histogram_of(timings, min(_BINS, 2 * math.isqrt(point.runs))), 200
    edges = histogram.edges_ms
    x = _Axis.over(edges[0], edges[-1], _LEFT, _RIGHT)
    y = _Axis.over(0, max(histogram.counts), bottom, _TOP, least_step=1)
    shapes = [_frame(x, y, "latency, ms"), _text(_LEFT - 8, 14, "runs", "end")]
    for low, high, count in zip(edges, edges[1:], histogram.counts, strict=False):
        width, height = max(x.at(high) - x.at(low) - 1, 1), max(bottom - y.at(count), 1)
        if count:
            shapes.append(
                f'<rect x="{x.at(low)}" y="{bottom - height:.1f}" width="{width:.1f}" height="{height:.1f}">'
                f"<title>{count} from {number(low, 4)} to {number(high, 4)} ms</title></rect>"
            )
    taken = -math.inf
    for name in ("p50", "p90", "p99"):
        if taken + 26 < (at := x.at(getattr(point.latency_ms, name))) <= _RIGHT:
            shapes.append(f'<path class="mark" d="M{at} {_TOP - 4}V{bottom}"/>{_text(at, _TOP - 8, name, "middle")}')
            taken = at
    if histogram.beyond:
        words = f"{histogram.beyond} slower, up to {number(point.latency_ms.max)} ms, not drawn"
        shapes.append(_text(_RIGHT, bottom + 36, words, "end"))
    return _svg("The distribution of latency", bottom, shapes)


def over_time(point: Point, timings: Timings) -> str:
    """Latency against temperature, and under them the clock, as far as the device has such sensors."""
    slices, bottom = slices_of(timings, min(_SLICES, max(point.runs // 5, 20))), 220
    heat = [(one.at_s, one.temperature_c) for one in point.sensors if one.temperature_c is not None]
    clock = [(one.at_s, one.clock_mhz) for one in point.sensors if one.clock_mhz is not None]
    x = _Axis.over(0, max(slices[-1].at_s, *(one.at_s for one in point.sensors), 0), _LEFT, _RIGHT)
    y = _Axis.over(0, max(one.p90_ms for one in slices), bottom, _TOP)
    shapes = [
        _frame(x, y, "seconds"),
        _text(_LEFT, 14, "latency, ms: p50, and p90 in the thin line", "start", "time"),
        _line(x, y, [(one.at_s, one.p90_ms) for one in slices], "time thin"),
        _line(x, y, [(one.at_s, one.p50_ms) for one in slices], "time"),
    ]
    if heat:
        degrees = _Axis.over(min(c for _, c in heat) - 2, max(c for _, c in heat) + 2, bottom, _TOP, least_step=1)
        shapes += [_line(x, degrees, heat, "heat"), _text(_RIGHT, 14, "temperature, °C, dashed", "end", "heat")]
        shapes += [_text(_RIGHT + 8, at + 4, label, "start", "heat") for at, label in degrees.labels()]
    else:
        shapes.append(_text(_RIGHT, 14, "the device reports no temperature", "end"))
    chart = _svg("Latency against temperature over time", bottom, shapes)
    if not clock:
        return chart
    mhz = _Axis.over(0, max(value for _, value in clock), 110, _TOP)
    shapes = [_frame(x, mhz, "seconds"), _text(_LEFT, 14, "clock, MHz", "start", "clock")]
    return chart + _svg("The clock over time", 110, [*shapes, _line(x, mhz, clock, "clock")])


def _svg(title: str, bottom: int, shapes: Sequence[str]) -> str:
    box = f"0 0 {_WIDTH} {bottom + _BELOW}"
    return f'<svg class="chart" viewBox="{box}" role="img" aria-label="{escape(title)}">{"".join(shapes)}</svg>'


def _frame(x: _Axis, y: _Axis, x_title: str) -> str:
    shapes = [_text(at, y.start + 18, label, "middle") for at, label in x.labels()]
    for at, label in y.labels():
        shapes += [f'<path class="grid" d="M{_LEFT} {at}H{_RIGHT}"/>', _text(_LEFT - 8, at + 4, label, "end")]
    return "".join([*shapes, _text((_LEFT + _RIGHT) / 2, y.start + 36, x_title, "middle")])


def _line(x: _Axis, y: _Axis, values: Sequence[tuple[float, float]], style: str) -> str:
    # The last corner comes twice, so that a lone value shows as a dot.
    corners = [f"{x.at(at)},{y.at(value)}" for at, value in (*values[:: len(values) // _WIDTH + 1], values[-1])]
    return f'<polyline class="{style}" points="{" ".join(corners)}"/>'


def _text(x: float, y: float, words: str, anchor: str, style: str = "") -> str:
    styled = f' class="{style}"' if style else ""
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}"{styled}>{escape(words)}</text>'
