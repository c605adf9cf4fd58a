"""Runs a release on labelled pictures, in a worker of its own, and compares it with another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from edgehaul.client.agent import AgentClient
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress
from edgehaul.release.accuracy_meters import score_on_device
from edgehaul.samples.labelled.dataset import LabelledData
from edgehaul.samples.labelled.scoring import ClassScore, PictureOutcome
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.measurement import MeasuredModel
from edgehaul_core.messages import History, MeasuredAccuracy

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
    files: list[str]
    outcomes: list[PictureOutcome]

    def beside(self, earlier: Measured) -> Evaluation:
        pairs = zip(self.files, earlier.outcomes, self.outcomes, strict=True)
        differing = sorted((pair for pair in pairs if pair[1] != pair[2]), key=lambda p: p[2].quality - p[1].quality)
        changed = tuple(ChangedPicture(file, before.words, after.words) for file, before, after in differing)
        other = earlier.evaluation
        return replace(
            self.evaluation, compared_version=other.version, compared_accuracy=other.accuracy, changed=changed
        )

    def record(self, data: Path) -> MeasuredAccuracy:
        return MeasuredAccuracy(
            self.evaluation.metric, self.evaluation.accuracy, self.evaluation.samples, data.resolve().name
        )


def evaluate(
    client: AgentClient, history: History, data: StrPath, compare: bool, on_progress: OnProgress
) -> Evaluation:
    """Evaluate the active release, and with `compare` also the one that served before it."""
    labelled = LabelledData.of(data)

    def measured(version: int) -> Measured:
        release = next(each for each in history.releases if each.version == version)
        return measure(client, MeasuredModel(release.manifest, release.settings), version, labelled, on_progress)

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


def measure(
    client: AgentClient, subject: MeasuredModel, version: int, data: LabelledData, on_progress: OnProgress
) -> Measured:
    """The subject's files must be on the device. A `version` of 0 is a release that has none yet."""
    step = f"evaluating {f'version {version}' if version else 'the new release'}"
    scores = score_on_device(client, subject, data, step, on_progress)
    worst = tuple(sorted(scores.classes, key=lambda each: (each.accuracy, -each.samples))[:_WORST_CLASSES])
    failed = tuple(FailedPicture(*each) for each in scores.failed.items())
    evaluation = Evaluation(
        subject.manifest.name, version, *scores.accuracy, len(data.files), scores.figures, worst, failed
    )
    return Measured(evaluation, data.files, scores.outcomes)
