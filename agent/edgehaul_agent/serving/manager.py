"""The model manager, which makes every change to what a device serves."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Optional

from edgehaul_agent.serving.candidates import (
    PushOrigin,
    pushed_release,
    served_again,
    under_present_limit,
)
from edgehaul_agent.serving.change import Changer, Followed
from edgehaul_agent.serving.check import run_check
from edgehaul_agent.serving.claims import Claims
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.model_locks import ModelLocks
from edgehaul_agent.serving.rollback import kept, plan_automatic_rollback, plan_rollback
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.serving.supervisor import Supervisor
from edgehaul_agent.serving.switch import PendingRelease
from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.worker.control import unpack_kernels
from edgehaul_core.cancellation import KeepGoing, always
from edgehaul_core.errors import DamagedFileError, EdgehaulError, UsageError, blaming
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S, Manifest
from edgehaul_core.messages import (
    FAILED,
    MAX_MODELS_TOGETHER,
    Activation,
    Capabilities,
    Description,
    DeviceSettings,
    KernelList,
    ModelStatus,
    PushedModel,
    Release,
    RestoredModel,
    as_one,
)

log = logging.getLogger(__name__)


class ModelManager:
    def __init__(
        self, catalog: Catalog, blobs: Blobs, launcher: Launcher, router: ModelRouter, followed: Followed
    ) -> None:
        self._followed = followed
        self._catalog = catalog
        self._blobs = blobs
        self._launcher = launcher
        self._router = router
        self._locks = ModelLocks()
        self._claims = Claims()
        self._changer = Changer(catalog, launcher, router, followed, self._locks.undisturbed)
        self._damaged: set[str] = set()
        self._kernels: dict[tuple[str, int], str] = {}

    def aside(self, keep_going: KeepGoing) -> AbstractContextManager[KeepGoing]:
        """Return a context for work in temporary workers. A device reset cancels that work."""
        return self._locks.of([object()], keep_going)

    def probe(self, backend: str, settings: DeviceSettings, keep_going: KeepGoing) -> Capabilities:
        with self.aside(keep_going) as keep_going:
            capabilities, kernels = self._launcher.probe(backend, settings, keep_going)
            self._kernels[backend, settings.device_index] = kernels
            return capabilities

    def kernels(
        self, backend: str, settings: DeviceSettings, operators: Collection[str], keep_going: KeepGoing
    ) -> KernelList:
        """Return the kernels that the latest probe found, so that a push need not start another worker."""
        if (backend, settings.device_index) not in self._kernels:
            self.probe(backend, settings, keep_going)
        return unpack_kernels(self._kernels[backend, settings.device_index], operators)

    def inspect(self, manifest: Manifest, settings: DeviceSettings, keep_going: KeepGoing) -> Description:
        with (
            self.aside(keep_going) as keep_going,
            closing(self._launcher.launch(manifest, settings, keep_going)) as instance,
        ):
            run_check(instance, keep_going)
            return instance.description

    @contextmanager
    def claimed(self, name: str, rollout: str, holder: str, keep_going: KeepGoing) -> Iterator[None]:
        """Reserve the model for `rollout` during the block, which starts once any change in progress has ended."""
        claim = self._claims.take(name, rollout, holder)
        try:
            with self._locks.of([name], keep_going):
                log.info("claimed by %s for rollout %s", claim.holder, rollout, extra={"model": name})
            yield
        finally:
            self._claims.drop(claim)

    def activate(
        self,
        models: Sequence[PushedModel],
        settings: DeviceSettings,
        pushed_by: str,
        keep_going: KeepGoing,
        rollout: str = "",
        *,
        manual: bool = True,
    ) -> Activation:
        """Serve all of `models`, or none. The result is about the first, and has the others under `together`."""
        names = [model.manifest.name for model in models]
        origin = PushOrigin(settings, pushed_by, rollout, by_hand=manual and not rollout)
        files = [file for model in models for file in model.manifest.files]
        with self._changing(names, keep_going, rollout) as keep_going, self._blobs.holding(files):
            targets = [self._pushed_release(model, origin) for model in models]
            activations = self._changer.apply(targets, keep_going, manual=manual, spare=bool(rollout))
            # Even a push that sent nothing clears reported damage and discards interrupted transfers.
            self._damaged.difference_update(names)
            self._catalog.clear_faults()
            for name in names:
                self._blobs.partials.forget(name)
            return as_one(list(map(self._held, activations)) if manual else activations)

    def rollback(self, name: str, version: Optional[int], keep_going: KeepGoing, *, only: bool = False) -> Activation:
        names = [name]
        while True:  # Which models to lock is known only under the first one's lock.
            with self._changing(names, keep_going) as still_going:
                plan = plan_rollback(self._catalog.history(name), version, self._catalog.find, only=only)
                if (needed := [release.manifest.name for release in plan.releases]) != names:
                    names = needed
                    continue
                unloaded = [other for other in names[1:] if self._router.get(other) is None]
                served = self._serve_again(plan.releases, still_going, stepping_back=version is None, unloaded=unloaded)
                result = as_one(list(map(self._held, served)))
                return replace(result, warnings=result.warnings + plan.warnings)

    def roll_back_by_itself(self, supervisor: Supervisor, reason: str) -> None:
        """Return from a release that has failed its probation, whoever has claimed its model.

        If that fails after it has stopped the serving release to make room, the probation ends, because each further
        attempt would stop that release again.
        """
        name = supervisor.release.manifest.name
        names = [name]
        while True:
            with self._locks.of(names, always) as keep_going:
                if supervisor.is_retired or supervisor.traffic.evidence is None:
                    return None
                try:
                    targets, failed = plan_automatic_rollback(self._catalog.history(name), reason, self._catalog.find)
                    if (needed := [release.manifest.name for release in targets]) != names:
                        names = needed
                        continue
                    return self._return_to(targets, failed, keep_going)
                except EdgehaulError as error:
                    if keep_going() and (serving := self._router.get(name)) and serving.traffic.evidence:
                        text = f"failed its probation, as {reason}; the device cannot roll back: {error.message}"
                        serving.traffic.failed_rollback = text
                        if serving is not supervisor:
                            self._end_probation(serving)
                    raise

    def end_probation(self, supervisor: Supervisor) -> None:
        with self._locks.of([supervisor.release.manifest.name], lambda: not supervisor.is_retired):
            if supervisor.traffic.evidence and not supervisor.is_retired:
                self._end_probation(supervisor)

    def is_claimed(self, name: str) -> bool:
        return name in self._claims

    def restore(self, models: Sequence[RestoredModel], rollout: str, keep_going: KeepGoing) -> None:
        with self._changing([each.model for each in models], keep_going, rollout) as keep_going:
            returned = [each for each in models if each.version is not None]
            self._serve_again(
                [kept(self._catalog.history(each.model), each.version) for each in returned],
                keep_going,
                stepping_back=True,
                unloaded=[each.model for each in returned if each.unloaded],
                removed=[each.model for each in models if each.version is None],
            )
            for each in returned:
                self._followed.on_manual_change(each.model)
            self._blobs.collect()
            for each in models:
                fate = "removed it again" if each.version is None else f"returned it to version {each.version}"
                log.info("rollout %s %s", rollout, fate, extra={"model": each.model})

    def settle(self, name: str, rollout: str, keep_going: KeepGoing) -> ModelStatus:
        with self._changing([name], keep_going, rollout):
            self._catalog.trim(name)
            self._blobs.collect()
            return self._router.status(name)

    def load(self, name: str, keep_going: KeepGoing) -> ModelStatus:
        with self._changing([name], keep_going) as keep_going:
            history, was_unloaded = self._catalog.history(name), self._router.get(name) is None
            self._serve_again([history.active], keep_going, stepping_back=False)
            if was_unloaded:
                self._followed.on_manual_change(name)
            return self._router.status(name)

    def unload(self, name: str, keep_going: KeepGoing) -> ModelStatus:
        with self._changing([name], keep_going):
            self._catalog.history(name)
            with self._followed.committing_manual_change(name):
                self._catalog.set_loaded(name, False)
            self._withdraw(name)
            self._followed.on_manual_change(name)
            log.info("unloaded", extra={"model": name})
            return self._router.status(name)

    def remove(self, name: str, keep_going: KeepGoing, rollout: str = "") -> None:
        with self._changing([name], keep_going, rollout):
            self._catalog.history(name)
            if not rollout:  # A rollout removes only a model that it added itself.
                self._followed.require_unfollowed(name)
            self._catalog.remove(name)
            self._withdraw(name)
            self._blobs.collect()
            log.info("removed", extra={"model": name})

    def reset(self, patience_s: float = DEFAULT_LOAD_TIMEOUT_S) -> None:
        """Stop every worker, reload the models that the catalog marks as loaded, and wait up to `patience_s`."""
        with self._locks.whole_device():
            self._launcher.spare.dismiss()
            names = [name for name, loaded in self._catalog.models().items() if loaded]
            fresh = [
                Supervisor(self._catalog.history(name).active, self._launcher, before=self._router.get(name))
                for name in names
            ]
            for old in self._router.replace(dict(zip(names, fresh))):
                old.retire(self._locks.undisturbed)
            log.info("no worker is running; loading %d active releases", len(fresh))
            for supervisor in fresh:
                supervisor.start()
        deadline = time.monotonic() + patience_s
        for supervisor in fresh:
            supervisor.wait_until_loaded(lambda: time.monotonic() < deadline)

    def stop(self) -> None:
        with self._locks.whole_device():
            self._launcher.spare.dismiss()
            for supervisor in self._router.all():
                self._withdraw(supervisor.release.manifest.name)

    @contextmanager
    def _changing(self, names: Sequence[str], keep_going: KeepGoing, rollout: str = "") -> Iterator[KeepGoing]:
        if not 0 < len(set(names)) == len(names) <= MAX_MODELS_TOGETHER:
            raise UsageError(f"a switch takes 1 to {MAX_MODELS_TOGETHER} models, and each only once")
        with self._locks.of(names, keep_going) as keep_going, ExitStack() as after:
            after.callback(self._launcher.spare.dismiss)
            for name in names:
                self._claims.require(name, rollout)
            yield keep_going

    def _pushed_release(self, model: PushedModel, origin: PushOrigin) -> Release | PendingRelease:
        name = model.manifest.name
        try:
            with blaming(name):
                self._blobs.require(model.manifest.files)
        except DamagedFileError:
            # A runtime may have mapped the damaged file, so the push that repairs it also gets a new worker.
            self._damaged.update([name] if self._router.get(name) else [])
            raise
        sound = self._router.is_serving(name) and name not in self._damaged
        loads = (supervisor := self._router.get(name)) is not None and supervisor.state != FAILED
        history, version = self._catalog.find(name), self._catalog.next_version(name)
        return pushed_release(model, origin, history, version, sound=sound, loads=loads)

    def _return_to(self, targets: Sequence[Release], failed: Sequence[Release], keep_going: KeepGoing) -> None:
        unloaded = [each.manifest.name for each in targets if self._router.get(each.manifest.name) is None]
        targets = list(map(under_present_limit, targets, failed))
        pending = [each if each.manifest.name in unloaded else served_again(each) for each in targets]
        self._changer.apply(pending, keep_going, manual=False, stepping_back=True, unloaded=unloaded, amended=failed)
        for each in failed:
            log.error("%s", each.automatic_rollback, extra={"model": each.manifest.name})
        self._blobs.collect()

    def _end_probation(self, supervisor: Supervisor) -> None:
        name = supervisor.release.manifest.name
        supervisor.traffic.set_probation(None)
        supervisor.release = replace(supervisor.release, probation=None)
        active = replace(self._catalog.history(name).active, probation=None)
        self._catalog.end_probation(active, spare=self.is_claimed(name))
        self._blobs.collect()
        log.info("the probation of version %d has ended", active.version, extra={"model": name})

    def _held(self, activation: Activation) -> Activation:
        warnings = self._followed.on_manual_change(activation.release.manifest.name)
        return replace(activation, warnings=activation.warnings + warnings)

    def _withdraw(self, name: str) -> None:
        for old in self._router.replace({name: None}):
            old.retire(self._locks.undisturbed)

    def _serve_again(
        self,
        releases: Sequence[Release],
        keep_going: KeepGoing,
        *,
        stepping_back: bool,
        unloaded: Collection[str] = (),
        removed: Collection[str] = (),
    ) -> list[Activation]:
        targets: list[Release | PendingRelease] = []
        manual = False
        for release in releases:
            name, active = release.manifest.name, self._catalog.history(release.manifest.name).active
            is_active, release = release.version == active.version, under_present_limit(release, active)
            if not is_active:
                release = replace(release, probation=None, automatic_rollback=None)
            needs_no_worker = name in unloaded or (is_active and self._router.is_serving(name))
            targets.append(release if needs_no_worker else served_again(release))
            # Loading a failed release again is no change that a follower must respect.
            manual |= not (is_active and self._router.get(name) and name not in unloaded)
        return self._changer.apply(
            targets, keep_going, manual=manual, stepping_back=stepping_back, unloaded=unloaded, removed=removed
        )
