"""Puts a rollout's record into words. The record keeps each step's last state, even once nothing drives it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgehaul.fleet.rollouts import records as r
from edgehaul.fleet.rollouts.records import ModelStep, Rollout, Step
from edgehaul_core.messages import ModelStatus

NOT_STARTED, REFUSED = "not started", "refused on live requests"
UNFINISHED = {r.PUSHING: "push not finished", r.SOAKING: "soak not finished", r.RETURNING: "return not finished"}
_CHECK_BY_ERROR = {
    "check failed": "failed",
    "does not give the expected outputs": "failed",
    "live requests that the serving one answered": REFUSED,
    "a check is required": "not possible",
    "its replacement cannot be": "not possible",
}
"""A push that is refused records no check, so only its error tells what became of that."""


@dataclass(frozen=True)
class ModelView:
    model: str
    version: str | None
    check: str | None


@dataclass(frozen=True)
class StepView:
    step: Step
    state: str
    lines: tuple[str, ...]
    models: tuple[ModelView, ...]


def step_views(rollout: Rollout, serving: Mapping[str, Sequence[ModelStatus]]) -> list[StepView]:
    """Return the steps, failed ones first. `serving` has the models that each watched device has now."""
    views = []
    for step in rollout.steps:
        parts = r.shown_steps(rollout, step)
        lines = (step.error, *step.notes, *_later_rollbacks(rollout, step, parts, serving.get(step.device, ())))
        models = (ModelView(part.model, _version(rollout, step, part), _check(step, part, parts)) for part in parts)
        views.append(StepView(step, _state(rollout, step), tuple(filter(None, lines)), tuple(models)))
    return sorted(views, key=lambda view: view.state != r.FAILED)


def step_counts(rollout: Rollout) -> str:
    counts = Counter(_state(rollout, step) for step in rollout.steps)
    return ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))


def _is_driven(rollout: Rollout) -> bool:
    return rollout.ended_unix_s is None and rollout.state != r.INTERRUPTED


def _state(rollout: Rollout, step: Step) -> str:
    if step.state == r.RETURNED and step.error:
        return r.FAILED
    if _is_driven(rollout):
        return step.state
    return NOT_STARTED if step.state == r.WAITING else UNFINISHED.get(step.state, step.state)


def _version(rollout: Rollout, step: Step, part: ModelStep) -> str | None:
    before = f"v{part.previous_version}" if part.previous_version else None
    switched = part.version not in (None, part.previous_version)
    if step.state == r.RETURNED:
        if before:
            return f"back on {before}" + f", from v{part.version}" * switched
        return f"v{part.version} was removed again" if switched else "not deployed"
    if switched:
        return f"{before} → v{part.version}" if before else f"v{part.version}, its first"
    if step.touched and part.version is None and not _is_driven(rollout):
        return f"unknown; {before or 'none'} before"
    if before is None:
        return None if step.stage == r.PREFLIGHT and step.error else "not deployed"
    return before if _is_driven(rollout) and step.state != r.FAILED else f"stayed on {before}"


def _check(step: Step, part: ModelStep, parts: Sequence[ModelStep]) -> str | None:
    if part.check or not step.error:
        return part.check
    blamed = [each for each in parts if step.error.startswith(f"{each.model}: ")] or parts
    return next((word for text, word in _CHECK_BY_ERROR.items() if text in step.error and part in blamed), None)


def _later_rollbacks(
    rollout: Rollout, step: Step, parts: Sequence[ModelStep], models: Sequence[ModelStatus]
) -> list[str]:
    pushed = {(part.model, part.version) for part in parts if step.state == r.DONE}
    return [
        f"{model.name}: since then, {rollback}"
        for model in models
        if (rollback := model.automatic_rollback)
        and (model.name, rollback.from_version) in pushed
        and rollback.unix_s >= rollout.started_unix_s
    ]
