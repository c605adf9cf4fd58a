"""The header of a model for Rockchip's NPUs.

A file holds 64 bytes with the format's version and the body's size, the body, and a JSON summary after its own size.
The summary names the chip, the toolkit and the tensors. The body is a FlatBuffer, which also has the types and shapes
that the tensors had in the source model.
"""

from __future__ import annotations

import ast
import json
import struct
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Optional, TypeVar

from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats.binary.flatbuffer import root_table
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.model import Facts, ModelHeader
from edgehaul_core.rockchip.chips import runs_on
from edgehaul_core.rockchip.versions import require_runtime_for
from edgehaul_core.tensors import NUMERIC_DTYPES, TensorSpec
from edgehaul_core.text import decode, printable

if TYPE_CHECKING:
    from edgehaul_core.messages import Capabilities

T = TypeVar("T")
MAX_NOTES_BYTES = 1023
_BODY_OFFSET = 64
_MINI = 0x1000
"""Set in the version of a model for the small runtime of camera chips, whose body is no FlatBuffer."""
_MAX_TEXT_BYTES = 2**19
_SOURCE_FACTS_SLOT, _CUSTOM_STRING_SLOT = 3, 11
_NOTES_KEY = "edgehaul"


@dataclass(frozen=True)
class BuildNotes:
    """What the toolkit would lose. Edgehaul keeps it in the model's custom string.

    `min_cosine` is as in `ToolkitJob`.
    `float_types` names the tensors that are float16 or float64, which the toolkit turns into float32.
    `assumes_unit_range` names the input whose calibration pictures were scaled from 0 to 1 by default.
    """

    int8: bool = False
    min_cosine: Optional[float] = None
    float_types: dict[str, str] = field(default_factory=dict)
    assumes_unit_range: str = ""

    def to_text(self) -> str:
        return json.dumps({_NOTES_KEY: vars(self)}, sort_keys=True, separators=(",", ":"))


@dataclass(frozen=True)
class RknnHeader(ModelHeader):
    """An `.rknn` file. Its tensors have the types and shapes of its source, whatever the NPU computes in.

    `precision` is float16 or int8. `channels_last` names the tensors that were NHWC in a source from TensorFlow.
    The runtime subtracts a mean from the `normalized` inputs, or divides them. `mini` marks a model for the runtime of
    the RV1103 and RV1106, and its tensors have the NPU's types. The last two fields are from its `BuildNotes`.
    """

    format_version: int
    soc: str
    toolkit_version: str
    framework: str
    precision: str
    mini: bool = False
    dynamic_shape: bool = False
    channels_last: tuple[str, ...] = ()
    normalized: tuple[str, ...] = ()
    min_cosine: Optional[float] = None
    assumes_unit_range: str = ""

    def require_deployable(self) -> None:
        if self.mini:
            raise UnsupportedModelError(
                f"this .rknn is for librknnmrt, the small runtime of the {self.soc}, which Edgehaul does not drive",
                hint="Build the source model for a chip that librknnrt supports, such as the rk3566 or the rk3588.",
            )
        if self.dynamic_shape:
            raise UnsupportedModelError(
                "this .rknn was built for several input shapes, and Edgehaul runs only models with one",
                hint="Push its ONNX source with --input-shape, once for each shape and under a --name of its own.",
            )

    def require_fit(self, capabilities: Capabilities) -> None:
        if capabilities.soc and not runs_on(self.soc, capabilities.soc):
            raise UnsupportedModelError(
                f"the model was built for {self.soc}, and the device's chip is {capabilities.soc}",
                hint="Push its ONNX source, which is then built for the device's chip.",
            )
        require_runtime_for(self.toolkit_version, capabilities.runtime)

    def wrong_backend_hint(self) -> str:
        return "An .rknn needs a Rockchip NPU (--backend rknn) or its simulator; here, push its ONNX source."

    def chip(self) -> Optional[str]:
        return self.soc

    def description_fields(self) -> dict[str, Any]:
        return {"soc": self.soc, "format_version": str(self.format_version)}

    def is_quantized(self) -> bool:
        return self.precision == "int8"

    def facts(self) -> Facts:
        yield "format version", f"{self.format_version}{' (for librknnmrt)' * self.mini}"
        yield "chip", self.soc
        yield "compiler", self.toolkit_version and f"rknn-toolkit2 {self.toolkit_version}"
        yield "built from", self.framework
        yield "precision", self.precision + ", with sensitive layers in float16" * bool(self.min_cosine)
        yield "dynamic shapes", "yes; the largest are shown" if self.dynamic_shape else None
        yield "normalizes", ", ".join(map(printable, self.normalized))


