"""The switch from one release to the next: load, check, record, and only then serve."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Optional

from edgehaul_agent.sensors import memory
from edgehaul_agent.serving.check import run_check
from edgehaul_agent.serving.instance import Instance, closed_on_failure
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.serving.serving_worker import ServingWorker
from edgehaul_agent.serving.supervisor import Supervisor
from edgehaul_agent.worker.statistics import Statistics
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError, EdgehaulError, OutOfMemoryError
from edgehaul_core.files import format_size
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import CheckResult, Description, DeviceSettings, Release

log = logging.getLogger(__name__)

WORKER_BYTES = 64 * 2**20
"""The memory of an interpreter and a runtime with no model loaded."""
LOAD_FACTOR = 2
"""While a runtime loads, it holds the file and its own copy of the weights."""


@dataclass(frozen=True)
class PendingRelease:
    """A release that is about to be activated.

    `commit` records it, or refuses it by raising. Once `commit` returns, the switch can no longer be undone.
    """

    manifest: Manifest
    settings: DeviceSettings
    commit: Callable[[Description, CheckResult], Release]
    keep_going: KeepGoing
    passed_before: bool = False


class Switch:
    """Replaces the release that serves a model. The caller holds the model's lock.

    The old release may finish its requests for as long as `keep_draining` returns true.
    """

    def __init__(self, launcher: Launcher, router: ModelRouter, keep_draining: KeepGoing) -> None:
        self._keep_draining = keep_draining
        self._launcher = launcher
        self._router = router

    def activate(self, candidate: PendingRelease) -> tuple[Release, tuple[str, ...]]:
        """Serve `candidate`, or raise with the old release serving. Also returns warnings for the user."""
        old = self._router.get(candidate.manifest.name)
        if old is None:
            return self._load_alongside(candidate)
        shortage = _memory_shortage(candidate.manifest)
        if shortage is None:
            try:
                return self._load_alongside(candidate)
            except OutOfMemoryError as error:
                shortage = error.message
        if old.worker_pid is not None and not self._launcher.has_files_of(old.release.manifest):
            raise OutOfMemoryError(
                f"both releases do not fit in memory ({shortage}), and version {old.release.version} could not be "
                "loaded again, since a file of it is damaged",
                hint="Push that version again first, or stop it with `deploy unload`.",
            )
        warning = (
            f"both releases do not fit in memory ({shortage}), "
            f"so requests waited while version {old.release.version} made room"
        )
        log.warning("%s", warning, extra={"model": candidate.manifest.name})
        release, warnings = self._stop_then_load(old, candidate)
        return release, (warning, *warnings)

    def _load_alongside(self, candidate: PendingRelease) -> tuple[Release, tuple[str, ...]]:
        instance = self._load(candidate)
        with closed_on_failure(instance):
            check = run_check(instance, candidate.keep_going, passed_before=candidate.passed_before)
            tuned = "tuner" in candidate.manifest.options.demands
            description = instance.describe_again() if tuned else instance.description
            worker = ServingWorker(instance, Statistics(), self._launcher.lost_requests, candidate.keep_going)
            if not candidate.keep_going():
                raise CancelledError("cancelled before the switch")
            release = candidate.commit(description, check)
        self._serve(release, worker)
        return release, worker.warnings

    def _stop_then_load(self, old: Supervisor, candidate: PendingRelease) -> tuple[Release, tuple[str, ...]]:
        # The stand-by supervisor queues requests and has no worker. It is started only if the candidate fails.
        stand_by = Supervisor(old.release, self._launcher)
        self._router.replace(candidate.manifest.name, stand_by)
        try:
            with ExitStack() as undo:
                undo.callback(stand_by.wait_until_loaded, self._keep_draining)
                undo.callback(stand_by.start)
                old.retire(self._keep_draining)
                result = self._load_alongside(candidate)
                undo.pop_all()
        except EdgehaulError as error:
            raise type(error)(
                f"{error.message.rstrip('.')}. Both releases do not fit in memory, so version "
                f"{old.release.version} was stopped for the trial; it is now {stand_by.state}",
                hint=error.hint,
            ) from error
        return result

    def _load(self, candidate: PendingRelease) -> Instance:
        return self._launcher.launch(candidate.manifest, candidate.settings, candidate.keep_going)

    def _serve(self, release: Release, worker: ServingWorker) -> None:
        supervisor = Supervisor(release, self._launcher, worker)
        supervisor.start()
        old = self._router.replace(release.manifest.name, supervisor)
        log.info(
            "serving version %d; its check %s",
            release.version,
            release.check.status,
            extra={"model": release.manifest.name},
        )
        if old:
            old.retire(self._keep_draining)


def _memory_shortage(manifest: Manifest) -> Optional[str]:
    samples = {path for sample in manifest.check.samples for path in sample.paths}
    model_bytes = sum(file.size_bytes for file in manifest.files if file.path not in samples)
    needed, available = WORKER_BYTES + LOAD_FACTOR * model_bytes, memory.available_bytes()
    if available is None or available >= needed:
        return None
    return f"about {format_size(needed)} needed, {format_size(available)} available"
