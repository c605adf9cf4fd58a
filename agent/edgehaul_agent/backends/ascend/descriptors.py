"""A loaded model's tensors: the runtime's types, sizes and shapes, under the names that its header gives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Optional

from edgehaul_agent.backends.ascend.library import Acl
from edgehaul_agent.backends.ascend.signatures import DTYPES
from edgehaul_core.ascend.aipp import dynamic_aipp
from edgehaul_core.errors import BackendError, UnsupportedModelError
from edgehaul_core.formats import OmHeader
from edgehaul_core.formats.om.descriptors import AIPP_INPUT, GEAR_INPUT, is_hidden
from edgehaul_core.tensors import TensorSpec


@dataclass(frozen=True)
class Descriptors:
    """`inputs` is keyed by the runtime's index. It lacks AIPP's parameters, and `gear_index`, which chooses a gear."""

    handle: int
    inputs: dict[int, TensorSpec]
    outputs: tuple[TensorSpec, ...]
    input_sizes_bytes: tuple[int, ...]
    gear_index: Optional[int]


def is_dynamic(header: OmHeader) -> bool:
    specs = header.inputs + header.outputs
    return header.dynamic_shape or any(spec.shape is None or None in spec.shape for spec in specs)


def read_descriptors(acl: Acl, handle: int, header: OmHeader) -> Descriptors:
    count, output_count = acl.raw("aclmdlGetNumInputs", handle), acl.get("aclmdlGetNumOutputs", handle)
    names = [acl.get("aclmdlGetInputNameByIndex", handle, index).decode(errors="replace") for index in range(count)]
    stated = {spec.name: spec for spec in header.inputs}
    if {name for name in names if not is_hidden(name)} != set(stated) or output_count != len(header.outputs):
        raise BackendError(
            f"AscendCL finds the inputs {names} and {output_count} outputs, "
            f"and the file's header {list(stated)} and {len(header.outputs)}",
            hint="Build the model with the atc of the device's CANN.",
        )
    pictures = {aipp.input for aipp in dynamic_aipp(header)}
    if sum(name.startswith(AIPP_INPUT) for name in names) != len(pictures):
        raise UnsupportedModelError(
            f"the model takes parameters of dynamic AIPP, and does not say for which of {list(stated)}",
            hint="Build the model with the atc of the device's CANN.",
        )
    gear_index = names.index(GEAR_INPUT) if GEAR_INPUT in names else None
    dynamic = is_dynamic(header)
    # Only a shape range leaves a size unknown.
    size_of = acl.raw if dynamic and gear_index is None else acl.get
    sizes_bytes = tuple(size_of("aclmdlGetInputSizeByIndex", handle, index) for index in range(count))

    def described(side: str, index: int, spec: TensorSpec, size_bytes: int) -> TensorSpec:
        number = acl.raw(f"aclmdlGet{side}DataType", handle, index)
        if number not in DTYPES:
            raise UnsupportedModelError(
                f"{side.lower()} {spec.name!r} has AscendCL's type {number} ({spec.dtype}), which cannot be sent",
                hint="Cast it inside the model, or choose another type with atc's --output_type.",
            )
        # The header shows which dimensions vary, where the runtime may give those of the largest gear.
        shape = spec.shape if dynamic else acl.fetch(f"aclmdlGet{side}Dims", handle, index).shape
        return replace(spec, dtype=DTYPES[number], shape=shape, size_bytes=size_bytes or None)

    # Of an input with dynamic AIPP the runtime knows only the largest size.
    inputs = {
        index: stated[name] if name in pictures else described("Input", index, stated[name], sizes_bytes[index])
        for index, name in enumerate(names)
        if not is_hidden(name)
    }
    outputs = tuple(
        described("Output", index, spec, size_of("aclmdlGetOutputSizeByIndex", handle, index))
        for index, spec in enumerate(header.outputs)
    )
    return Descriptors(handle, inputs, outputs, sizes_bytes, gear_index)
