"""Keeps a release from serving if it is not accurate enough on the user's labelled data."""

from __future__ import annotations

from edgehaul.common.progress import OnProgress
from edgehaul.performance.accuracy.evaluate import Evaluation, Measured, measure
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.options import AccuracyGate
from edgehaul.samples.labelled.budget import ROUNDING
from edgehaul_core.errors import CheckFailedError, EdgehaulError, UnreachableError
from edgehaul_core.manifest import Manifest
from edgehaul_core.measurement import MeasuredModel
from edgehaul_core.messages import MeasuredAccuracy, Release

_ALONE = "Gate this push on --min-accuracy alone."


def require_accuracy(
    context: DeviceContext, manifest: Manifest, active: Release | None, gate: AccuracyGate, on_progress: OnProgress
) -> tuple[MeasuredAccuracy | None, tuple[str, ...]]:
    """Return the accuracy of a release whose files are on the device, and warnings. Raises CheckFailedError."""
    if (data := gate.labelled) is None:
        return None, ()
    new = measure(context.client, MeasuredModel(manifest, context.settings), 0, data, on_progress)
    result, warnings = new.evaluation, []
    if result.failed:
        first = result.failed[0]
        warnings.append(f"{len(result.failed)} pictures failed, and count as wrong; {first.file}: {first.cause}")
    if gate.min_accuracy is not None and result.accuracy < gate.min_accuracy - ROUNDING:
        raise _refusal(result, f"and --min-accuracy is {gate.min_accuracy:g}", warnings)
    max_drop = gate.max_drop
    if max_drop is not None and active and active.manifest != manifest:
        try:
            old = measure(
                context.client, MeasuredModel(active.manifest, active.settings), active.version, data, on_progress
            )
        except UnreachableError:
            raise
        except EdgehaulError as error:
            message = f"version {active.version} cannot be evaluated for comparison: {error.message}"
            raise CheckFailedError(message, hint=_ALONE) from error
        _require_no_drop(new, old, max_drop, warnings)
    elif gate.min_accuracy is None and active is None:
        warnings.append("no release serves yet, so the accuracy was only recorded; --min-accuracy gates a first push")
    return new.record(data.path), tuple(warnings)


def _require_no_drop(new: Measured, old: Measured, max_drop: float, warnings: list[str]) -> None:
    if (drop := old.evaluation.accuracy - new.evaluation.accuracy) > max_drop + ROUNDING:
        result = new.beside(old)
        changes = [
            f"{len(result.changed)} pictures changed, such as {first.file}, from {first.before} to {first.after}"
            for first in result.changed[:1]
        ]
        below = f"{drop:.3f} below version {old.evaluation.version}'s {old.evaluation.accuracy:.3f}"
        raise _refusal(result, f"{below}, and --max-accuracy-drop is {max_drop:g}", [*changes, *warnings])
    if max(old.evaluation.accuracy, new.evaluation.accuracy) <= max_drop:
        reason = f"and version {old.evaluation.version}'s is {old.evaluation.accuracy:.3f}, so no drop could show"
        raise _refusal(new.evaluation, reason, [*warnings, "Make sure that the data's classes are the model's"])


def _refusal(result: Evaluation, reason: str, details: list[str]) -> CheckFailedError:
    worst = ", ".join(f"{each.label} ({each.accuracy:.2f})" for each in result.worst_classes[:3])
    figure = f"on the device, {result.metric} is {result.accuracy:.3f} on {result.samples} pictures"
    return CheckFailedError(f"{figure}, {reason}", hint=". ".join([f"The worst classes are {worst}", *details]) + ".")
