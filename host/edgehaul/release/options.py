"""The options of a push. `edgehaul_core.options` explains the declarations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from edgehaul import samples
from edgehaul.client.transfer.bandwidth import parse_rate, require_rate
from edgehaul.common.paths import StrPath
from edgehaul.compiler import CompileOptions
from edgehaul.release.tune_options import TuneOptions
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples
from edgehaul.samples.labelled.budget import AccuracyJudge
from edgehaul.samples.labelled.scoring import Scores
from edgehaul.samples.options import samples_option
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import UsageError
from edgehaul_core.live import SwitchPolicy
from edgehaul_core.manifest import MAX_TIMEOUT_S, RunOptions
from edgehaul_core.options import (
    ACCURACY,
    CHECK,
    COMPILATION,
    DEVICES,
    IMAGES,
    LIVE_TRAFFIC,
    MODEL,
    PREDICTIONS,
    REGISTRY,
    RUNTIME,
    TUNING,
    options_of,
)
from edgehaul_core.serialization import to_data
from edgehaul_core.suggestions import chosen_from
from edgehaul_core.vision.recipe import BOX_LAYOUTS, DEFAULT_MIN_SCORE, DEFAULT_NMS_IOU, TASKS

if TYPE_CHECKING:
    from edgehaul.samples.labelled.dataset import LabelledData

T = TypeVar("T")
DEFAULT_MAX_ACCURACY_DROP = 0.02
DEFAULT_RECONNECT_S = 120.0
"""Long enough for a board to reboot, or a modem to dial again."""


def _require_share(flag: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        hint = f"It is a share, not a percentage: for {value:g}%, give {value / 100:g}." if 1 < value <= 100 else ""
        raise UsageError(f"{flag} must be from 0 to 1, not {value:g}", hint=hint)


@dataclass(frozen=True)
class RegistryAccess:
    """How a push reaches a published release, and whose signatures it accepts."""

    keys: Sequence[StrPath] = REGISTRY.option(
        "A publisher's public key to trust; repeatable.", "FILE", default=(), key="key"
    )
    plain_http: bool = REGISTRY.switch("Reach the registry without TLS.")
    registry_ca: StrPath | None = REGISTRY.option("The CA certificate of the registry, as PEM.", "FILE")


@dataclass(frozen=True, kw_only=True)
class PredictionOptions:
    """How outputs become predictions. What is left unset comes from the model's files, or from its outputs' shapes."""

    task: str | None = PREDICTIONS.option("What the model does with a picture.", "|".join(TASKS), completions=TASKS)
    labels: StrPath | None = PREDICTIONS.option("The classes' names, one a line.", "FILE", identity="never")
    boxes: str | None = PREDICTIONS.option(
        f"A detector's layout, where shapes leave it open: {', '.join(BOX_LAYOUTS)}.",
        "LAYOUT",
        completions=BOX_LAYOUTS,
    )
    min_score: float | None = PREDICTIONS.option(f"Drop detections below this; {DEFAULT_MIN_SCORE} by default.", "X")
    nms_iou: float | None = PREDICTIONS.option(
        f"Drop a box that overlaps a better one of its class by more; {DEFAULT_NMS_IOU} by default.", "X"
    )

    def __post_init__(self) -> None:
        if self.task is not None:
            object.__setattr__(self, "task", chosen_from(TASKS, self.task, "task"))
        if self.boxes is not None:
            object.__setattr__(self, "boxes", chosen_from(BOX_LAYOUTS, self.boxes, "box layout"))
        _require_share("--min-score", self.min_score)
        _require_share("--nms-iou", self.nms_iou)


@dataclass(frozen=True, kw_only=True)
class AccuracyGate:
    """The labelled data on which a device measures a release before it serves, and what the release must reach."""

    data: StrPath | None = ACCURACY.option("Labelled pictures: a folder for each label, or a COCO JSON file.", "D")
    min_accuracy: float | None = ACCURACY.option("Refuse a top-1 or mAP below this, from 0 to 1.", "X")
    max_accuracy_drop: float | None = ACCURACY.option(
        "Refuse a larger loss against the serving release, or by quantizing or tuning; "
        f"{DEFAULT_MAX_ACCURACY_DROP} if --data stands alone.",
        "X",
    )

    def __post_init__(self) -> None:
        for flag, value in (("--min-accuracy", self.min_accuracy), ("--max-accuracy-drop", self.max_accuracy_drop)):
            _require_share(flag, value)
            if value is not None and self.data is None:
                raise UsageError(f"{flag} needs --data", hint="Give labelled pictures.")
        if self.max_accuracy_drop == 1:
            raise UsageError("--max-accuracy-drop 1 would allow any loss", hint="For 1%, give 0.01.")

    @property
    def max_drop(self) -> float | None:
        """The limit in force, which has a default if the data stands alone."""
        alone = self.data is not None and self.min_accuracy is None and self.max_accuracy_drop is None
        return DEFAULT_MAX_ACCURACY_DROP if alone else self.max_accuracy_drop

    def judge(self, measure: Callable[[T], Scores], place: str) -> AccuracyJudge[T]:
        """These limits as the budget of quantization or tuning."""
        return AccuracyJudge(self.min_accuracy, self.max_drop, measure, place)

    def with_samples(
        self, compiling: CompileOptions, inputs: Samples | None, tuning: TuneOptions | None = None
    ) -> tuple[CompileOptions, Samples | None, TuneOptions | None]:
        """The arguments, with pictures of the data for the samples that quantization or tuning lacks."""
        if self.labelled is None or not (tuning or compiling.quantizes):
            return compiling, inputs, tuning
        checking, calibration = self.labelled.samples()
        if tuning and tuning.calibration is None and inputs is None and calibration != checking:
            tuning = replace(tuning, calibration=calibration)
        if compiling.calibration is None and compiling.calibrates:
            compiling = replace(compiling, calibration=calibration)
        return compiling, checking if inputs is None else inputs, tuning

    @cached_property
    def labelled(self) -> LabelledData | None:
        """All devices and steps of a command share it, so the data is read once."""
        from edgehaul.samples.labelled.dataset import LabelledData  # It loads NumPy, which `--help` must not wait for.

        return None if self.data is None else LabelledData.of(self.data)


@dataclass(frozen=True, kw_only=True)
class PushOptions:
    """Everything that a user can set for a push. `compile` must already be validated.

    `ReleaseSource` itself adds the content of `params`, `source`, `labels`, `attach` and `tuner_file` to the identity.
    """

    name: str | None = MODEL.option("The model's name; by default the file's or folder's.", "N", identity="never")
    backend: str | None = MODEL.option(
        "The back end, if not the device's own.", "B", completions=BACKENDS, in_release=False
    )
    attach: Sequence[StrPath] = MODEL.option(
        "A file for applications to read, such as a tokenizer; repeatable.", "FILE", default=(), identity="never"
    )
    inputs: Samples | None = samples_option(CHECK, "Samples: an .npz, .npy or picture file, or a folder of them.")
    expected: Samples | None = samples_option(CHECK, "The outputs that --inputs must give.")
    source: StrPath | None = CHECK.option("The model whose outputs this one must match.", "ONNX", identity="never")
    tolerance: float | None = CHECK.option("The difference allowed, as a share of the largest expected value.", "X")
    images: ImageOptions = IMAGES.option(
        "How pictures become tensors.", default=PLAIN_IMAGES, label="the options for pictures"
    )
    predictions: PredictionOptions = PREDICTIONS.option(
        "How outputs become predictions.", default=PredictionOptions(), label="the options for predictions"
    )
    accuracy: AccuracyGate = ACCURACY.option(
        "What a release must reach on labelled data.", default=AccuracyGate(), in_release=False, push_only=True
    )
    switch: SwitchPolicy = LIVE_TRAFFIC.option(
        "How live traffic judges the release.", default=SwitchPolicy(), in_release=False
    )
    as_is: bool = COMPILATION.switch("Send the file as it is.", key="no-compile")
    check: bool = CHECK.option("Serve the model without checking its outputs.", default=True, identity="always")
    require_check: bool = CHECK.switch("Refuse the model if its check would be skipped.", in_release=False)
    run: RunOptions = RUNTIME.option("How the device runs the model.", default=RunOptions(), label="run options")
    tuner_file: StrPath | None = RUNTIME.option(
        "Tuning results to start from; written if it is absent.", "FILE", identity="never"
    )
    params: StrPath | None = MODEL.option("A Paddle model's parameter file.", "FILE", identity="never")
    compile: CompileOptions = COMPILATION.option(
        "How the model is compiled.", default=CompileOptions(), label="the compiler's options", identity="always"
    )
    tune: TuneOptions | None = TUNING.option("Serve the fastest variant within the accuracy budget.", push_only=True)
    bwlimit_bytes_per_s: float | None = DEVICES.option(
        "Limit the transfer rate to each device, such as 500K, 2M or 10Mbit. A bare number is KiB/s.",
        "RATE",
        parse=parse_rate,
        in_release=False,
        push_only=True,
    )
    reconnect_s: float | None = DEVICES.option(
        f"After a cut, try to reconnect for this long; {DEFAULT_RECONNECT_S:g} by default, 0 for never.",
        "SECONDS",
        in_release=False,
        push_only=True,
    )
    registry: RegistryAccess = REGISTRY.option(
        "How to reach a published release.", default=RegistryAccess(), in_release=False, push_only=True
    )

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
        if not 0 <= self.reconnect_limit_s <= MAX_TIMEOUT_S:
            raise UsageError(f"--reconnect must be from 0 to {MAX_TIMEOUT_S:g} s, not {self.reconnect_s:g}")
        if self.tune:
            self._require_tunable()

    @property
    def reconnect_limit_s(self) -> float:
        return DEFAULT_RECONNECT_S if self.reconnect_s is None else self.reconnect_s

    @property
    def budget_data(self) -> LabelledData | None:
        """The labelled data, if it decides what tuning or quantization makes of the model."""
        return self.accuracy.labelled if self.tune or self.compile.quantizes else None

    def left_out(self) -> tuple[str, ...]:
        """Warnings about the files in the sample folders that are not read as samples."""
        calibration = self.tune.calibration if self.tune else self.compile.calibration
        return samples.left_out(self.inputs, self.expected, calibration)

    def identity_fields(self) -> dict[str, Any]:
        """What the options add to a release's identity, as JSON data."""
        return _identity_of(self)

    def flags_that_change_a_release(self) -> list[str]:
        """The flags that were given and that a published release must refuse."""
        return [each.label or each.flag for each in options_of(PushOptions) if each.in_release and each.is_set(self)]

    def _require_tunable(self) -> None:
        compiling = self.compile
        if self.inputs is None:
            raise UsageError("tuning needs --inputs or --data", hint="Give real samples: accuracy is measured on them.")
        for flag, given in (
            ("--no-compile", self.as_is),
            ("--no-check", not self.check),
            ("--quantize", compiling.quantize),
            ("--prefer-int8", compiling.prefer_int8),
            ("--train-model", compiling.train_model),
            ("--aipp", compiling.aipp),
            ("--tuner-file", self.tuner_file),
            ("the compiler's min_snr_db", compiling.min_snr_db is not None),
        ):
            if given:
                raise UsageError(f"--tune contradicts {flag}", hint="Leave one out.")


def _identity_of(options: Any) -> dict[str, Any]:
    found = {}
    for each in options_of(type(options)):
        value = each.content(options)
        data, default = (_identity_of(one) if is_dataclass(one) else to_data(one) for one in (value, each.default))
        if data != default or each.identity == "always":
            found[each.name] = data
    return found
