"""Shared chart code. leather draws SVG without scripts, and `report.css` sets the colours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import leather  # type: ignore[import-untyped]
from markupsafe import Markup

Points = Sequence[tuple[float, float | None]]
"""A y value of None leaves a gap."""

_LEGEND_HEIGHT, _ABOVE, _BELOW = 18, 20, 4
_LABEL_CHARACTERS, _CHARACTER_WIDTH = 24, 6.5


@dataclass(frozen=True)
class Mark:
    """A labelled vertical line across a chart."""

    x: float
    label: str


class Linear(leather.Linear):  # type: ignore[misc]
    """A linear scale that spans its outer ticks, and writes short numbers in labels and coordinates."""

    def contains(self, value: float) -> bool:
        return bool(self.ticks()[0] <= value <= self.ticks()[-1])

    def project(self, value: float, start: float, end: float) -> float:
        return round(float(super().project(value, start, end)), 1)

    def format_tick(self, value: Decimal, *_: int) -> str:
        return f"{value.normalize():f}"


class Shape(leather.Shape):  # type: ignore[misc]
    """Draws `points` in an SVG group with the CSS class `style`. A caption replaces its legend.

    If the labels of two marks would overlap, the first is written and the other shows only as a tooltip.
    """

    def __init__(self, points: Points, style: str, marks: Sequence[Mark] = ()) -> None:
        self.points, self._style, self._marks = points, style, marks

    def draw(self, width: float, height: float, x: leather.Scale, y: leather.Scale) -> Element:
        raise NotImplementedError

    def validate_series(self, _: object) -> None:
        """Skip validation, since the data is always numeric."""

    def legend_to_svg(self, *_: object) -> list[object]:
        return []

    def to_svg(self, width: float, height: float, x: leather.Scale, y: leather.Scale, *_: Any) -> Element:
        group = self.draw(width, height, x, y)
        group.set("class", self._style)
        written: list[tuple[float, float]] = []
        for mark in (mark for mark in self._marks if x.contains(mark.x)):
            at, rule = x.project(mark.x, 0, width), SubElement(group, "g", {"class": "mark"})
            SubElement(rule, "title").text = mark.label
            SubElement(rule, "line", x1=str(at), x2=str(at), y1="-4", y2=str(height))
            label = mark.label if len(mark.label) <= _LABEL_CHARACTERS else f"…{mark.label[1 - _LABEL_CHARACTERS :]}"
            reach = (len(label) + 1) * _CHARACTER_WIDTH / 2
            middle = min(max(at, reach - 25), width + 25 - reach)
            if all(abs(middle - other) > reach + other_reach for other, other_reach in written):
                written.append((middle, reach))
                SubElement(rule, "text", {"x": f"{middle:g}", "y": "-8", "text-anchor": "middle"}).text = label
        return group


class Line(Shape):
    def draw(self, width: float, height: float, x: leather.Scale, y: leather.Scale) -> Element:
        # Each point comes twice, so that a lone one shows as a dot.
        series = leather.Series([point for point in self.points for _ in range(2)])
        group: Element = leather.Line("currentColor").to_svg(width, height, x, y, series, None)
        return group


def svg_of(
    label: str, size: tuple[int, int], x: leather.Scale, y: leather.Scale, shapes: Sequence[Shape], x_name: str = ""
) -> Markup:
    """Render the chart. `label` describes it for screen readers. Text is escaped."""
    chart = leather.Chart()
    chart.set_x_scale(x)
    chart.set_y_scale(y)
    chart.add_x_axis(name=x_name or None)
    chart.set_y_axis(_AlignedAxis())
    for shape in shapes:
        # A shape draws its own points, possibly on its own scale, but leather still requires a series.
        chart.add_series(leather.Series([(shape.points[0][0], y.ticks()[0])]), shape)
    # Cropped away: a margin that grows with the width, and the row that leather keeps for a legend of several shapes.
    (width, height), legend = size, _LEGEND_HEIGHT if len(shapes) > 1 else 0
    margin = width * leather.theme.margin
    box = f"{margin:g} {margin + legend - _ABOVE:g} {width - margin:g} {height:g}"
    root = Element("svg", {"class": "plot", "role": "img", "aria-label": label, "viewBox": box})
    root.append(chart.to_svg_group(width, height + 2 * margin + legend - _ABOVE - _BELOW))
    return Markup(tostring(root, encoding="unicode"))


class _AlignedAxis(leather.Axis):  # type: ignore[misc]
    """A y axis at least four digits wide, so that stacked charts line up."""

    def estimate_label_margin(self, scale: leather.Scale, orient: str) -> float:
        return float(max(super().estimate_label_margin(scale, orient), 40))
