"""The service of `protos/builder.proto`."""

from __future__ import annotations

from collections.abc import Iterator

from grpc import ServicerContext

from edgehaul_agent.measurement.atc_build import Builds
from edgehaul_agent.store.blobs import Blobs
from edgehaul_core.ascend.atc_options import AtcOptions
from edgehaul_core.ascend.toolkit import find_toolkit
from edgehaul_core.files import read_chunks, sha256_of
from edgehaul_core.manifest import File
from edgehaul_core.wire import builder_pb2 as pb
from edgehaul_core.wire.convert import from_message


class Builder:
    """All listeners share one instance, so that only one atc runs at a time."""

    def __init__(self, blobs: Blobs) -> None:
        self._builds = Builds(blobs)

    def GetToolkit(self, request: pb.ToolkitRequest, context: ServicerContext) -> pb.ToolkitInfo:
        toolkit = find_toolkit()
        return pb.ToolkitInfo(version=toolkit.version, has_atc=bool(toolkit.atc)) if toolkit else pb.ToolkitInfo()

    def Build(self, request: pb.BuildRequest, context: ServicerContext) -> Iterator[pb.BuildResponse]:
        files = [from_message(File, file) for file in request.files]
        with self._builds.built(files, from_message(AtcOptions, request.options), context.is_active) as model:
            for chunk in read_chunks(model):
                yield pb.BuildResponse(chunk=chunk)
            yield pb.BuildResponse(digest=sha256_of(model))
