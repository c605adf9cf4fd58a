"""The result of a push or a rollback."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from edgehaul_core.comparison import OutputComparison
from edgehaul_core.reports import Activation


@dataclass(frozen=True)
class Deployment:
    """What serves after a push or a rollback.

    `check` is passed or skipped, and `check_reason` says why it was skipped. `changed` is false when this very
    release was serving already. `note` qualifies a `simulated` result. `targets` is the order of preference that
    was asked for, and `target` the one in use. `compiled` is the compiler's report, as in the manifest.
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
    check_outputs: tuple[OutputComparison, ...]
    simulated: bool
    note: str
    warnings: tuple[str, ...]
    targets: tuple[str, ...]
    target: str | None
    compiled: dict[str, Any] | None


def deployment_of(activation: Activation, sent_bytes: int = 0) -> Deployment:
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
        check_outputs=release.check.outputs,
        simulated=release.description.simulated,
        note=release.description.note,
        warnings=(*(release.manifest.compiled or {}).get("warnings", ()), *activation.warnings),
        targets=release.manifest.targets or (),
        target=release.manifest.target,
        compiled=release.manifest.compiled,
    )
