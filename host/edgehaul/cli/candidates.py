"""The names that Tab offers. Finding them starts no agent, asks no question, and reports no failure."""

import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread

import typer

from edgehaul.state.home import Home
from edgehaul.state.inventory import LOCAL, Inventory
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import EdgehaulError

_MAX_ASKED = 8
_FIRST_ANSWER_S = 2.0
_LATER_ANSWERS_S = 0.3


def backends() -> list[str]:
    return list(BACKENDS)


def devices() -> list[str]:
    return _printable(_inventory().select([LOCAL], [], True))


def groups() -> list[str]:
    inventory, found = _inventory(), list[str]()
    for name in inventory.names():
        with suppress(EdgehaulError):
            found += inventory.get(name).groups
    return _printable(found)


def models(context: typer.Context, incomplete: str) -> list[str]:
    """Those of the devices named so far, or else of the inventory's first. A device that is slow is left out."""
    if "/" in incomplete:
        return []  # It is a file's path.
    named, chosen = context.params.get("device") or (), context.params.get("group") or ()
    try:
        asked = _inventory().select([named] if isinstance(named, str) else named, chosen, False) or devices()
    except EdgehaulError:
        return []
    return _printable(_models_of(asked[:_MAX_ASKED]))


def _models_of(names: list[str]) -> list[str]:
    from edgehaul.device import connect

    answers: SimpleQueue[list[str]] = SimpleQueue()

    def ask(name: str) -> None:
        try:
            with connect(name, start=False) as device:
                answers.put([model.name for model in device.models()])
        except (EdgehaulError, OSError):
            answers.put([])

    for name in names:
        Thread(target=ask, args=[name], daemon=True).start()
    found, deadline = list[str](), time.monotonic() + _FIRST_ANSWER_S
    with suppress(Empty):
        for _ in names:
            found += answers.get(timeout=max(deadline - time.monotonic(), 0))
            if found:
                deadline = min(deadline, time.monotonic() + _LATER_ANSWERS_S)
    return found


def _inventory() -> Inventory:
    return Inventory(Home.from_environment().devices)


def _printable(names: list[str]) -> list[str]:
    """A line break would make two names of one, and an escape code would reach the terminal."""
    return sorted(filter(str.isprintable, set(names)))
