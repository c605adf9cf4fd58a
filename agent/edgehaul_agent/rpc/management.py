"""The management service of `protos/agent.proto`."""

from __future__ import annotations

import os
import platform
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, Protocol

from grpc import ServicerContext

from edgehaul_agent.components import AgentComponents
from edgehaul_agent.health import assess
from edgehaul_agent.limits import require_memory_for
from edgehaul_agent.live.capture import capture
from edgehaul_agent.store.staging import stage
from edgehaul_core import __version__
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import DeviceSettings, Network, PushedModel, RestoredModel
from edgehaul_core.tensor_bytes import to_raw
from edgehaul_core.tensors import dtype_name
from edgehaul_core.transfer.messages import Offer
from edgehaul_core.wire import agent_pb2 as pb
from edgehaul_core.wire.convert import from_message, to_fields, to_message
from edgehaul_core.wire.services import OLDEST_PROTOCOL, PROTOCOL


class NetworkSettings(Protocol):
    faults: dict[str, str]

    def configure(self, network: Network) -> None: ...


class Management:
    def __init__(self, parts: AgentComponents, ports: NetworkSettings) -> None:
        self._ports = ports
        self._parts = parts
        self._manager = parts.manager

    def Hello(self, request: pb.HelloRequest, context: ServicerContext) -> pb.AgentInfo:
        return pb.AgentInfo(
            version=__version__,
            protocol=PROTOCOL,
            oldest_protocol=OLDEST_PROTOCOL,
            pid=os.getpid(),
            hostname=platform.node(),
            machine=platform.machine(),
            python=platform.python_version(),
            clock_unix_s=time.time(),
            device_id=self._parts.identity.device_id,
            certificate_expires_unix_s=self._parts.identity.expires_unix_s,
        )

    def Probe(self, request: pb.ProbeRequest, context: ServicerContext) -> pb.Capabilities:
        settings = from_message(DeviceSettings, request.settings)
        return to_message(pb.Capabilities, self._manager.probe(request.backend, settings, context.is_active))

    def ListKernels(self, request: pb.KernelRequest, context: ServicerContext) -> pb.KernelList:
        settings = from_message(DeviceSettings, request.settings)
        kernels = self._manager.kernels(request.backend, settings, request.operators, context.is_active)
        return to_message(pb.KernelList, kernels)

    def Stage(self, requests: Iterator[pb.StageRequest], context: ServicerContext) -> Iterator[pb.StageResponse]:
        offer = from_message(Offer, next(requests, pb.StageRequest()).offer)
        with closing(stage(self._parts.blobs, offer, (request.part for request in requests))) as steps:
            for step in steps:
                answer: dict[str, Any] = {type(step).__name__.lower(): to_fields(step)}
                yield pb.StageResponse(**answer)

    def Activate(self, request: pb.ActivateRequest, context: ServicerContext) -> pb.Activation:
        return self._activate([request], request, context)

    def ActivateTogether(self, request: pb.ActivateTogetherRequest, context: ServicerContext) -> pb.Activation:
        return self._activate(request.models, request, context)

    def Claim(self, requests: Iterator[pb.ClaimRequest], context: ServicerContext) -> Iterator[pb.ClaimResponse]:
        request = next(requests, pb.ClaimRequest())
        with self._manager.claimed(request.model, request.rollout, request.holder, context.is_active):
            yield pb.ClaimResponse()
            next(requests, None)

    def Restore(self, request: pb.RestoreRequest, context: ServicerContext) -> pb.ModelStatus:
        model = RestoredModel(request.model, request.version, request.unloaded)
        self._manager.restore([model], request.rollout, context.is_active)
        return to_message(pb.ModelStatus, self._parts.router.status(request.model))

    def RestoreTogether(self, request: pb.RestoreTogetherRequest, context: ServicerContext) -> pb.ModelList:
        models = [from_message(RestoredModel, model) for model in request.models]
        self._manager.restore(models, request.rollout, context.is_active)
        return self._model_list()

    def Settle(self, request: pb.ModelRequest, context: ServicerContext) -> pb.ModelStatus:
        return to_message(pb.ModelStatus, self._manager.settle(request.model, request.rollout, context.is_active))

    def Inspect(self, request: pb.InspectRequest, context: ServicerContext) -> pb.Description:
        manifest, settings = Manifest.from_json(request.manifest), from_message(DeviceSettings, request.settings)
        return to_message(pb.Description, self._manager.inspect(manifest, settings, context.is_active))

    def ListModels(self, request: pb.ListModelsRequest, context: ServicerContext) -> pb.ModelList:
        return self._model_list()

    def GetHistory(self, request: pb.ModelRequest, context: ServicerContext) -> pb.History:
        return to_message(pb.History, self._parts.catalog.history(request.model))

    def ReadAttachment(self, request: pb.AttachmentRequest, context: ServicerContext) -> pb.Attachment:
        content = self._parts.attachments.mapped(request.model, request.version, request.name)
        require_memory_for(len(content))
        return pb.Attachment(content=bytes(content))

    def Rollback(self, request: pb.RollbackRequest, context: ServicerContext) -> pb.Activation:
        version = request.version if request.HasField("version") else None
        activation = self._manager.rollback(request.model, version, context.is_active, only=request.only)
        return to_message(pb.Activation, activation)

    def Load(self, request: pb.ModelRequest, context: ServicerContext) -> pb.ModelStatus:
        return to_message(pb.ModelStatus, self._manager.load(request.model, context.is_active))

    def Unload(self, request: pb.ModelRequest, context: ServicerContext) -> pb.ModelStatus:
        return to_message(pb.ModelStatus, self._manager.unload(request.model, context.is_active))

    def Remove(self, request: pb.ModelRequest, context: ServicerContext) -> pb.RemoveResponse:
        self._manager.remove(request.model, context.is_active, request.rollout)
        return pb.RemoveResponse()

    def Reset(self, request: pb.ResetRequest, context: ServicerContext) -> pb.ModelList:
        self._manager.reset()
        return self._model_list()

    def GetHealth(self, request: pb.HealthRequest, context: ServicerContext) -> pb.Health:
        return to_message(pb.Health, assess(self._parts, self._ports.faults.values()))

    def ReadLog(self, request: pb.LogRequest, context: ServicerContext) -> pb.Log:
        lines = self._parts.journal.tail(request.lines, request.model if request.HasField("model") else None)
        return pb.Log(lines=[to_message(pb.LogLine, line) for line in lines])

    def Capture(self, request: pb.CaptureRequest, context: ServicerContext) -> Iterator[pb.CapturedRequest]:
        supervisor, count = self._parts.router.require(request.model), request.count or None
        with closing(capture(supervisor, count, request.wait_s, context.is_active)) as captured:
            for inputs in captured:
                yield pb.CapturedRequest(
                    inputs=[
                        pb.CapturedTensor(name=name, dtype=dtype_name(array), shape=array.shape, data=to_raw(array))
                        for name, array in inputs.items()
                    ]
                )

    def Follow(self, request: pb.Subscription, context: ServicerContext) -> pb.Following:
        from edgehaul_core.registry.subscription import Subscription

        return to_message(pb.Following, self._parts.following.follow(from_message(Subscription, request)))

    def Unfollow(self, request: pb.UnfollowRequest, context: ServicerContext) -> pb.UnfollowResponse:
        address = request.address if request.HasField("address") else None
        ended = self._parts.following.unfollow(address)
        return pb.UnfollowResponse(ended=[to_message(pb.Following, each) for each in ended])

    def GetNetwork(self, request: pb.NetworkRequest, context: ServicerContext) -> pb.Network:
        return self._network()

    def SetNetwork(self, request: pb.Network, context: ServicerContext) -> pb.Network:
        self._ports.configure(from_message(Network, request))
        return self._network()

    def RequestCertificate(self, request: pb.CertificateRequest, context: ServicerContext) -> pb.SigningRequest:
        return pb.SigningRequest(request=self._parts.identity.signing_request())

    def Revoke(self, request: pb.Revocations, context: ServicerContext) -> pb.Revocations:
        self._parts.identity.revoke(request.serials)
        return pb.Revocations(serials=sorted(self._parts.identity.revoked))

    def _activate(
        self,
        models: Iterable[pb.ActivateRequest | pb.PushedModel],
        request: pb.ActivateRequest | pb.ActivateTogetherRequest,
        context: ServicerContext,
    ) -> pb.Activation:
        pushed = [from_message(PushedModel, model) for model in models]
        settings = from_message(DeviceSettings, request.settings)
        activation = self._manager.activate(pushed, settings, request.pushed_by, context.is_active, request.rollout)
        return to_message(pb.Activation, activation)

    def _network(self) -> pb.Network:
        network = to_message(pb.Network, self._parts.identity.network)
        if network.HasField("metrics"):
            network.metrics.ClearField("authorization")
        return network

    def _model_list(self) -> pb.ModelList:
        return pb.ModelList(models=[to_message(pb.ModelStatus, model) for model in self._parts.router.statuses()])
