"""The service of `protos/builder.proto`."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from grpc import ServicerContext

from edgehaul_agent.installing.search_path import without_own_libraries
from edgehaul_agent.store.blobs import Blobs
from edgehaul_core.ascend.atc import WHERE_TO_GET, run_atc
from edgehaul_core.ascend.atc_options import INPUT_FILES, AtcOptions
from edgehaul_core.ascend.toolkit import find_toolkit
from edgehaul_core.errors import BackendError, BusyError, UsageError
from edgehaul_core.files import read_chunks, sha256_of
from edgehaul_core.manifest import File
from edgehaul_core.wire import builder_pb2 as pb
from edgehaul_core.wire.convert import from_message

log = logging.getLogger(__name__)

# By default atc starts enough compilers to exhaust a board's memory, while the board is serving.
_FRUGAL = {"TE_PARALLEL_COMPILER": "1", "MAX_COMPILE_CORE_NUMBER": "1"}


class Builder:
    """One for all the ports, so that only one atc runs."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._building = threading.Lock()

    def GetToolkit(self, request: pb.ToolkitRequest, context: ServicerContext) -> pb.ToolkitInfo:
        toolkit = find_toolkit()
        return pb.ToolkitInfo(version=toolkit.version, has_atc=bool(toolkit.atc)) if toolkit else pb.ToolkitInfo()

    def Build(self, request: pb.BuildRequest, context: ServicerContext) -> Iterator[pb.BuildResponse]:
        files = [from_message(File, file) for file in request.files]
        with self._built(files, from_message(AtcOptions, request.options), context.is_active) as model:
            for chunk in read_chunks(model):
                yield pb.BuildResponse(chunk=chunk)
            yield pb.BuildResponse(digest=sha256_of(model))

    @contextmanager
    def _built(self, files: Sequence[File], options: AtcOptions, wanted: Callable[[], bool]) -> Iterator[Path]:
        if len({file.path for file in files} & set(INPUT_FILES)) < len(files):
            raise UsageError(f"a build takes only {', '.join(INPUT_FILES)}, once each")
        toolkit = find_toolkit()
        if toolkit is None or toolkit.atc is None:
            raise BackendError("the device has no atc", hint=WHERE_TO_GET)
        with self._blobs.holding(files):
            self._blobs.require(files)
            with self._blobs.checked_out(files) as folder:
                if not self._building.acquire(blocking=False):
                    raise BusyError("the device is building another model", hint="Try again when that has finished.")
                try:
                    log.info("running atc %s", " ".join(options.arguments()))
                    model = run_atc(
                        toolkit.atc,
                        without_own_libraries({**_FRUGAL, **toolkit.environment()}),
                        options,
                        folder,
                        wanted,
                    )
                finally:
                    self._building.release()
                yield model
