"""An `.ncnn` model in ncnn, under the model's own names, types and shapes. The worker and the converter share it.

ncnn checks few shapes, and reads past a blob that is too small. So whatever is in doubt is refused before it runs.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Optional

import ncnn
import numpy as np

from edgehaul_core.errors import CorruptModelError, InvalidInputError, OutOfMemoryError, UnsupportedModelError
from edgehaul_core.formats.binary.source import COPY_AGAIN
from edgehaul_core.formats.model import abridged
from edgehaul_core.formats.ncnn_graph import NcnnLayer, format_layers
from edgehaul_core.formats.ncnn_model import NcnnTensor, read_ncnn_contents
from edgehaul_core.tensors import Array, Tensors, format_shape, rejection, takes_hint

RUNTIME = f"ncnn {ncnn.__version__}"

Walk = Callable[[Any], None]
"""Takes an extractor that has its inputs, and computes some of the layers before the outputs are asked for."""

_AS_STORED = 1
"""Makes `extract` hand over a blob in its inner layout and precision, with no copy."""
_NO_WINOGRAD = (31, 1 << 6)
"""The setting that masks features for one layer, and that feature's bit."""
_ALLOCATION_FAILED = -100
_MAX_REMEMBERED_SHAPES = 1024
_FIX_SHAPE = "Resize the input, or push the ONNX model with --input-shape."


def physical_cores() -> int:
    return max(int(ncnn.get_physical_big_cpu_count()), 1)


class NcnnSession:
    """`storage` is float32, float16 or bfloat16. The caller knows that the processor has it.

    Several threads may run it at once. Without `int8_winograd`, int8 convolutions are plain matrix products.
    """

    def __init__(self, path: Path, *, threads: int, storage: str = "float32", int8_winograd: bool = True) -> None:
        self.interface, self.layers, weights_offset = read_ncnn_contents(path)
        self.inputs = tuple(tensor.spec for tensor in self.interface.inputs)
        self.outputs = tuple(tensor.spec for tensor in self.interface.outputs)
        if unknown := sorted({layer.type for layer in self.layers if ncnn.layer_to_index(layer.type) < 0}):
            raise UnsupportedModelError(
                f"{RUNTIME} has no layer {abridged(unknown)}", hint="Upgrade ncnn, or choose another back end."
            )
        self._by_rows = [tensor.name for tensor in self.interface.inputs if tensor.by_rows]
        self._sound_shapes: set[tuple[tuple[int, ...], ...]] = set()
        self._net = net = ncnn.Net()
        net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = storage == "float16"
        # In float16, Winograd's largest tile triples the error.
        net.opt.use_winograd63_convolution = storage != "float16"
        net.opt.use_bf16_storage = storage == "bfloat16"
        # ncnn reads weights from a file's first byte. This layer takes all that precedes them as its constant.
        preamble = NcnnLayer("MemoryData", "edgehaul_start", (), ("edgehaul_start",), (f"0={weights_offset // 4}",))
        layers = [
            each if int8_winograd or not each.is_int8 else each.with_setting(*_NO_WINOGRAD) for each in self.layers
        ]
        if net.load_param_mem(format_layers([preamble, *layers])) or net.load_model(os.fsencode(path)):
            raise CorruptModelError(f"{RUNTIME} cannot load the model's layers or weights", hint=COPY_AGAIN)

    def run(self, inputs: Tensors, walk: Optional[Walk] = None) -> dict[str, Array]:
        """Every output, for inputs that fit the descriptors."""
        if not self._by_rows:
            return self._run_once(inputs, walk)
        counts = {len(inputs[name]) for name in self._by_rows}
        if len(counts) > 1 or 0 in counts:
            sizes = " and ".join(map(str, sorted(counts)))
            raise InvalidInputError(f"the inputs hold batches of {sizes}", hint=takes_hint(self.inputs))
        if counts == {1}:
            return self._run_once(inputs, walk)
        rows = [
            self._run_once({**inputs, **{name: inputs[name][row : row + 1] for name in self._by_rows}}, walk)
            for row in range(counts.pop())
        ]
        return {name: np.concatenate([outputs[name] for outputs in rows]) for name in rows[0]}

    def compute(self, extractor: Any, blob: str) -> Any:
        """Run the layers that `blob` still needs, and return it as it is stored."""
        status = extractor.extract(blob, stored := ncnn.Mat(), _AS_STORED)
        self._require_success(status)
        return stored

    def close(self) -> None:
        self._net.clear()

    def _run_once(self, inputs: Tensors, walk: Optional[Walk]) -> dict[str, Array]:
        is_in_doubt = self.interface.free_sizes and self._shapes(inputs) not in self._sound_shapes
        if is_in_doubt and walk:
            # Checking the shapes uses up the blobs from which a walk starts.
            self._run_once(inputs, None)
            is_in_doubt = False
        with self._net.create_extractor() as extractor:
            for tensor in self.interface.inputs:
                extractor.input(tensor.blob, _to_blob(inputs[tensor.name], tensor.batch_axis))
            if is_in_doubt:
                self._require_sound(extractor, inputs)
            if walk:
                walk(extractor)
            outputs = {}
            for tensor in self.interface.outputs:
                self._require_success(extractor.extract(tensor.blob, blob := ncnn.Mat()))
                outputs[tensor.name] = _to_array(blob, tensor)
        return outputs

    def _shapes(self, inputs: Tensors) -> tuple[tuple[int, ...], ...]:
        return tuple(inputs[tensor.name].shape for tensor in self.interface.inputs)

    def _require_success(self, status: int) -> None:
        if status == _ALLOCATION_FAILED:
            raise OutOfMemoryError(f"{RUNTIME} could not allocate a layer's output", hint="Send smaller inputs.")
        if status:
            raise UnsupportedModelError(
                f"a layer of {RUNTIME} failed with the status {status}", hint="Choose another back end."
            )

    def _require_sound(self, extractor: Any, inputs: Tensors) -> None:
        """Check the free sizes, and that the branches of the graph still fit together. Each shape is checked once."""
        shapes, free = self._shapes(inputs), self.interface.free_sizes
        assert free is not None
        for tensor, shape in zip(self.interface.inputs, shapes):
            for declared, size in list(zip(tensor.shape or (), shape))[tensor.by_rows :]:
                if not isinstance(declared, int) and (size < free.smallest or size % free.multiple):
                    raise InvalidInputError(
                        f"input {tensor.name!r} is {format_shape(shape)}, and on ncnn its free sizes must be {free}",
                        hint=_FIX_SHAPE,
                    )
        for layer in self.layers:
            if len(layer.inputs) > 1 and layer.type in _JOINS:
                joined = [_shape_of(self.compute(extractor, blob)) for blob in layer.inputs]
                if not _JOINS[layer.type](layer, joined):
                    reason = f"{layer.name} cannot join {' and '.join(map(format_shape, joined))}"
                    raise rejection(reason, self.inputs, inputs)
        if len(self._sound_shapes) >= _MAX_REMEMBERED_SHAPES:
            self._sound_shapes.clear()
        self._sound_shapes.add(shapes)


