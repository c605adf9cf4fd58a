"""The order of a rollout's steps. Each is recorded before it is taken, and may be taken twice."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from edgehaul.common.parallel import Outcome, on_each
from edgehaul.deploy.deployment import Deployment
from edgehaul.fleet.rollouts import records as r
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.records import ModelStep, Rollout, Soak, Step
from edgehaul_core.errors import EdgehaulError, GateFailedError, UnreachableError, as_expected
from edgehaul_core.live import AutomaticRollback
from edgehaul_core.messages import as_one, each_of

Note = Callable[..., None]
"""Records the fields of a Step that it is given."""


@dataclass(frozen=True)
class DeviceRolloutState:
    """`models` has each model's active version as its `previous_version`, and also as `version` if that is the push.

    The device is `ours` if this rollout put a release there, and `current` if every model is the push.
    """

    models: tuple[ModelStep, ...]
    faults: tuple[str, ...] = ()
    ours: bool = False
    current: Deployment | None = None


@dataclass(frozen=True)
class Canaries:
    """`count` of `devices` must pass every gate with a new release of `model` before the batches begin."""

    model: str
    devices: Sequence[str]
    count: int


class Member(Protocol):
    """What a rollout needs of a device. Each call first claims the models there, unless it has the claims.

    All but `soak`, `rollbacks` and `settle` reconnect after a cut.
    """

    def standing(self) -> DeviceRolloutState: ...

    def preflight(self) -> None: ...

    def push(self, note: Note) -> Deployment: ...

    def soak(self, seconds: float, previous_faults: Sequence[str]) -> Soak: ...

    def rollbacks(self) -> Mapping[str, AutomaticRollback]:
        """The models that the device has rolled back by itself."""

    def restore(self, models: Sequence[ModelStep]) -> None:
        """Return from this rollout's releases to each `previous_version`, or to no model, in one change."""

    def settle(self) -> None:
        """Let the device drop what it kept for a return."""


