"""What devices serve, and what they served."""

from __future__ import annotations

from dataclasses import asdict
from datetime import datetime
from itertools import compress
from typing import Any, NamedTuple

from edgehaul.cli import terminal
from edgehaul.cli.views.tables import check_cell
from edgehaul_core.messages import History, ModelStatus

_SHORT_DIGEST = 12


class Unloaded(NamedTuple):
    status: ModelStatus
    warnings: list[str]


def show_unloaded(device: str, done: Unloaded) -> None:
    show_state(device, done.status)


def state_to_json(status: ModelStatus) -> dict[str, Any]:
    return {"model": status.name, **asdict(status)}


def unloaded_to_json(done: Unloaded) -> dict[str, Any]:
    return {**state_to_json(done.status), "warnings": done.warnings}


def show_state(device: str, model: ModelStatus) -> None:
    terminal.say(f"{device}: {model.name} version {model.version} is {model.state}{_simulated(model.simulated)}")


def show_models(results: list[tuple[str, list[ModelStatus]]]) -> None:
    rows = [
        (
            device,
            m.name,
            m.version,
            m.state,
            m.backend + _simulated(m.simulated),
            check_cell(m.check, m.check_sample_kind),
            m.digest[:_SHORT_DIGEST],
        )
        for device, models in results
        for m in models
    ]
    if rows:
        terminal.table(("DEVICE", "MODEL", "VERSION", "STATE", "BACKEND", "CHECK", "DIGEST"), rows)
    for device, models in results:
        if not models:
            terminal.say(f"{device}: no models")
        for model in models:
            if model.pushed_provider:
                change = f"was pushed under {model.pushed_provider}, and now runs on {model.provider}"
                terminal.say(f"{device}: {model.name} {change}", "yellow")
            if model.last_failure:
                restarts = f" (workers lost: {model.restarts})" if model.restarts else ""
                terminal.say(f"{device}: {model.name}{restarts}: {model.last_failure}", "yellow")
            if model.automatic_rollback:
                terminal.say(f"{device}: {model.name}: {model.automatic_rollback}", "yellow")


def models_to_json(models: list[ModelStatus]) -> dict[str, Any]:
    return {"models": list(map(asdict, models))}


def show_histories(results: list[tuple[str, History]]) -> None:
    rows = [
        (
            device,
            f"{release.version}{' (active)' * (release.version == history.active_version)}",
            release.manifest.source.path,
            release.manifest.source.digest[:_SHORT_DIGEST],
            f"{check_cell(release.check.status, release.sample_kind)}{_simulated(release.description.simulated)}",
            datetime.fromtimestamp(release.pushed_unix_s).strftime("%Y-%m-%d %H:%M"),
            release.pushed_by + (f" (rollout {release.rollout})" if release.rollout else ""),
            str(release.accuracy or ""),
            ", ".join(f"{each.model} {each.version}" for each in release.companions or ()),
        )
        for device, history in results
        for release in history.releases
    ]
    headings = ("DEVICE", "VERSION", "FILE", "DIGEST", "CHECK", "PUSHED", "BY", "ACCURACY", "WITH")
    used = [any(cell != "" for cell in column) for column in zip(*rows, strict=True)]
    terminal.table(list(compress(headings, used)), [list(compress(row, used)) for row in rows])
    for device, history in results:
        for rollback in dict.fromkeys(filter(None, (release.automatic_rollback for release in history.releases))):
            terminal.say(f"{device}: at {datetime.fromtimestamp(rollback.unix_s):%Y-%m-%d %H:%M} {rollback}", "yellow")


def history_to_json(history: History) -> dict[str, Any]:
    releases = [
        {
            "version": release.version,
            "active": release.version == history.active_version,
            "file": release.manifest.source.path,
            "digest": release.manifest.source.digest,
            "backend": release.manifest.backend,
            "check": release.check.status,
            "check_reason": release.check.reason,
            "check_sample_kind": release.sample_kind,
            "check_outputs": list(map(asdict, release.check.outputs)),
            "simulated": release.description.simulated,
            "pushed_unix_s": release.pushed_unix_s,
            "pushed_by": release.pushed_by,
            "rollout": release.rollout,
            "accuracy": asdict(release.accuracy) if release.accuracy else None,
            "companions": [{"model": each.model, "version": each.version} for each in release.companions or ()],
            "automatic_rollback": asdict(release.automatic_rollback) if release.automatic_rollback else None,
            "manifest": release.manifest.to_data(),
        }
        for release in history.releases
    ]
    return {
        "model": history.active.manifest.name,
        "active_version": history.active_version,
        "releases": releases,
    }


def _simulated(simulated: bool) -> str:
    return " (simulated)" if simulated else ""
