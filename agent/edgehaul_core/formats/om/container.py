"""The outer layer of an Ascend `.om` file: a 256-byte header, then a partition table for each model."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Optional

from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.text import decode, printable

HEADER_BYTES = 256
MAX_PARTITIONS = 16_384
MODEL_DEF = 0

_FIRST_VERSION, _SECOND_VERSION = 0x10000000, 0x20000000
_FLOW_MODEL_TYPE = 3

_COMMON = struct.Struct("<4xII64sIBBBB32sI32xI")
_FIRST_TAIL = struct.Struct("<20sB")
_SECOND_TAIL = struct.Struct("<I20sB3xQBB")
# By width: a table's head (count) and its entries (type, offset, size).
_TABLES = {
    32: (struct.Struct("<I"), struct.Struct("<III")),
    64: (struct.Struct("<I4x"), struct.Struct("<I4xQQ")),
}

_SHARED_PARTITIONS = {MODEL_DEF: "MODEL_DEF", 1: "WEIGHTS_DATA", 2: "TASK_INFO"}
_ASCEND_PARTITIONS = {
    **_SHARED_PARTITIONS,
    3: "TBE_KERNELS",
    4: "CUST_AICPU_KERNELS",
    5: "SO_BINS",
    # The SS928 toolchain stores its I/O table under the number that flow models use for their graph.
    6: "MODEL_INOUT_INFO",
    7: "FLOW_SUBMODEL",
    8: "MODEL_INOUT_INFO",
    9: "STATIC_TASK_DESC",
    10: "DYNAMIC_TASK_DESC",
    11: "TASK_PARAM",
    12: "TILING_DATA",
    20: "PRE_MODEL_DESC",
    21: "PRE_MODEL_SQE",
    22: "PRE_KERNEL_ARGS",
    23: "PRE_MODEL_DESC_EXTEND",
    24: "BUNDLE_MODEL_INFO",
    25: "BUNDLE_MODEL_VAR_INFO",
    26: "CUSTOM_OPS",
}
_FLOW_PARTITIONS = {**_ASCEND_PARTITIONS, 6: "FLOW_MODEL"}
_HIAI_PARTITIONS = {
    **_SHARED_PARTITIONS,
    3: "TASK_GRAPH",
    4: "SIGNATURE",
    5: "CONFIG",
    6: "AIPP",
    7: "ENCRYPTION",
    8: "WEIGHT_INFO",
}


@dataclass(frozen=True)
class FileHeader:
    """The header as stored, under the vendor's field names. Generation A ends at `platform_type`."""

    headsize: int
    version: int
    checksum: bytes
    length: int
    is_encrypt: int
    is_checksum: int
    modeltype: int
    genmode: int
    name: str
    ops: int
    om_ir_version: int
    model_num: Optional[int]
    platform_version: str
    platform_type: int
    model_length: int = 0
    need_check_os_cpu_info: int = 0
    is_unknow_model: int = 0

    @property
    def generation(self) -> str:
        """A, B or C. The last two share a version number."""
        if self.version == _FIRST_VERSION:
            return "A"
        return "C" if self.model_length else "B"

    @property
    def table_bits(self) -> int:
        return 64 if self.generation == "C" else 32

    @property
    def model_count(self) -> int:
        return self.model_num or 1

    @property
    def hiai(self) -> bool:
        """Whether the header is that of a model for Kirin phones, which share this container."""
        return self.generation == "A" and (self.modeltype in (3, 4) or self.platform_version.startswith("3."))


@dataclass(frozen=True)
class Partition:
    """One part of one model. `offset_bytes` counts from the start of the file."""

    model_index: int
    type: int
    type_name: str
    offset_bytes: int
    size_bytes: int