def read_rknn(source: BoundedReader) -> RknnHeader:
    version, body_bytes = struct.unpack("<QQ", source.read(8, 16))
    if version < 2:
        raise UnsupportedModelError(
            f"{source.name} is an RKNN model of format version {version}, from an early toolkit",
            hint="Use the ONNX model that it was made from.",
        )
    (summary_bytes,) = struct.unpack("<Q", source.read(_BODY_OFFSET + body_bytes, 8))
    summary = _text(source, _BODY_OFFSET + body_bytes + 8, summary_bytes)
    facts, custom = "{}", ""
    if not version & _MINI:
        body = root_table(source, _BODY_OFFSET)
        facts, custom = (_text(source, *body.byte_range(slot)) for slot in (_SOURCE_FACTS_SLOT, _CUSTOM_STRING_SLOT))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python's parser warns of odd literals in a damaged file.
            source_facts = ast.literal_eval(facts or "{}")
        return _header(source, version, _of(dict, json.loads(summary)), _of(dict, source_facts), _notes(custom))
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError, OverflowError) as error:
        raise source.corrupt(f"is damaged: its description cannot be read ({printable(repr(error)[:100])})") from error


def _header(
    source: BoundedReader, version: int, summary: dict[str, Any], facts: dict[str, Any], notes: BuildNotes
) -> RknnHeader:
    tensors = {_of(int, entry["tensor_id"]): entry for entry in _of(list, summary["norm_tensor"])}
    stated = {name: _of(dict, entry) for name, entry in _of(dict, facts.get("attrs", {})).items()}
    sides: dict[str, list[TensorSpec]] = {"input": [], "output": []}
    quantized = notes.int8
    for link in sorted(_of(list, summary["graph"]), key=lambda link: _of(int, link["left_tensor_id"])):
        entry = tensors[link["right_tensor_id"]]
        name, on_npu = _name(entry["url"]), _of(str, entry["dtype"]["vx_type"])
        own = stated.get(name, {})
        dtype = notes.float_types.get(name) or own.get("dtype") or on_npu or "float32"
        if dtype not in NUMERIC_DTYPES:
            raise ValueError(f"the type {dtype}")
        quantized |= "int" in on_npu and (dtype.startswith("float") or not own)
        sides[link["left"]].append(TensorSpec(name, dtype, _shape(own.get("shape"), entry["size"])))
    by_name = {spec.name: stated.get(spec.name, {}) for specs in sides.values() for spec in specs}
    return RknnHeader(
        format="rknn",
        name="",
        size_bytes=source.size_bytes,
        inputs=tuple(sides["input"]),
        outputs=tuple(sides["output"]),
        format_version=version & ~_MINI,
        soc=printable(_name(_of(list, summary["target_platform"])[0])),
        toolkit_version=printable(_name(summary.get("version", ""))),
        framework=printable(_name(summary.get("ori_network_platform", ""))),
        precision="int8" if quantized else "float16",
        mini=bool(version & _MINI),
        dynamic_shape=bool(facts.get("dynamic_shapes")),
        channels_last=tuple(name for name, own in by_name.items() if own.get("layout") == "nhwc"),
        normalized=tuple(name for name, own in by_name.items() if _is_normalized(own)),
        min_cosine=notes.min_cosine,
        assumes_unit_range=notes.assumes_unit_range,
    )


def _notes(custom: str) -> BuildNotes:
    """Any other custom string belongs to whoever built the model."""
    if not custom.startswith(f'{{"{_NOTES_KEY}":'):
        return BuildNotes()
    notes = _of(dict, json.loads(custom)[_NOTES_KEY])
    if (min_cosine := notes["min_cosine"]) is not None and not 0 < min_cosine <= 1:
        raise ValueError(f"the cosine {min_cosine}")
    return BuildNotes(
        _of(bool, notes["int8"]), min_cosine, _of(dict, notes["float_types"]), _name(notes["assumes_unit_range"])
    )


def _is_normalized(stated: dict[str, Any]) -> bool:
    return any(mean != 0 for mean in stated.get("mean") or ()) or any(std != 1 for std in stated.get("std") or ())


def _text(source: BoundedReader, offset: int, size_bytes: int) -> str:
    if size_bytes > _MAX_TEXT_BYTES:
        raise source.over_limit(_MAX_TEXT_BYTES, "bytes of description")
    return decode(source.read(offset, size_bytes))


def _shape(in_source: object, in_summary: object) -> tuple[int, ...]:
    """The source may have left an output's sizes free. The summary gives a scalar an axis."""
    is_fixed = isinstance(in_source, list) and all(isinstance(size, int) and size > 0 for size in in_source)
    shape = tuple(_of(int, size) for size in _of(list, in_source if is_fixed else in_summary))
    if not all(0 <= size < 2**32 for size in shape):
        raise ValueError("a size is out of range")
    return shape


def _name(value: object) -> str:
    """JSON can spell half of a surrogate pair, which nothing can encode."""
    return _of(str, value).encode(errors="backslashreplace").decode()


def _of(kind: type[T], value: object) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value
