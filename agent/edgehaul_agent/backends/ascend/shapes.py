"""The three ways in which a model learns its inputs' shapes and tells its outputs': fixed, gears and ranges."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_int64
from typing import Any, cast

from edgehaul_agent.backends.ascend.buffers import Dataset
from edgehaul_agent.backends.ascend.descriptors import Descriptors
from edgehaul_agent.backends.ascend.library import Acl
from edgehaul_agent.backends.ascend.signatures import ALL_INPUTS, DTYPES, Dims
from edgehaul_core.errors import BackendError, InvalidInputError
from edgehaul_core.tensors import Array, Tensors, format_shape

Shape = tuple[int, ...]

_DTYPE_NUMBERS = {name: number for number, name in DTYPES.items()}
_BATCH, _IMAGE_SIZE, _DIMS = "batch size", "image size", "dimensions"


class FixedShapes:
    def __init__(self, acl: Acl, model_id: int, descriptors: Descriptors, inputs: Dataset, outputs: Dataset) -> None:
        self._acl, self._model_id, self._descriptors = acl, model_id, descriptors
        self._inputs, self._outputs = inputs, outputs

    def select(self, inputs: Tensors) -> None:
        """Tell the runtime these inputs' shapes. Raises InvalidInputError for shapes that the model lacks."""

    def output_shape(self, index: int) -> Shape:
        """After an execution."""
        return cast(Shape, self._descriptors.outputs[index].buffer_shape)

    def close(self) -> None:
        """Release what `select` made."""


class GearShapes(FixedShapes):
    """A list of shapes, chosen when the model was built. `order` names the inputs as atc was given them."""

    def __init__(self, *model: Any, order: Sequence[str]) -> None:
        super().__init__(*model)
        names = [spec.name for spec in self._descriptors.inputs.values()]
        self._order = [name for name in order if name in names] or names
        self._kind, self._gears = self._read_gears()

    def select(self, inputs: Tensors) -> None:
        gear = self._gear_of(inputs)
        target = (self._model_id, self._inputs.handle, self._descriptors.gear_index)
        if self._kind == _DIMS:
            dims = Dims(count=len(gear))
            dims.sizes[: len(gear)] = gear
            self._acl.call("aclmdlSetInputDynamicDims", *target, dims)
        else:
            self._acl.call(
                "aclmdlSetDynamicBatchSize" if self._kind == _BATCH else "aclmdlSetDynamicHWSize", *target, *gear
            )

    def output_shape(self, index: int) -> Shape:
        return cast(Shape, self._acl.fetch("aclmdlGetCurOutputDims", self._descriptors.handle, index).shape)

    def _gear_of(self, inputs: Tensors) -> Shape:
        if self._kind == _DIMS:
            # The runtime counts every dimension here, the fixed ones too, but only of the inputs that atc was given.
            asked = {tuple(size for name in self._order for size in inputs[name].shape)}
        else:
            asked = {
                tuple(size for stated, size in zip(spec.shape, inputs[spec.name].shape) if stated is None)
                for spec in self._descriptors.inputs.values()
                if spec.shape and None in spec.shape
            }
        if len(asked) != 1 or not asked <= set(self._gears):
            shapes = ", ".join(f"{name} {format_shape(inputs[name].shape)}" for name in self._order)
            raise InvalidInputError(
                f"the model has no gear for {shapes}",
                hint=f"It was built for the {self._kind} {' or '.join(map(format_shape, self._gears))}.",
            )
        return asked.pop()

    def _read_gears(self) -> tuple[str, Sequence[Shape]]:
        acl, handle = self._acl, self._descriptors.handle
        if count := acl.fetch("aclmdlGetInputDynamicGearCount", handle, ALL_INPUTS).value:
            gears = (Dims * count)()
            acl.call("aclmdlGetInputDynamicDims", handle, ALL_INPUTS, gears, count)
            return _DIMS, [gear.shape for gear in gears]
        batches = acl.fetch("aclmdlGetDynamicBatch", handle)
        if batches.count:
            return _BATCH, [(size,) for size in batches.sizes[: batches.count]]
        if images := acl.fetch("aclmdlGetDynamicHW", handle, ALL_INPUTS).items:
            return _IMAGE_SIZE, images
        raise BackendError("the model has gears, and AscendCL lists none", hint="Build it with fixed shapes.")


class Ranges(FixedShapes):
    """Any shape within limits. Older runtimes do not tell the limits, and refuse a shape only as they execute."""

    def __init__(self, *model: Any) -> None:
        super().__init__(*model)
        acl, handle, indices = self._acl, self._descriptors.handle, self._descriptors.inputs
        self._formats = {index: acl.raw("aclmdlGetInputFormat", handle, index) for index in indices}
        told = indices if acl.has("aclmdlGetInputDimsRange") else ()
        self._limits = {index: acl.fetch("aclmdlGetInputDimsRange", handle, index).items for index in told}
        self._tensor_descriptors = ExitStack()

    def select(self, inputs: Tensors) -> None:
        arrays = {index: inputs[spec.name] for index, spec in self._descriptors.inputs.items()}
        for index, array in arrays.items():
            self._require_within(index, array)
        self.close()
        for index, array in arrays.items():
            self._inputs.buffers[index].resize(array.nbytes)
            spec = self._descriptors.inputs[index]
            shape = cast(Shape, spec.shape) if spec.is_packed else array.shape
            number, sizes = _DTYPE_NUMBERS[spec.dtype], (c_int64 * len(shape))(*shape)
            tensor = self._acl.get("aclCreateTensorDesc", number, len(shape), sizes, self._formats[index])
            self._tensor_descriptors.callback(self._acl.release, "aclDestroyTensorDesc", tensor)
            self._acl.call("aclmdlSetDatasetTensorDesc", self._inputs.handle, tensor, index)

    def output_shape(self, index: int) -> Shape:
        stated = self._descriptors.outputs[index].shape
        if stated is not None and None not in stated:
            return super().output_shape(index)
        # The dataset owns this descriptor.
        tensor = self._acl.get("aclmdlGetDatasetTensorDesc", self._outputs.handle, index)
        rank = (self._acl.get if stated else self._acl.raw)("aclGetTensorDescNumDims", tensor)
        return tuple(self._acl.fetch("aclGetTensorDescDimV2", tensor, axis).value for axis in range(rank))

    def close(self) -> None:
        self._tensor_descriptors.close()

    def _require_within(self, index: int, array: Array) -> None:
        spec, limits = self._descriptors.inputs[index], self._limits.get(index, ())
        fault = f"input {spec.name!r} is {format_shape(array.shape)}, which is outside the model's range"
        if not spec.is_packed and any(size < low or 0 <= high < size for size, (low, high) in zip(array.shape, limits)):
            allowed = [low if low == high else f"{low}~{high if high >= 0 else ''}" for low, high in limits]
            raise InvalidInputError(fault, hint=f"It was built for {format_shape(allowed)}.")
        if spec.size_bytes and array.nbytes > spec.size_bytes:
            raise InvalidInputError(fault, hint=f"It was built for at most {spec.size_bytes} bytes.")
