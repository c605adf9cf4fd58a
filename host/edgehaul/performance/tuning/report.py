"""What tuning found. `dataclasses.asdict` makes it JSON."""

from __future__ import annotations

from dataclasses import dataclass

from edgehaul.release.tune_options import LATENCY, Budget
from edgehaul.samples.labelled.budget import TaskAccuracy
from edgehaul_core.vision.recipe import Recipe

ORIGINAL = "original"
CHOSEN, BEATEN, NOT_CLEARLY_FASTER = "chosen", "beaten", "not clearly faster"
OVER_BUDGET, FAILED = "over budget", "failed"


@dataclass(frozen=True)
class Accuracy:
    """Of the worst output by each measure, averaged over the samples. `fault` is a difference that has no figure."""

    snr_db: float | None = None
    cosine: float | None = None
    top1: float | None = None
    fault: str = ""


@dataclass(frozen=True)
class Speed:
    """`speed_up` is the original's time over this one's, in the same rounds; `low` and `high` are its interval."""

    p50_ms: float
    speed_up: float = 1.0
    low: float = 1.0
    high: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One variant with its run options.

    `verdict` is "chosen", "beaten", "not clearly faster", "over budget" or "failed". `detail` says why it lost.
    `accuracy` compares its outputs with the source's, and `task_accuracy` is measured on labelled data.
    """

    name: str
    backend: str | None = None
    verdict: str
    size_bytes: int
    speed: Speed | None = None
    accuracy: Accuracy | None = None
    task_accuracy: TaskAccuracy | None = None
    threads: int | None = None
    concurrency: int | None = None
    fp16: bool = False
    fast_math: bool = False
    precision_mode: str | None = None
    kept_in_float: tuple[str, ...] = ()
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """`candidates` has the original first, and `chosen` among them. Speed-ups are over the first that met the budget.

    `check_file` holds the samples, and the source's answers, by which a push checks `output`. `check_snr_db` is what
    each must then reach; None for a model that computes as its source does. `output` keeps the `recipe`.
    `only_backend` is set if the user named one. For throughput, a candidate's time is that between two responses.
    """

    output: str | None = None
    check_file: str | None = None
    tuned_on: str
    hardware: str
    objective: str = LATENCY
    only_backend: str | None = None
    budget: Budget
    default_budget: bool
    recipe: Recipe | None = None
    judged_samples: int
    calibration_samples: int
    chosen: Candidate
    candidates: tuple[Candidate, ...]
    check_snr_db: float | None = None
    elapsed_s: float
    warnings: tuple[str, ...] = ()