def read_file_header(source: BoundedReader) -> FileHeader:
    if source.size_bytes < HEADER_BYTES:
        raise source.corrupt(f"is truncated: it holds {source.size_bytes} of its header's {HEADER_BYTES} bytes")
    raw = source.read(0, HEADER_BYTES)
    headsize, version, checksum, length, encrypt, check, kind, mode, name, ops, ir = _COMMON.unpack_from(raw)
    if headsize != HEADER_BYTES:
        raise source.corrupt(f"is damaged: it declares a header of {headsize} bytes, not {HEADER_BYTES}")
    if version == _FIRST_VERSION:
        model_num = None
        platform, *rest = _FIRST_TAIL.unpack_from(raw, _COMMON.size)
    elif version == _SECOND_VERSION:
        model_num, platform, *rest = _SECOND_TAIL.unpack_from(raw, _COMMON.size)
    else:
        raise UnsupportedModelError(
            f"{source.name} is an .om file of the unknown format version {version:#010x}",
            hint="Upgrade Edgehaul, or compile the model with an older CANN release.",
        )
    common = (headsize, version, checksum, length, encrypt, check, kind, mode, _text(name), ops, ir)
    return FileHeader(*common, model_num, _text(platform), *rest)


def read_partitions(source: BoundedReader, header: FileHeader) -> tuple[Partition, ...]:
    """The partitions of every model, each checked to lie inside the file."""
    _require_declared_size(source, header)
    partitions: list[Partition] = []
    offset = HEADER_BYTES
    for model_index in range(header.model_count):
        partitions += _read_table(source, header, model_index, offset)
        if len(partitions) > MAX_PARTITIONS:
            raise source.over_limit(MAX_PARTITIONS, "partitions")
        offset = partitions[-1].offset_bytes + partitions[-1].size_bytes
    if header.model_count > 1 and offset != source.size_bytes:
        raise source.corrupt(f"has {source.size_bytes - offset} trailing bytes after its last model")
    return tuple(partitions)


def _require_declared_size(source: BoundedReader, header: FileHeader) -> None:
    # The vendor's loader demands the exact size, so even one appended byte makes a model useless.
    declared, held = header.model_length or header.length, source.size_bytes - HEADER_BYTES
    if held != declared:
        fault = "is truncated" if held < declared else f"has {held - declared} trailing bytes"
        raise source.corrupt(f"{fault}: it declares {declared} payload bytes but holds {held}")


def _read_table(source: BoundedReader, header: FileHeader, model_index: int, offset: int) -> list[Partition]:
    head, entry = _TABLES[header.table_bits]
    if offset + head.size > source.size_bytes:
        raise source.corrupt(f"is damaged: it declares {header.model_count} models but holds {model_index}")
    (count,) = head.unpack(source.read(offset, head.size))
    data_start = offset + head.size + count * entry.size
    if count == 0 or data_start > source.size_bytes:
        raise source.corrupt(f"is damaged: model {model_index} declares {count} partitions")
    if count > MAX_PARTITIONS:
        raise source.over_limit(MAX_PARTITIONS, "partitions")
    names = _partition_names(header)
    partitions, end = [], data_start
    for kind, stated_offset, size_bytes in entry.iter_unpack(source.read(offset + head.size, count * entry.size)):
        # The vendor's loader only adds up sizes, but its writer has an aligned mode that leaves gaps.
        start = max(end, data_start + stated_offset)
        end = start + size_bytes
        if end > source.size_bytes:
            raise source.corrupt(
                f"is damaged: a partition of model {model_index} ends at byte {end} of {source.size_bytes}"
            )
        partitions.append(Partition(model_index, kind, names.get(kind, "UNKNOWN"), start, size_bytes))
    return partitions


def _partition_names(header: FileHeader) -> dict[int, str]:
    if header.hiai:
        return _HIAI_PARTITIONS
    return _FLOW_PARTITIONS if header.modeltype == _FLOW_MODEL_TYPE else _ASCEND_PARTITIONS


def _text(raw: bytes) -> str:
    return printable(decode(raw.partition(b"\0")[0]))
