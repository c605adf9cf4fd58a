"""Opens the model that a user names as a file that Edgehaul can read. PyTorch and Paddle models become ONNX."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edgehaul.check.framework import FrameworkModel
from edgehaul.compiler.cache import Cache, key_of
from edgehaul.compiler.formats import paddle, pt2
from edgehaul.compiler.formats.onnx_folder import model_file
from edgehaul.state.home import Home
from edgehaul.state.scratch import scratch_folder
from edgehaul.toolchains.environment import ToolchainEnvironment
from edgehaul.toolchains.specs import PADDLE, TORCH, ToolchainSpec
from edgehaul_core.files import sha256_of

_CONVERTED = "no Paddle runtime ran, so the reference is the ONNX model that paddle2onnx made of it"


@dataclass(frozen=True)
class SourceModel:
    """If `path` is a converted model, `originals` are the user's files that it was made from.

    `framework` runs those files themselves, where that is possible.
    """

    path: Path
    originals: tuple[Path, ...] = ()
    warnings: tuple[str, ...] = ()
    framework: FrameworkModel | None = None


@contextmanager
def opened(path: Path, parameters: Path | None = None, home: Home | None = None) -> Iterator[SourceModel]:
    path = model_file(path)
    paddle_model = paddle.find_paddle(path, parameters)
    if paddle_model is None and not pt2.is_archive(path):
        yield SourceModel(path)
        return
    home = home or Home.from_environment()
    with scratch_folder() as folder, scratch_folder() as work:
        files = [folder / f"{path.absolute().stem}.onnx", folder / "model.onnx.data"]
        if paddle_model:
            originals = tuple(filter(None, (paddle_model.program, paddle_model.parameters)))
            convert = partial(paddle.to_onnx, paddle_model, ToolchainEnvironment(PADDLE, home), work, files[0])
            _obtain(files, originals, PADDLE, convert, home)
            yield SourceModel(files[0], originals, (_CONVERTED,))
        else:
            with closing(pt2.TorchArchive(path, ToolchainEnvironment(TORCH, home), work)) as archive:
                _obtain(files, [path], TORCH, partial(archive.to_onnx, files), home)
                yield SourceModel(files[0], (path,), framework=archive)


def _obtain(
    files: list[Path], originals: Sequence[Path], spec: ToolchainSpec, convert: Callable[[], None], home: Home
) -> None:
    """Fill `files` from the cache, or else with `convert`, which need not write the last of them."""
    cache, key = Cache.of(home), key_of([spec.revision, [sha256_of(file) for file in originals]])
    if cache and cache.fetch_files(key, files) is not None:
        return
    for file in files:
        file.unlink(missing_ok=True)
    convert()
    if cache:
        cache.store_files(key, [file for file in files if file.exists()], {})
