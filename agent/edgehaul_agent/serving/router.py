"""Routes each inference request to the release that serves its model."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Optional

from edgehaul_agent.limits import QueueLimits
from edgehaul_agent.serving.outputs import requested_outputs, require_outputs
from edgehaul_agent.serving.serving_worker import OpenChannel
from edgehaul_agent.serving.supervisor import RetiredError, Supervisor
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.store.scrubber import Scrubber
from edgehaul_agent.worker.tap_messages import FAILED, MAX_COPIED_BYTES, LiveRequest, size_of
from edgehaul_core.bfloat16 import unpack_inputs
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import InvalidInputError, NotFoundError, NotServingError
from edgehaul_core.inference import InferRequest, InferResult
from edgehaul_core.messages import SERVING, UNLOADED, Build, ModelStatus
from edgehaul_core.tensors import Tensors


class ModelRouter:
    """As in the inference protocol, a `version` argument is a decimal number, or empty for the serving version."""

    def __init__(self, catalog: Catalog, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._catalog = catalog
        self._limits = QueueLimits()
        self._lock = threading.RLock()
        self._supervisors: dict[str, Supervisor] = {}

    def get(self, name: str) -> Optional[Supervisor]:
        return self._supervisors.get(name)

    def all(self) -> list[Supervisor]:
        with self._lock:
            return list(self._supervisors.values())

    def replace(self, supervisors: Mapping[str, Optional[Supervisor]]) -> list[Supervisor]:
        """Send each model's new requests to its supervisor, if it has one. The caller must retire those returned."""
        with self._lock:
            old = [self._supervisors.pop(name) for name in supervisors if name in self._supervisors]
            self._supervisors.update({name: each for name, each in supervisors.items() if each})
            return old

    def require(self, name: str, version: str = "") -> Supervisor:
        with self._lock:
            supervisor = self.get(name)
        if supervisor is None:
            self._catalog.history(name)
            raise NotServingError(f"{name!r} is unloaded", hint="Load it with `deploy load`.")
        if version not in ("", str(supervisor.release.version)):
            raise NotFoundError(f"version {supervisor.release.version} of {name!r} is serving, not {version!r}")
        return supervisor

    def infer(self, request: InferRequest, keep_going: KeepGoing) -> InferResult:
        """Run a request from one of the agent's ports."""
        self._limits.add(request.model, size_bytes := size_of(request.inputs))
        try:
            while True:
                supervisor = self.require(request.model, request.version)
                described = supervisor.release.description
                inputs = _admitted(supervisor, request)
                try:
                    outputs = supervisor.infer(inputs, keep_going, live=request.live)
                except RetiredError:
                    continue
                wanted = requested_outputs(outputs, request.outputs, described.outputs)
                return InferResult(wanted, supervisor.release.version, described.simulated, described.note)
        finally:
            self._limits.remove(request.model, size_bytes)

    def open_channel(
        self, name: str, owner: int, lost: Sequence[int], keep_going: KeepGoing, *, live: bool
    ) -> OpenChannel:
        """Open a channel for the process `owner` on this machine, as `Supervisor.open_channel` does."""
        while True:
            supervisor = self.require(name)
            with suppress(RetiredError):
                return supervisor.open_channel(owner, lost, keep_going, live=live)

    def is_serving(self, name: str, version: str = "") -> bool:
        try:
            return self.require(name, version).state == SERVING
        except (NotFoundError, NotServingError):
            return False

    def trim_memory(self) -> None:
        for supervisor in self.all():
            supervisor.trim_memory()

    def is_ready(self) -> bool:
        return all(supervisor.state == SERVING for supervisor in self.all())

    def damage(self) -> list[str]:
        """Describe the damage to stored releases, including those that are not serving."""
        return self._scrubber.faults()

    def status(self, name: str) -> ModelStatus:
        supervisor = self.get(name)
        release = supervisor.release if supervisor else self._catalog.history(name).active
        provider = (supervisor or release).description.provider
        worker, live = (supervisor.worker, supervisor.traffic) if supervisor else (None, None)
        drift, evidence = (live.drift(), live.evidence) if live else (None, None)
        return ModelStatus(
            name=name,
            version=release.version,
            digest=release.manifest.source.digest,
            state=supervisor.state if supervisor else UNLOADED,
            backend=release.manifest.backend,
            provider=provider,
            pushed_provider=None if provider == release.description.provider else release.description.provider,
            simulated=release.description.simulated,
            check=release.check.status,
            check_sample_kind=release.sample_kind,
            damaged=any((file.model, file.version) == (name, release.version) for file in self._scrubber.damaged()),
            traffic=supervisor.statistics.traffic() if supervisor else None,
            worker_pid=worker.process.pid if worker else None,
            concurrency=worker.instance.concurrency if worker else None,
            max_batch=worker.max_batch if worker else None,
            restarts=supervisor.restarts if supervisor else 0,
            last_failure=str(supervisor.last_failure) if supervisor and supervisor.last_failure else None,
            recent_requests=len(live.recent.current()) if live else 0,
            errors=live.errors.latest() if live else (),
            input_drift=drift.score if drift else None,
            probation=evidence.status() if evidence else None,
            automatic_rollback=release.automatic_rollback,
            build=Build.of(release.manifest),
            pushed_unix_s=release.pushed_unix_s,
        )

    def statuses(self) -> list[ModelStatus]:
        found = []
        for name in self._catalog.models():
            with suppress(NotFoundError):  # The model was removed in the meantime.
                found.append(self.status(name))
        return found


def _admitted(supervisor: Supervisor, request: InferRequest) -> Tensors:
    """The inputs for the worker. What the agent itself refuses is counted as the worker would count it."""
    described = supervisor.release.description
    try:
        if request.outputs and not described.other_inputs:  # Under other names, it gives other outputs.
            require_outputs(request.outputs, [spec.name for spec in described.outputs])
        return unpack_inputs(request.inputs, described.inputs)
    except InvalidInputError as error:
        supervisor.statistics.failed(0, rejected=True, live=request.live)
        if request.live:
            small = size_of(request.inputs) <= MAX_COPIED_BYTES
            inputs = {name: array.copy() for name, array in request.inputs.items()} if small else None
            supervisor.traffic.failed(
                LiveRequest(FAILED, inputs, error=error.message, wanted=tuple(request.outputs), too_large=not small)
            )
        raise
