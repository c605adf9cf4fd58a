"""Typed calls to one agent. Callers see neither generated messages nor gRPC errors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import grpc

from edgehaul.client.claim import ClaimHandle
from edgehaul_core import __version__
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError, InvalidInputError, UnreachableError, VersionMismatchError
from edgehaul_core.inference import InferRequest, InferResult
from edgehaul_core.manifest import MAX_TIMEOUT_S, Manifest
from edgehaul_core.messages import (
    Activation,
    AgentInfo,
    Capabilities,
    Description,
    DeviceSettings,
    Following,
    Health,
    History,
    KernelList,
    LogLine,
    ModelStatus,
    Network,
    PushedModel,
    RestoredModel,
)
from edgehaul_core.suggestions import suggest
from edgehaul_core.tensors import MAX_TENSOR_BYTES, Array, Tensors
from edgehaul_core.wire import agent_pb2 as pb
from edgehaul_core.wire.convert import from_message, to_fields, to_message
from edgehaul_core.wire.services import FORWARDED, INFERENCE, MANAGEMENT, NOT_LIVE, PROTOCOL, require_compatible
from edgehaul_core.wire.statuses import from_status

if TYPE_CHECKING:
    from edgehaul.client.builder import BuilderClient
    from edgehaul.client.measurement import MeasurementClient
    from edgehaul.client.transfer.stream import UploadStream
    from edgehaul_core.registry.subscription import Subscription

HELLO_TIMEOUT_S = 8.0
QUERY_TIMEOUT_S = 30.0
# The agent applies a release's own time-outs to loading and running, and keep-alive pings detect a dead peer.
WORK_TIMEOUT_S = MAX_TIMEOUT_S
_POLL_S = 0.1
_FOLLOW_TIMEOUT_S = 120.0
"""The agent imports its registry libraries during the first Follow call, which is slow on a small board."""


class Outputs(dict[str, Array]):
    """A model's outputs by name, with the `version` that gave them. `note` qualifies a `simulated` answer."""

    version: int
    simulated: bool
    note: str

    def __missing__(self, name: str) -> NoReturn:
        # An .om alters the output names of its source model, which surprises users who know only the source.
        raise KeyError(f"the model has no output {name!r}. {suggest(str(name), self)}")


