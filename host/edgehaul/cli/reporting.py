"""Acting on the chosen devices, and reporting what came of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

import typer

from edgehaul.cli import terminal
from edgehaul.cli.progress import showing_progress
from edgehaul.cli.prompts import TerminalPrompts
from edgehaul.deploying.progress import OnProgress
from edgehaul.device import Device
from edgehaul.fleet.membership import local_if_running
from edgehaul.fleet.parallel import Outcome, on_each
from edgehaul.home import Home
from edgehaul.inventory import Inventory
from edgehaul_core.errors import EdgehaulError, NotFoundError, UnreachableError, UsageError

T = TypeVar("T")
FAILED, WRONG_USAGE, UNREACHABLE = 1, 2, 3


class Selection:
    """The devices that `--device`, `--group` and `--all` name.

    A `survey` covers all devices by default, and with them `local` while its agent runs.
    """

    def __init__(
        self,
        devices: list[str] | None,
        groups: list[str] | None,
        everything: bool,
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
        everything = everything or (survey and not (devices or groups))
        extra = local_if_running(self._home) if survey and everything else []
        self.names = self._inventory.select([*self._named, *extra], groups or [], everything)
        if not (self.names or survey or may_be_empty):
            raise NotFoundError(f"{self._home.devices} holds no device files", hint="`deploy device add` adds one.")

    def each(self, action: Callable[[Device], T], *, start_unnamed: bool = True) -> list[Outcome[T]]:
        def act(name: str) -> T:
            with self.open(name, start=start_unnamed or name in self._named) as device:
                return action(device)

        return on_each(self.names, act)

    def each_with_progress(self, action: Callable[[Device, OnProgress], T]) -> list[Outcome[T]]:
        with showing_progress() as display:

            def act(device: Device) -> T:
                try:
                    return action(device, partial(display.update, device.name))
                finally:
                    display.finish(device.name)

            return self.each(act)

    def open(self, name: str, *, start: bool = True) -> Device:
        return Device(self._inventory.get(name), self._home, start=start, prompts=self._prompts)


def report(
    outcomes: Sequence[Outcome[T]],
    as_json: bool,
    show: Callable[[list[tuple[str, T]]], None],
    to_json: Callable[[T], dict[str, Any]] = asdict,  # type: ignore[assignment]
) -> None:
    """Print the results through `show` or as JSON, then warnings and errors, and leave with the fitting exit code."""
    if as_json:
        terminal.print_json({"devices": [_entry(outcome, to_json) for outcome in outcomes]})
    elif results := [(outcome.device, outcome.value) for outcome in outcomes if outcome.value is not None]:
        show(results)
    for outcome in outcomes:
        for warning in getattr(outcome.value, "warnings", ()):
            terminal.warn(f"{outcome.device}: {warning}")
        if outcome.error and outcome.value is None:
            terminal.complain(outcome.error, outcome.device)
    raise typer.Exit(exit_code_for([outcome.error for outcome in outcomes if outcome.error]))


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


def _entry(outcome: Outcome[T], to_json: Callable[[T], dict[str, Any]]) -> dict[str, Any]:
    error = {"error": str(outcome.error)} if outcome.error else {}
    value = {} if outcome.value is None else to_json(outcome.value)
    return {"device": outcome.device, "ok": outcome.error is None, **error, **value}
