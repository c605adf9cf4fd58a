"""The manifest of a release: its files, how to run them, and how to check them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from edgehaul_core.comparison import Tolerance
from edgehaul_core.errors import UsageError, VersionMismatchError
from edgehaul_core.files import sha256_of
from edgehaul_core.options import RUNTIME, options_of
from edgehaul_core.serialization import UnknownKeyError, from_versioned, to_versioned
from edgehaul_core.vision.recipe import Recipe

SCHEMA = 1
CHECK_VERSION = 2
MAX_NAME_LENGTH = 128
MAX_PATH_LENGTH = 4096
MAX_FILES = 10_000
MAX_RELEASE_BYTES = 256 * 2**30
MAX_MANIFEST_BYTES = 8 * 2**20
DEFAULT_RUN_TIMEOUT_S = 120.0
DEFAULT_LOAD_TIMEOUT_S = 1800.0
MAX_TIMEOUT_S = 86_400.0
MAX_THREADS = 1024
MAX_CONCURRENCY = 64
MAX_BATCH_ROWS = 1024
MAX_ATTACHMENTS = 64
MAX_ATTACHMENT_BYTES = 128 * 2**20
ATTACHMENTS = "attachments/"
"""The folder of a release whose files applications may read."""
TUNERS = ("none", "rapid", "normal", "exhaustive")
_ALWAYS_HONOURED = (("tuner", "none"), ("concurrency", 1))


def require_model_name(name: str) -> None:
    """Names are only ever data, never paths, so nearly any printable text will do."""
    printable = name.isprintable() and name == name.strip() and not {"/", "\\"} & set(name)
    if not printable or not name.strip(".") or len(name) > MAX_NAME_LENGTH:
        raise UsageError(
            f"{name!r:.200} cannot name a model",
            hint=f"Give --name up to {MAX_NAME_LENGTH} printable characters, with no slash or outer spaces.",
        )


@dataclass(frozen=True)
class File:
    """A file by its content, and its place in the release's folder."""

    path: str
    digest: str
    size_bytes: int

    def __post_init__(self) -> None:
        unwritable = len(self.path) > MAX_PATH_LENGTH or re.search(r"[\0\ud800-\udfff]", self.path)
        if unwritable or any(part in ("", ".", "..") for part in self.path.split("/")):
            raise UsageError(f"{self.path!r:.200} is not a path inside a release")
        if not re.fullmatch("[0-9a-f]{64}", self.digest) or not 0 <= self.size_bytes < 2**64:
            raise UsageError(f"{self.path!r:.200} has no valid SHA-256 digest and size")

    @classmethod
    def of(cls, file: Path, path: str) -> File:
        return cls(path, sha256_of(file), file.stat().st_size)


def require_within_limits(files: Sequence[File]) -> None:
    if len(files) > MAX_FILES:
        raise UsageError(f"a release holds at most {MAX_FILES} files, not {len(files)}")
    if (size_bytes := sum(file.size_bytes for file in files)) > MAX_RELEASE_BYTES:
        raise UsageError(f"a release holds at most {MAX_RELEASE_BYTES // 2**30} GiB, not {size_bytes / 2**30:.1f}")
    sizes: dict[str, int] = {}
    for file in files:
        if sizes.setdefault(file.digest, file.size_bytes) != file.size_bytes:
            raise UsageError(f"{file.path!r:.200} has the digest of an earlier file, and another size")


@dataclass(frozen=True)
class RunOptions:
    """How the device runs the model. None leaves the choice to the device. `tuner_file` is a path in the release."""

    threads: Optional[int] = RUNTIME.option("The number of threads that run the model.", "N")
    concurrency: Optional[int] = RUNTIME.option(
        "How many requests may compute at once; by default chosen from the back end and the cores.", "N"
    )
    max_batch: Optional[int] = RUNTIME.option(
        "Join queued requests along the first axis, up to this many rows, if the check shows that to be safe.",
        "N",
        any_backend=True,
    )
    fp16: Optional[bool] = RUNTIME.option("Let a GPU compute in float16.")
    fast_math: Optional[bool] = RUNTIME.option("Allow bfloat16 or TF32 arithmetic.")
    tuner: Optional[str] = RUNTIME.option(
        "How hard to search for GPU kernels.", "|".join(TUNERS), parse=lambda text: text.strip().lower()
    )
    tuner_file: Optional[str] = None
    run_timeout_s: Optional[float] = RUNTIME.option(
        f"Kill an inference after this long; {DEFAULT_RUN_TIMEOUT_S:g} by default.", "SECONDS", any_backend=True
    )
    load_timeout_s: Optional[float] = RUNTIME.option(
        f"Give up loading after this long; {DEFAULT_LOAD_TIMEOUT_S:g} by default.", "SECONDS", any_backend=True
    )

    @property
    def demands(self) -> list[str]:
        """The options that are set and that the back end must offer. Every one can run serially, and not tune."""
        exempt = [each.name for each in options_of(RunOptions) if each.any_backend]
        values = {name: value for name, value in vars(self).items() if name not in exempt}
        return [name for name, value in values.items() if value and (name, value) not in _ALWAYS_HONOURED]

    def __post_init__(self) -> None:
        for flag, count, limit in (
            ("--threads", self.threads, MAX_THREADS),
            ("--concurrency", self.concurrency, MAX_CONCURRENCY),
            ("--max-batch", self.max_batch, MAX_BATCH_ROWS),
        ):
            if count is not None and not 0 < count <= limit:
                raise UsageError(f"{flag} must be from 1 to {limit}, not {count}")
        if self.tuner not in (None, *TUNERS):
            raise UsageError(f"there is no tuner named {self.tuner!r:.60}", hint=f"Choose from {', '.join(TUNERS)}.")
        for timeout_s in (self.run_timeout_s, self.load_timeout_s):
            if timeout_s is not None and not 0 < timeout_s <= MAX_TIMEOUT_S:
                raise UsageError(f"a time-out must be above 0 and at most {MAX_TIMEOUT_S:g} s, not {timeout_s:g}")


