"""The ONNX model that the passes rewrite, with the code that reads and writes it."""

from __future__ import annotations

import math
import os
import posixpath
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto, numpy_helper

from edgehaul.check.host_runtime import read_onnx_header
from edgehaul.check.onnx_file import read_onnx
from edgehaul.compiler.graph.traversal import all_graphs, all_tensors, copy_of, remove_where
from edgehaul_core.files import CHUNK_BYTES
from edgehaul_core.formats import external_paths
from edgehaul_core.formats.onnx.descriptors import element_type
from edgehaul_core.tensors import Array

MAX_INLINE_BYTES = 1_900_000_000
"""Weights larger than this in total go to a data file, since a protobuf message is limited to 2 GiB."""

SMALL_BYTES = 1024
"""Smaller tensors, such as sizes and axes, stay inline. Shape inference cannot read a data file or a stub."""

_PAGE_BYTES = 4096
_MIN_SPILLED_BYTES = _PAGE_BYTES
"""A runtime loads a smaller weight faster from the model than by mapping it."""


def data_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def size_bytes(tensor: TensorProto) -> int:
    if tensor.data_type == TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    return (math.prod(tensor.dims) * element_type(tensor.data_type).bits + 7) // 8


@dataclass(frozen=True)
class SpillFile:
    """A scratch file of weights that the copies of one model share. It only grows, so no copy disturbs another.

    `converted` holds the results of `OnnxModel.converted`, by the weight's offset and the kind of conversion.
    """

    path: Path
    converted: dict[tuple[str, Hashable], list[TensorProto]] = field(default_factory=dict)


@dataclass(frozen=True)
class OnnxModel:
    """A model whose external weights stay in the source's files until they are read or written.

    Memory therefore holds little more than the graph, and a model may be larger than a protobuf message. `data_files`
    comes from `external_paths`, which has checked that every tensor lies within its file.
    """

    model: ModelProto
    data_files: Mapping[str, Path]
    spill: SpillFile | None = None

    @classmethod
    def read(cls, path: Path, data_files: Mapping[str, Path]) -> OnnxModel:
        return cls(read_onnx(path), data_files)

    @classmethod
    def from_file(cls, path: Path) -> OnnxModel:
        """Read a model, and find the external data files that it names."""
        return cls.read(path, external_paths(path, read_onnx_header(path, "")))

    def copy(self) -> OnnxModel:
        return replace(self, model=copy_of(self.model))

    def spilled(self, folder: Path) -> OnnxModel:
        """Move the large weights to a file in the scratch `folder`, so that copies and drafts cost only the graph.

        The result writes the files that this model would. Use it in place of this object, which is consumed.
        """
        spill = self.spill
        if spill is None or spill.path.parent != folder:
            descriptor, name = tempfile.mkstemp(".weights", dir=folder)
            os.close(descriptor)
            spill = SpillFile(folder / Path(name).name)
        with spill.path.open("ab") as file:
            for tensor in all_tensors(self.model):
                if size_bytes(tensor) < SMALL_BYTES:
                    self._internalize(tensor)
                elif _is_external(tensor) and _entries(tensor)["location"] != spill.path.name:
                    self._externalize(tensor, file, spill.path.name)
            for graph in all_graphs(self.model):
                for tensor in graph.initializer:
                    self._spill(tensor, file, spill.path.name)
        # A message frees the memory of cleared fields only when it is freed.
        return OnnxModel(copy_of(self.model), self.data_files, spill)

    def converted(
        self, weight: TensorProto, kind: Hashable, convert: Callable[[Array], Sequence[Array]]
    ) -> list[TensorProto]:
        """The unnamed tensors that `convert` makes of a weight. A spilled one is converted once for each `kind`."""

        def make() -> list[TensorProto]:
            return list(map(numpy_helper.from_array, convert(numpy_helper.to_array(self.loaded(weight)))))

        if self.spill is None or not self._is_spilled(weight):
            return make()
        key = (_entries(weight)["offset"], kind)
        if key not in self.spill.converted:
            tensors = make()
            with self.spill.path.open("ab") as file:
                for tensor in tensors:
                    self._spill(tensor, file, self.spill.path.name)
            self.spill.converted[key] = list(map(copy_of, tensors))
        return self.spill.converted[key]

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
        else:
            for tensor in large:
                self._internalize(tensor)
        path.write_bytes(self.model.SerializeToString(deterministic=True))
        return files

    def write_draft(self, path: Path) -> list[Path]:
        """Like `write`, for a model that is only loaded where it is. Beside the spill file, it refers to that file."""
        if self.spill is None or self.spill.path.parent != path.parent:
            return self.write(path)
        path.write_bytes(self.model.SerializeToString(deterministic=True))
        return [path]

    def _is_spilled(self, tensor: TensorProto) -> bool:
        return bool(self.spill and _is_external(tensor) and _entries(tensor)["location"] == self.spill.path.name)

    def _spill(self, tensor: TensorProto, file: BinaryIO, location: str) -> None:
        if size_bytes(tensor) < _MIN_SPILLED_BYTES:
            return
        if tensor.data_type == TensorProto.FLOAT and tensor.float_data:
            tensor.raw_data = numpy_helper.to_array(tensor).astype("<f4").tobytes()
            tensor.ClearField("float_data")
        if tensor.HasField("raw_data"):
            self._externalize(tensor, file, location)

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
        entries = _entries(tensor)
        length = int(entries.get("length") or 0) or size_bytes(tensor)
        files = {**self.data_files, self.spill.path.name: self.spill.path} if self.spill else self.data_files
        with files[posixpath.normpath(entries["location"])].open("rb") as file:
            file.seek(int(entries.get("offset") or 0))
            for start in range(0, length, CHUNK_BYTES):
                yield file.read(min(CHUNK_BYTES, length - start))


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL
