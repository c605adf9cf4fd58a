"""Running the device's own atc on staged files."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgehaul_agent.install.search_path import without_own_libraries
from edgehaul_agent.store.blobs import Blobs
from edgehaul_core.ascend.atc import WHERE_TO_GET, run_atc
from edgehaul_core.ascend.atc_options import INPUT_FILES, AtcOptions
from edgehaul_core.ascend.toolkit import find_toolkit
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import BackendError, BusyError, UsageError
from edgehaul_core.manifest import File

log = logging.getLogger(__name__)

# By default atc starts enough compilers to exhaust a board's memory, while the board is serving.
_FRUGAL = {"TE_PARALLEL_COMPILER": "1", "MAX_COMPILE_CORE_NUMBER": "1"}


class Builds:
    """Runs one build at a time."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._building = threading.Lock()

    @contextmanager
    def built(self, files: Sequence[File], options: AtcOptions, keep_going: KeepGoing) -> Iterator[Path]:
        """Yield the `.om` file, which is deleted when the block ends."""
        if len({file.path for file in files} & set(INPUT_FILES)) < len(files):
            raise UsageError(f"a build takes only {', '.join(INPUT_FILES)}, once each")
        toolkit = find_toolkit()
        if toolkit is None or toolkit.atc is None:
            raise BackendError("the device has no atc", hint=WHERE_TO_GET)
        environment = without_own_libraries({**_FRUGAL, **toolkit.environment()})
        with self._blobs.holding(files):
            self._blobs.require(files)
            with self._blobs.checked_out(files) as folder:
                if not self._building.acquire(blocking=False):
                    raise BusyError("the device is building another model", hint="Try again when that has finished.")
                try:
                    log.info("running atc %s", " ".join(options.arguments()))
                    model = run_atc(toolkit.atc, environment, options, folder, keep_going)
                finally:
                    self._building.release()
                yield model
