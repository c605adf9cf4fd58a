"""Bringing devices to what a fleet file lists: rollouts in which each device switches once, and then the pruning."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from edgehaul.common.parallel import Outcome, on_each
from edgehaul.deploy.providers import open_release
from edgehaul.deploy.push import prepare
from edgehaul.device import Device, connector_for
from edgehaul.fleet.fleet_file import FleetEntry
from edgehaul.fleet.plan import FINISH, PENDING, PUSHES, REMOVE, UNCHANGED, Change, DevicePlan, change_to, plan_for
from edgehaul.fleet.rollouts.journal import MAX_ROLLOUTS, RolloutStore
from edgehaul.fleet.rollouts.parts import RolloutPart, devices_of, sharing_devices, strictest
from edgehaul.fleet.rollouts.records import COMPLETED, DONE, RETURNED, STOPPED, WAITING, Rollout, model_steps
from edgehaul.fleet.rollouts.runner import OnDeviceProgress, roll_out
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.provider import ReleaseProvider
from edgehaul.state.home import Home
from edgehaul.state.inventory.toml_file import within
from edgehaul_core.errors import ConfigError, EdgehaulError, UnreachableError
from edgehaul_core.messages import each_of

Push = tuple[FleetEntry, ReleaseProvider]


@contextmanager
def planned(
    entries: Sequence[FleetEntry],
    home: Home,
    open_device: Callable[[str], Device],
    prune: bool,
    bwlimit_bytes_per_s: float | None = None,
    reconnect_s: float | None = None,
) -> Iterator[ApplyPlan]:
    """Read every model and sample, and then ask the devices. A file that is damaged raises ConfigError.

    `bwlimit_bytes_per_s` and `reconnect_s` override those of each entry.
    """
    with ExitStack() as held:
        pushes = []
        for entry in entries:
            options = replace(entry.push, bwlimit_bytes_per_s=bwlimit_bytes_per_s or entry.push.bwlimit_bytes_per_s)
            options = options if reconnect_s is None else replace(options, reconnect_s=reconnect_s)
            with within(entry.place, ConfigError):
                provider = held.enter_context(open_release(entry.file, options, home, for_many=True))
                provider.identity()  # This reads every file, and raises what is wrong.
                pushes.append((entry, provider))
        names = dict.fromkeys(name for entry in entries for name in entry.devices)
        yield ApplyPlan(pushes, {name: held.enter_context(open_device(name)) for name in names}, home, prune)


class ApplyPlan:
    """`outcomes` says what is to be done and, after `apply`, what was. `rollouts` are those that it ran."""

    def __init__(self, pushes: Sequence[Push], devices: Mapping[str, Device], home: Home, prune: bool) -> None:
        self._pushes = pushes
        self._devices = devices
        self._home = home
        self._prunes = prune
        self._errors: dict[str, EdgehaulError] = {}
        self._warnings: dict[str, list[str]] = {name: [] for name in devices}
        self._changes: dict[str, dict[str, Change]] = {}
        self.rollouts: list[Rollout] = []
        self._gave_up = False
        self._held_back: set[str] = set()
        self._survey()
        self._mark_unfinished()

    def outcomes(self) -> list[Outcome[DevicePlan]]:
        return [
            Outcome(name, DevicePlan(tuple(changes.values()), tuple(self._warnings[name])), self._errors.get(name))
            for name, changes in self._changes.items()
        ]

    @property
    def has_work(self) -> bool:
        return any(self._with_action(name, *PUSHES, REMOVE) for name in self._devices)

    @property
    def state(self) -> str:
        """What `apply` has achieved, in the words of a rollout's state."""
        if self._gave_up or self._refusals():
            return STOPPED
        return DONE if self.changed_devices() else PENDING if self._errors else UNCHANGED

    def changed_devices(self) -> list[str]:
        return [name for name, changes in self._changes.items() if any(each.applied for each in changes.values())]

    def pending_devices(self) -> list[str]:
        return [
            name for name in self._devices if name in self._errors and name not in self._held_back | {*self._refusals()}
        ]

    def removals(self) -> dict[str, list[str]]:
        """The devices that each model is to be removed from."""
        found: dict[str, list[str]] = {}
        for name in self._devices:
            for change in self._with_action(name, REMOVE):
                found.setdefault(change.name, []).append(name)
        return found

    def obstacles(self) -> list[str]:
        """The rollouts that will stop unless a device returns, in words."""
        found = []
        for parts in self._due():
            away = [name for name in devices_of(parts) if isinstance(self._errors.get(name), UnreachableError)]
            if (limit := strictest(parts).max_unreachable) is not None and len(away) > limit:
                cause = f"{', '.join(away)} cannot be reached, and max-unreachable is {limit}"
                found.append(f"the rollout of {_names(parts)} would stop: {cause}")
        return found

    def apply(self, on_progress: OnDeviceProgress) -> None:
        """A failure ends the work. The rollouts before it, which have other devices, stay; nothing is removed."""
        due = self._due()
        # Each rollout has a preflight of its own, which for all but the first would come after a change.
        for parts in due[1:]:
            if not self._refusals():
                self._preflight(parts, on_progress)
        if refusals := self._refusals():
            return self._give_up(f"{refusals[0]} failed")
        for parts in due:
            if not self._roll_out(parts, on_progress):
                return self._give_up(f"the rollout of {_names(parts)} stopped")
        return self._on_each([name for name in self._devices if name not in self._errors], self._prune)

    def _context(self, name: str) -> DeviceContext:
        return DeviceContext.of(connector_for(self._devices[name]))

    def _survey(self) -> None:
        listed: dict[str, list[ReleaseProvider]] = {name: [] for name in self._devices}
        for entry, provider in self._pushes:
            for name in entry.devices:
                listed[name].append(provider)
        for outcome in on_each(list(listed), lambda name: plan_for(self._context(name), listed[name], self._prunes)):
            changes = outcome.value or [change_to(provider, PENDING) for provider in listed[outcome.device]]
            self._changes[outcome.device] = {change.name: change for change in changes}
            self._fail(outcome.device, outcome.error)

    def _mark_unfinished(self) -> None:
        """A host that was killed after the last switch leaves every device current, and gates not yet passed."""
        recent = RolloutStore(self._home).recent(MAX_ROLLOUTS)
        for entry, _ in self._pushes:
            rollout = next((each for each in recent if _covers(each, entry)), None)
            for step in rollout.steps if rollout and rollout.ended_unix_s is None else ():
                listed = step.device in entry.devices
                if listed and step.touched and self._changes[step.device][entry.name].action == UNCHANGED:
                    self._note(step.device, entry.name, action=FINISH, version=None)

    def _due(self) -> list[list[RolloutPart]]:
        """A rollout has all the entries of its devices, so that it is the same one whichever of them answer."""
        parts = [RolloutPart(provider, entry.devices, entry.rollout, bound=False) for entry, provider in self._pushes]
        parts = [replace(part, due=any(self._is_due(name, part) for name in part.devices)) for part in parts]
        return [group for group in sharing_devices(parts) if any(part.due for part in group)]

    def _is_due(self, name: str, part: RolloutPart) -> bool:
        return name in part.devices and self._changes[name][part.provider.name].action in PUSHES

    def _preflight(self, parts: Sequence[RolloutPart], on_progress: OnDeviceProgress) -> None:
        due = {name: [part.provider for part in parts if self._is_due(name, part)] for name in devices_of(parts)}

        def attempt(name: str) -> None:
            try:
                prepare(self._context(name), due[name], partial(on_progress, name))
            except EdgehaulError as error:
                named = error.message if due[name][1:] else f"{due[name][0].name}: {error.message}"
                raise type(error)(named, hint=error.hint) from error

        self._on_each([name for name in due if due[name]], attempt)

    def _roll_out(self, parts: Sequence[RolloutPart], on_progress: OnDeviceProgress) -> bool:
        try:
            result = roll_out([self._devices[name] for name in devices_of(parts)], parts, self._home, on_progress)
        except EdgehaulError as error:
            for name in devices_of(parts):
                self._fail(name, error)
            return False
        self.rollouts.append(result.rollout)
        self._held_back |= {step.device for step in result.rollout.steps if step.state in (WAITING, RETURNED)}
        for outcome in result.outcomes:
            name = outcome.device
            served = {each.model: each for each in each_of(outcome.value)} if outcome.value else {}
            self._fail(name, outcome.error)
            for part, model in ((part, part.provider.name) for part in parts if name in part.devices):
                if served or self._changes[name][model].action != UNCHANGED:
                    self._note(name, model, version=served[model].version if served else None)
                if part.due:
                    self._note(name, model, rollout=result.rollout.id)
                if served and served[model].changed:
                    self._note(name, model, rollout=result.rollout.id, applied=True)
                    self._warnings[name] += (f"{model}: {warning}" for warning in served[model].warnings)
            # What it has to prune is not known, since it was away at the survey.
            if (
                served
                and not self._prunes
                and all(change.version for change in self._changes[name].values() if change.file)
            ):
                self._errors.pop(name, None)  # It was away at first, and has caught up since.
        return result.rollout.state in COMPLETED

    def _prune(self, name: str) -> None:
        for change in self._with_action(name, REMOVE):
            self._devices[name].remove(change.name)
            self._note(name, change.name, applied=True)

    def _give_up(self, reason: str) -> None:
        self._gave_up = True
        # The kind decides the exit code, which is 3 where nothing but unreachable devices stood in the way.
        kind = EdgehaulError if self._refusals() else UnreachableError
        for name in self._devices:
            left = [c.name for c in self._with_action(name, *PUSHES, REMOVE) if not (c.applied or c.version)]
            if left and name not in self._errors:
                self._held_back.add(name)
                self._errors[name] = kind(f"nothing was done about {', '.join(left)}, as {reason}")

    def _refusals(self) -> list[str]:
        return [name for name, error in self._errors.items() if not isinstance(error, UnreachableError)]

    def _on_each(self, names: Sequence[str], action: Callable[[str], None]) -> None:
        for outcome in on_each(names, action):
            self._fail(outcome.device, outcome.error)

    def _with_action(self, name: str, *actions: str) -> list[Change]:
        return [change for change in self._changes[name].values() if change.action in actions]

    def _note(self, name: str, model: str, **changes: Any) -> None:
        self._changes[name][model] = replace(self._changes[name][model], **changes)

    def _fail(self, name: str, error: EdgehaulError | None) -> None:
        if error:
            self._errors[name] = error


def _names(parts: Sequence[RolloutPart]) -> str:
    return ", ".join(dict.fromkeys(part.provider.name for part in parts if part.due))


def _covers(rollout: Rollout, entry: FleetEntry) -> bool:
    """Whether the rollout may be this entry's. Among several, another entry may have the same model name."""
    devices = {s.device for s in rollout.steps if any(each.model == entry.name for each in model_steps(rollout, s))}
    return devices >= set(entry.devices) if rollout.models else devices == set(entry.devices)
