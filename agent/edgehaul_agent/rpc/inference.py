"""The Open Inference Protocol, as defined in `protos/inference.proto`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Optional

from google.protobuf.message import DecodeError
from grpc import ServicerContext

from edgehaul_agent.rpc.shared_regions import RegionSpan, SharedRegions, read_all, write_all
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.serving.supervisor import Supervisor
from edgehaul_core import __version__
from edgehaul_core.errors import AccessDeniedError, EdgehaulError
from edgehaul_core.inference import InferRequest
from edgehaul_core.messages import LOADING, SERVING, Release
from edgehaul_core.tensor_bytes import raw_view
from edgehaul_core.tensors import TensorSpec, element_dtype
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire import raw_fields
from edgehaul_core.wire.infer_messages import SharedPlace, decode_tensors, encode_response, split_request
from edgehaul_core.wire.inference import config_type_of, datatype_of, dims_of
from edgehaul_core.wire.services import FORWARDED, NOT_LIVE

_EXTENSIONS = ("model_configuration", "statistics", "model_repository", "classification", "binary_tensor_data")
_STREAMED_RESPONSE = pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER
_INDEX_STATES = {SERVING: "READY", LOADING: "LOADING"}


class Inference:
    """Only the Unix socket has `regions`, because a client names files that the agent then reads and writes."""

    def __init__(self, router: ModelRouter, regions: Optional[SharedRegions] = None) -> None:
        self._router, self._regions = router, regions

    def ServerLive(self, request: pb.ServerLiveRequest, context: ServicerContext) -> pb.ServerLiveResponse:
        return pb.ServerLiveResponse(live=True)

    def ServerReady(self, request: pb.ServerReadyRequest, context: ServicerContext) -> pb.ServerReadyResponse:
        return pb.ServerReadyResponse(ready=self._router.is_ready())

    def ModelReady(self, request: pb.ModelReadyRequest, context: ServicerContext) -> pb.ModelReadyResponse:
        return pb.ModelReadyResponse(ready=self._router.is_serving(request.name, request.version))

    def ServerMetadata(self, request: pb.ServerMetadataRequest, context: ServicerContext) -> pb.ServerMetadataResponse:
        extensions = (*_EXTENSIONS, "system_shared_memory") if self._may_share(context) else _EXTENSIONS
        return pb.ServerMetadataResponse(name="edgehaul", version=__version__, extensions=extensions)

    def ModelMetadata(self, request: pb.ModelMetadataRequest, context: ServicerContext) -> pb.ModelMetadataResponse:
        release = self._router.require(request.name, request.version).release
        described = release.description
        return pb.ModelMetadataResponse(
            name=request.name,
            versions=[str(release.version)],
            platform=_platform(release),
            inputs=map(_metadata, described.inputs),
            outputs=map(_metadata, described.outputs),
            properties={"simulated": "true", "note": described.note} if described.simulated else {},
        )

    def ModelConfig(self, request: pb.ModelConfigRequest, context: ServicerContext) -> pb.ModelConfigResponse:
        release = self._router.require(request.name, request.version).release
        config = pb.ModelConfig(name=request.name, platform=_platform(release), backend=release.manifest.backend)
        for entries, specs in (
            (config.input, release.description.inputs),
            (config.output, release.description.outputs),
        ):
            for spec in specs:
                entries.add(name=spec.name, data_type=config_type_of(element_dtype(spec)), dims=dims_of(spec))
        return pb.ModelConfigResponse(config=config)

    def ModelInfer(self, message: bytes, context: ServicerContext) -> bytes:
        head, raw = split_request(message)
        sources, targets = self._spans(head.shared_inputs, context), self._spans(head.shared_outputs, context)
        inputs = decode_tensors(head.inputs, raw, read_all(sources) if sources else {})
        live = NOT_LIVE not in context.invocation_metadata()
        result = self._router.infer(
            InferRequest(head.model, head.version, inputs, head.outputs, live), context.is_active
        )
        outputs = {name: raw_view(array) for name, array in result.outputs.items()}
        return encode_response(head, result, write_all(targets, outputs) if targets else [*outputs.values()])

    def ModelStreamInfer(self, messages: Iterator[bytes], context: ServicerContext) -> Iterator[bytes]:
        for message in messages:
            try:
                yield raw_fields.append(b"", _STREAMED_RESPONSE, [self.ModelInfer(message, context)])
            except EdgehaulError as error:
                failed = pb.ModelStreamInferResponse(error_message=str(error))
                with suppress(DecodeError):
                    request = pb.ModelInferRequest.FromString(message)
                    failed.infer_response.model_name, failed.infer_response.id = request.model_name, request.id
                yield failed.SerializeToString()

    def ModelStatistics(
        self, request: pb.ModelStatisticsRequest, context: ServicerContext
    ) -> pb.ModelStatisticsResponse:
        chosen = [self._router.require(request.name, request.version)] if request.name else self._router.all()
        return pb.ModelStatisticsResponse(model_stats=map(_statistics, chosen))

    def RepositoryIndex(
        self, request: pb.RepositoryIndexRequest, context: ServicerContext
    ) -> pb.RepositoryIndexResponse:
        return pb.RepositoryIndexResponse(
            models=[
                pb.ModelIndex(
                    name=model.name,
                    version=str(model.version),
                    state=_INDEX_STATES.get(model.state, "UNAVAILABLE"),
                    reason="" if model.state == SERVING else model.last_failure or model.state,
                )
                for model in self._router.statuses()
                if model.state == SERVING or not request.ready
            ]
        )

    def SystemSharedMemoryStatus(
        self, request: pb.SystemSharedMemoryStatusRequest, context: ServicerContext
    ) -> pb.SystemSharedMemoryStatusResponse:
        regions = {
            each.name: pb.RegionStatus(name=each.name, key=each.key, offset=each.offset, byte_size=each.size_bytes)
            for each in self._regions_for(context).named(request.name)
        }
        return pb.SystemSharedMemoryStatusResponse(regions=regions)

    def SystemSharedMemoryRegister(
        self, request: pb.SystemSharedMemoryRegisterRequest, context: ServicerContext
    ) -> pb.SystemSharedMemoryRegisterResponse:
        self._regions_for(context).register(request)
        return pb.SystemSharedMemoryRegisterResponse()

    def SystemSharedMemoryUnregister(
        self, request: pb.SystemSharedMemoryUnregisterRequest, context: ServicerContext
    ) -> pb.SystemSharedMemoryUnregisterResponse:
        # Triton's clients unregister everything as they start, also when they use no shared memory.
        if request.name or self._may_share(context):
            self._regions_for(context).unregister(request.name)
        return pb.SystemSharedMemoryUnregisterResponse()

    def _may_share(self, context: ServicerContext) -> bool:
        return self._regions is not None and FORWARDED not in context.invocation_metadata()

    def _regions_for(self, context: ServicerContext) -> SharedRegions:
        if self._regions is None or not self._may_share(context):
            raise AccessDeniedError(
                "shared memory is offered only on the agent's Unix socket", hint="Send the tensors in the request."
            )
        return self._regions

    def _spans(self, places: Mapping[str, SharedPlace], context: ServicerContext) -> dict[str, RegionSpan]:
        return self._regions_for(context).spans_of(places) if places else {}


def _platform(release: Release) -> str:
    return f"{release.manifest.backend}_{release.description.format}"


def _metadata(spec: TensorSpec) -> pb.TensorMetadata:
    return pb.TensorMetadata(name=spec.name, datatype=datatype_of(element_dtype(spec)), shape=dims_of(spec))


def _statistics(supervisor: Supervisor) -> pb.ModelStatistics:
    totals = supervisor.statistics.totals

    def per_success(ns: int) -> pb.StatisticDuration:
        return pb.StatisticDuration(count=totals.successes, ns=ns)

    return pb.ModelStatistics(
        name=supervisor.release.manifest.name,
        version=str(supervisor.release.version),
        last_inference=int(totals.last_unix_s * 1000),
        inference_count=totals.successes,
        execution_count=totals.executions,
        inference_stats=pb.InferStatistics(
            success=per_success(totals.success_ns),
            fail=pb.StatisticDuration(count=totals.failures, ns=totals.failure_ns),
            queue=per_success(totals.queue_ns),
            compute_infer=per_success(totals.compute_ns),
            # These are not timed separately, but perf_analyzer aborts unless the three counts agree.
            compute_input=per_success(0),
            compute_output=per_success(0),
        ),
    )
