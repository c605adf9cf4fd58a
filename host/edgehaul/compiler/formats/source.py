"""Opens the model that a user names as a file that Edgehaul can read. A Paddle model is converted to ONNX."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgehaul.compiler.formats.onnx_folder import model_file
from edgehaul.compiler.formats.paddle import find_paddle, to_onnx
from edgehaul.state.scratch import scratch_folder

_CONVERTED = "no Paddle runtime ran, so the reference is the ONNX model that paddle2onnx made of it"


@dataclass(frozen=True)
class SourceModel:
    """If `path` is a converted model, `originals` are the user's files that it was made from."""

    path: Path
    originals: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()


@contextmanager
def opened(path: Path, parameters: Path | None = None) -> Iterator[SourceModel]:
    path = model_file(path)
    paddle = find_paddle(path, parameters)
    if paddle is None:
        yield SourceModel(path)
        return
    with scratch_folder() as folder:
        to_onnx(paddle, converted := folder / f"{path.absolute().stem}.onnx")
        yield SourceModel(converted, tuple(filter(None, (paddle.program, paddle.parameters))), (_CONVERTED,))