class AgentClient:
    """Checks the agent's version on construction. `broken` is set once the agent has failed to respond.

    `sent_bytes` counts the uploads of each model, including those that were cut.
    """

    def __init__(self, channel: grpc.Channel, timeout_s: float = HELLO_TIMEOUT_S) -> None:
        self.broken = False
        self.sent_bytes = Counter[str]()
        self._calls = {**MANAGEMENT.calls(channel), **INFERENCE.calls(channel)}
        self._calls["ModelInfer"] = channel.unary_unary(f"/{INFERENCE.name}/ModelInfer")  # It takes and gives bytes.
        self._channel = channel
        self.greeting = self.hello(timeout_s)
        require_compatible(self.greeting)

    @cached_property
    def builder(self) -> BuilderClient:
        from edgehaul.client.builder import BuilderClient

        with self._translated():
            return BuilderClient(self._channel, self._translated)

    @cached_property
    def measurement(self) -> MeasurementClient:
        from edgehaul.client.measurement import MeasurementClient

        with self._translated():
            return MeasurementClient(self._channel, self._translated)

    def hello(self, timeout_s: float = HELLO_TIMEOUT_S) -> AgentInfo:
        request = pb.HelloRequest(version=__version__, protocol=PROTOCOL)
        return from_message(AgentInfo, self._call("Hello", request, timeout_s))

    def probe(self, backend: str, settings: DeviceSettings) -> Capabilities:
        request = pb.ProbeRequest(backend=backend, settings=to_message(pb.DeviceSettings, settings))
        return from_message(Capabilities, self._call("Probe", request, WORK_TIMEOUT_S))

    def kernels(self, backend: str, settings: DeviceSettings, operators: Sequence[str] = ()) -> KernelList:
        """Return the kernels of `operators`, or of all operators if none are given."""
        request = pb.KernelRequest(
            backend=backend, settings=to_message(pb.DeviceSettings, settings), operators=operators
        )
        return from_message(KernelList, self._call("ListKernels", request, WORK_TIMEOUT_S))

    @contextmanager
    def staged(self, upload: UploadStream, on_progress: Callable[[int, int], None] = lambda *_: None) -> Iterator[int]:
        """Send what the device lacks, and yield the number of bytes sent. The device keeps the files for the block."""
        from edgehaul.client.upload import Upload

        with self._translated(), Upload(self._calls["Stage"], upload, WORK_TIMEOUT_S) as call:
            try:
                yield call.send(on_progress)
            finally:
                self.sent_bytes[upload.name] += call.sent_bytes

    def activate(
        self, models: Sequence[PushedModel], settings: DeviceSettings, pushed_by: str, rollout: str = ""
    ) -> Activation:
        """One model goes by the call that every agent has, unless an agent of 0.1.0 would skip its shadow."""
        origin: dict[str, Any] = {"settings": to_fields(settings), "pushed_by": pushed_by, "rollout": rollout}
        if len(models) == 1 and not (models[0].policy and models[0].policy.shadow_s):
            answer = self._call("Activate", pb.ActivateRequest(**to_fields(models[0]), **origin), WORK_TIMEOUT_S)
        else:
            request = pb.ActivateTogetherRequest(models=map(to_fields, models), **origin)
            answer = self._call("ActivateTogether", request, WORK_TIMEOUT_S)
        return from_message(Activation, answer)

    def claim(self, name: str, rollout: str, holder: str) -> ClaimHandle:
        with self._translated():
            return ClaimHandle(self._calls["Claim"], pb.ClaimRequest(model=name, rollout=rollout, holder=holder))

    def restore(self, models: Sequence[RestoredModel], rollout: str) -> None:
        """One model goes by the calls that every agent has."""
        if len(models) > 1:
            request = pb.RestoreTogetherRequest(models=map(to_fields, models), rollout=rollout)
            self._call("RestoreTogether", request, WORK_TIMEOUT_S)
        elif models[0].version is None:
            self.remove(models[0].model, rollout)
        else:
            self._call("Restore", pb.RestoreRequest(**to_fields(models[0]), rollout=rollout), WORK_TIMEOUT_S)

    def settle(self, name: str, rollout: str) -> None:
        self._call("Settle", pb.ModelRequest(model=name, rollout=rollout), QUERY_TIMEOUT_S)

    def inspect(self, manifest: Manifest, settings: DeviceSettings) -> Description:
        request = pb.InspectRequest(manifest=manifest.to_json(), settings=to_message(pb.DeviceSettings, settings))
        return from_message(Description, self._call("Inspect", request, WORK_TIMEOUT_S))

    def models(self) -> list[ModelStatus]:
        return _statuses(self._call("ListModels", pb.ListModelsRequest(), QUERY_TIMEOUT_S))

    def history(self, name: str) -> History:
        return from_message(History, self._call("GetHistory", pb.ModelRequest(model=name), QUERY_TIMEOUT_S))

    def attachment(self, model: str, version: str, name: str) -> bytes:
        request = pb.AttachmentRequest(model=model, version=version, name=name)
        return bytes(self._call("ReadAttachment", request, WORK_TIMEOUT_S).content)

    def rollback(self, name: str, version: int | None, only: bool) -> Activation:
        request = pb.RollbackRequest(model=name, version=version, only=only)
        return from_message(Activation, self._call("Rollback", request, WORK_TIMEOUT_S))

    def load(self, name: str) -> ModelStatus:
        return from_message(ModelStatus, self._call("Load", pb.ModelRequest(model=name), WORK_TIMEOUT_S))

    def unload(self, name: str) -> ModelStatus:
        return from_message(ModelStatus, self._call("Unload", pb.ModelRequest(model=name), WORK_TIMEOUT_S))

    def remove(self, name: str, rollout: str = "") -> None:
        self._call("Remove", pb.ModelRequest(model=name, rollout=rollout), WORK_TIMEOUT_S)

    def reset(self) -> list[ModelStatus]:
        return _statuses(self._call("Reset", pb.ResetRequest(), WORK_TIMEOUT_S))

    def health(self) -> Health:
        return from_message(Health, self._call("GetHealth", pb.HealthRequest(), HELLO_TIMEOUT_S))

    def log(self, lines: int, model: str | None) -> list[LogLine]:
        answer = self._call("ReadLog", pb.LogRequest(lines=lines, model=model), QUERY_TIMEOUT_S)
        return [from_message(LogLine, line) for line in answer.lines]

    def capture(self, name: str, count: int | None, wait_s: float) -> Iterator[Tensors]:
        from edgehaul_core.tensor_bytes import from_raw

        with self._translated():
            request = pb.CaptureRequest(model=name, count=count, wait_s=wait_s)
            call = self._calls["Capture"](request, timeout=wait_s + WORK_TIMEOUT_S)
            try:
                for captured in call:
                    yield {t.name: from_raw(t.name, t.dtype, t.shape, t.data) for t in captured.inputs}
            finally:
                call.cancel()

    def follow(self, subscription: Subscription) -> Following:
        request = to_message(pb.Subscription, subscription)
        return from_message(Following, self._call("Follow", request, _FOLLOW_TIMEOUT_S))

    def unfollow(self, address: str | None) -> list[Following]:
        answer = self._call("Unfollow", pb.UnfollowRequest(address=address), QUERY_TIMEOUT_S)
        return [from_message(Following, ended) for ended in answer.ended]

    def network(self) -> Network:
        return from_message(Network, self._call("GetNetwork", pb.NetworkRequest(), QUERY_TIMEOUT_S))

    def set_network(self, network: Network) -> None:
        applied = from_message(Network, self._call("SetNetwork", to_message(pb.Network, network), QUERY_TIMEOUT_S))
        if (applied.http_address, applied.client_socket) != (network.http_address, network.client_socket):
            raise VersionMismatchError(
                "the agent is too old for `http_address` and `client_socket`",
                hint="Upgrade it with `deploy agent install`, or restart a local one with `deploy agent stop`.",
            )

    def signing_request(self) -> str:
        return str(self._call("RequestCertificate", pb.CertificateRequest(), QUERY_TIMEOUT_S).request)

    def revoke(self, serials: Sequence[str]) -> None:
        self._call("Revoke", pb.Revocations(serials=serials), QUERY_TIMEOUT_S)

    def infer(self, name: str, inputs: Tensors, *, live: bool = True) -> Outputs:
        result = self.request_inference(InferRequest(name, "", inputs, {}, live))
        outputs = Outputs({output: array.copy() for output, array in result.outputs.items()})
        outputs.version, outputs.simulated, outputs.note = result.version, result.simulated, result.note
        return outputs

    def request_inference(self, request: InferRequest, keep_going: KeepGoing | None = None) -> InferResult:
        """The outputs are read-only views of the response. The call is cancelled once `keep_going` is false."""
        from edgehaul_core.wire.infer_messages import decode_response, encode_request  # Management needs no NumPy.

        if sum(array.nbytes for array in request.inputs.values()) > MAX_TENSOR_BYTES:
            raise InvalidInputError("the inputs exceed the limit of 2 GiB per request", hint="Send less at once.")
        options = {"timeout": WORK_TIMEOUT_S, "metadata": None if request.live else (NOT_LIVE,)}
        with self._translated():
            if keep_going is None:
                return decode_response(self._calls["ModelInfer"](encode_request(request), **options))
            call = self._calls["ModelInfer"].future(encode_request(request), **options)
            while keep_going():
                with suppress(grpc.FutureTimeoutError):
                    return decode_response(call.result(_POLL_S))
        call.cancel()
        raise CancelledError("the caller left before its response")

    def relay(self, method: str, request: Any) -> Any:
        """Make a metadata call of the inference service for a client of `deploy forward`."""
        with self._translated():
            return self._calls[method](request, timeout=QUERY_TIMEOUT_S, metadata=(FORWARDED,))

    def _call(self, method: str, request: Any, timeout_s: float) -> Any:
        with self._translated():
            return self._calls[method](request, timeout=timeout_s)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except ValueError as failure:
            if "closed channel" not in str(failure):
                raise
            raise UnreachableError("the connection to the agent was closed") from None
        except grpc.RpcError as failure:
            error = from_status(failure)
            self.broken |= isinstance(error, UnreachableError)
            raise error from None


def _statuses(answer: pb.ModelList) -> list[ModelStatus]:
    return [from_message(ModelStatus, model) for model in answer.models]
