"""The charts of a session's page."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from xml.etree.ElementTree import Element, SubElement

from markupsafe import Markup

from edgehaul.performance.profiling.export.plotting import Line, Linear, Mark, Points, Shape, svg_of
from edgehaul.performance.profiling.session import Point, Timings
from edgehaul.performance.profiling.summary import Histogram, histogram_of, number, slices_of

_WIDTH, _BINS, _SLICES = 920, 60, 150


@dataclass(frozen=True)
class Chart:
    """`captions` maps the CSS class of a colour to what is drawn in it."""

    captions: dict[str, str]
    svg: Markup


def distribution(point: Point, timings: Timings) -> Chart:
    histogram = histogram_of(timings, min(_BINS, 2 * math.isqrt(point.runs)))
    marks = [Mark(getattr(point.latency_ms, name), name) for name in ("p50", "p90", "p99")]
    x, y = Linear(histogram.edges_ms[0], histogram.edges_ms[-1]), _Counts(0, max(*histogram.counts, 3))
    captions = {"time": "runs"}
    if histogram.beyond:
        captions["faint"] = f"{histogram.beyond} slower, up to {number(point.latency_ms.max)} ms, not drawn"
    bars = [_Bars(histogram, marks)]
    return Chart(captions, svg_of("The distribution of latency", (_WIDTH, 250), x, y, bars, "latency, ms"))


def over_time(point: Point, timings: Timings) -> Iterator[Chart]:
    """Yield a chart of latency and temperature over time, then one of the clock. Missing sensors are omitted."""
    slices = slices_of(timings, min(_SLICES, max(point.runs // 5, 20)))
    heat = [(one.at_s, one.temperature_c) for one in point.sensors if one.temperature_c is not None]
    clock = [(one.at_s, one.clock_mhz) for one in point.sensors if one.clock_mhz is not None]
    x = Linear(0, max(slices[-1].at_s, *(one.at_s for one in point.sensors), 0))
    y = Linear(0, max(one.p90_ms for one in slices))
    captions = {"time": "latency, ms: p50, and p90 in the thin line"}
    lines = [
        Line([(one.at_s, one.p90_ms) for one in slices], "time thin"),
        Line([(one.at_s, one.p50_ms) for one in slices], "time"),
    ]
    if heat:
        degrees = Linear(min(c for _, c in heat) - 2, max(c for _, c in heat) + 2)
        lines.append(_SecondLine(_thinned(heat), "heat", degrees))
        captions["heat"] = "temperature, °C, dashed"
    else:
        captions["faint"] = "the device reports no temperature"
    yield Chart(captions, svg_of("Latency against temperature over time", (_WIDTH, 260), x, y, lines, "seconds"))
    if clock:
        mhz, line = Linear(0, max(value for _, value in clock)), Line(_thinned(clock), "clock")
        yield Chart({"clock": "clock, MHz"}, svg_of("The clock over time", (_WIDTH, 180), x, mhz, [line], "seconds"))


def _thinned(points: Points) -> Points:
    """Keep about one point per pixel, and always the last point."""
    return [*points[:: len(points) // _WIDTH + 1], points[-1]]


class _Counts(Linear):
    def format_tick(self, value: Decimal, *_: int) -> str:
        return "" if value % 1 else super().format_tick(value)


class _Bars(Shape):
    """Histogram bars. leather's own columns support only categories, not numeric ranges."""

    def __init__(self, histogram: Histogram, marks: Sequence[Mark]) -> None:
        super().__init__(list(zip(histogram.edges_ms, histogram.counts, strict=False)), "time bars", marks)
        self._histogram = histogram

    def draw(self, width: float, height: float, x: Linear, y: Linear) -> Element:
        group = Element("g")
        for (low, high), count in zip(pairwise(self._histogram.edges_ms), self._histogram.counts, strict=True):
            if count:
                left, right = x.project(low, 0, width), x.project(high, 0, width)
                tall = max(y.project(count, 0, height), 1)
                box = {"x": left, "y": height - tall, "width": max(right - left - 1, 1), "height": tall}
                bar = SubElement(group, "rect", {name: f"{value:.1f}" for name, value in box.items()})
                SubElement(bar, "title").text = f"{count} from {number(low, 4)} to {number(high, 4)} ms"
        return group


class _SecondLine(Line):
    """A line with its own y scale, which is labelled on the right."""

    def __init__(self, points: Points, style: str, scale: Linear) -> None:
        super().__init__(points, style)
        self._scale = scale

    def draw(self, width: float, height: float, x: Linear, y: Linear) -> Element:
        group = super().draw(width, height, x, self._scale)
        for tick in self._scale.ticks():
            place = {"x": f"{width + 8:g}", "y": str(self._scale.project(tick, height, 0)), "dy": "0.32em"}
            SubElement(group, "text", place).text = self._scale.format_tick(tick)
        return group
