"""An ONNX file as tinygrad's OnnxRunner, with its weights on the device."""

# mypy: allow-untyped-calls

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tinygrad.device import Device
from tinygrad.dtype import dtypes
from tinygrad.nn import onnx
from tinygrad.tensor import Tensor

from edgehaul_agent.backends.tinygrad.faults import OTHER_BACKEND_HINT, blaming
from edgehaul_agent.backends.tinygrad.parsing import Parser
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats import ModelHeader, OnnxHeader
from edgehaul_core.tensors import NUMERIC_DTYPES, Array

# tinygrad runs both branches of an If, and reads them as opset 1.
_OPERATORS = frozenset(onnx.onnx_ops) - {"If"}
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FLATTENING_BEFORE_13 = ("Softmax", "LogSoftmax", "Hardmax")


@dataclass(frozen=True)
class ComputePrecision:
    """`mixed` gives float16 operands to convolutions and matrix products, which still sum in float32."""

    has_half: bool
    mixed: bool

    def stored(self, dtype: Any) -> Any:
        """The NumPy type in which the device holds values of `dtype`."""
        return np.dtype("float32" if dtype == np.float16 and not self.has_half else dtype)


def require_supported(header: ModelHeader) -> None:
    assert isinstance(header, OnnxHeader)
    missing = sorted(set(header.operators) - _OPERATORS)
    if missing:
        raise UnsupportedModelError(f"tinygrad cannot run {', '.join(missing)}", hint=OTHER_BACKEND_HINT)
    if others := "; ".join(str(spec) for spec in (*header.inputs, *header.outputs) if spec.dtype not in NUMERIC_DTYPES):
        raise UnsupportedModelError(f"tinygrad cannot hold {others}", hint=OTHER_BACKEND_HINT)


def read_graph(path: Path, precision: ComputePrecision) -> Graph:
    with blaming(UnsupportedModelError, "tinygrad cannot read this model", OTHER_BACKEND_HINT):
        return Graph(Parser(path).parse()["graph"], precision)


class Graph(onnx.OnnxRunner):
    """`value_inputs` are the inputs whose values, not only shapes, decide which kernels run.

    `uses_half` says that the model or the options ask for float16 anywhere.
    """

    def __init__(self, parsed: dict[str, Any], precision: ComputePrecision) -> None:
        self._init_from_graph(parsed)
        self.precision = precision
        self.uses_half = (
            precision.mixed
            or any(spec.dtype == dtypes.float16 for spec in self.graph_inputs.values())
            or any(node.opts.get("to") == onnx.OnnxDataType.FLOAT16 for node in self.graph_nodes)
        )
        self.value_inputs = self._read_as_values() & set(self.graph_inputs)
        other_uses = {name for node in self.graph_nodes if node.op not in _PRODUCTS for name in node.inputs}
        other_uses.update(self.graph_outputs)
        for name, array in self.graph_values.items():
            if array is not None:
                halved = precision.mixed and array.dtype == np.float32 and name not in other_uses
                self.graph_values[name] = self._upload(array.astype(np.float16) if halved else array)
        for node in self.graph_nodes:
            node.opts.update({key: self._upload(at) for key, at in node.opts.items() if isinstance(at, np.ndarray)})
        Device.default.synchronize()

    def trace(self, inputs: dict[str, Tensor], values: dict[str, Any]) -> dict[str, Tensor]:
        """The outputs, not yet computed. `values` keeps what was read into Python, for inputs of the same kind."""
        run = copy.copy(self)
        run.graph_values, run._python_const_cache = dict(self.graph_values), values
        return {name: _on_device(tensor) for name, tensor in run(inputs).items()}

    def _upload(self, array: Array) -> Tensor:
        stored = array.astype(self.precision.stored(array.dtype), copy=False)
        self.uses_half |= array.dtype == np.float16
        if stored.shape == () and stored.dtype == np.float32:
            # As a literal in the kernel, an exponent of 2 becomes a product.
            return Tensor(stored.item(), dtype=dtypes.float32)
        tensor = allocate(stored.shape, stored.dtype)
        copy_in(tensor, stored)
        return tensor

    def _read_as_values(self) -> set[str]:
        names: set[str] = set()
        for node in reversed(self.graph_nodes):
            if node.op not in ("Shape", "Size") and names.intersection(node.outputs):
                names.update(node.inputs)
            places = (0,) if node.op == "NonZero" else onnx.required_input_python_consts.get(node.op, ())
            names.update(name for place, name in enumerate(node.inputs) if place in places)
            names.discard("")
        return names

    def _parse_input(self, name: str, value: Any, spec: Any) -> Any:
        """The worker has checked the inputs. tinygrad would hold a free dimension to its first size."""
        return value

    def _get_python_const(self, name: str, op: str, idx: int) -> Any:
        value = self.graph_values[name]
        if idx in onnx.required_input_python_consts.get(op, ()) and isinstance(value, Tensor):
            if name not in self._python_const_cache:
                self._python_const_cache[name] = _on_device(value).numpy().tolist()
            return self._python_const_cache[name]
        return value

    def _select_op(self, op: str, required_opset: Any) -> Any:
        function = super()._select_op(op, required_opset)
        if op in _PRODUCTS and self.precision.mixed:
            return functools.partial(_in_half, function)
        if op in _FLATTENING_BEFORE_13 and required_opset.version < 13:
            return functools.partial(_flattened, function)
        if op == "Cast" and not self.precision.has_half:
            return functools.partial(_cast_without_half, function)
        if op == "Size":
            return lambda tensor: Tensor([tensor.numel()], dtype=dtypes.int64).reshape(())
        return function


def allocate(shape: tuple[int, ...], dtype: Any) -> Tensor:
    tensor = Tensor.empty(math.prod(shape), dtype=np.dtype(dtype).name)
    if tensor.numel():
        _buffer_of(tensor).ensure_allocated()
    return tensor.reshape(shape)


def copy_in(tensor: Tensor, array: Array) -> None:
    """Fill a tensor from `allocate`. The copy is complete once the device has been synchronized."""
    if array.size:
        # tinygrad takes the address through ctypes, which needs writable memory.
        flat = np.require(array, requirements=["C", "W"]).reshape(-1).view(np.uint8)
        buffer = _buffer_of(tensor)
        buffer.allocator._copyin(buffer._buf, flat.data)


def _buffer_of(tensor: Tensor) -> Any:
    return tensor.uop.base.buffer


def _on_device(tensor: Tensor) -> Tensor:
    """A constant belongs to no device, and tinygrad would compute it on the CPU, with a C compiler."""
    return tensor.clone(Device.DEFAULT) if tensor.uop.device is None else tensor.contiguous()


def _in_half(function: Callable[..., Tensor], *operands: Any, **attributes: Any) -> Tensor:
    if not any(operand is not None and operand.dtype == dtypes.float32 for operand in operands):
        return function(*operands, **attributes)
    return function(*(None if operand is None else operand.half() for operand in operands), **attributes).float()


def _flattened(function: Callable[..., Tensor], tensor: Tensor, axis: int = 1) -> Tensor:
    return function(tensor.reshape(math.prod(tensor.shape[:axis]), -1), axis=1).reshape(tensor.shape)


def _cast_without_half(function: Callable[..., Tensor], tensor: Tensor, to: int, **attributes: Any) -> Tensor:
    return function(tensor, onnx.OnnxDataType.FLOAT if to == onnx.OnnxDataType.FLOAT16 else to, **attributes)
