"""Answers the requests that hold a picture in place of the model's inputs."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Optional

import numpy as np

from edgehaul_agent.backends.protocol import Run, Signature
from edgehaul_agent.limits import require_memory_for
from edgehaul_agent.worker.validation import InputRules
from edgehaul_client import BGR, PICTURE, TOP
from edgehaul_core.errors import BackendError, InvalidInputError, OutOfMemoryError
from edgehaul_core.tensors import Array, Tensors
from edgehaul_core.vision.postprocess import Postprocessor
from edgehaul_core.vision.recipe import Recipe

if TYPE_CHECKING:
    from edgehaul_core.vision.preprocess import PicturePlacement


class Predictor:
    """Pillow is imported only for a release that has a task."""

    def __init__(self, recipe: Optional[Recipe], signature: Signature, rules: InputRules) -> None:
        self._postprocessor, self._rules = None, rules
        if recipe is None or recipe.predictions is None:
            return
        try:
            from edgehaul_core.vision.preprocess import Preprocessor
        except ImportError as error:
            hint = "Run `deploy agent install`, or install Pillow for the agent's Python."
            raise BackendError("--task needs the Pillow package on the device", hint=hint) from error
        self._input = signature.inputs[0].name
        self._preprocessor = Preprocessor(signature.inputs[0], recipe.pictures, _require_memory)
        self._postprocessor = Postprocessor(recipe.predictions)

    def around(self, run: Run) -> Run:
        """Return `run` for requests of both kinds."""
        return lambda inputs: self._predict(run, inputs) if PICTURE in inputs else run(inputs)

    def model_inputs(self, request: Tensors) -> Tensors:
        """What the model got for a request of either kind that it has answered."""
        return {self._input: self.preprocess(request)[0]} if PICTURE in request else request

    def preprocess(self, request: Tensors) -> tuple[Array, PicturePlacement]:
        if (picture := request[PICTURE]).ndim == 1 and picture.dtype == np.uint8:
            return self._preprocessor.from_file(io.BytesIO(picture.data))
        return self._preprocessor.from_frame(picture, BGR in request)

    def _predict(self, run: Run, request: Tensors) -> dict[str, Array]:
        if self._postprocessor is None:
            hint = "Push it with --task classify or --task detect."
            raise InvalidInputError("this release has no task, so it takes only tensors", hint=hint)
        top = request[TOP].tolist() if TOP in request else None
        if not (top is None or (type(top) is int and top > 0)) or request.keys() - {PICTURE, BGR, TOP}:
            raise InvalidInputError("a picture comes with no other tensor, and `top` is a whole number above 0")
        tensor, placement = self.preprocess(request)
        self._rules.require_values({self._input: tensor})
        indices, scores, labels, boxes = self._postprocessor.predict(run({self._input: tensor}), placement, top)
        outputs = {"index": indices, "label": np.array(labels, object), "score": scores.astype(np.float64)}
        return outputs if boxes is None else {**outputs, "box": boxes}


def _require_memory(size_bytes: int) -> None:
    """An OutOfMemoryError from a run would end the worker."""
    try:
        require_memory_for(size_bytes, copies=2)
    except OutOfMemoryError as error:
        raise InvalidInputError(
            f"the picture is too large to decode: {error.message}", hint="Send a smaller one."
        ) from error
