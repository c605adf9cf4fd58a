"""A toolchain's place under `EDGEHAUL_HOME`: installing it, running its programs, and removing it."""

from __future__ import annotations

import fcntl
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.state.home import Home
from edgehaul.toolchains import builder
from edgehaul.toolchains.process import ToolProcess, running
from edgehaul.toolchains.specs import ToolchainSpec
from edgehaul_core.errors import BusyError, ConfigError, StorageError

_FOLDER = "toolchains"
_REVISION_FILE = "edgehaul-revision"
_POLL_S = 0.1
_log = logging.getLogger("edgehaul.toolchains")


@dataclass(frozen=True)
class ToolchainStatus:
    """`path` and `size_bytes` describe what is on the disk, which may be outdated and so not count as `installed`."""

    name: str
    purpose: str
    licence: str
    on_request: bool
    installed: bool
    requirements: tuple[str, ...]
    path: str | None
    size_bytes: int | None


class ToolchainEnvironment:
    """The environment appears and disappears by a rename, so it is whole or absent.

    Running programs share a lock, which installing and removing need to themselves.
    """

    def __init__(self, spec: ToolchainSpec, home: Home) -> None:
        self.spec, self._home = spec, home
        self._path = home.root / _FOLDER / spec.name
        self._work = self._path.with_suffix(".work")

    def is_installed(self) -> bool:
        """False also if the requirements have changed, or if the Python that it links to is gone."""
        with suppress(OSError):
            is_current = (self._path / _REVISION_FILE).read_bytes() == self.spec.revision.encode()
            return is_current and (self._path / "bin/python").exists()
        return False

    def status(self) -> ToolchainStatus:
        spec, exists = self.spec, self._path.is_dir()
        place = (str(self._path), _size_bytes(self._path)) if exists else (None, None)
        return ToolchainStatus(
            spec.name, spec.purpose, spec.licence, spec.on_request, self.is_installed(), spec.requirements, *place
        )

    def install(self, on_progress: OnProgress) -> None:
        """Do nothing if it is installed, or once another process has installed it."""
        if self.is_installed():
            return
        with self._locked(fcntl.LOCK_EX, on_progress, unless=self.is_installed) as lock:
            if lock is not None and not self.is_installed():
                with self._work_folder():
                    built = builder.EnvironmentBuilder(self.spec, self._work, lock, on_progress).build()
                    (built / _REVISION_FILE).write_text(self.spec.revision)
                    self._discard()
                    built.rename(self._path)

    def remove(self, on_progress: OnProgress) -> None:
        with self._locked(fcntl.LOCK_EX, on_progress), self._work_folder():
            self._discard()

    @contextmanager
    def run(self, program: str, *arguments: str | Path, folder: Path) -> Iterator[ToolProcess]:
        """Start one of the toolchain's programs in the scratch `folder`. An open toolchain is installed if need be."""
        while True:
            if self.spec.on_request and not self.is_installed():
                raise ConfigError(
                    f"the {self.spec.name} toolchain is not installed, and comes under its own licence: "
                    f"{self.spec.licence}",
                    hint=f"If you accept that licence, run `deploy toolchain install {self.spec.name}`.",
                )
            self.install(_log_progress)
            with self._locked(fcntl.LOCK_SH, _log_progress) as lock:
                # Another process may have removed it in between.
                if lock is not None and self.is_installed():
                    command = [self._path / "bin" / program, *arguments]
                    with running(command, folder, builder.run_variables(self.spec, folder), lock) as process:
                        yield process
                    return

    def _discard(self) -> None:
        with suppress(FileNotFoundError):
            self._path.rename(self._work / "discarded")

    @contextmanager
    def _work_folder(self) -> Iterator[None]:
        """Clears what a killed process left there."""
        shutil.rmtree(self._work, ignore_errors=True)
        try:
            self._work.mkdir()
            yield
        except OSError as error:
            raise self._unwritable(error) from error
        finally:
            shutil.rmtree(self._work, ignore_errors=True)

    @contextmanager
    def _locked(
        self, mode: int, on_progress: OnProgress, unless: Callable[[], bool] = lambda: False
    ) -> Iterator[int | None]:
        """Wait for the lock and yield its descriptor, or yield None as soon as `unless` holds."""
        try:
            lock = os.open(self._home.folder(_FOLDER) / f"{self.spec.name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise self._unwritable(error) from error
        try:
            if not (held := _acquire(lock, mode)):
                on_progress(Progress(f"waiting for another process that uses the {self.spec.name} toolchain"))
            deadline_s = time.monotonic() + builder.TIMEOUT_S
            while not (held or unless()):
                if time.monotonic() > deadline_s:
                    raise BusyError(
                        f"another process has held the {self.spec.name} toolchain for {builder.TIMEOUT_S} s",
                        hint="End that process, and try again.",
                    )
                time.sleep(_POLL_S)
                held = _acquire(lock, mode)
            yield lock if held else None
        finally:
            os.close(lock)

    def _unwritable(self, error: OSError) -> StorageError:
        return StorageError(
            f"{self._path.parent} cannot be written: {error.strerror}",
            hint="Set EDGEHAUL_HOME to a writable folder with room for the toolchain.",
        )


def _acquire(lock: int, mode: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
        return True
    return False


def _size_bytes(folder: Path) -> int:
    total_bytes = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total_bytes += Path(parent, name).lstat().st_size
    return total_bytes


def _log_progress(progress: Progress) -> None:
    """Any function that takes a model file may cause a first use, and most have no `on_progress`."""
    _log.info("%s", ": ".join(filter(None, (progress.step, progress.detail))))
