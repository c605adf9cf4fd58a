"""What is recorded of a rollout. `dataclasses.asdict` makes JSON data of each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from edgehaul.fleet.rollouts.options import RolloutOptions

RUNNING, RETURNING, DONE, STOPPED, INTERRUPTED = "running", "returning", "done", "stopped", "interrupted"
"""A rollout's states. A step can be RETURNING and DONE too."""
WAITING, PUSHING, SOAKING, UNCHANGED = "waiting", "pushing", "soaking", "unchanged"
PENDING, FAILED, RETURNED = "pending", "failed", "returned"
COMPLETED = (DONE, UNCHANGED, PENDING)
"""The states of a rollout that no gate stopped. In the last two, it has changed nothing."""
PREFLIGHT, CANARY = "preflight", "canary"


@dataclass(frozen=True)
class LatencyComparison:
    """`ratio` is the new release's time over the earlier one's; `low` and `high` bound it with 95% confidence."""

    previous_ms: float
    new_ms: float
    ratio: float
    low: float
    high: float
    rounds: int
    same_inputs: bool

    def __str__(self) -> str:
        change, low, high = (f"{ratio - 1:+.1%}" for ratio in (self.ratio, self.low, self.high))
        return f"{self.previous_ms:.3g} ms to {self.new_ms:.3g} ms, {change} (95%: {low} to {high})"


@dataclass(frozen=True)
class Soak:
    """`failures` and `restarts` count against the release, and `rejections` need not. `faults` are new ones.

    `excused` requests failed otherwise, and on the earlier release too.
    """

    duration_s: float
    requests: int
    failures: int
    rejections: int
    restarts: int
    faults: tuple[str, ...]
    excused: int | None = None

    def __str__(self) -> str:
        traffic = f"{self.failures} of {self.requests} requests failed" if self.requests else "no traffic"
        lost = [f"workers lost: {self.restarts}"] if self.restarts else []
        if self.excused:
            traffic = f"{self.failures} of {self.requests} requests failed by the release's fault"
            lost.append(f"{self.excused} failed on the earlier release too")
        if self.rejections:
            traffic = f"{self.rejections} of {self.requests} requests were rejected"
            traffic += f", and {self.failures} failed by the release's fault," if self.failures else ""
        return "; ".join([f"{traffic} in {self.duration_s:.0f} s", *lost, *self.faults])


@dataclass(frozen=True)
class ModelStep:
    """One model's part of a `Step`, with the fields of the same names."""

    model: str
    previous_version: int | None = None
    previous_loaded: bool = True
    version: int | None = None
    check: str | None = None
    check_sample_kind: str | None = None


@dataclass(frozen=True)
class RolloutModel:
    """One model of a `Rollout`, with the fields of the same names."""

    model: str
    file: str
    digest: str


@dataclass(frozen=True)
class Step:
    """One device's part. `stage` is preflight, canary or "batch N"; `notes` say what a gate could not judge.

    `touched` is set from just before a push until the device is known not to serve it.
    `previous_faults` are those that its health showed before. In a rollout of several models, `models` has those
    of this device; the versions and the check above it are of the rollout's `model`, and `latency` the worst.
    """

    device: str
    stage: str = PREFLIGHT
    state: str = WAITING
    touched: bool = False
    previous_version: int | None = None
    previous_loaded: bool = True
    previous_faults: tuple[str, ...] = ()
    version: int | None = None
    check: str | None = None
    check_sample_kind: str | None = None
    latency: LatencyComparison | None = None
    soak: Soak | None = None
    notes: tuple[str, ...] = ()
    error: str | None = None
    models: tuple[ModelStep, ...] | None = None


@dataclass(frozen=True)
class Rollout:
    """`digest` is that of `file`. `reason` says why it stopped, or is returning its devices.

    If it has several models, `models` has those that it is to change, and `model` and `file` are the first.
    """

    id: str
    model: str
    file: str
    digest: str
    started_by: str
    started_unix_s: float
    options: RolloutOptions
    state: str = RUNNING
    ended_unix_s: float | None = None
    reason: str | None = None
    steps: tuple[Step, ...] = ()
    models: tuple[RolloutModel, ...] | None = None


def models_of(rollout: Rollout) -> tuple[RolloutModel, ...]:
    return rollout.models or (RolloutModel(rollout.model, rollout.file, rollout.digest),)


def names_of(rollout: Rollout) -> str:
    return ", ".join(dict.fromkeys(each.model for each in models_of(rollout)))


def model_steps(rollout: Rollout, step: Step) -> tuple[ModelStep, ...]:
    own = (step.previous_version, step.previous_loaded, step.version, step.check, step.check_sample_kind)
    return step.models or (ModelStep(rollout.model, *own),)


def shown_steps(rollout: Rollout, step: Step) -> list[ModelStep]:
    """Leaves out the models of a fleet file that the rollout does not change."""
    due, parts = {each.model for each in models_of(rollout)}, model_steps(rollout, step)
    return [part for part in parts if part.model in due or part.check] or list(parts)


def with_models(rollout: Rollout, step: Step, models: Sequence[ModelStep]) -> Step:
    """The inverse of `model_steps`."""
    lead = next((each for each in models if each.model == rollout.model), models[0])
    first = {name: value for name, value in vars(lead).items() if name != "model"}
    return replace(step, **first, models=tuple(models) if rollout.models else None)


def final_state(steps: Collection[Step]) -> str:
    """That of a rollout that no gate stopped."""
    if any(map(has_switched, steps)):
        return DONE
    return PENDING if any(step.state == PENDING for step in steps) else UNCHANGED


def has_switched(step: Step) -> bool:
    """Whether the device is known to have got a release from the rollout, and not to have returned from it."""
    return step.touched and bool(step.check or any(each.check for each in step.models or ()))


def advice_on(rollout: Rollout) -> str | None:
    """Where the rollout has left its devices, and what to type next."""
    if rollout.state == INTERRUPTED:
        return f"The same command finishes it; `deploy rollouts {rollout.id} --abandon` leaves it as it stands."
    if rollout.state == STOPPED and not any(step.touched for step in rollout.steps):
        return "Its devices serve what they did before, so none needs a rollback. Mend the cause and push again."
    if rollout.state in COMPLETED and any(step.state == PENDING for step in rollout.steps):
        return "The same command brings the pending devices up to date."
    return None
