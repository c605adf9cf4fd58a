"""The model manager, which makes every change to what a device serves."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Optional, Protocol

from edgehaul_agent.serving.check import run_check
from edgehaul_agent.serving.claims import Claims
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.model_locks import ModelLocks
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.serving.supervisor import Supervisor
from edgehaul_agent.serving.switch import PendingRelease, Switch
from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.worker.control import unpack_kernels
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import DamagedFileError, EdgehaulError, NotFoundError
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S, Manifest
from edgehaul_core.messages import (
    PASSED,
    Activation,
    Capabilities,
    CheckResult,
    Description,
    DeviceSettings,
    History,
    KernelList,
    MeasuredAccuracy,
    ModelStatus,
    Release,
)
from edgehaul_core.preflight import refuse_skipped_check, require_check_kept

log = logging.getLogger(__name__)


class Followed(Protocol):
    """How the manager tells the registry follower about manual changes.

    The manager calls these methods with the model's lock held, so the follower cannot change the model in between.
    """

    def committing_manual_change(self, name: str) -> AbstractContextManager[None]: ...

    def on_manual_change(self, name: str) -> tuple[str, ...]: ...

    def require_unfollowed(self, name: str) -> None: ...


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
        self._switch = Switch(launcher, router, self._locks.undisturbed)
        self._damaged: set[str] = set()
        self._kernels: dict[tuple[str, int], str] = {}

    def aside(self, keep_going: KeepGoing) -> AbstractContextManager[KeepGoing]:
        """Return a context for work in temporary workers. A device reset cancels that work."""
        return self._locks.of(object(), keep_going)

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
            with self._locks.of(name, keep_going):
                log.info("claimed by %s for rollout %s", claim.holder, rollout, extra={"model": name})
            yield
        finally:
            self._claims.drop(claim)

    def activate(
        self,
        manifest: Manifest,
        settings: DeviceSettings,
        pushed_by: str,
        keep_going: KeepGoing,
        rollout: str = "",
        *,
        manual: bool = True,
        accuracy: Optional[MeasuredAccuracy] = None,
    ) -> Activation:
        name = manifest.name
        with self._changing(name, keep_going, rollout) as keep_going, self._blobs.holding(manifest.files):
            try:
                self._blobs.require(manifest.files)
            except DamagedFileError:
                # A runtime may have mapped the damaged file, so the push that repairs it also gets a new worker.
                self._damaged.update([name] if self._router.get(name) else [])
                raise
            history = self._catalog.find(name)
            active = history.active if history else None
            # A rollout may have to restore the earlier settings, so there new settings make a new version.
            known = _same_release(history, manifest, settings if rollout else None)
            sound = self._router.is_serving(name) and name not in self._damaged
            accuracy = accuracy or (known.accuracy if known else None)
            if known and known is active and known.settings == settings and sound:
                if accuracy != known.accuracy:
                    self._catalog.activate(
                        known := replace(known, accuracy=accuracy), stepping_back=False, spare=bool(rollout)
                    )
                return self._pushed(Activation(known, known.version, changed=False), manual)

            def commit(description: Description, check: CheckResult) -> Release:
                if check.status != PASSED and settings.require_check:
                    refuse_skipped_check(check.reason)
                if check.status != PASSED and not manifest.check.waived:
                    require_check_kept(active, check.reason)
                version = known.version if known else self._catalog.next_version(name)
                origin = (time.time(), pushed_by, rollout or None)
                release = Release(version, manifest, settings, description, check, *origin, accuracy)
                with self._committing(name, manual):
                    self._catalog.activate(release, stepping_back=False, spare=bool(rollout))
                return release

            return self._pushed(self._change(active, PendingRelease(manifest, settings, commit, keep_going)), manual)

    def rollback(self, name: str, version: Optional[int], keep_going: KeepGoing) -> Activation:
        with self._changing(name, keep_going) as keep_going:
            history = self._catalog.history(name)
            target = next(iter(history.earlier_versions), None) if version is None else version
            return self._held(
                self._serve_again(history, _kept(history, target), keep_going, stepping_back=version is None)
            )

    def restore(self, name: str, rollout: str, version: int, keep_going: KeepGoing, *, loaded: bool) -> ModelStatus:
        with self._changing(name, keep_going, rollout) as keep_going:
            history = self._catalog.history(name)
            release = _kept(history, version)
            if loaded:
                self._serve_again(history, release, keep_going, stepping_back=True)
            else:
                with self._committing(name):
                    self._catalog.activate(_under_present_limit(release, history), stepping_back=True, loaded=False)
                self._withdraw(name)
            self._followed.on_manual_change(name)
            self._blobs.collect()
            log.info("rollout %s returned it to version %d", rollout, version, extra={"model": name})
            return self._router.status(name)

    def settle(self, name: str, rollout: str, keep_going: KeepGoing) -> ModelStatus:
        with self._changing(name, keep_going, rollout):
            self._catalog.trim(name)
            self._blobs.collect()
            return self._router.status(name)

    def load(self, name: str, keep_going: KeepGoing) -> ModelStatus:
        with self._changing(name, keep_going) as keep_going:
            history, was_unloaded = self._catalog.history(name), self._router.get(name) is None
            self._serve_again(history, history.active, keep_going, stepping_back=False)
            if was_unloaded:
                self._followed.on_manual_change(name)
            return self._router.status(name)

    def unload(self, name: str, keep_going: KeepGoing) -> ModelStatus:
        with self._changing(name, keep_going):
            self._catalog.history(name)
            with self._committing(name):
                self._catalog.set_loaded(name, False)
            self._withdraw(name)
            self._followed.on_manual_change(name)
            log.info("unloaded", extra={"model": name})
            return self._router.status(name)

    def remove(self, name: str, keep_going: KeepGoing, rollout: str = "") -> None:
        with self._changing(name, keep_going, rollout):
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
            fresh = [Supervisor(self._catalog.history(name).active, self._launcher) for name in names]
            for old in [self._router.replace(name, new) for name, new in zip(names, fresh)]:
                if old:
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
    def _changing(self, name: str, keep_going: KeepGoing, rollout: str = "") -> Iterator[KeepGoing]:
        with self._locks.of(name, keep_going) as keep_going, ExitStack() as after:
            after.callback(self._launcher.spare.dismiss)
            self._claims.require(name, rollout)
            yield keep_going

    def _pushed(self, activation: Activation, manual: bool) -> Activation:
        """Finish a push. Even a push that sent nothing clears reported damage and discards interrupted transfers."""
        name = activation.release.manifest.name
        self._damaged.discard(name)
        self._catalog.clear_faults()
        self._blobs.partials.forget(name)
        return self._held(activation) if manual else activation

    def _committing(self, name: str, manual: bool = True) -> AbstractContextManager[None]:
        return self._followed.committing_manual_change(name) if manual else nullcontext()

    def _held(self, activation: Activation) -> Activation:
        warnings = self._followed.on_manual_change(activation.release.manifest.name)
        return replace(activation, warnings=activation.warnings + warnings)

    def _withdraw(self, name: str) -> None:
        if old := self._router.replace(name, None):
            old.retire(self._locks.undisturbed)

    def _serve_again(
        self, history: History, release: Release, keep_going: KeepGoing, *, stepping_back: bool
    ) -> Activation:
        name = release.manifest.name
        if release is history.active and self._router.is_serving(name):
            return Activation(release, release.version, changed=False)
        only_revived = release is history.active and self._router.get(name) is not None

        def commit(description: Description, check: CheckResult) -> Release:
            checked = replace(_under_present_limit(release, history), description=description, check=check)
            with self._committing(name, manual=not only_revived):
                self._catalog.activate(checked, stepping_back=stepping_back)
            return checked

        candidate = PendingRelease(
            release.manifest, release.settings, commit, keep_going, release.check.status == PASSED
        )
        return self._change(history.active, candidate)

    def _change(self, active: Optional[Release], candidate: PendingRelease) -> Activation:
        try:
            release, warnings = self._switch.activate(candidate)
        except EdgehaulError as error:
            log.warning("not switching: %s", error.message, extra={"model": candidate.manifest.name})
            raise
        if active:
            warnings += _signature_changes(active.description, release.description)
        return Activation(release, active.version if active else None, changed=True, warnings=warnings)


def _kept(history: History, version: Optional[int]) -> Release:
    for release in history.releases:
        if release.version == version:
            return release
    kept = ", ".join(str(release.version) for release in history.releases)
    lacking = f"no version {version}" if version is not None else "no earlier release to return to"
    name = history.active.manifest.name
    raise NotFoundError(f"{name!r} has {lacking}", hint=f"The device keeps these, for --to: {kept}.")


def _under_present_limit(release: Release, history: History) -> Release:
    """Give `release` the current `keep_releases`, because its own older limit could delete newer releases."""
    return replace(release, settings=replace(release.settings, keep_releases=history.active.settings.keep_releases))


def _same_release(
    history: Optional[History], manifest: Manifest, settings: Optional[DeviceSettings]
) -> Optional[Release]:
    for release in reversed(history.releases) if history else ():
        same = (release.manifest.identity, release.manifest.files) == (manifest.identity, manifest.files)
        if same and settings in (None, release.settings):
            return release
    return None


def _signature_changes(old: Description, new: Description) -> tuple[str, ...]:
    sides = (("inputs", old.inputs, new.inputs), ("outputs", old.outputs, new.outputs))
    return tuple(
        f"the {side} changed from {'; '.join(map(str, before))} to {'; '.join(map(str, after))}"
        for side, before, after in sides
        if before != after
    )
