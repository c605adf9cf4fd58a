"""The header of an Ascend offline model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import NotFoundError, UnsupportedModelError
from edgehaul_core.files import format_size
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.model import Facts, ModelHeader, Tables
from edgehaul_core.formats.om.container import (
    MODEL_DEF,
    FileHeader,
    Partition,
    read_file_header,
    read_partitions,
)
from edgehaul_core.formats.om.descriptors import Aipp, Gears, read_interface
from edgehaul_core.formats.om.graph import ModelDef
from edgehaul_core.tensors import format_shape
from edgehaul_core.text import printable

if TYPE_CHECKING:
    from edgehaul_core.messages import Capabilities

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

    def require_deployable(self) -> None:
        if self.encrypted:
            raise UnsupportedModelError(
                "the .om's header marks it as encrypted, so its inputs and outputs cannot be read",
                hint="Build it again without encryption.",
            )
        if self.hiai:
            raise UnsupportedModelError(
                "this .om is a HiAI model for Kirin phones, which AscendCL cannot load",
                hint="Build the source model with atc for an Ascend chip.",
            )

    def require_fit(self, capabilities: Capabilities) -> None:
        # Like GraphEngine, accept a model that names no chip.
        soc = capabilities.soc
        if self.soc and soc and not BACKENDS[capabilities.backend].accepts_chip(self.soc, soc):
            raise UnsupportedModelError(
                f"the model was built for {self.soc}, and the device's chip is {soc}",
                hint="Push it to a device with that chip, or build it again with "
                f"atc --soc_version={soc}. Where atc is installed, a push of its ONNX source does that.",
            )

    def wrong_backend_hint(self) -> str:
        return "An .om needs an Ascend device or the simulator (--backend ascend-sim); here, push its ONNX source."

    def chip(self) -> Optional[str]:
        return self.soc or None

    def side_files(self, path: Path) -> dict[str, Path]:
        if not self.external_weights:
            return {}
        weights = {f"weight/{file.name}": file for file in sorted(path.parent.glob("weight/*")) if file.is_file()}
        if not weights:
            raise NotFoundError(
                f"{path.name} keeps its weights in a folder named weight, and there is none beside it",
                hint="Copy that folder from where atc wrote the model.",
            )
        return weights

    def description_fields(self) -> dict[str, Any]:
        return {"soc": self.soc, "format_version": self.format_version, "encrypted": self.encrypted}

    def facts(self) -> Facts:
        yield "format version", f"{self.format_version} (generation {self.generation})"
        yield "encrypted", "yes, so nothing more can be read" if self.encrypted else "no"
        if self.encrypted:
            return
        yield (
            "chip",
            "Kirin (a HiAI phone model, which cannot be pushed)" if self.hiai else self.soc or "not stated",
        )
        yield "compiler", self.compiler_version and f"atc {self.compiler_version}"
        yield "built from", self.framework
        yield "needs host", self.required_host
        yield "working memory", None if self.memory_bytes is None else format_size(self.memory_bytes)
        yield "weights", None if self.weight_bytes is None else format_size(self.weight_bytes)
        yield "external weights", "in the folder weight/" if self.external_weights else None
        yield "models", self.model_count if self.model_count > 1 else None
        yield "dynamic shapes", "yes" if self.dynamic_shape else None
        for aipp in self.aipp:
            size = f", {aipp.width_pixels}x{aipp.height_pixels}" if aipp.width_pixels else ""
            yield "AIPP", f"{aipp.input}: {aipp.mode}, {aipp.image_format or 'format unknown'}{size}"
        if self.gears:
            yield "gears", f"{self.gears.kind}: {' '.join(map(format_shape, self.gears.values))}"

    def tables(self) -> Tables:
        rows = [(p.type_name, p.type, p.model_index, p.offset_bytes, p.size_bytes) for p in self.partitions]
        yield ("PARTITION", "TYPE", "MODEL", "OFFSET", "BYTES"), rows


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
