"""What `apply` is to do, and what it did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from edgehaul.cli import terminal
from edgehaul.common.parallel import Outcome
from edgehaul.fleet import plan
from edgehaul.fleet.plan import Change, DevicePlan

_SHORT_DIGEST = 12
_DONE = {plan.ADD: "added", plan.UPDATE: "updated", plan.LOAD: "loaded", plan.REMOVE: "removed"}


def show_plan(outcomes: Sequence[Outcome[DevicePlan]]) -> None:
    rows = [(device, c.name, c.action, _old(c), _new(c)) for device, c in _changes(outcomes)]
    terminal.table(("DEVICE", "MODEL", "ACTION", "OLD", "NEW"), rows)
    _sum_up("Plan", [row[2] for row in rows])


def show_result(outcomes: Sequence[Outcome[DevicePlan]]) -> None:
    rows = [(device, c.name, _result(c), _version(c)) for device, c in _changes(outcomes)]
    terminal.table(("DEVICE", "MODEL", "RESULT", "VERSION"), rows)
    _sum_up("Result", [row[2] for row in rows])


def removal_question(removals: dict[str, list[str]]) -> str:
    listed = "; ".join(f"{model} from {', '.join(devices)}" for model, devices in removals.items())
    return f"Delete, with all releases: {listed}?"


def show_errors(outcomes: Sequence[Outcome[DevicePlan]]) -> None:
    for outcome in outcomes:
        if outcome.error:
            terminal.complain(outcome.error, outcome.device)


def _changes(outcomes: Sequence[Outcome[DevicePlan]]) -> list[tuple[str, Change]]:
    return [(outcome.device, change) for outcome in outcomes if outcome.value for change in outcome.value.models]


def _sum_up(title: str, words: Sequence[str]) -> None:
    counts = Counter(words)
    terminal.say(f"{title}: {', '.join(f'{count} {word}' for word, count in counts.items())}.")
    if counts[plan.UNLISTED]:
        terminal.say("--prune would remove what is unlisted.")


def _old(change: Change) -> str | None:
    return change.previous_digest and f"v{change.previous_version} {change.previous_digest[:_SHORT_DIGEST]}"


def _new(change: Change) -> str | None:
    if change.digest is None or change.action not in (plan.ADD, plan.UPDATE, plan.PENDING):
        return None
    if change.digest == change.previous_digest:
        return "same file, other settings"
    return f"{change.digest[:_SHORT_DIGEST]} {change.file}"


def _result(change: Change) -> str:
    if change.applied:
        return _DONE.get(change.action, "updated")
    if change.version:
        return plan.UNCHANGED
    return change.action if change.action in (plan.PENDING, plan.UNLISTED) else "not done"


def _version(change: Change) -> int | None:
    return change.version if change.applied else change.version or change.previous_version
