"""The Open Inference Protocol, as defined in `protos/inference.proto`."""

from __future__ import annotations

from collections.abc import Iterator

from grpc import ServicerContext

from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.serving.supervisor import Supervisor
from edgehaul_core import __version__
from edgehaul_core.errors import EdgehaulError, InvalidInputError
from edgehaul_core.messages import LOADING, SERVING, Release
from edgehaul_core.tensors import Tensors, TensorSpec
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.inference import config_type_of, datatype_of, decode_tensors, dims_of, encode_tensors

_EXTENSIONS = ("model_configuration", "statistics", "model_repository")
_INDEX_STATES = {SERVING: "READY", LOADING: "LOADING"}


class Inference:
    def __init__(self, router: ModelRouter) -> None:
        self._router = router

    def ServerLive(self, request: pb.ServerLiveRequest, context: ServicerContext) -> pb.ServerLiveResponse:
        return pb.ServerLiveResponse(live=True)

    def ServerReady(self, request: pb.ServerReadyRequest, context: ServicerContext) -> pb.ServerReadyResponse:
        return pb.ServerReadyResponse(ready=self._router.is_ready())

    def ModelReady(self, request: pb.ModelReadyRequest, context: ServicerContext) -> pb.ModelReadyResponse:
        return pb.ModelReadyResponse(ready=self._router.is_serving(request.name, request.version))

    def ServerMetadata(self, request: pb.ServerMetadataRequest, context: ServicerContext) -> pb.ServerMetadataResponse:
        return pb.ServerMetadataResponse(name="edgehaul", version=__version__, extensions=_EXTENSIONS)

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
                entries.add(name=spec.name, data_type=config_type_of(spec.dtype), dims=dims_of(spec))
        return pb.ModelConfigResponse(config=config)

    def ModelInfer(self, request: pb.ModelInferRequest, context: ServicerContext) -> pb.ModelInferResponse:
        # Each reading of a bytes field copies it.
        name, raw = request.model_name, request.raw_input_contents[:]
        inputs = decode_tensors(request.inputs[:], raw)
        release, outputs = self._router.infer(name, request.model_version, inputs, context.is_active)
        response = pb.ModelInferResponse(model_name=name, model_version=str(release.version), id=request.id)
        if release.description.simulated:
            response.parameters["simulated"].bool_param = True
            response.parameters["note"].string_param = release.description.note
        wanted = _requested(request, outputs) if request.outputs else outputs
        encode_tensors(wanted, response.outputs, response.raw_output_contents)
        return response

    def ModelStreamInfer(
        self, requests: Iterator[pb.ModelInferRequest], context: ServicerContext
    ) -> Iterator[pb.ModelStreamInferResponse]:
        for request in requests:
            try:
                yield pb.ModelStreamInferResponse(infer_response=self.ModelInfer(request, context))
            except EdgehaulError as error:
                failed = pb.ModelInferResponse(model_name=request.model_name, id=request.id)
                yield pb.ModelStreamInferResponse(error_message=str(error), infer_response=failed)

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


def _platform(release: Release) -> str:
    return f"{release.manifest.backend}_{release.description.format}"


def _metadata(spec: TensorSpec) -> pb.TensorMetadata:
    return pb.TensorMetadata(name=spec.name, datatype=datatype_of(spec.dtype), shape=dims_of(spec))


def _requested(request: pb.ModelInferRequest, outputs: Tensors) -> Tensors:
    for output in request.outputs:
        if output.name not in outputs:
            raise InvalidInputError(f"there is no output named {output.name!r}", hint=f"It gives {', '.join(outputs)}.")
        for parameter in {"classification", "shared_memory_region"} & set(output.parameters):
            raise InvalidInputError(f"the output parameter {parameter!r} is not supported")
    return {output.name: outputs[output.name] for output in request.outputs}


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
