"""A model's releases for each target, made with no device to ask."""

from __future__ import annotations

from edgehaul.common.choices import backend_named
from edgehaul.common.parallel import on_each
from edgehaul.common.progress import OnProgress
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.release import vendors
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import ResolvedTarget
from edgehaul_core.errors import UnsupportedModelError, UsageError
from edgehaul_core.preflight import CheckPolicy, require_runnable
from edgehaul_core.registry.edition import Variant

_INT8_FAULT = "the int8 variant did not suit the device"


def build_variants(builder: ReleaseBuilder, on_progress: OnProgress) -> list[tuple[Variant, ReleaseBundle]]:
    """Compile the targets side by side, and return them in order. With `--prefer-int8`, float follows each int8."""
    options, kind = builder.options, builder.source.model().header.format
    if builder.source.awaits_tuner_file:
        raise UsageError("tuning needs a device", hint="Publish what `deploy tune` or a push's --tuner-file wrote.")
    chosen = options.compile.targets or [backend_named(name) for name in [builder.source.backend] if name]
    names = chosen or [name for name, target in TARGETS.items() if target.own_format == kind] or ["cpu"]
    vendors.require_flags_used(options.compile, [TARGETS[name] for name in names])
    resolved = {name: _resolve(builder, TARGETS[name]) for name in names}
    outcomes = on_each(names, lambda name: _variants(builder, resolved[name], on_progress))
    if error := next((outcome.error for outcome in outcomes if outcome.error), None):
        raise error
    return [variant for outcome in outcomes for variant in outcome.value or ()]


def _resolve(builder: ReleaseBuilder, target: Target) -> ResolvedTarget:
    if vendor := builder.vendor_compiler(target.backend):
        return ResolvedTarget.without_device(target, vendor.find_toolchain(builder.options.compile, None))
    header, resolved = builder.source.model().header, ResolvedTarget.without_device(target)
    if header.format not in target.formats:
        raise UnsupportedModelError(
            f"the target {target.name} runs no .{header.format} model", hint="Choose another --target, or leave it out."
        )
    require_runnable(header, resolved.capabilities)
    return resolved


def _variants(
    builder: ReleaseBuilder, resolved: ResolvedTarget, on_progress: OnProgress
) -> list[tuple[Variant, ReleaseBundle]]:
    target, preferred = resolved.target, builder.build_for(resolved, on_progress)
    CheckPolicy(builder.options.require_check, None).require(preferred.manifest.check)
    bundles = [preferred, preferred.fallback(_INT8_FAULT)] if preferred.fallback else [preferred]
    soc = preferred.model.header.chip()
    return [(Variant(str(target.name), bundle.manifest, target.machine, soc), bundle) for bundle in bundles]
