"""Runs a release on labelled pictures, in a worker of its own, and compares it with another."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from edgehaul.client.agent import AgentClient
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.performance.accuracy.class_folders import ClassFolders
from edgehaul.performance.accuracy.scoring import ClassScore, Found, LabelledData, PictureOutcome
from edgehaul_core.errors import EdgehaulError, NotFoundError, UsageError
from edgehaul_core.manifest import Manifest
from edgehaul_core.measurement import MeasuredModel
from edgehaul_core.messages import History, MeasuredAccuracy
from edgehaul_core.vision.recipe import CLASSIFY, DETECT, MAX_FILE_BYTES

_WORST_CLASSES = 10


@dataclass(frozen=True)
class FailedPicture:
    file: str
    cause: str


@dataclass(frozen=True)
class ChangedPicture:
    file: str
    before: str
    after: str


@dataclass(frozen=True)
class Evaluation:
    """`accuracy` is the figure that `metric` names: top-1, or COCO's mAP. `figures` has it with a second one.

    A picture that `failed` counts as wrong. `changed` lists the pictures that fared otherwise under `compared_version`,
    those that got worse first.
    """

    model: str
    version: int
    metric: str
    accuracy: float
    samples: int
    figures: dict[str, float]
    worst_classes: tuple[ClassScore, ...]
    failed: tuple[FailedPicture, ...]
    simulated: bool = False
    compared_version: int | None = None
    compared_accuracy: float | None = None
    changed: tuple[ChangedPicture, ...] = ()
    warnings: tuple[str, ...] = ()


class Measured(NamedTuple):
    evaluation: Evaluation
    files: list[Path]
    outcomes: list[PictureOutcome]

    def beside(self, earlier: Measured) -> Evaluation:
        pairs = zip(self.files, earlier.outcomes, self.outcomes, strict=True)
        differing = sorted((pair for pair in pairs if pair[1] != pair[2]), key=lambda p: p[2].quality - p[1].quality)
        changed = tuple(ChangedPicture(str(file), before.words, after.words) for file, before, after in differing)
        other = earlier.evaluation
        return replace(
            self.evaluation, compared_version=other.version, compared_accuracy=other.accuracy, changed=changed
        )

    def record(self, data: Path) -> MeasuredAccuracy:
        return MeasuredAccuracy(
            self.evaluation.metric, self.evaluation.accuracy, self.evaluation.samples, data.resolve().name
        )


def evaluate(client: AgentClient, history: History, data: Path, compare: bool, on_progress: OnProgress) -> Evaluation:
    """Evaluate the active release, and with `compare` also the one that served before it."""

    def measured(version: int) -> Measured:
        release = next(each for each in history.releases if each.version == version)
        return measure(client, MeasuredModel(release.manifest, release.settings), version, data, on_progress)

    active = measured(history.active_version)
    evaluation = active.evaluation
    if compare and history.earlier_versions:
        try:
            evaluation = active.beside(measured(history.earlier_versions[0]))
        except EdgehaulError as error:
            evaluation = replace(
                evaluation, warnings=(f"version {history.earlier_versions[0]} is not compared: {error.message}",)
            )
    return replace(evaluation, simulated=history.active.description.simulated)


def measure(client: AgentClient, subject: MeasuredModel, version: int, data: Path, on_progress: OnProgress) -> Measured:
    """The subject's files must be on the device. A `version` of 0 is a release that has none yet."""
    labelled, failed = labelled_data(data, subject.manifest), list[FailedPicture]()
    files, step = labelled.files, f"evaluating {f'version {version}' if version else 'the new release'}"

    def predictions() -> Iterator[Found]:
        with closing(client.measurement.predict(subject, map(_content, files), labelled.top)) as responses:
            for number, (file, response) in enumerate(zip(files, responses, strict=True), 1):
                on_progress(Progress(step, detail=f"{number} of {len(files)} pictures"))
                if isinstance(response, str):
                    failed.append(FailedPicture(str(file), response))
                yield [] if isinstance(response, str) else response

    scores = labelled.score(predictions())
    (metric, accuracy), *_ = scores.figures.items()
    worst = tuple(sorted(scores.classes, key=lambda each: (each.accuracy, -each.samples))[:_WORST_CLASSES])
    evaluation = Evaluation(
        subject.manifest.name, version, metric, accuracy, len(files), scores.figures, worst, tuple(failed)
    )
    return Measured(evaluation, files, scores.outcomes)


def labelled_data(data: Path, manifest: Manifest) -> LabelledData:
    """Raises UsageError or NotFoundError if the data is not whole, or does not suit the release."""
    recipe = manifest.recipe.predictions if manifest.recipe else None
    if not data.exists():
        raise NotFoundError(f"there is no folder or file {data}")
    if recipe is None:
        raise UsageError("the release has no task, so it has no accuracy", hint="Push it with --task and --labels.")
    if recipe.task != (CLASSIFY if data.is_dir() else DETECT):
        wanted = "a COCO JSON file" if data.is_dir() else "a folder with one subfolder for each label"
        raise UsageError(f"the release's task is {recipe.task}, so --data must be {wanted}")
    if data.is_dir():
        labelled: LabelledData = ClassFolders(data, recipe)
    else:
        from edgehaul.performance.accuracy.coco import CocoData

        labelled = CocoData(data, recipe)
    if missing := [file for file in labelled.files if not file.is_file()]:
        raise NotFoundError(f"{len(missing)} of the {len(labelled.files)} pictures are missing, such as {missing[0]}")
    return labelled


def _content(file: Path) -> bytes:
    """This runs in gRPC's thread, which cannot raise. What it cannot read, the device reports as no picture."""
    try:
        return file.read_bytes() if file.stat().st_size <= MAX_FILE_BYTES else b""
    except OSError:
        return b""
