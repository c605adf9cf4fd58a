"""What may be asked of Huawei's `atc`, and the arguments that ask it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Optional

from edgehaul_core.errors import UnsupportedModelError, UsageError
from edgehaul_core.manifest import MAX_TIMEOUT_S

MODEL_FILE, AIPP_FILE, OUTPUT_STEM = "model.onnx", "aipp.cfg", "built"
"""Names in atc's working folder. They are fixed, since atc refuses many characters in a path."""
INPUT_FILES = (MODEL_FILE, f"{MODEL_FILE}.data", AIPP_FILE)

DEFAULT_PRECISION = "force_fp16"
EXACT_PRECISION = "must_keep_origin_dtype"
_FIRST_MODES = (
    *(DEFAULT_PRECISION, "allow_fp32_to_fp16", "allow_mix_precision", EXACT_PRECISION, "force_fp32"),
    *("allow_mix_precision_fp16", "allow_mix_precision_bf16", "allow_fp32_to_bf16"),
)
_V2_MODES = ("fp16", "origin", "mixed_float16", "mixed_bfloat16", "cube_fp16in_fp32out", "mixed_hif8", "cube_hif8")
PRECISION_MODES = (*_FIRST_MODES, *_V2_MODES)
COARSE_MODES = ("allow_mix_precision_bf16", "allow_fp32_to_bf16", "mixed_bfloat16", "mixed_hif8", "cube_hif8")
"""These keep fewer significant bits than float16 does."""

BATCH, IMAGE_SIZE, DIMS = "batch", "image_size", "dims"
_GEAR_OPTIONS = {BATCH: "dynamic_batch_size", IMAGE_SIZE: "dynamic_image_size", DIMS: "dynamic_dims"}
MIN_GEARS, MAX_GEARS = 2, 100
GEARED = -1
MACHINES = ("aarch64", "x86_64")
DEFAULT_TIMEOUT_S = 3600.0


@dataclass(frozen=True)
class AtcInput:
    """A size of GEARED takes its values from the gears."""

    name: str
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Gear:
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class AtcOptions:
    """Validated as it is made, on the device too. `machine` is the architecture that will load the model."""

    soc: str
    inputs: tuple[AtcInput, ...] = ()
    precision_mode: Optional[str] = None
    gear_kind: Optional[str] = None
    gears: tuple[Gear, ...] = ()
    channels_last: bool = False
    aipp: bool = False
    machine: Optional[str] = None
    timeout_s: float = DEFAULT_TIMEOUT_S

    def __post_init__(self) -> None:
        require_soc(self.soc)
        for given in self.inputs:
            misread = ";" in given.name or given.name != given.name.strip() or (self.gears and "~" in given.name)
            if misread or not given.name or not given.name.isprintable():
                raise UnsupportedModelError(
                    f"atc cannot be told the shape of an input named {given.name!r:.80}", hint="Rename that input."
                )
        sizes = [size for given in self.inputs for size in given.sizes]
        rules = [
            (self.precision_mode in (None, *PRECISION_MODES), "that precision mode"),
            (self.gear_kind in _GEAR_OPTIONS if self.gears else self.gear_kind is None, "that kind of gear"),
            (all(size > 0 or size == GEARED for size in sizes), "an input with an empty axis"),
            (all(size > 0 for gear in self.gears for size in gear.sizes), "a gear with an empty axis"),
            (bool(self.gears) == (GEARED in sizes), "gears without free sizes, or free sizes without gears"),
            (
                not (self.aipp and self._built_gears()[0] == DIMS),
                "AIPP beside these gears and inputs",
            ),
            (self.machine in (None, *MACHINES), "that architecture"),
            (0 < self.timeout_s <= MAX_TIMEOUT_S, "that time limit"),
        ]
        for holds, subject in rules:
            if not holds:
                raise UsageError(f"atc does not take {subject}")

    def arguments(self) -> list[str]:
        """For an atc that runs in the folder of INPUT_FILES."""
        kind, gears = self._built_gears()
        # Without gears, atc takes a "-1" or a "~" anywhere in --input_shape for a range. The model has the sizes too.
        named = [given for given in self.inputs if kind or not re.search("-1|~", given.name)]
        values = {
            "model": MODEL_FILE,
            "framework": "5",
            "output": OUTPUT_STEM,
            "soc_version": self.soc,
            "input_shape": ";".join(f"{given.name}:{_joined(given.sizes)}" for given in named),
            "precision_mode_v2" if self.precision_mode in _V2_MODES else "precision_mode": self.precision_mode,
            "insert_op_conf": AIPP_FILE if self.aipp else None,
            "host_env_os": "linux" if self.machine else None,
            "host_env_cpu": self.machine,
        }
        if kind:
            values[_GEAR_OPTIONS[kind]] = ("," if kind == BATCH else ";").join(map(_joined, gears))
            values["input_format"] = {DIMS: "ND", IMAGE_SIZE: "NCHW"}.get(kind)
        return [f"--{name}={value}" for name, value in values.items() if value]

    def _built_gears(self) -> tuple[Optional[str], list[tuple[int, ...]]]:
        """The gears in a kind that atc accepts. Gears for arbitrary dimensions can express the same shapes.

        atc has image sizes only for NCHW if the model is ONNX, and refuses batch sizes beside a scalar input.
        """
        has_scalar = any(not given.sizes for given in self.inputs)
        if (self.gear_kind == IMAGE_SIZE and self.channels_last) or (self.gear_kind == BATCH and has_scalar):
            geared_inputs = sum(GEARED in given.sizes for given in self.inputs)
            return DIMS, [gear.sizes * geared_inputs for gear in self.gears]
        return self.gear_kind, [gear.sizes for gear in self.gears]


def require_soc(soc: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{2,63}", soc):
        raise UsageError(
            f"{soc!r:.80} is not a chip's name",
            hint="Write Ascend and the Name column of `npu-smi info`, as in Ascend310B4, or a name such as rk3588.",
        )


def _joined(sizes: tuple[int, ...]) -> str:
    return ",".join(map(str, sizes))