class RolloutStateMachine:
    """What a device serves is asked of the device; the journal says only what it served before."""

    def __init__(
        self, journal: RolloutStore, rollout: Rollout, members: Mapping[str, Member], canaries: Sequence[Canaries]
    ) -> None:
        self._canaries = canaries
        self._journal = journal
        self._rollout = rollout
        self._options = rollout.options
        self._members = members
        self._lock = threading.Lock()
        steps = {step.device: step for step in rollout.steps}
        self._steps = {name: steps[name] for name in members}
        self._results: dict[str, Deployment] = {}
        self._errors: dict[str, EdgehaulError] = {}

    def run(self) -> tuple[Rollout, list[Outcome[Deployment]]]:
        if self._rollout.state == r.RUNNING:
            self._record()
            if reason := self._advance():
                self._record(state=r.RETURNING, reason=reason)
            else:
                self._record(state=r.final_state(self._steps.values()), ended_unix_s=time.time())
                changed = [name for name in self._in_state(r.DONE) if self._steps[name].touched]
                # If this fails, the device's next push drops the spare release.
                on_each(changed, lambda name: self._members[name].settle())
        if self._rollout.state == r.RETURNING:
            self._return_all()
        state = self._rollout.state if self._rollout.ended_unix_s else r.INTERRUPTED
        rollout = replace(self._rollout, state=state, steps=tuple(self._steps.values()))
        return rollout, [self._outcome(name) for name in self._members]

    def _advance(self) -> str | None:
        """Go as far as the gates allow, and say why if that is not the end."""
        if reason := self._wave(list(self._members), self._preflight):
            return reason
        # Devices that an interrupted run had switched prove themselves before any other changes.
        if reason := self._prove():
            return reason
        waiting = self._in_state(r.WAITING)
        number = len({step.stage for step in self._steps.values()} - {r.PREFLIGHT, r.CANARY})
        while waiting:
            canaries = self._next_canaries(waiting)
            number += not canaries
            stage, names = r.CANARY if canaries else f"batch {number}", (canaries or waiting)[: self._options.batch]
            waiting = [name for name in waiting if name not in names]
            if reason := self._wave(names, partial(self._push, stage)) or self._lost_in_push(names):
                return reason
            if reason := self._prove():
                return reason
        return None

    def _prove(self) -> str | None:
        """Soak the devices that have just switched. Those of earlier waves may have failed their probation since."""
        return self._wave(self._in_state(r.SOAKING), self._soak) or self._wave(self._in_state(r.DONE), self._confirm)

    def _next_canaries(self, waiting: Sequence[str]) -> list[str]:
        """Those of the first model that lacks any. A canary that went away has proved nothing, and is replaced."""
        for each in self._canaries:
            due = [
                name
                for name in each.devices
                if any(part.model == each.model and _is_new(part) for part in self._models(name))
            ]
            lacking = each.count - sum(self._steps[name].state == r.DONE for name in due)
            if chosen := [name for name in due if name in waiting][: max(lacking, 0)]:
                return chosen
        return []

    def _wave(self, names: Sequence[str], action: Callable[[str], None]) -> str | None:
        def act(name: str) -> None:
            try:
                action(name)
            except Exception as failure:  # noqa: BLE001  Whatever it was, the other devices must be returned.
                error = self._errors[name] = as_expected(failure)
                self._note(name, state=r.PENDING if isinstance(error, UnreachableError) else r.FAILED, error=str(error))

        _on_all(names, act)
        if failed := self._in_state(r.FAILED):
            more = f" (and {len(failed) - 1} more failed)" if failed[1:] else ""
            return f"{failed[0]}: {self._errors[failed[0]].message.rstrip('.')}{more}"
        pending, limit = self._in_state(r.PENDING), self._options.max_unreachable
        if limit is not None and len(pending) > limit:
            return f"{', '.join(pending)} cannot be reached, and --max-unreachable is {limit}"
        return None

    def _lost_in_push(self, names: Sequence[str]) -> str | None:
        """The new release may be why a device went away, so that stops a rollout unless the user set a limit."""
        if self._options.max_unreachable is not None:
            return None
        lost = [name for name in self._in_state(r.PENDING) if name in names and self._steps[name].touched]
        return f"{', '.join(lost)} went away during the push" if lost else None

    def _preflight(self, name: str) -> None:
        member, step = self._members[name], self._steps[name]
        if step.state == r.FAILED:
            raise GateFailedError(str(step.error))
        standing = member.standing()
        if standing.ours:
            if not standing.current:
                raise GateFailedError("the device was switched, and does not serve the new release")
            self._switched(name, standing.current, r.DONE if step.state == r.DONE else r.SOAKING)
            return
        self._put(
            r.with_models(
                self._rollout, Step(name, state=r.UNCHANGED if standing.current else r.WAITING), standing.models
            )
        )
        if standing.current:
            self._results[name] = standing.current
        else:
            member.preflight()

    def _push(self, stage: str, name: str) -> None:
        member, note = self._members[name], partial(self._note, name)
        standing = member.standing()
        if not standing.ours:
            step = replace(self._steps[name], previous_faults=standing.faults)
            self._put(r.with_models(self._rollout, step, standing.models))
        note(stage=stage, state=r.PUSHING, touched=True)
        self._switched(name, member.push(note), r.SOAKING if self._options.soak_s else r.DONE)

    def _switched(self, name: str, result: Deployment, state: str) -> None:
        """The device's answer may be to a second try, so the journal says what the rollout has changed."""
        parts, results = [], []
        for part, each in zip(self._models(name), each_of(result), strict=True):
            changed = _is_new(part) or each.changed
            results.append(replace(each, previous_version=part.previous_version, changed=changed))
            checked = replace(part, check=each.check, check_sample_kind=each.check_sample_kind) if changed else part
            parts.append(replace(checked, version=each.version))
        self._results[name] = as_one(results)
        self._put(r.with_models(self._rollout, replace(self._steps[name], state=state, error=None), parts))

    def _soak(self, name: str) -> None:
        if self._options.soak_s:
            try:
                soak = self._members[name].soak(self._options.soak_s, self._steps[name].previous_faults)
            except UnreachableError as error:
                # The new release may be the cause, so no other device may get it.
                raise GateFailedError(f"the device went away during the soak: {error.message}") from error
            idle = () if soak.requests else ("no traffic came during the soak, so only health was judged",)
            self._note(name, soak=soak, notes=(*self._steps[name].notes, *idle))
            if soak.failures or soak.restarts or soak.faults:
                raise GateFailedError(f"the soak failed: {soak}", hint="`deploy logs` has the device's account.")
        self._note(name, state=r.DONE)

    def _confirm(self, name: str) -> None:
        with suppress(UnreachableError):  # It has passed its gates, and its own probation goes on.
            if rollbacks := self._members[name].rollbacks():
                account = "; ".join(f"{model}: {rollback}" for model, rollback in rollbacks.items())
                raise GateFailedError(account, hint="`deploy logs` has the device's account.")

    def _return_all(self) -> None:
        def undo(name: str) -> None:
            member, step = self._members[name], self._steps[name]
            if member.standing().ours:
                self._note(name, state=r.RETURNING)
                member.restore(self._models(name))
            elif step.state == r.FAILED and not any(part.check for part in self._models(name)):
                return self._note(name, touched=False)
            return self._note(name, state=r.RETURNED, touched=False, error=first_errors[name])

        def act(name: str) -> None:
            try:
                undo(name)
            except EdgehaulError as error:
                message = f"it may still serve the new release, as the return failed: {error.message}"
                hint = f"The same command finishes the return; `deploy rollouts {self._rollout.id} --abandon` gives up."
                self._errors[name] = type(error)(message, hint=hint)
                self._note(name, state=r.RETURNING, error=str(self._errors[name]))

        first_errors = {name: s.error if s.state == r.FAILED else None for name, s in self._steps.items()}
        _on_all([name for name, step in self._steps.items() if step.touched], act)
        if not self._in_state(r.RETURNING):
            self._record(state=r.STOPPED, ended_unix_s=time.time())

    def _outcome(self, name: str) -> Outcome[Deployment]:
        step = self._steps[name]
        if name in self._results and step.state in (r.DONE, r.UNCHANGED):
            result = self._results[name]
            return Outcome(name, replace(result, warnings=(*result.warnings, *step.notes)))
        if name in self._errors:
            return Outcome(name, error=self._errors[name])
        # The kind decides the exit code, which is 3 where nothing but unreachable devices stopped the rollout.
        cut_off = self._errors and all(isinstance(error, UnreachableError) for error in self._errors.values())
        fate = "was returned to what it served" if step.state == r.RETURNED else "was not changed"
        kind = UnreachableError if cut_off else GateFailedError
        return Outcome(name, error=kind(step.error or f"it {fate}, as the rollout stopped: {self._rollout.reason}"))

    def _models(self, name: str) -> tuple[ModelStep, ...]:
        return r.model_steps(self._rollout, self._steps[name])

    def _in_state(self, state: str) -> list[str]:
        return [name for name, step in self._steps.items() if step.state == state]

    def _note(self, name: str, **changes: Any) -> None:
        self._put(replace(self._steps[name], **changes))

    def _put(self, step: Step) -> None:
        with self._lock:
            self._journal.record_step(self._rollout.id, step)
            self._steps[step.device] = step

    def _record(self, **changes: Any) -> None:
        self._rollout = replace(self._rollout, **changes)
        self._journal.record(self._rollout)


def _on_all(names: Sequence[str], act: Callable[[str], None]) -> None:
    """`act` records a device's failure. What it raises is the journal's, and no step is taken unrecorded."""
    for outcome in on_each(names, act):
        if outcome.error:
            raise outcome.error


def _is_new(part: ModelStep) -> bool:
    """A model that was current before its device's switch has a version from the start, and never gets a check."""
    return part.version is None or part.check is not None