def _to_blob(array: Array, batch_axis: Optional[int]) -> Any:
    """The one copy of an input. ncnn's kernels need aligned channels, read past their end, and may write in place."""
    array = np.ascontiguousarray(array, np.float32)
    if batch_axis is None:
        return ncnn.Mat(array).clone()
    if array.shape[batch_axis] == 1:
        return ncnn.Mat(array.squeeze(batch_axis)).clone()
    return ncnn.Mat(array, batch_index=batch_axis)


def _to_array(blob: Any, tensor: NcnnTensor) -> Array:
    """The array shares the blob's memory, unless its channels are padded."""
    if blob.empty():
        raise UnsupportedModelError(f"{RUNTIME} gave no values for {tensor.name!r}", hint="Choose another back end.")
    if tensor.batch_axis is None:
        array = blob.numpy()
    elif blob.n == 1:
        array = blob.numpy()[(slice(None),) * tensor.batch_axis + (None,)]
    else:
        array = blob.numpy(batch_index=tensor.batch_axis)
    contiguous: Array = np.ascontiguousarray(array, tensor.dtype)
    if tensor.run_shape is None:
        return contiguous
    if contiguous.size != math.prod(tensor.run_shape):
        shapes = f"{format_shape(contiguous.shape)}, not {format_shape(tensor.run_shape)}"
        raise UnsupportedModelError(f"{RUNTIME} gave {tensor.name!r} as {shapes}", hint="Choose another back end.")
    return contiguous.reshape(tensor.run_shape)


def _shape_of(blob: Any) -> tuple[int, ...]:
    outer, *inner = {2: (blob.h, blob.w), 3: (blob.c, blob.h, blob.w), 4: (blob.c, blob.d, blob.h, blob.w)}.get(
        blob.dims, (blob.w,)
    )
    return (outer * blob.elempack, *inner)


def _broadcasts(layer: NcnnLayer, shapes: Sequence[tuple[int, ...]]) -> bool:
    """Between ranks, ncnn aligns the outer axes, or else a vector with the innermost."""
    low, high = sorted(shapes[:2], key=len)
    return all(a == b or 1 in (a, b) for a, b in zip(low, high)) or low == high[-1:]


def _concatenates(layer: NcnnLayer, shapes: Sequence[tuple[int, ...]]) -> bool:
    axis = layer.integer(0) % len(shapes[0])
    return len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) == 1


def _multiplies(layer: NcnnLayer, shapes: Sequence[tuple[int, ...]]) -> bool:
    """A MatMul, whose one setting transposes the second operand."""
    left, right = shapes
    stacks_fit = all(a == b or 1 in (a, b) for a, b in zip(left[-3::-1], right[-3::-1]))
    return stacks_fit and left[-1] == right[-1 if layer.integer(0) or len(right) == 1 else -2]


def _gemm_multiplies(layer: NcnnLayer, shapes: Sequence[tuple[int, ...]]) -> bool:
    """Settings 2 and 3 transpose the operands. With 4 or 5, one is a constant, and the second blob is the addend."""
    if layer.integer(4) or layer.integer(5):
        return True
    return shapes[0][0 if layer.integer(2) else -1] == shapes[1][-1 if layer.integer(3) else 0]


_JOINS: dict[str, Callable[[NcnnLayer, Sequence[tuple[int, ...]]], bool]] = {
    "BinaryOp": _broadcasts,
    "Concat": _concatenates,
    "Eltwise": lambda layer, shapes: len(set(shapes)) == 1,
    "Gemm": _gemm_multiplies,
    "MatMul": _multiplies,
}
