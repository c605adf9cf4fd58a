"""Input drift: live inputs that are far from the release's real samples, in a way that no change of scene explains."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import NamedTuple, Optional

from edgehaul_agent.worker.input_summary import InputSummary

_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (-3.0, 3.0), (0.0, 255.0), (-128.0, 128.0))
"""Samples of dim scenes do not reach the ends of their scale, so they stand for the narrowest of these that fits."""
_PICTURE_EXCESS, _OTHER_EXCESS = 0.75, 10.0
"""How far values may lie outside the samples' range, in multiples of that range."""
_CONTRAST_LOSS = 15.0
_JUDGED, _ENOUGH = 9, 3
_FROZEN = 20
_RECENT_S = 600.0
_MAX_SCORE = 1000.0


class Drift(NamedTuple):
    """A `score` of 1 or more is drift, and has a `text`. `by_the_camera` says that no other release would cure it."""

    score: float
    text: str = ""
    by_the_camera: bool = False


class _Baseline:
    """What the samples show of one input."""

    def __init__(self, name: str, samples: Sequence[InputSummary]) -> None:
        self._name = name
        self._low, self._high = min(each.low for each in samples), max(each.high for each in samples)
        self._contrast = min(each.contrast or 0.0 for each in samples)
        self.is_picture = all(each.contrast is not None for each in samples)
        usual = (each for each in _USUAL_RANGES if self.is_picture and each[0] <= self._low and self._high <= each[1])
        fitting = (each for each in usual if self._high - self._low > (each[1] - each[0]) / 10)
        self._range = next(fitting, (self._low, self._high))

    def drift_of(self, live: InputSummary) -> Drift:
        (low, high), found = self._range, [Drift(0.0)]
        other_range = (
            f"input {self._name!r} holds values from {live.low:.3g} to {live.high:.3g}, and the release's samples "
            f"from {self._low:.3g} to {self._high:.3g}"
        )
        if live.is_float and high > low:
            excess = max(live.high - high, low - live.low) / (high - low)
            found.append(Drift(excess / (_PICTURE_EXCESS if self.is_picture else _OTHER_EXCESS), other_range))
        if self._contrast and live.contrast is not None:
            score = self._contrast / _CONTRAST_LOSS / max(live.contrast, self._contrast * 1e-6)
            is_scaled_down = live.is_float and live.contrast > 0.02 and (live.high <= 1 or live.low < 0)
            if high >= 128 and is_scaled_down:
                found.append(Drift(score, other_range))
            else:
                found.append(Drift(score, f"input {self._name!r} is blank, as from a black or covered camera", True))
        return max(found)


class InputDrift:
    """Judges by the median of the latest sampled requests, so that one odd frame is no drift."""

    def __init__(self, samples: Sequence[Mapping[str, InputSummary]]) -> None:
        names = dict.fromkeys(name for sample in samples for name in sample)
        self._baselines = {name: _Baseline(name, [each[name] for each in samples if name in each]) for name in names}
        self._latest: deque[Drift] = deque(maxlen=_JUDGED)
        self._pictures: list[int] = []
        self._repeats, self._seen_s = 0, 0.0

    def add(self, request: Mapping[str, InputSummary]) -> None:
        known = [(self._baselines[name], live) for name, live in request.items() if name in self._baselines]
        if not known:
            return
        pictures = [live.checksum for baseline, live in known if baseline.is_picture]
        self._repeats = self._repeats + 1 if pictures and pictures == self._pictures else 1
        self._pictures, self._seen_s = pictures, time.monotonic()
        self._latest.append(max(baseline.drift_of(live) for baseline, live in known))

    def now(self) -> Optional[Drift]:
        """None while too few requests have come lately."""
        latest = self._latest.copy()
        if len(latest) < _ENOUGH or time.monotonic() - self._seen_s > _RECENT_S:
            return None
        typical = median_low(latest)
        if typical.score >= 1:
            return typical._replace(score=min(typical.score, _MAX_SCORE))
        if self._repeats >= _FROZEN:
            return Drift(1.0, "every request holds the same picture, as from a frozen camera", True)
        return Drift(typical.score)
