"""Runs a model on a stream of pictures, in a worker of its own."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Union

from edgehaul_agent.serving.launcher import Launcher
from edgehaul_client import Outputs, Predictions, picture_request, predictions_in
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import InvalidInputError, UnsupportedModelError
from edgehaul_core.measurement import MeasuredModel


def predict_each(
    launcher: Launcher, subject: MeasuredModel, pictures: Iterable[bytes], top: int, keep_going: KeepGoing
) -> Generator[Union[Predictions, str], None, None]:
    """Yield each picture's predictions, or why it has none."""
    with closing(launcher.launch(subject.manifest, subject.settings, keep_going)) as instance:
        for number, picture in enumerate(pictures):
            try:
                outputs, _ = instance.run(picture_request(picture, top, bgr=False), keep_going, first=number < 3)
            except (InvalidInputError, UnsupportedModelError) as error:
                yield error.message
            else:
                yield predictions_in(Outputs(outputs))
