"""tinygrad's ONNX parser, made to yield weights as NumPy arrays.

Its own opens the files for writing, which a release does not allow, and misreads float16 that is stored as integers.
"""

# mypy: allow-untyped-calls

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from tinygrad.nn import onnx
from tinygrad.tensor import Tensor

from edgehaul_core.tensors import Array

_DIMS, _DATA_TYPE, _NAME, _EXTERNAL_DATA = 1, 2, 8, 13
_BYTES_FIELDS = (4, 9, 10)
_INTEGER_FIELDS = (5, 7, 11)
_NUMPY_NAMES = {"FLOAT": "float32", "DOUBLE": "float64"}


class _Reader(onnx.PBBufferedReader):
    def __init__(self, path: Path) -> None:
        io.BufferedReader.__init__(self, io.FileIO(path))
        self.len = path.stat().st_size

    def read_bytes(self) -> Tensor:
        """Only the text of attributes comes this way."""
        return Tensor(self.read_delimited(), device="PYTHON")


class Parser(onnx.OnnxPBParser):
    """The caller has checked that the locations of external weights are safe."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def parse(self) -> dict[str, Any]:
        with _Reader(self._path) as self.reader:
            return super().parse()

    def _parse_OperatorSetIdProto(self) -> dict[str, Any]:
        """Exporters import domains that no node uses, and tinygrad refuses those it does not know."""
        opset = super()._parse_OperatorSetIdProto()
        return opset if opset.get("domain", "") in ("", "ai.onnx") else {"domain": onnx.Domain.ONNX_ML.value}

    def _parse_TensorProto(self) -> dict[str, Any]:
        name, code, content = "", 0, b""
        shape: list[int] = []
        integers: list[int] = []
        external: dict[str, str] = {}
        for field, wire_type in self._parse_message(self._decode_end_pos()):
            if field == _DIMS:
                shape += self._integers(wire_type)
            elif field == _DATA_TYPE:
                code = self.reader.read_int64()
            elif field == _NAME:
                name = self.reader.read_string()
            elif field in _BYTES_FIELDS:
                content += self.reader.read_delimited()
            elif field in _INTEGER_FIELDS:
                integers += self._integers(wire_type)
            elif field == _EXTERNAL_DATA:
                entry = self._parse_StringStringEntryProto()
                external[entry["key"]] = entry["value"]
            else:
                self.reader.skip_field(wire_type)
        kind = onnx.OnnxDataType(code).name
        dtype = np.dtype(_NUMPY_NAMES.get(kind, kind.lower()))
        array: Array
        if external:
            offset = int(external.get("offset", 0))
            array = np.fromfile(self._path.parent / external["location"], dtype, math.prod(shape), offset=offset)
        elif integers:
            array = np.array(integers, np.int64).astype(f"u{dtype.itemsize}").view(dtype)
        else:
            array = np.frombuffer(content, dtype)
        return {"name": name, "parsed_tensor": array.reshape(shape)}

    def _integers(self, wire_type: onnx.WireType) -> list[int]:
        packed = wire_type == onnx.WireType.LENGTH_DELIMITED
        return self.reader.read_packed_int64s() if packed else [self.reader.read_int64()]
