"""What a user can say about a push."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from edgehaul import samples
from edgehaul.client.transfer.bandwidth import require_rate
from edgehaul.common.paths import StrPath
from edgehaul.compiler import CompileOptions
from edgehaul.release.tune_options import TuneOptions
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.serialization import to_data

_LEAVE_THE_RELEASE = ("backend", "bwlimit_bytes_per_s", "registry", "require_check")
_FLAGS = {
    "as_is": "--no-compile",
    "check": "--no-check",
    "compile": "the compiler's options",
    "images": "--mean, --std or --bgr",
    "run": "run options",
}


@dataclass(frozen=True)
class RegistryAccess:
    """How a push reaches a published release, and whose signatures it accepts."""

    keys: Sequence[StrPath] = ()
    plain_http: bool = False
    registry_ca: StrPath | None = None


@dataclass(frozen=True, kw_only=True)
class PushOptions:
    """`PushKeywords` documents each. `compile` is validated. A model that is `as_is` travels uncompiled."""

    name: str | None = None
    backend: str | None = None
    params: StrPath | None = None
    inputs: Samples | None = None
    expected: Samples | None = None
    source: StrPath | None = None
    tolerance: float | None = None
    images: ImageOptions = PLAIN_IMAGES
    compile: CompileOptions = field(default_factory=CompileOptions)
    as_is: bool = False
    check: bool = True
    require_check: bool = False
    run: RunOptions = field(default_factory=RunOptions)
    tuner_file: StrPath | None = None
    tune: TuneOptions | None = None
    bwlimit_bytes_per_s: float | None = None
    registry: RegistryAccess = field(default_factory=RegistryAccess)

    def __post_init__(self) -> None:
        if not self.check and (self.expected is not None or self.tolerance is not None):
            raise UsageError("--no-check contradicts --expected and --tolerance", hint="Leave one out.")
        if self.require_check and not self.check:
            raise UsageError("--no-check contradicts --require-check", hint="Leave one out.")
        if self.backend and self.compile.targets:
            raise UsageError("--backend and --target both choose where the model runs", hint="Leave one out.")
        if self.as_is and self.compile.rewrites:
            raise UsageError("--no-compile contradicts the options that change the model", hint="Leave one out.")
        if self.bwlimit_bytes_per_s is not None:
            require_rate(self.bwlimit_bytes_per_s)
        if self.tune:
            self._require_tunable()

    def left_out(self) -> tuple[str, ...]:
        """Warnings of what the folders of samples hold besides."""
        calibration = self.tune.calibration if self.tune else self.compile.calibration
        return samples.left_out(self.inputs, self.expected, calibration)

    def identity_fields(self) -> dict[str, Any]:
        """What the options add to a release's identity. A value of None does not count."""
        return {
            "inputs": None if self.inputs is None else samples.fingerprint(self.inputs),
            "expected": None if self.expected is None else samples.fingerprint(self.expected),
            "tolerance": self.tolerance,
            "images": _chosen(self.images) or None,
            "compile": _chosen(self.compile.by_content()),
            "as_is": self.as_is or None,
            "check": self.check,
            "run": _chosen(self.run) or None,
            "tune": self.tune and to_data(self.tune.by_content()),
        }

    def flags_that_change_a_release(self) -> list[str]:
        plain = PushOptions()

        def differs(name: str) -> bool:
            given, default = getattr(self, name), getattr(plain, name)
            return given is not None if default is None else bool(given != default)

        names = [each.name for each in fields(self) if each.name not in _LEAVE_THE_RELEASE and differs(each.name)]
        return [_FLAGS.get(name, f"--{name.replace('_', '-')}") for name in names]

    def _require_tunable(self) -> None:
        compiling = self.compile
        if self.inputs is None:
            raise UsageError("tuning needs --inputs", hint="Give real samples: accuracy is measured on them.")
        for flag, given in (
            ("--no-compile", self.as_is),
            ("--no-check", not self.check),
            ("--quantize", compiling.quantize),
            ("--prefer-int8", compiling.prefer_int8),
            ("--train-model", compiling.train_model),
            ("--tuner-file", self.tuner_file),
            ("the compiler's min_snr_db", compiling.min_snr_db is not None),
        ):
            if given:
                raise UsageError(f"--tune contradicts {flag}", hint="Leave one out.")


def _chosen(options: Any) -> dict[str, Any]:
    """Only what differs from the defaults, so that a new option leaves earlier identities as they are."""
    defaults = to_data(type(options)())
    return {key: value for key, value in to_data(options).items() if value != defaults.get(key)}
