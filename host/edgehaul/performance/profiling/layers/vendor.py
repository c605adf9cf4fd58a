"""Downloads the files of a vendor's profiler."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from edgehaul.client.measurement import MeasurementLease
from edgehaul_core.errors import BackendError, StorageError
from edgehaul_core.measurement import MAX_PROFILER_BYTES, MAX_PROFILER_FILES, MeasuredModel


def vendor_profile(lease: MeasurementLease, subject: MeasuredModel, folder: Path) -> tuple[Path, ...]:
    """Run `subject` under the vendor's profiler, and write its files below `folder` without overwriting any.

    Raises UnsupportedModelError for a back end that has no such profiler. After a failure, no file is left.
    """
    written: list[Path] = []
    current, size_bytes = None, 0
    try:
        with closing(lease.profiler_files(subject)) as pieces:
            for name, content in pieces:
                size_bytes += len(content)
                if size_bytes > MAX_PROFILER_BYTES or (name != current and len(written) == MAX_PROFILER_FILES):
                    raise BackendError(f"the profile exceeds {MAX_PROFILER_FILES} files or {MAX_PROFILER_BYTES} bytes")
                if name != current:
                    written.append(_created(folder, current := name))
                with written[-1].open("ab") as file:
                    file.write(content)
    except BaseException as error:
        for path in written:
            path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise StorageError(f"the profile cannot be written: {error}", hint="Name an empty folder.") from error
        raise
    return tuple(written)


def _created(folder: Path, name: str) -> Path:
    path = folder / name
    if not name.isprintable() or folder.resolve() not in path.resolve().parents:
        raise BackendError(f"the device sent a file named {name!r:.200}, which is not inside the profile's folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(exist_ok=False)
    return path
