"""The labelled data that `--data` names, read once for any number of releases and devices."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgehaul.common.paths import StrPath
from edgehaul.samples.labelled.class_folders import ClassFolders
from edgehaul.samples.labelled.scoring import Annotations, Scorer
from edgehaul_core.errors import InvalidInputError, NotFoundError, UsageError
from edgehaul_core.files import sha256_of
from edgehaul_core.vision.recipe import CLASSIFY, DETECT, MAX_FILE_BYTES, Recipe

_PICKED, _CHECKING_EVERY = 40, 5
"""Of this many pictures, every fifth is for the check, and the others calibrate."""


class LabelledData:
    """Threads may share it. Whatever needs the data first reads it, and raises UsageError or NotFoundError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._annotations: Annotations | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, data: StrPath) -> LabelledData:
        return data if isinstance(data, LabelledData) else cls(Path(data))

    def __fspath__(self) -> str:
        """It can stand for its path, so that a command can share it between calls of the API."""
        return str(self.path)

    @property
    def files(self) -> list[str]:
        return self._read().files

    @property
    def top(self) -> int:
        """How many predictions to ask for."""
        return self._read().top

    def scorer(self, recipe: Recipe | None) -> Scorer:
        """Raises UsageError if the data does not suit a release with this recipe."""
        self._require_present()
        if recipe is None or (predictions := recipe.predictions) is None:
            raise UsageError("the release has no task, so it has no accuracy", hint="Give it --task and --labels.")
        if predictions.task != (CLASSIFY if self.path.is_dir() else DETECT):
            wanted = "a COCO JSON file" if self.path.is_dir() else "a folder with one subfolder for each label"
            raise UsageError(f"the release's task is {predictions.task}, so --data must be {wanted}")
        return self._read().scorer(predictions)

    def contents(self) -> Iterator[bytes]:
        """This may run in gRPC's thread, which cannot raise. What it cannot read is empty, and so no picture."""
        for file in map(Path, self.files):
            try:
                yield file.read_bytes() if file.stat().st_size <= MAX_FILE_BYTES else b""
            except OSError:
                yield b""

    def digest(self) -> str:
        """Of the pictures and their labels, wherever the data lies."""
        in_folders = self.path.is_dir()
        whole = hashlib.sha256(b"" if in_folders else sha256_of(self.path).encode())
        for file, content in zip(self.files, self.contents(), strict=True):
            label = Path(file).relative_to(self.path).parts[0] if in_folders else ""
            whole.update(os.fsencode(label) + hashlib.sha256(content).digest())
        return whole.hexdigest()

    def samples(self) -> tuple[list[Path], list[Path]]:
        """Pictures from all over the data that can be decoded: a few for the check, and others to calibrate on."""
        files = self.files
        spread = dict.fromkeys(Path(files[step * len(files) // _PICKED]) for step in range(_PICKED))
        if not (picked := list(filter(_decodes, spread))):
            raise InvalidInputError(f"no picture of {self.path} that was tried can be read, such as {files[0]}")
        checking = picked[::_CHECKING_EVERY]
        return checking, [file for file in picked if file not in checking] or checking

    def _require_present(self) -> None:
        if not self.path.exists():
            raise NotFoundError(f"there is no folder or file {self.path}")

    def _read(self) -> Annotations:
        with self._lock:
            if self._annotations is None:
                self._require_present()
                self._annotations = _annotations_in(self.path)
            return self._annotations


def _annotations_in(path: Path) -> Annotations:
    if path.is_dir():
        found: Annotations = ClassFolders(path)
    else:
        from edgehaul.samples.labelled.coco import CocoData

        found = CocoData(path)
    if missing := [file for file in found.files if not Path(file).is_file()]:
        raise NotFoundError(f"{len(missing)} of the {len(found.files)} pictures are missing, such as {missing[0]}")
    return found


def _decodes(path: Path) -> bool:
    from edgehaul_core.vision.decode import decode

    with suppress(InvalidInputError, OSError), path.open("rb") as file:
        decode(file, lambda _: 1 / 8, lambda _: None)
        return True
    return False
