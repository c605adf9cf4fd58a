"""Saves a model's live requests as sample files."""

from __future__ import annotations

import io
from itertools import count as numbers_from
from pathlib import Path

from PIL import Image

from edgehaul.client.agent import AgentClient
from edgehaul_client import BGR, PICTURE
from edgehaul_core.errors import NotFoundError, StorageError, UsageError
from edgehaul_core.files import replacing
from edgehaul_core.live import MAX_CAPTURED
from edgehaul_core.manifest import MAX_TIMEOUT_S
from edgehaul_core.tensor_bytes import write_npz
from edgehaul_core.tensors import Tensors
from edgehaul_core.vision.decode import from_frame


def save_captured(client: AgentClient, model: str, folder: Path, count: int | None, wait_s: float) -> list[Path]:
    """The files are numbered after any that the folder has, so that a second capture adds to the first."""
    if count is not None and not 0 < count <= MAX_CAPTURED:
        raise UsageError(f"--count must be from 1 to {MAX_CAPTURED}, not {count}")
    if not 0 <= wait_s <= MAX_TIMEOUT_S:
        raise UsageError(f"--wait must be from 0 to {MAX_TIMEOUT_S:g} s, not {wait_s:g}")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file", hint="Name a folder.")
    taken = {file.stem for file in folder.glob("*")}
    stems = (stem for number in numbers_from(1) if (stem := f"{number:05}") not in taken)
    files = []
    for inputs in client.capture(model, count, wait_s):
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            files.append(_save(inputs, folder / next(stems)))
        except OSError as error:
            raise StorageError(f"{folder} cannot be written: {error.strerror or error}") from error
    if not files:
        hint = "Only what applications send counts, and not `deploy run` or `deploy predict`."
        raise NotFoundError(f"{model!r} has answered no live request lately, nor within {wait_s:g} s", hint=hint)
    return files


def _save(inputs: Tensors, stem: Path) -> Path:
    """A request for predictions becomes a picture file, and any other an `.npz`."""
    if (picture := inputs.get(PICTURE)) is None:
        with replacing(file := stem.with_suffix(".npz")) as draft:
            write_npz(draft, inputs)
    elif picture.ndim == 1:
        kind = str(Image.open(io.BytesIO(picture.data)).format).lower()
        with replacing(file := stem.with_suffix(".jpg" if kind in ("jpeg", "mpo") else f".{kind}")) as draft:
            draft.write_bytes(picture.data)
    else:
        with replacing(file := stem.with_suffix(".png")) as draft:
            from_frame(picture, BGR in inputs).save(draft, "PNG")
    return file
