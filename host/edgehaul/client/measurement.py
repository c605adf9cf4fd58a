"""The host's side of the measurement service."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import grpc

from edgehaul_core.errors import DamagedFileError, UnreachableError
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import MAX_TIMEOUT_S, File
from edgehaul_core.measurement import (
    TIMING_EVENTS,
    LayerTrace,
    LeaseState,
    MeasuredModel,
    SampleResult,
    TimingEvent,
    TimingPlan,
)
from edgehaul_core.wire import agent_pb2
from edgehaul_core.wire import lab_pb2 as pb
from edgehaul_core.wire.convert import from_message, to_message
from edgehaul_core.wire.services import MEASUREMENT

# Covers the longest wait for the lease plus the longest measurement. Keep-alive pings detect a dead peer.
_TIMEOUT_S = 3 * MAX_TIMEOUT_S


class MeasurementClient:
    """`translated` is a context that converts gRPC errors to Edgehaul's."""

    def __init__(self, channel: grpc.Channel, translated: Callable[[], AbstractContextManager[None]]) -> None:
        self._calls = MEASUREMENT.calls(channel)
        self._translated = translated

    @contextmanager
    def held(self, holder: str, purpose: str, on_wait: Callable[[LeaseState], None]) -> Iterator[MeasurementLease]:
        """Wait for the device's lease, and keep it for the block."""
        with closing(self.stream("Lease", pb.LeaseRequest(holder=holder, purpose=purpose))) as states:
            for message in states:
                state = from_message(LeaseState, message)
                if state.token:
                    yield MeasurementLease(self, state.token)
                    return
                on_wait(state)
        raise UnreachableError("the agent stopped before the device was free")

    def fetch(self, file: File, output: Path) -> None:
        """Copy a file of one of the device's releases."""
        request = pb.FetchRequest(file=to_message(agent_pb2.File, file))
        with output.open("wb") as copy, closing(self.stream("Fetch", request)) as pieces:
            copy.writelines(piece.content for piece in pieces)
        if sha256_of(output) != file.digest:
            raise DamagedFileError(f"{file.path} did not arrive intact", hint="Try again.")

    def predict(
        self, subject: MeasuredModel, pictures: Iterable[bytes], top: int
    ) -> Generator[list[dict[str, Any]] | str, None, None]:
        """Yield each picture's predictions, or why it has none. Pictures are read only as fast as they are sent."""
        first = pb.PredictRequest(subject=to_message(pb.Subject, subject), top=top)
        requests = chain([first], (pb.PredictRequest(picture=picture) for picture in pictures))
        with closing(self.stream("Predict", requests)) as responses:
            yield from (json.loads(each.predictions) if each.predictions else each.failure for each in responses)

    def stream(self, method: str, request: Any) -> Generator[Any, None, None]:
        """Yield the responses of a streaming call. Closing the generator cancels the call."""
        with self._translated():
            call = self._calls[method](request, timeout=_TIMEOUT_S)
            try:
                yield from iter(call.__next__, None)
            finally:
                call.cancel()


@dataclass(frozen=True)
class MeasurementLease:
    """A leased device. While a model is measured, its files must be staged or belong to a release."""

    client: MeasurementClient
    token: str

    def time(self, subjects: Sequence[MeasuredModel], plan: TimingPlan) -> Generator[TimingEvent, None, None]:
        """Yield a Loading for each model, then batches and sensor samples as they come, then an InterferenceReport."""
        request = pb.TimeRequest(
            token=self.token,
            subjects=[to_message(pb.Subject, subject) for subject in subjects],
            plan=to_message(pb.TimingPlan, plan),
        )
        with closing(self.client.stream("Time", request)) as events:
            for event in events:
                if (name := event.WhichOneof("event")) in TIMING_EVENTS:
                    yield from_message(TIMING_EVENTS[name], getattr(event, name))

    def evaluate(self, subject: MeasuredModel) -> list[SampleResult]:
        """One result for each sample of the manifest's check."""
        request = pb.EvaluateRequest(token=self.token, subject=to_message(pb.Subject, subject))
        return [from_message(SampleResult, result) for result in self.client.stream("Evaluate", request)]

    def trace(self, subject: MeasuredModel) -> LayerTrace:
        request = pb.TraceRequest(token=self.token, subject=to_message(pb.Subject, subject))
        (answer,) = self.client.stream("Trace", request)
        return from_message(LayerTrace, answer)

    def profiler_files(self, subject: MeasuredModel) -> Generator[tuple[str, bytes], None, None]:
        """Yield the vendor profiler's files piece by piece, each piece with the path that the device reports."""
        request = pb.TraceRequest(token=self.token, subject=to_message(pb.Subject, subject))
        with closing(self.client.stream("VendorProfile", request)) as pieces:
            yield from ((piece.path, piece.content) for piece in pieces)
