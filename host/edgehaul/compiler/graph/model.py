"""The ONNX model that the passes rewrite, with the code that reads and writes it."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from edgehaul.check.host_runtime import read_onnx_header
from edgehaul.check.onnx_file import read_onnx
from edgehaul.compiler.graph.traversal import all_tensors, copy_of, remove_where
from edgehaul_core.files import CHUNK_BYTES
from edgehaul_core.formats import external_paths
from edgehaul_core.formats.onnx.descriptors import element_type

MAX_INLINE_BYTES = 1_900_000_000
"""Weights larger than this in total go to a data file, since a protobuf message is limited to 2 GiB."""

SMALL_BYTES = 1024
"""Smaller tensors, such as sizes and axes, stay inline. Shape inference cannot read a data file or a stub."""

_PAGE_BYTES = 4096


def data_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def size_bytes(tensor: TensorProto) -> int:
    if tensor.data_type == TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    return (math.prod(tensor.dims) * element_type(tensor.data_type).bits + 7) // 8


@dataclass(frozen=True)
class OnnxModel:
    """A model whose external weights stay in the source's files until they are read or written.

    Memory therefore holds little more than the graph, and a model may be larger than a protobuf message. `data_files`
    comes from `external_paths`, which has checked that every tensor lies within its file.
    """

    model: ModelProto
    data_files: Mapping[str, Path]

    @classmethod
    def read(cls, path: Path, data_files: Mapping[str, Path]) -> OnnxModel:
        return cls(read_onnx(path), data_files)

    @classmethod
    def from_file(cls, path: Path) -> OnnxModel:
        """Read a model, and find the external data files that it names."""
        return cls.read(path, external_paths(path, read_onnx_header(path, "")))

    def copy(self) -> OnnxModel:
        return OnnxModel(copy_of(self.model), self.data_files)

    def loaded(self, tensor: TensorProto) -> TensorProto:
        """A copy of `tensor` that holds its values."""
        copy = copy_of(tensor)
        self._internalize(copy)
        return copy

    def set_metadata(self, key: str, value: str) -> None:
        remove_where(self.model.metadata_props, lambda entry: entry.key == key)
        self.model.metadata_props.add(key=key, value=value)

    def write(self, path: Path, *, apart: bool = False) -> list[Path]:
        """Save the model and return its files, the model last. The object cannot be used afterwards.

        With `apart`, the weights go to a data file however small they are.
        """
        tensors = list(all_tensors(self.model))
        large = []
        for tensor in tensors:
            if size_bytes(tensor) < SMALL_BYTES:
                self._internalize(tensor)
            elif _is_external(tensor) or tensor.HasField("raw_data"):
                large.append(tensor)
        files = [path]
        if large and (apart or self.data_files or sum(map(size_bytes, tensors)) > MAX_INLINE_BYTES):
            files.insert(0, data_path(path))
            with data_path(path).open("wb") as file:
                for tensor in large:
                    self._externalize(tensor, file, data_path(path).name)
        path.write_bytes(self.model.SerializeToString(deterministic=True))
        return files

    def _internalize(self, tensor: TensorProto) -> None:
        if _is_external(tensor):
            tensor.raw_data = b"".join(self._external_chunks(tensor))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")

    def _externalize(self, tensor: TensorProto, file: BinaryIO, location: str) -> None:
        # Runtimes map large tensors straight from the file. Padding small ones to a page would bloat it.
        alignment = _PAGE_BYTES if size_bytes(tensor) >= 64 * _PAGE_BYTES else 64
        file.write(bytes(-file.tell() % alignment))
        offset = file.tell()
        file.writelines(self._external_chunks(tensor) if _is_external(tensor) else [tensor.raw_data])
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", file.tell() - offset)):
            tensor.external_data.add(key=key, value=str(value))

    def _external_chunks(self, tensor: TensorProto) -> Iterator[bytes]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        length = int(entries.get("length") or 0) or size_bytes(tensor)
        with self.data_files[posixpath.normpath(entries["location"])].open("rb") as file:
            file.seek(int(entries.get("offset") or 0))
            for start in range(0, length, CHUNK_BYTES):
                yield file.read(min(CHUNK_BYTES, length - start))


def _is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL
