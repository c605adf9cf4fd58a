"""What every part shares: interleaved rounds, the row that reports them, and a folder for what is slow to fetch."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import platformdirs

Result = TypeVar("Result")


def cache_folder(name: str) -> Path:
    """A folder that outlives the run, for peers' environments and for models. XDG_CACHE_HOME moves it."""
    folder = platformdirs.user_cache_path("edgehaul-bench") / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def interleave(contenders: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    """Calls each contender once a round and returns what each measured, by round.

    The order turns by one each round, so that a change in the machine's load falls on all alike.
    """
    names = list(contenders)
    results: dict[str, list[Result]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(contenders[name]())
    return results


def quantity(value: float, unit: str) -> str:
    """Three significant digits, without an exponent."""
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{digits} {unit}".strip()


@dataclass(frozen=True)
class Row:
    """One line of the table. `met` is None where there is no target, or where nothing could be measured."""

    work: str
    beside: str = ""
    target: str = ""
    ours: str = ""
    theirs: str = ""
    ratios: tuple[float, ...] = ()
    met: bool | None = None
    note: str = ""

    @classmethod
    def compared(
        cls,
        work: str,
        beside: str,
        ours: Sequence[float],
        theirs: Sequence[float],
        *,
        unit: str,
        at_most: float | None = None,
        at_least: float | None = None,
        note: str = "",
    ) -> Row:
        """Judges the median of the per-round ratios, ours over theirs, against `at_most` or `at_least`."""
        ratios = tuple(mine / other for mine, other in zip(ours, theirs, strict=True))
        median, target, met = statistics.median(ratios), "", None
        if at_most is not None:
            target, met = f"at most {at_most:g}", median <= at_most
        if at_least is not None:
            target, met = f"at least {at_least:g}", median >= at_least
        return cls(
            work,
            beside,
            target=target,
            ours=quantity(statistics.median(ours), unit),
            theirs=quantity(statistics.median(theirs), unit),
            ratios=ratios,
            met=met,
            note=note,
        )

    @property
    def ratio(self) -> str:
        """The median ratio, with the smallest and the largest where they differ."""
        if not self.ratios:
            return ""
        median, low, high = (f"{pick(self.ratios):.2f}" for pick in (statistics.median, min, max))
        return median if low == high else f"{median} ({low}-{high})"
