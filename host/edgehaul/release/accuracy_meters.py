"""Runs a model on labelled pictures through its recipe: on a device, or on the host where there is none."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from edgehaul.client.agent import AgentClient
from edgehaul.client.transfer.stream import UploadStream
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.release.converters import converted
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.model_files import ModelFiles
from edgehaul.samples.labelled.dataset import LabelledData
from edgehaul.samples.labelled.scoring import Found, Scores
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import CompileError, InvalidInputError, UnsupportedModelError
from edgehaul_core.fallback import UNSUITED
from edgehaul_core.formats import read_header
from edgehaul_core.manifest import Manifest, RunOptions
from edgehaul_core.measurement import MeasuredModel
from edgehaul_core.vision.postprocess import Postprocessor
from edgehaul_core.vision.recipe import Recipe


def score_on_device(
    client: AgentClient, subject: MeasuredModel, data: LabelledData, step: str, on_progress: OnProgress
) -> Scores:
    """The subject's files must be on the device. `step` names the work in its progress."""
    score, failed = data.scorer(subject.manifest.recipe), dict[str, str]()

    def predictions() -> Iterator[Found]:
        with closing(client.measurement.predict(subject, data.contents(), data.top)) as responses:
            for number, (file, response) in enumerate(zip(data.files, responses, strict=True), 1):
                on_progress(Progress(step, detail=f"{number} of {len(data.files)} pictures"))
                if isinstance(response, str):
                    failed[file] = response
                yield [] if isinstance(response, str) else response

    return replace(score(predictions()), failed=failed)


@dataclass(frozen=True)
class DeviceMeter:
    """Scores a model file that is on the device only meanwhile. Raises CompileError if the device cannot run it."""

    context: DeviceContext
    backend: str
    run: RunOptions
    recipe: Recipe | None
    data: LabelledData
    on_progress: OnProgress

    def __call__(self, path: Path) -> Scores:
        with scratch_folder() as folder:
            return self._score(converted(ModelFiles.gather(path, "model"), self.backend, folder, self.context.home))

    def _score(self, model: ModelFiles) -> Scores:
        client = self.context.client
        main, files = model.main, tuple(model.files)
        manifest = Manifest("(trial)", main.digest, main, self.backend, main.path, files, self.run, recipe=self.recipe)
        subject = MeasuredModel(manifest, self.context.settings)
        with client.staged(UploadStream(model.files)):
            try:
                return score_on_device(client, subject, self.data, "measuring a variant's accuracy", self.on_progress)
            except UNSUITED as error:
                raise CompileError(f"a variant fails on the device: {error.message}", hint=error.hint) from error


def score_on_host(path: Path, recipe: Recipe | None, data: LabelledData) -> Scores:
    """For an ONNX file."""
    from edgehaul.check import load_on_host
    from edgehaul_core.vision.preprocess import Preprocessor

    score, spec, model = data.scorer(recipe), read_header(path).inputs[0], load_on_host(path, optimize=True)
    assert recipe and recipe.predictions
    preprocessor, postprocessor = Preprocessor(spec, recipe.pictures), Postprocessor(recipe.predictions)

    def predict(content: bytes) -> Found:
        try:
            tensor, placement = preprocessor.from_file(io.BytesIO(content))
            found = postprocessor.predict(model.run({spec.name: tensor}), placement, data.top)
        except (InvalidInputError, UnsupportedModelError):
            return []
        boxes = [None] * len(found.labels) if found.boxes is None else found.boxes.tolist()
        rows = zip(found.indices.tolist(), found.labels, found.scores.tolist(), boxes, strict=True)
        return [dict(zip(("index", "label", "score", "box"), row, strict=True)) for row in rows]

    return score(map(predict, data.contents()))
