"""The host's side of the Builder service."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import grpc

from edgehaul_core.ascend.atc_options import AtcOptions
from edgehaul_core.errors import DamagedFileError
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import MAX_TIMEOUT_S, File
from edgehaul_core.wire import agent_pb2
from edgehaul_core.wire import builder_pb2 as pb
from edgehaul_core.wire.convert import from_message, to_message
from edgehaul_core.wire.services import BUILDER

_QUERY_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class ToolkitInfo:
    version: str | None = None
    has_atc: bool = False


class BuilderClient:
    """`translated` is a context that converts gRPC errors to Edgehaul's."""

    def __init__(self, channel: grpc.Channel, translated: Callable[[], AbstractContextManager[None]]) -> None:
        self._calls = BUILDER.calls(channel)
        self._translated = translated

    def toolkit(self) -> ToolkitInfo:
        with self._translated():
            answer = self._calls["GetToolkit"](pb.ToolkitRequest(), timeout=_QUERY_TIMEOUT_S)
        return from_message(ToolkitInfo, answer)

    def build(self, files: Iterable[File], options: AtcOptions, output: Path) -> None:
        """Run the device's atc on the staged `files`, and write the resulting model to `output`."""
        request = pb.BuildRequest(
            files=[to_message(agent_pb2.File, file) for file in files], options=to_message(pb.AtcOptions, options)
        )
        digest = ""
        with self._translated(), output.open("wb") as file:
            call = self._calls["Build"](request, timeout=options.timeout_s + MAX_TIMEOUT_S)
            try:
                for answer in call:
                    file.write(answer.chunk)
                    digest = answer.digest
            finally:
                call.cancel()
        if sha256_of(output) != digest:
            raise DamagedFileError("the model that the device built did not arrive intact", hint="Try again.")
