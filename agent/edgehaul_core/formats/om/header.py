"""The header of an Ascend offline model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Optional

from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.model import ModelHeader
from edgehaul_core.formats.om.container import (
    MODEL_DEF,
    FileHeader,
    Partition,
    read_file_header,
    read_partitions,
)
from edgehaul_core.formats.om.descriptors import Aipp, Gears, read_interface
from edgehaul_core.formats.om.graph import ModelDef
from edgehaul_core.text import printable

_BUNDLE_MODEL_TYPE = 5


@dataclass(frozen=True)
class OmHeader(ModelHeader):
    """An `.om` file. Where it holds several models, the first gives the inputs, outputs and memory needs.

    None means that the file does not say: generation A names no chip. Of an `encrypted` file only the fields
    up to `dynamic_shape` are known. `hiai` marks a model for Kirin phones, which AscendCL cannot load.
    `required_host`, such as `linux/aarch64`, is set where the model loads on no other system.
    """

    format_version: str
    generation: str
    encrypted: bool
    hiai: bool
    model_count: int
    dynamic_shape: bool
    soc: Optional[str] = None
    compiler_version: Optional[str] = None
    framework: Optional[str] = None
    required_host: Optional[str] = None
    memory_bytes: Optional[int] = None
    weight_bytes: Optional[int] = None
    external_weights: bool = False
    node_count: Optional[int] = None
    aipp: tuple[Aipp, ...] = ()
    gears: Optional[Gears] = None
    partitions: tuple[Partition, ...] = ()


def read_om(source: BoundedReader) -> OmHeader:
    stored = read_file_header(source)
    outline = _outline(source, stored)
    if outline.encrypted:
        return outline
    partitions = read_partitions(source, stored)
    definitions = [partition for partition in partitions if partition.type == MODEL_DEF]
    if not definitions or definitions[0].model_index != 0:
        if stored.modeltype == _BUNDLE_MODEL_TYPE:
            raise UnsupportedModelError(
                f"{source.name} is a bundle of Ascend models", hint="Compile each model to its own .om file."
            )
        raise source.corrupt("is damaged: it has no partition that describes the model")
    model = ModelDef(source, definitions[0])
    interface = read_interface(model)
    soc = _label(model, "soc_version")
    for_phones = stored.generation == "A" and soc is None and _label(model, "target_type") == "LITE"
    host = "/".join(filter(None, (_label(model, "host_env_os"), _label(model, "host_env_cpu"))))
    return replace(
        outline,
        name=model.name or stored.name,
        inputs=interface.inputs,
        outputs=interface.outputs,
        hiai=stored.hiai or for_phones,
        soc=soc,
        compiler_version=_label(model, "atc_version"),
        framework=_label(model, "framework_type"),
        required_host=host if host and stored.need_check_os_cpu_info == 1 else None,
        memory_bytes=_size(model, "memory_size"),
        weight_bytes=_size(model, "weight_size"),
        external_weights=any(ModelDef(source, partition).uses("FileConstant") for partition in definitions),
        node_count=model.root_op_count(),
        aipp=interface.aipp,
        gears=interface.gears,
        partitions=partitions,
    )


def _outline(source: BoundedReader, stored: FileHeader) -> OmHeader:
    return OmHeader(
        format="om",
        name=stored.name,
        size_bytes=source.size_bytes,
        inputs=(),
        outputs=(),
        format_version=f"{stored.version:#010x}",
        generation=stored.generation,
        encrypted=bool(stored.is_encrypt),
        hiai=stored.hiai,
        model_count=stored.model_count,
        dynamic_shape=stored.model_count > 1 or stored.is_unknow_model == 1,
    )


def _label(model: ModelDef, name: str) -> Optional[str]:
    return printable(model.attributes.text(name) or "") or None


def _size(model: ModelDef, name: str) -> Optional[int]:
    size_bytes = model.attributes.integer(name)
    if size_bytes is not None and size_bytes < 0:
        raise model.source.corrupt(f"is damaged: its {name} is {size_bytes}")
    return size_bytes
