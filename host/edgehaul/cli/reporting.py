"""Acting on the chosen devices, and reporting what came of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from edgehaul.cli import terminal
from edgehaul.cli.prompts import TerminalPrompts
from edgehaul.client.status import local_if_running
from edgehaul.common.parallel import MAX_PARALLEL, Outcome, on_each
from edgehaul.common.progress import OnProgress
from edgehaul.device import Device
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_core.errors import EdgehaulError, NotFoundError, UnreachableError, UsageError, kind_of

if TYPE_CHECKING:
    from edgehaul.fleet.monitoring.monitor import HealthSource

T = TypeVar("T")
FAILED, WRONG_USAGE, UNREACHABLE = 1, 2, 3


class Selection:
    """The devices that `--device`, `--group` and `--all` name, without those of `--exclude`.

    A `survey` covers all devices by default, and with them `local` while its agent runs.
    """

    def __init__(
        self,
        devices: list[str] | None,
        groups: list[str] | None,
        everything: bool,
        excluded: list[str] | None = None,
        *,
        survey: bool = False,
        may_be_empty: bool = False,
        accept_host_key: bool = False,
    ) -> None:
        self._prompts = TerminalPrompts(accept_host_key=accept_host_key)
        self._home = Home.from_environment()
        self._inventory = Inventory(self._home.devices)
        self._named = self._inventory.select(devices or [], [], False)
        if not (devices or groups or everything or survey or may_be_empty):
            raise UsageError("no device is named", hint="Pass --device D, --group G or --all; `local` is this machine.")
        self._excluded = self._inventory.spelled(excluded or [])
        if both := [name for name in self._named if name in self._excluded]:
            raise UsageError(f"--device and --exclude both name {both[0]!r}", hint="Leave one out.")
        everything = everything or (survey and not (devices or groups))
        self._groups, self._everything, self._survey = groups or [], everything, survey
        self._local: list[str] = []
        self.names = self._select(self._inventory)
        if not (self.names or survey or may_be_empty):
            if self._excluded:
                raise NotFoundError("--exclude leaves no device", hint="Exclude fewer, or choose others.")
            raise NotFoundError(f"{self._home.devices} holds no device files", hint="`deploy device add` adds one.")

    def each(
        self, action: Callable[[Device], T], *, start_unnamed: bool = True, at_once: int = MAX_PARALLEL
    ) -> list[Outcome[T]]:
        def act(name: str) -> T:
            with self.open(name, start=start_unnamed or name in self._named) as device:
                return action(device)

        return on_each(self.names, act, at_once=at_once)

    def each_with_progress(self, action: Callable[[Device, OnProgress], T]) -> list[Outcome[T]]:
        from edgehaul.cli.progress import showing_progress

        with showing_progress() as display:

            def act(device: Device) -> T:
                try:
                    return action(device, partial(display.update, device.name))
                finally:
                    display.finish(device.name)

            return self.each(act)

    def open(self, name: str, *, start: bool = True) -> Device:
        return Device(self._inventory.get(name), self._home, start=start, prompts=self._prompts)

    def own_path(self, path: Path | None, device: str, suffix: str = "") -> Path | None:
        """Where one of several devices writes: OUT.DEVICE, with the suffix of `path` or else this one."""
        if path is None or len(self.names) == 1:
            return path
        return path.with_name(f"{path.stem}.{device}{path.suffix or suffix}")

    def backend_of(self, name: str) -> str:
        return self._inventory.get(name).backend

    def source(self) -> HealthSource:
        """Follows the inventory as it changes, and starts only the agents that `--device` names."""
        from edgehaul.fleet.monitoring.polling import PollingSource

        for name in self._named:
            self._inventory.get(name)  # A mistyped name is an error now, not a dead device for ever.
        return PollingSource(
            self._home,
            lambda: self._select(Inventory(self._home.devices)),
            start=self._named,
            prompts=self._prompts,
        )

    def _select(self, inventory: Inventory) -> list[str]:
        if self._survey and self._everything:
            # Once seen, `local` stays: its agent's end is news.
            self._local = self._local or local_if_running(self._home)
        chosen = inventory.select([*self._named, *self._local], self._groups, self._everything)
        return [name for name in chosen if name not in self._excluded]


def report(
    outcomes: Sequence[Outcome[T]],
    as_json: bool,
    show: Callable[[list[tuple[str, T]]], None],
    to_json: Callable[[T], dict[str, Any]] = asdict,  # type: ignore[assignment]
    warnings_of: Callable[[T], Sequence[str]] = lambda value: getattr(value, "warnings", ()),
) -> None:
    """Print the results through `show` or as JSON, then warnings and errors, and leave with the fitting exit code."""
    if as_json:
        terminal.print_json({"devices": [entry_of(outcome, to_json) for outcome in outcomes]})
    elif results := [(outcome.device, outcome.value) for outcome in outcomes if outcome.value is not None]:
        show(results)
    warn_of({outcome.device: warnings_of(outcome.value) for outcome in outcomes if outcome.value is not None})
    for outcome in outcomes:
        if outcome.error and outcome.value is None:
            terminal.complain(outcome.error, outcome.device)
    raise typer.Exit(exit_code_for([outcome.error for outcome in outcomes if outcome.error]))


def warn_of(warnings: Mapping[str, Sequence[str]]) -> None:
    """Each warning once, after the names of the devices that gave it."""
    devices: dict[str, list[str]] = {}
    for device, given in warnings.items():
        for warning in dict.fromkeys(given):
            devices.setdefault(warning, []).append(device)
    for warning, names in devices.items():
        terminal.warn(f"{', '.join(names)}: {warning}")


def one_by_one(show: Callable[[str, T], None]) -> Callable[[list[tuple[str, T]]], None]:
    def show_all(results: list[tuple[str, T]]) -> None:
        for device, value in results:
            show(device, value)

    return show_all


def exit_code_for(errors: Sequence[EdgehaulError]) -> int:
    if not errors:
        return 0
    if all(isinstance(error, UnreachableError) for error in errors):
        return UNREACHABLE
    return WRONG_USAGE if all(isinstance(error, UsageError) for error in errors) else FAILED


def summary_of_update(state: str | None, changed: Sequence[str], pending: Sequence[str]) -> dict[str, Any]:
    """The keys that a rollout and an `apply` both print."""
    return {"state": state, "changed_devices": list(changed), "pending_devices": list(pending)}


def entry_of(outcome: Outcome[T], to_json: Callable[[T], dict[str, Any]]) -> dict[str, Any]:
    value = {} if outcome.value is None else to_json(outcome.value)
    return {"device": outcome.device, **verdict_of(outcome.error), **value}


def verdict_of(error: EdgehaulError | None) -> dict[str, Any]:
    if error is None:
        return {"ok": True}
    return {"ok": False, "error": str(error), "error_kind": kind_of(error).__name__}