@dataclass(frozen=True)
class Sample:
    """Paths of `.npz` files in the release. With no expected outputs, the sample only has to run.

    With no `bounds`, each output is held to the plan's tolerance as a whole.
    """

    inputs: str
    expected: Optional[str] = None
    bounds: Optional[str] = None

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for path in (self.inputs, self.expected, self.bounds) if path is not None)


@dataclass(frozen=True)
class CheckPlan:
    """`generated` says that the samples came from a seed; `waived` that the user asked for no check.

    With a `skip_reason`, agreeing on the samples does not make the check pass. `version` names the rules that the
    plan was made for; it is unset in those of version 1, which hold no bounds. Each of `pictures` is an encoded
    picture, with the tensor that the host made of it.
    """

    samples: tuple[Sample, ...] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    generated: bool = False
    waived: bool = False
    skip_reason: str = ""
    version: Optional[int] = None
    pictures: Optional[tuple[Sample, ...]] = None

    def __post_init__(self) -> None:
        if self.version not in (None, CHECK_VERSION):
            raise UnknownKeyError(f"its check is of version {self.version}, not {CHECK_VERSION}")

    @property
    def has_reference(self) -> bool:
        return any(sample.expected for sample in self.samples)

    @property
    def can_pass(self) -> bool:
        return self.has_reference and not self.skip_reason

    @property
    def sample_kind(self) -> Optional[str]:
        """Whether the samples are "real" or "generated"; None where there are none."""
        return None if not self.samples else "generated" if self.generated else "real"


@dataclass(frozen=True)
class InputRange:
    """The values that were assumed for one input when the model was quantized."""

    input: str
    low: float
    high: float

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise UsageError(f"{self.low} to {self.high} is no range of values")

    @property
    def warning(self) -> str:
        return (
            f"calibration assumed pictures scaled from {self.low:g} to {self.high:g}, so the device refuses values of "
            f"{self.input!r} far outside that range. If the application scales its pictures otherwise, give --mean "
            "and --std; `--std 1` confirms this range"
        )


@dataclass(frozen=True)
class Manifest:
    """An immutable release.

    `source` is the file that the user named. `identity` digests the source files and the options: pushes
    with one identity are the same push. `model` is the path of the file to load, and `stand_in` that of the
    ONNX from which a simulator computes. `compiled` is the compiler's report, kept as evidence.
    `targets` is the user's order of preference, and `target` the one of them that this release is for.
    Requests far outside an `assumed_range` are refused.
    """

    name: str
    identity: str
    source: File
    backend: str
    model: str
    files: tuple[File, ...]
    options: RunOptions = field(default_factory=RunOptions)
    check: CheckPlan = field(default_factory=CheckPlan)
    stand_in: Optional[str] = None
    compiled: Optional[dict[str, Any]] = None
    targets: Optional[tuple[str, ...]] = None
    target: Optional[str] = None
    assumed_range: Optional[InputRange] = None
    recipe: Optional[Recipe] = None

    def __post_init__(self) -> None:
        require_model_name(self.name)
        require_within_limits(self.files)
        paths = {file.path for file in self.files}
        # Sorted so, a path comes just before its twin, or before what lies in a folder of its name.
        ordered = sorted(f"{file.path}/" for file in self.files)
        if any(later.startswith(earlier) for earlier, later in zip(ordered, ordered[1:])):
            raise UsageError("the manifest gives one path to two files")
        sampled = [path for sample in (*self.check.samples, *(self.check.pictures or ())) for path in sample.paths]
        for path in (self.model, self.stand_in, self.options.tuner_file, *sampled):
            if path is not None and path not in paths:
                raise UsageError(f"the manifest names {path!r:.200}, which is not among its files")

    @property
    def model_files(self) -> tuple[File, ...]:
        """The model, and the weights that it keeps beside it."""
        folder = self.model[: self.model.rfind("/") + 1]
        return tuple(file for file in self.files if file.path.startswith(folder))

    @property
    def attachments(self) -> dict[str, File]:
        return {file.path.removeprefix(ATTACHMENTS): file for file in self.files if file.path.startswith(ATTACHMENTS)}

    def to_data(self) -> dict[str, Any]:
        return to_versioned(self, SCHEMA)

    def to_json(self) -> str:
        return _bounded(json.dumps(self.to_data(), sort_keys=True))

    @classmethod
    def from_json(cls, text: str) -> Manifest:
        """Unknown keys are refused: ignoring an option would run the model otherwise than was asked."""
        try:
            return from_versioned(cls, json.loads(_bounded(text)), SCHEMA)
        except UnknownKeyError as error:
            raise VersionMismatchError(
                f"the manifest comes from a newer Edgehaul: {error}", hint="Upgrade the side that reads it."
            ) from error
        except (ValueError, RecursionError) as error:
            raise UsageError(f"the manifest is malformed: {error}") from error


def _bounded(text: str) -> str:
    if len(text) > MAX_MANIFEST_BYTES:
        raise UsageError(
            f"a manifest holds at most {MAX_MANIFEST_BYTES // 2**20} MiB, not {len(text) / 2**20:.1f}",
            hint="Give fewer samples, or keep the weights in fewer files.",
        )
    return text
