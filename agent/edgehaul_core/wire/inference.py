"""The Open Inference Protocol's datatypes and rules, which its gRPC and REST forms share."""

from __future__ import annotations

from collections.abc import Container

from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensors import BFLOAT16, STRING, TensorSpec

# NumPy's name: the protocol's name, and the field that holds typed contents.
_TYPES = {
    "bool": ("BOOL", "bool_contents"),
    "uint8": ("UINT8", "uint_contents"),
    "uint16": ("UINT16", "uint_contents"),
    "uint32": ("UINT32", "uint_contents"),
    "uint64": ("UINT64", "uint64_contents"),
    "int8": ("INT8", "int_contents"),
    "int16": ("INT16", "int_contents"),
    "int32": ("INT32", "int_contents"),
    "int64": ("INT64", "int64_contents"),
    "float16": ("FP16", ""),
    "float32": ("FP32", "fp32_contents"),
    "float64": ("FP64", "fp64_contents"),
    BFLOAT16: ("BF16", ""),
    STRING: ("BYTES", "bytes_contents"),
}
_DTYPES = {datatype: dtype for dtype, (datatype, _) in _TYPES.items()}


def datatype_of(dtype: str) -> str:
    return _TYPES[dtype][0] if dtype in _TYPES else "INVALID"


def contents_field_of(dtype: str) -> str:
    """Empty for a type that travels only in raw form."""
    return _TYPES[dtype][1]


def config_type_of(dtype: str) -> str:
    return "TYPE_STRING" if dtype == STRING else f"TYPE_{datatype_of(dtype)}"


def dims_of(spec: TensorSpec) -> list[int]:
    """The protocol cannot say "unknown rank"; one free dimension is the custom."""
    shape = (None,) if spec.buffer_shape is None else spec.buffer_shape
    return [size if isinstance(size, int) else -1 for size in shape]


def dtype_of(name: str, datatype: str) -> str:
    if (dtype := _DTYPES.get(datatype.upper())) is None:
        hint = f"The datatypes are {', '.join(_DTYPES)}."
        raise InvalidInputError(f"tensor {name!r} has the unknown datatype {datatype!r:.40}", hint=hint)
    return dtype


def require_once(name: str, earlier: Container[str]) -> str:
    if name in earlier:
        raise InvalidInputError(f"tensor {name!r} is given twice")
    return name


def require_class_count(name: str, count: object) -> int:
    if type(count) is not int or not 0 <= count < 2**63:
        raise InvalidInputError(f"the classification of output {name!r} is {count!r:.40}, and not a number of classes")
    return count
