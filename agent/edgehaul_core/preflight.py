"""Refusals that need no transfer. The host applies them first; the agent applies them again."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, Optional

from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import CheckFailedError, StorageError, UnsupportedModelError
from edgehaul_core.files import format_size
from edgehaul_core.formats import ModelHeader
from edgehaul_core.manifest import CheckPlan, RunOptions
from edgehaul_core.messages import PASSED, Capabilities, Release
from edgehaul_core.rockchip.versions import require_runtime_for

if TYPE_CHECKING:
    from edgehaul_core.registry.edition import Variant

RESERVE_BYTES = 4 * 2**20
"""Left free for the catalog and the log, so that a full store can still be managed."""


def require_runnable(header: ModelHeader, capabilities: Capabilities) -> None:
    """Raise UnsupportedModelError if the back end is certain to refuse the model."""
    header.require_deployable()
    if header.format not in capabilities.formats:
        formats = " and ".join(f".{name}" for name in capabilities.formats)
        raise UnsupportedModelError(
            f"the {capabilities.backend} back end runs {formats} models, and this is an .{header.format} model",
            hint=header.wrong_backend_hint(),
        )
    header.require_fit(capabilities)


def require_honoured(options: RunOptions, capabilities: Capabilities) -> None:
    """Raise UnsupportedModelError for a run option that the back end would ignore."""

    def flags(names: Iterable[str]) -> str:
        return ", ".join(f"--{name.replace('_', '-')}" for name in names)

    if refused := [name for name in options.demands if name not in capabilities.run_options]:
        offered = f"Here it takes {flags(capabilities.run_options) or 'no run options'}."
        raise UnsupportedModelError(
            f"the {capabilities.backend} back end cannot honour {flags(refused)} on this device",
            hint=offered + " --quantize fp16 converts the model itself." * ("fp16" in refused),
        )


def require_suited(variant: Variant, capabilities: Capabilities) -> None:
    """Raise UnsupportedModelError for a published release that cannot run on the device, before it is downloaded."""
    manifest, soc = variant.manifest, capabilities.soc
    require_honoured(manifest.options, capabilities)
    if variant.soc and soc and not BACKENDS[manifest.backend].accepts_chip(variant.soc, soc):
        raise UnsupportedModelError(f"the model was built for {variant.soc}, and the device's chip is {soc}")
    if isinstance(built := (manifest.compiled or {}).get("rknn"), dict):
        require_runtime_for(str(built.get("version")), capabilities.runtime)
    opset, limit = (manifest.compiled or {}).get("opset_after"), capabilities.max_opsets.get("ai.onnx")
    if isinstance(opset, int) and limit is not None and opset > limit:
        raise UnsupportedModelError(f"the model uses opset {opset}, and {capabilities.runtime} accepts at most {limit}")


def chip_warning(built_for: Optional[str], capabilities: Capabilities) -> str:
    """For a model that the device accepts although it was built for another chip. Empty for any other model."""
    spec, soc = BACKENDS[capabilities.backend], capabilities.soc
    if not (built_for and soc) or spec.chip_matches(built_for, soc) or not spec.accepts_chip(built_for, soc):
        return ""
    return (
        f"the model was built for {built_for}, and the device's chip is {soc}, of the same family; "
        f"only a check can show that it runs right, and a build for {soc} may be faster"
    )


@dataclass(frozen=True)
class CheckPolicy:
    """Which checks one device accepts for a model. `active` is the release that serves there."""

    required: bool
    active: Optional[Release]

    def require(self, plan: CheckPlan) -> None:
        """Refuse a plan that cannot pass, where a check is required or the active release has passed one."""
        if not plan.can_pass and self.required:
            refuse_skipped_check(plan.skip_reason)
        if not (plan.can_pass or plan.waived):
            require_check_kept(self.active, plan.skip_reason)

    def accepts(self, release: Release) -> bool:
        """Whether a release that the device keeps may serve again."""
        return release.check.status == PASSED or not self.required


def refuse_skipped_check(skip_reason: str) -> NoReturn:
    """For a check that is required, and would be skipped."""
    raise CheckFailedError(
        f"a check is required, and this one would be skipped: {skip_reason}",
        hint="The requirement comes from --require-check, or from `require_check` in the device's or the fleet's file.",
    )


def require_check_kept(active: Optional[Release], skip_reason: str) -> None:
    """Refuse to replace a checked release with one whose check was skipped for `skip_reason`."""
    if active is not None and active.check.status == PASSED:
        raise CheckFailedError(
            f"version {active.version} was checked, and its replacement cannot be: {skip_reason}",
            hint="To replace it all the same, pass --no-check.",
        )


def require_disk(needed_bytes: int, room_bytes: int) -> None:
    """`room_bytes` is what the device has free, less the reserve."""
    if needed_bytes > max(room_bytes, 0):
        raise StorageError(
            f"the device needs {format_size(needed_bytes)} of disk and has {format_size(max(room_bytes, 0))} to spare, "
            f"as the agent leaves {format_size(RESERVE_BYTES)} free",
            hint="Free some space there, or `deploy remove` a model.",
        )
