"""The result of a push or a rollback."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from edgehaul_core.comparison import OutputComparison
from edgehaul_core.live import TrafficComparison
from edgehaul_core.messages import PASSED, Activation, MeasuredAccuracy, Release, each_of
from edgehaul_core.vision.recipe import Recipe


@dataclass(frozen=True)
class Deployment:
    """What serves after a push or a rollback.

    `check` is passed or skipped, and `check_reason` says why it was skipped. `check_sample_kind` is "real" or
    "generated", or None if no sample ran. `changed` is false when this very release was serving already.
    `note` qualifies a `simulated` result. `targets` is the order of preference that
    was asked for, and `target` the one in use. `compiled` is the compiler's report, as in the manifest.
    `rehearsal` and `shadow` say how it answered live requests before the switch, if it got any. For `probation_s` the
    device rolls it back if it fails. `together` has the other models of the same switch.
    """

    model: str
    version: int
    previous_version: int | None
    changed: bool
    digest: str
    backend: str
    provider: str
    cpu_node_share: float | None
    sent_bytes: int
    check: str
    check_reason: str
    check_samples: int
    check_sample_kind: str | None
    check_outputs: tuple[OutputComparison, ...]
    simulated: bool
    note: str
    warnings: tuple[str, ...]
    targets: tuple[str, ...]
    target: str | None
    compiled: dict[str, Any] | None
    recipe: Recipe | None
    accuracy: MeasuredAccuracy | None
    attachments: tuple[str, ...]
    rehearsal: TrafficComparison | None
    shadow: TrafficComparison | None
    probation_s: float | None
    together: tuple[Deployment, ...]


def to_deployment(activation: Activation, sent_bytes: int = 0) -> Deployment:
    release = activation.release
    return Deployment(
        model=release.manifest.name,
        version=release.version,
        previous_version=activation.previous_version,
        changed=activation.changed,
        digest=release.manifest.source.digest,
        backend=release.manifest.backend,
        provider=release.description.provider,
        cpu_node_share=release.description.cpu_node_share,
        sent_bytes=sent_bytes,
        check=release.check.status,
        check_reason=release.check.reason,
        check_samples=release.check.samples,
        check_sample_kind=release.sample_kind,
        check_outputs=release.check.outputs,
        simulated=release.description.simulated,
        note=release.description.note,
        warnings=tuple(dict.fromkeys([*_warnings(release), *activation.warnings])),
        targets=release.manifest.targets or (),
        target=release.manifest.target,
        compiled=release.manifest.compiled,
        recipe=release.manifest.recipe,
        accuracy=release.accuracy,
        attachments=tuple(release.manifest.attachments),
        rehearsal=activation.rehearsal,
        shadow=activation.shadow,
        probation_s=release.probation.duration_s if release.probation else None,
        together=tuple(map(to_deployment, activation.together)),
    )


def warnings_of(result: Deployment) -> tuple[str, ...]:
    """Those of every model of a switch, each after its model's name if there are several."""
    if not result.together:
        return result.warnings
    return tuple(f"{each.model}: {warning}" for each in each_of(result) for warning in each.warnings)


def _warnings(release: Release) -> Iterator[str]:
    manifest = release.manifest
    yield from (manifest.compiled or {}).get("warnings", ())
    if manifest.assumed_range:
        yield manifest.assumed_range.warning
    if release.check.status == PASSED and len(release.check.outputs) < len(release.description.outputs):
        checked = ", ".join(repr(output.name) for output in release.check.outputs)
        yield f"--expected has only {checked}, so the model's other outputs were not compared"
    if release.check.status == PASSED and not manifest.check.version:
        yield (
            f"version {release.version} was made by Edgehaul 0.1.0, and keeps its weaker check; "
            "to check the model anew, push it under another --name, or with other --inputs"
        )
