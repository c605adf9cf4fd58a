"""Rollouts, and what each did on each device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from edgehaul.cli import terminal
from edgehaul.cli.views.tables import check_cell
from edgehaul.fleet.rollouts.records import (
    DONE,
    INTERRUPTED,
    PENDING,
    RUNNING,
    UNCHANGED,
    Rollout,
    Step,
    advice_on,
    models_of,
    names_of,
    shown_steps,
)

_STYLES = {DONE: "bold green", UNCHANGED: "bold", RUNNING: "bold", PENDING: "bold yellow", INTERRUPTED: "bold yellow"}


def show_rollouts(rollouts: Sequence[Rollout]) -> None:
    if not rollouts:
        terminal.say("No rollouts yet. `deploy push FILE --group G --canary 1` makes one.")
        return
    rows = [
        (one.id, names_of(one), one.state, _counts(one), _when(one.started_unix_s), one.started_by) for one in rollouts
    ]
    terminal.table(("ID", "MODEL", "STATE", "DEVICES", "STARTED", "BY"), rows)


def show_rollout(rollout: Rollout) -> None:
    style = _STYLES.get(rollout.state, "bold red")
    terminal.say(f"Rollout {rollout.id} of {names_of(rollout)} is {rollout.state}: {_counts(rollout)}", style)
    files = ", ".join(f"{each.file} ({each.digest[:12]})" for each in models_of(rollout))
    terminal.say(f"  {files}, by {rollout.started_by}, {_when(rollout.started_unix_s)}")
    if rollout.reason:
        terminal.say(f"  because {rollout.reason}", "red")
    rows = [
        (
            step.device,
            step.stage,
            step.state,
            *([part.model] if rollout.models else []),
            part.previous_version,
            part.version,
            check_cell(part.check, part.check_sample_kind),
            None if number else _figures(step),
        )
        for step in rollout.steps
        for number, part in enumerate(shown_steps(rollout, step))
    ]
    model = ["MODEL"] if rollout.models else []
    terminal.table(("DEVICE", "STAGE", "STATE", *model, "FROM", "TO", "CHECK", "GATES"), rows)
    if advice := advice_on(rollout):
        terminal.say(advice, "yellow")


def show_remarks(rollout: Rollout) -> None:
    for step in rollout.steps:
        for remark in filter(None, (*step.notes, step.error)):
            terminal.say(f"{step.device}: {remark}", "yellow")


def _figures(step: Step) -> str | None:
    return "; ".join(str(figures) for figures in (step.latency, step.soak) if figures) or None


def _counts(rollout: Rollout) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(step.state for step in rollout.steps).items())


def _when(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s).strftime("%Y-%m-%d %H:%M")
