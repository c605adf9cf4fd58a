"""The options of tuning, and the accuracy budget that they set."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgehaul.samples import Samples
from edgehaul.samples.options import samples_option
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import MAX_TIMEOUT_S
from edgehaul_core.options import TUNING
from edgehaul_core.suggestions import chosen_from

CAUTIOUS_SNR_DB = 40.0
"""The budget if none is given: the noise may be a hundredth of the signal."""
DEFAULT_TIME_LIMIT_S = 300.0
OBJECTIVES = LATENCY, THROUGHPUT = "latency", "throughput"


@dataclass(frozen=True)
class Budget:
    """Lower limits on the accuracy of the worst output, averaged over the samples. Each one that is set must hold.

    `min_accuracy` and `max_accuracy_drop` limit the top-1 or mAP on labelled data.
    """

    min_snr_db: float | None = None
    min_cosine: float | None = None
    min_top1: float | None = None
    min_accuracy: float | None = None
    max_accuracy_drop: float | None = None

    def __post_init__(self) -> None:
        if self.min_snr_db is not None and not math.isfinite(self.min_snr_db):
            raise UsageError("--min-snr-db must be a number")
        for flag, share in (("--min-cosine", self.min_cosine), ("--min-top1", self.min_top1)):
            if share is not None and not 0 < share <= 1:
                raise UsageError(f"{flag} must be above 0 and at most 1, not {share:g}")

    @property
    def keeps_decisions(self) -> bool:
        """Whether no limit allows a top class to change."""
        return self.min_top1 is None and self.min_accuracy is None and self.max_accuracy_drop is None

    def __str__(self) -> str:
        floors = (
            ("accuracy at least {:g}", self.min_accuracy),
            ("accuracy at most {:g} below the original's", self.max_accuracy_drop),
            ("signal-to-noise ratio at least {:g} dB", self.min_snr_db),
            ("cosine at least {}", self.min_cosine),
            ("top-1 agreement at least {:g}", self.min_top1),
        )
        return ", ".join(words.format(floor) for words, floor in floors if floor is not None)


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    """The accuracy that a tuned model must keep, and how long to search. See docs/tuning.md."""

    min_snr_db: float | None = TUNING.option(
        f"The lowest signal-to-noise ratio, in dB; {CAUTIOUS_SNR_DB:g} if no budget is given.", "X"
    )
    min_cosine: float | None = TUNING.option("The lowest cosine similarity, such as 0.99.", "X")
    min_top1: float | None = TUNING.option("The lowest top-1 agreement, such as 0.95.", "X")
    calibration: Samples | None = samples_option(
        TUNING, "The samples that calibrate int8; by default every second sample of --inputs."
    )
    objective: str = TUNING.option(
        "What to improve: the time of one request, or the rate of many at once.",
        "|".join(OBJECTIVES),
        default=LATENCY,
        completions=OBJECTIVES,
    )
    time_limit_s: float = TUNING.option(
        "Start no further candidate after this long.", "SECONDS", default=DEFAULT_TIME_LIMIT_S, identity="always"
    )
    max_candidates: int | None = TUNING.option("Try at most this many candidates.", "N")

    def __post_init__(self) -> None:
        self._given()
        object.__setattr__(self, "objective", chosen_from(OBJECTIVES, self.objective, "objective"))
        if not 0 < self.time_limit_s <= MAX_TIMEOUT_S:
            raise UsageError(f"--time-limit must be above 0 and at most {MAX_TIMEOUT_S:g} s")
        if self.max_candidates is not None and self.max_candidates < 1:
            raise UsageError("--max-candidates must be at least 1")

    @property
    def has_budget(self) -> bool:
        return self._given() != Budget()

    @property
    def budget(self) -> Budget:
        return self._given() if self.has_budget else Budget(CAUTIOUS_SNR_DB)

    def _given(self) -> Budget:
        return Budget(self.min_snr_db, self.min_cosine, self.min_top1)
