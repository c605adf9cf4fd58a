"""What devices serve, and what they served."""

from __future__ import annotations

from dataclasses import asdict
from datetime import datetime
from typing import Any

from edgehaul.cli import terminal
from edgehaul.cli.views.compilation import listed
from edgehaul.cli.views.tuning import show_choice, show_tuning
from edgehaul.deploying.push import Deployment
from edgehaul.tuning.report import Tuning
from edgehaul_core.files import format_size
from edgehaul_core.records import from_data
from edgehaul_core.reports import PASSED, History, ModelStatus

_SHORT_DIGEST = 12
_MAX_OUTPUTS = 4


def show_deployment(device: str, result: Deployment) -> None:
    stored = (result.compiled or {}).get("tuning")
    tuning = from_data(Tuning, stored) if stored else None
    tuned_now = tuning and tuning.tuned_on == device and result.sent_bytes
    if tuning and tuned_now:
        show_tuning(device, tuning)
    verb = "is serving" if result.changed else "was serving already"
    replaced = result.previous_version not in (None, result.version)
    instead = f", in place of version {result.previous_version}" if replaced else ""
    sent = f"sent {format_size(result.sent_bytes)}" if result.sent_bytes else "nothing to send"
    terminal.say(
        f"{device}: {result.model} version {result.version} {verb} on {result.backend}{instead} ({sent})",
        "bold",
    )
    if not result.simulated:
        share = f"; {result.cpu_node_share:.0%} of the nodes stay on the CPU" if result.cpu_node_share else ""
        terminal.say(f"  computed by {result.provider}{share}", "yellow" if share else "")
    if result.targets and result.target != result.targets[0]:
        terminal.say(f"  fallback: {result.target} is in use, of {', '.join(result.targets)}", "yellow")
    if quantization := (result.compiled or {}).get("quantization"):
        kept = f"; kept in float: {listed(names)}" if (names := quantization["kept_in_float"]) else ""
        terminal.say(f"  quantized {quantization['quantized_nodes']} nodes ({quantization['scheme']}){kept}")
    if tuning and not tuned_now:
        show_choice(tuning)
    if result.check == PASSED:
        count = result.check_samples
        terminal.say(f"  check passed on the device, with {count} sample{'s' * (count != 1)}", "green")
        closest = sorted(result.check_outputs, key=lambda output: (output.snr_db is None, output.snr_db))
        for output in closest[:_MAX_OUTPUTS]:
            terminal.say(f"    {output.name}: {output.detail}")
        if len(closest) > _MAX_OUTPUTS:
            terminal.say(f"    and {len(closest) - _MAX_OUTPUTS} more outputs")
    else:
        terminal.say(f"  check skipped: {result.check_reason}", "yellow")
    if result.note:
        terminal.say(f"  {'simulated' if result.simulated else 'note'}: {result.note}", "yellow")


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
            m.check,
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


def models_to_json(models: list[ModelStatus]) -> dict[str, Any]:
    return {"models": list(map(asdict, models))}


def show_histories(results: list[tuple[str, History]]) -> None:
    rows = [
        (
            device,
            f"{release.version}{' (active)' * (release.version == history.active_version)}",
            release.manifest.source.path,
            release.manifest.source.digest[:_SHORT_DIGEST],
            release.check.status + _simulated(release.description.simulated),
            datetime.fromtimestamp(release.pushed_unix_s).strftime("%Y-%m-%d %H:%M"),
            release.pushed_by + (f" (rollout {release.rollout})" if release.rollout else ""),
        )
        for device, history in results
        for release in history.releases
    ]
    terminal.table(("DEVICE", "VERSION", "FILE", "DIGEST", "CHECK", "PUSHED", "BY"), rows)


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
            "check_outputs": list(map(asdict, release.check.outputs)),
            "simulated": release.description.simulated,
            "pushed_unix_s": release.pushed_unix_s,
            "pushed_by": release.pushed_by,
            "rollout": release.rollout,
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
