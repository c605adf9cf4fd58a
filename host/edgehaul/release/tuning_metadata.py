"""What a tuned model says of itself in its ONNX metadata, and the samples that lie beside it."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from edgehaul.compiler import CompileOptions
from edgehaul.compiler.report import TUNING_KEY
from edgehaul.release.tune_options import Budget
from edgehaul_core.errors import CorruptModelError, UsageError, VersionMismatchError
from edgehaul_core.files import sha256_of
from edgehaul_core.formats.onnx.graph import read_metadata
from edgehaul_core.manifest import RunOptions
from edgehaul_core.serialization import UnknownKeyError, from_data, to_data
from edgehaul_core.tensor_bytes import read_npz, write_npz
from edgehaul_core.tensors import Array, Tensors

SCHEMA = 1
RUN_OPTIONS = ("threads", "concurrency", "fp16", "fast_math")
_TELLING_FEATURES = ("avx2", "avx512_vnni", "avx_vnni", "asimddp", "i8mm")


@dataclass(frozen=True)
class HardwareKind:
    """All that decides which variant wins. Devices that are equal in it share one tuning."""

    backend: str
    runtime: str
    machine: str
    processor: str
    cores: int
    features: tuple[str, ...]
    accelerator: str | None = None

    def __str__(self) -> str:
        features = " ".join(name for name in _TELLING_FEATURES if name in self.features)
        parts = (self.accelerator, self.processor, self.machine, f"{self.cores} cores" * bool(self.cores), features)
        return f"{', '.join(filter(None, parts))}; {self.backend} with {self.runtime}"

    def thread_counts(self) -> list[int]:
        """Those worth trying beside the runtime's own choice."""
        return sorted({1, self.cores // 2, self.cores}) if self.cores > 2 else [1] * (self.cores == 2)


@dataclass(frozen=True, kw_only=True)
class VendorBuildOptions:
    """Those of `CompileOptions` that a vendor's compiler needs again, because the tuned file is its source."""

    precision_mode: str | None = None
    opset: int | None = None
    layout: str | None = None
    input_shapes: dict[str, tuple[int, ...]] | None = None
    dynamic_batch_size: tuple[int, ...] | None = None
    dynamic_image_size: tuple[tuple[int, ...], ...] | None = None
    dynamic_dims: tuple[tuple[int, ...], ...] | None = None

    def __post_init__(self) -> None:
        self.under(CompileOptions())

    @classmethod
    def of(cls, options: CompileOptions) -> VendorBuildOptions | None:
        """None if `options` set none of them."""
        given = cls._set_in(options)
        return cls(**given) if given else None

    def under(self, given: CompileOptions) -> CompileOptions:
        """`given`, with these options where it is silent. Its gears replace these, of whatever kind."""
        own = {name: value for name, value in vars(self).items() if value is not None}
        if given.gears[0]:
            own = {name: value for name, value in own.items() if not name.startswith("dynamic_")}
        return replace(given, **(own | self._set_in(given))).validated()

    @classmethod
    def _set_in(cls, options: CompileOptions) -> dict[str, Any]:
        values = {each.name: getattr(options, each.name) for each in fields(cls)}
        return {name: value for name, value in values.items() if value != getattr(CompileOptions(), name)}


@dataclass(frozen=True, kw_only=True)
class TuningMetadata:
    """`min_snr_db` is the check's tolerance, for a model that computes less exactly than its source.

    `backend` is the one that a push uses unless it names another, and `build` what its vendor's compiler is told.
    """

    variant: str
    hardware: HardwareKind
    budget: Budget
    check_digest: str
    min_snr_db: float | None = None
    backend: str | None = None
    threads: int | None = None
    concurrency: int | None = None
    fp16: bool | None = None
    fast_math: bool | None = None
    build: VendorBuildOptions | None = None

    def __post_init__(self) -> None:
        RunOptions(threads=self.threads, concurrency=self.concurrency)
        if self.min_snr_db is not None and not math.isfinite(self.min_snr_db):
            raise ValueError("its tolerance is no number")

    def under(self, given: RunOptions, offered: Collection[str]) -> RunOptions:
        """`given`, with this stamp's run options where it is silent and the device offers them."""
        own = {name: getattr(self, name) for name in RUN_OPTIONS if name in offered and getattr(given, name) is None}
        return replace(given, **own)

    def mismatch(self, hardware: HardwareKind, offered: Collection[str]) -> str:
        if hardware == self.hardware:
            return ""
        lost = [f"--{name.replace('_', '-')}" for name in RUN_OPTIONS if getattr(self, name) and name not in offered]
        without = f", where it runs without {' and '.join(lost)}" if lost else ""
        return (
            f"the model was tuned for another kind of hardware ({self.hardware}) than this ({hardware}){without}; "
            "push its source with --tune"
        )

    def to_json(self) -> str:
        return json.dumps({"schema": SCHEMA, **to_data(self)}, sort_keys=True)

    @classmethod
    def from_json(cls, text: str, origin: str) -> TuningMetadata:
        try:
            data = json.loads(text)
            schema = data.pop("schema", None) if isinstance(data, dict) else None
            if not isinstance(schema, int):
                raise ValueError("it has no schema number")
            if schema > SCHEMA:
                raise UnknownKeyError(f"schema {schema}, not {SCHEMA}")
            return from_data(cls, data)
        except UnknownKeyError as error:
            raise VersionMismatchError(
                f"{origin} was tuned by a newer Edgehaul ({error})", hint="Upgrade, or tune its source again."
            ) from error
        except (ValueError, RecursionError, UsageError) as error:
            raise CorruptModelError(
                f"the {TUNING_KEY} metadata of {origin} is malformed: {error}", hint="Tune its source again."
            ) from error


def read_tuning_metadata(model: Path) -> TuningMetadata | None:
    """Of an ONNX file; None if it was not tuned."""
    text = read_metadata(model, TUNING_KEY)
    return None if text is None else TuningMetadata.from_json(text, model.name)


def check_path(model: Path) -> Path:
    """The samples are the user's data, so they stay out of a model that may be passed on."""
    return model.with_name(f"{model.name}.check.npz")


def write_check_file(model: Path, samples: Sequence[tuple[Tensors, Tensors]]) -> str:
    """Store pairs of inputs and expected outputs beside `model`, and return the file's digest."""
    arrays = {
        f"{index}.{side}.{name}": array
        for index, pair in enumerate(samples)
        for side, tensors in zip(("inputs", "expected"), pair, strict=True)
        for name, array in tensors.items()
    }
    write_npz(check_path(model), arrays)
    return sha256_of(check_path(model))


def read_check(model: Path, stamp: TuningMetadata) -> tuple[list[Tensors], list[Tensors]] | None:
    """The inputs and the expected outputs; None unless the very file that tuning wrote is there."""
    path = check_path(model)
    if not path.is_file() or sha256_of(path) != stamp.check_digest:
        return None
    sides: dict[str, dict[str, dict[str, Array]]] = {"inputs": {}, "expected": {}}
    try:
        for key, array in read_npz(path).items():
            index, side, name = key.split(".", 2)
            sides[side].setdefault(index, {})[name] = array
    except (KeyError, ValueError) as error:
        raise CorruptModelError(f"{path.name} holds no check samples", hint="Tune the source again.") from error
    return (list(sides["inputs"].values()), list(sides["expected"].values())) if sides["inputs"] else None


def as_tuned(options: CompileOptions, metadata: TuningMetadata | None) -> CompileOptions:
    """The options for a vendor's compiler: the user's, and where those are silent, a tuned model's."""
    return metadata.build.under(options) if metadata and metadata.build else options
