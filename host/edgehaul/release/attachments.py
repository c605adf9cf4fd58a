"""The files of `--attach`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from edgehaul.common.paths import StrPath
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.files import format_size
from edgehaul_core.manifest import ATTACHMENTS, MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, File


def attached_files(given: Sequence[StrPath] | StrPath) -> dict[File, Path]:
    """Each under its own name, sorted, so that the order of the flags does not change a release."""
    paths = [Path(each) for each in given] if isinstance(given, list | tuple) else [Path(str(given))]
    if len(paths) > MAX_ATTACHMENTS:
        raise UsageError(f"a release takes at most {MAX_ATTACHMENTS} attachments, not {len(paths)}")
    files: dict[File, Path] = {}
    for path in sorted(paths, key=lambda path: path.name):
        if path.is_dir():
            raise UsageError(f"{path} is a folder", hint="Give --attach once for each file.")
        if not path.is_file():
            raise NotFoundError(f"there is no file {path} to attach")
        if (size_bytes := path.stat().st_size) > MAX_ATTACHMENT_BYTES:
            limit = format_size(MAX_ATTACHMENT_BYTES)
            raise UsageError(f"{path} has {format_size(size_bytes)}, and an attachment may have {limit}")
        file = File.of(path, ATTACHMENTS + path.name)
        if file not in files and any(other.path == file.path for other in files):
            raise UsageError(f"two attachments are named {path.name}", hint="Rename one.")
        files[file] = path
    return files
