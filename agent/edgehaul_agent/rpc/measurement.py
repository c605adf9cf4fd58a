"""The measurement service, which `protos/lab.proto` defines as `Lab`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing

from grpc import ServicerContext

from edgehaul_agent.components import AgentComponents
from edgehaul_agent.measurement.lease import Lease
from edgehaul_agent.measurement.predicting import predict_each
from edgehaul_agent.measurement.subjects import evaluate
from edgehaul_agent.measurement.timing import time_subjects
from edgehaul_agent.measurement.tracing import profiler_files, trace_layers
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.manifest import File
from edgehaul_core.measurement import TIMING_EVENTS, MeasuredModel, TimingPlan
from edgehaul_core.wire import lab_pb2 as pb
from edgehaul_core.wire.convert import from_message, to_fields, to_message

_FIELDS = {kind: name for name, kind in TIMING_EVENTS.items()}


class MeasurementService:
    """All listeners share one instance, and so one lease."""

    def __init__(self, parts: AgentComponents) -> None:
        self._parts = parts
        self._lease = Lease()

    def Lease(self, request: pb.LeaseRequest, context: ServicerContext) -> Iterator[pb.LeaseState]:
        with closing(self._lease.hold(request.holder, request.purpose, context.is_active)) as states:
            yield from (to_message(pb.LeaseState, state) for state in states)

    def Time(self, request: pb.TimeRequest, context: ServicerContext) -> Iterator[pb.TimingEvent]:
        subjects = [from_message(MeasuredModel, subject) for subject in request.subjects]
        plan = from_message(TimingPlan, request.plan)
        with (
            self._working(request.token, context) as keep_going,
            closing(time_subjects(self._parts, subjects, plan, keep_going)) as events,
        ):
            for event in events:
                yield pb.TimingEvent(**{_FIELDS[type(event)]: to_fields(event)})

    def Evaluate(self, request: pb.EvaluateRequest, context: ServicerContext) -> Iterator[pb.SampleResult]:
        subject = from_message(MeasuredModel, request.subject)
        with (
            self._working(request.token, context) as keep_going,
            closing(evaluate(self._parts.launcher, subject, keep_going)) as results,
        ):
            yield from (to_message(pb.SampleResult, result) for result in results)

    def Predict(self, requests: Iterator[pb.PredictRequest], context: ServicerContext) -> Iterator[pb.PredictResponse]:
        first, pictures = next(requests, pb.PredictRequest()), (request.picture for request in requests)
        subject = from_message(MeasuredModel, first.subject)
        with (
            self._parts.manager.aside(context.is_active) as keep_going,
            closing(predict_each(self._parts.launcher, subject, pictures, first.top, keep_going)) as results,
        ):
            for result in results:
                failed = isinstance(result, str)
                yield (
                    pb.PredictResponse(failure=str(result))
                    if failed
                    else pb.PredictResponse(predictions=json.dumps(result))
                )

    def Trace(self, request: pb.TraceRequest, context: ServicerContext) -> Iterator[pb.LayerTrace]:
        with self._working(request.token, context) as keep_going:
            trace = trace_layers(self._parts.launcher, from_message(MeasuredModel, request.subject), keep_going)
        yield to_message(pb.LayerTrace, trace)

    def VendorProfile(self, request: pb.TraceRequest, context: ServicerContext) -> Iterator[pb.Piece]:
        with (
            self._working(request.token, context) as keep_going,
            closing(
                profiler_files(self._parts.launcher, from_message(MeasuredModel, request.subject), keep_going)
            ) as pieces,
        ):
            yield from (pb.Piece(path=path, content=content) for path, content in pieces)

    def Fetch(self, request: pb.FetchRequest, context: ServicerContext) -> Iterator[pb.Piece]:
        with closing(self._parts.blobs.read(from_message(File, request.file))) as chunks:
            yield from (pb.Piece(content=chunk) for chunk in chunks)

    def _working(self, token: str, context: ServicerContext) -> AbstractContextManager[KeepGoing]:
        return self._parts.manager.aside(self._lease.under(token, context.is_active))
