"""Refusals that need no transfer. The host applies them first; the agent applies them again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NoReturn, Optional, Union

from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import CheckFailedError, StorageError, UnsupportedModelError
from edgehaul_core.files import format_size
from edgehaul_core.formats import ModelHeader, OmHeader, OnnxHeader, OrtHeader
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import PASSED, Capabilities, Release

RESERVE_BYTES = 4 * 2**20
"""Left free for the catalog and the log, so that a full store can still be managed."""
_FORMAT_HINTS = {
    "om": "An .om needs an Ascend device or the simulator (--backend ascend-sim); here, push its ONNX source.",
    "onnx": "Push it with --backend cpu. For Ascend, a push that compiles builds the .om with atc, from Huawei's CANN "
    "toolkit (https://www.hiascend.com/software/cann); or push an .om with --source.",
    "ort": "Push it with --backend cpu.",
    "tflite": "Push it with --backend litert.",
}


def require_runnable(header: ModelHeader, capabilities: Capabilities) -> None:
    """Raise UnsupportedModelError if the back end is certain to refuse the model."""
    if isinstance(header, OmHeader):
        _require_ascend_model(header)
    if header.format not in capabilities.formats:
        formats = " and ".join(f".{name}" for name in capabilities.formats)
        raise UnsupportedModelError(
            f"the {capabilities.backend} back end runs {formats} models, and this is an .{header.format} model",
            hint=_FORMAT_HINTS.get(header.format, ""),
        )
    if isinstance(header, OmHeader):
        _require_chip(header, capabilities)
    if isinstance(header, OrtHeader):
        _require_ort_format(header, capabilities)
    if isinstance(header, (OnnxHeader, OrtHeader)):
        require_onnx_versions(header, capabilities)


def require_onnx_versions(header: Union[OnnxHeader, OrtHeader], capabilities: Capabilities) -> None:
    runtime = f"the device's {capabilities.runtime}"
    if not header.opsets:
        raise UnsupportedModelError(
            f"the model has IR version {header.ir_version} and names no opset, which {runtime} requires",
            hint="Export it again with a current exporter.",
        )
    for domain, opset in header.opsets.items():
        limit = capabilities.max_opsets.get(domain, opset)
        if opset > limit:
            raise UnsupportedModelError(
                f"the model uses opset {opset} of {domain}, and {runtime} accepts at most {limit}",
                hint=f"Export it with opset {limit} or lower, or upgrade the device's runtime.",
            )
    ir_limit = capabilities.max_ir_version
    # The runtime does not look at an .ort's IR version.
    if isinstance(header, OnnxHeader) and ir_limit is not None and header.ir_version > ir_limit:
        raise UnsupportedModelError(
            f"the model has IR version {header.ir_version}, and {runtime} accepts at most {ir_limit}",
            hint=f"Save it with ir_version = {ir_limit}, or upgrade the device's runtime.",
        )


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


def _require_ort_format(header: OrtHeader, capabilities: Capabilities) -> None:
    limit = capabilities.max_ort_format_version
    if limit is not None and header.format_version > limit:
        raise UnsupportedModelError(
            f"the .ort has format version {header.format_version}, "
            f"and the device's {capabilities.runtime} reads at most {limit}",
            hint="Push the ONNX model that it was made from, or upgrade the device's runtime.",
        )


def _require_ascend_model(header: OmHeader) -> None:
    if header.encrypted:
        raise UnsupportedModelError(
            "the .om's header marks it as encrypted, so its inputs and outputs cannot be read",
            hint="Build it again without encryption.",
        )
    if header.hiai:
        raise UnsupportedModelError(
            "this .om is a HiAI model for Kirin phones, which AscendCL cannot load",
            hint="Build the source model with atc for an Ascend chip.",
        )


def _require_chip(header: OmHeader, capabilities: Capabilities) -> None:
    # Like GraphEngine, accept a model that names no chip.
    if (
        header.soc
        and capabilities.soc
        and not BACKENDS[capabilities.backend].chip_matches(header.soc, capabilities.soc)
    ):
        raise UnsupportedModelError(
            f"the model was built for {header.soc}, and the device's chip is {capabilities.soc}",
            hint=f"Push it to a device with that chip, or build it again with atc --soc_version={capabilities.soc}. "
            "Where atc is installed, a push of its ONNX source does that.",
        )


def require_disk(needed_bytes: int, room_bytes: int) -> None:
    """`room_bytes` is what the device has free, less the reserve."""
    if needed_bytes > max(room_bytes, 0):
        raise StorageError(
            f"the device needs {format_size(needed_bytes)} of disk and has {format_size(max(room_bytes, 0))} to spare, "
            f"as the agent leaves {format_size(RESERVE_BYTES)} free",
            hint="Free some space there, or `deploy remove` a model.",
        )
