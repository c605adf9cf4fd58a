"""Tensors as bytes: the Open Inference Protocol's raw form, and `.npz` archives."""

from __future__ import annotations

import math
import struct
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Union

import numpy as np

from edgehaul_core.bfloat16 import PACKED
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensors import BFLOAT16, NUMERIC_DTYPES, STRING, Array, Tensors, dtype_name, format_shape

_LENGTH = struct.Struct("<I")
_LITTLE = sys.byteorder == "little"
MAX_RANK = 32
Raw = Union[bytes, memoryview]


def to_raw(array: Array) -> bytes:
    """Row-major and little-endian; each string is UTF-8 after its 4-byte length."""
    if dtype_name(array) != STRING:
        return array.tobytes() if array.dtype.isnative and _LITTLE else raw_view(array).tobytes()
    items = [item if isinstance(item, bytes) else str(item).encode() for item in array.flat]
    return b"".join(_LENGTH.pack(len(item)) + item for item in items)


def raw_view(array: Array) -> memoryview:
    """The bytes of `to_raw`, with no copy where the array holds them as they are."""
    if array.dtype.kind in "fiu" and array.dtype.isnative and _LITTLE and array.flags.c_contiguous and array.size:
        return np.frombuffer(array, np.uint8).data  # This is the common case, and takes a third of the time.
    if array.dtype.kind in "OUS":
        return memoryview(to_raw(array))
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def require_carried(name: str, dtype: str, shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK or (shape and min(shape) < 0):
        hint = f"A shape has at most {MAX_RANK} sizes, none negative."
        raise InvalidInputError(_declared(name, dtype, shape), hint=hint)
    if dtype not in (STRING, BFLOAT16) and dtype not in NUMERIC_DTYPES:
        hint = "Edgehaul carries booleans, integers, floats and strings."
        raise InvalidInputError(_declared(name, dtype, shape), hint=hint)


def _declared(name: str, dtype: str, shape: Sequence[int]) -> str:
    return f"tensor {name!r} is declared {dtype} {format_shape(shape[: MAX_RANK + 1])}"


def raw_dtype(dtype: str) -> np.dtype[Any]:
    """The type of a numeric tensor's elements in raw form."""
    return PACKED if dtype == BFLOAT16 else np.dtype(dtype)


def from_raw(name: str, dtype: str, shape: Sequence[int], data: Raw) -> Array:
    """The inverse of `to_raw`. A numeric result is a view of `data`, so bfloat16 stays packed."""
    require_carried(name, dtype, shape)
    try:
        flat = _strings(data) if dtype == STRING else np.frombuffer(data, raw_dtype(dtype))
        return flat.reshape(tuple(shape))
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"tensor {name!r} holds a string that is not UTF-8") from error
    except (ValueError, OverflowError, struct.error) as error:
        raise InvalidInputError(
            f"{_declared(name, dtype, shape)}, but its {len(data)} bytes do not make {math.prod(shape)} such elements"
        ) from error


def _strings(data: Raw) -> Array:
    items, offset = [], 0
    while offset < len(data):
        (length,) = _LENGTH.unpack_from(data, offset)
        offset += _LENGTH.size + length
        if offset > len(data):
            raise ValueError("a string runs past the end")
        items.append(str(data[offset - length : offset], "utf-8"))
    return np.array(items, dtype=object)


def write_npz(path: Path, tensors: Tensors) -> None:
    """Save tensors under any names, with no pickle. Equal tensors give equal bytes."""
    # np.savez takes names as keyword arguments, so it cannot save a tensor called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in tensors.items():
            stored = array.astype(str) if array.dtype.kind == "O" else array
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, stored, allow_pickle=False)


def read_npz(path: Path) -> dict[str, Array]:
    """Load what `write_npz` or `np.savez` wrote. Never unpickles; raises what `np.load` raises."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive.files}
    return {name: array.astype(object) if array.dtype.kind == "U" else array for name, array in arrays.items()}
