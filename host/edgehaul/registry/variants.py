"""A model's releases for each target, made with no device to ask."""

from __future__ import annotations

from edgehaul.common.choices import backend_named
from edgehaul.common.progress import OnProgress
from edgehaul.compiler.ascend.atc import chip_without_device
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.release import ascend
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.bundle import ReleaseBundle
from edgehaul_core.errors import UnsupportedModelError, UsageError
from edgehaul_core.messages import Capabilities
from edgehaul_core.preflight import refuse_skipped_check, require_runnable
from edgehaul_core.registry.edition import Variant

_INT8_FAULT = "the int8 variant did not suit the device"


def build_variants(builder: ReleaseBuilder, on_progress: OnProgress) -> list[tuple[Variant, ReleaseBundle]]:
    """In the order of preference. With `--prefer-int8`, a float variant follows each int8 one."""
    options, kind = builder.options, builder.model().header.format
    if builder.awaits_tuning:
        raise UsageError("tuning needs a device", hint="Publish what `deploy tune` or a push's --tuner-file wrote.")
    chosen = [backend_named(options.backend)] if options.backend else options.compile.targets
    own = [target for target in TARGETS.values() if target.own_format == kind]
    targets = [TARGETS[name] for name in chosen] or own or [TARGETS["cpu"]]
    ascend.require_ascend(options.compile, targets)
    for target in targets:
        _require_format(builder, target)
    return [variant for target in targets for variant in _variants(builder, target, on_progress)]


def _require_format(builder: ReleaseBuilder, target: Target) -> None:
    header, formats = builder.model().header, target.formats
    if builder.builds_om(target):
        return
    if header.format not in formats:
        raise UnsupportedModelError(
            f"the target {target.name} runs no .{header.format} model", hint="Choose another --target, or leave it out."
        )
    require_runnable(header, Capabilities(str(target.backend), formats, "runtime"))


def _variants(builder: ReleaseBuilder, target: Target, on_progress: OnProgress) -> list[tuple[Variant, ReleaseBundle]]:
    compiling, simulated = builder.options.compile, target.simulated
    chip = chip_without_device(compiling.soc) if builder.builds_om(target) else None
    bundles = [builder.build(target, simulated, on_progress, chip=chip)]
    if bundles[0].quantized and compiling.prefer_int8 and not chip:
        bundles.append(builder.build(target, simulated, on_progress, int8_fault=_INT8_FAULT))
    if builder.options.require_check and not bundles[0].manifest.check.can_pass:
        refuse_skipped_check(bundles[0].manifest.check.skip_reason)
    soc = bundles[0].model.header.chip()
    return [(Variant(str(target.name), bundle.manifest, target.machine, soc), bundle) for bundle in bundles]
