"""The switch from one set of releases to the next: check and rehearse each, record all, and only then serve."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, Optional

from edgehaul_agent.live.rehearsal import Rehearsal, rehearse
from edgehaul_agent.live.traffic import ReleaseTraffic
from edgehaul_agent.sensors import memory
from edgehaul_agent.serving.check import run_check
from edgehaul_agent.serving.instance import Instance, closed_on_failure
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.serving.serving_worker import ServingWorker
from edgehaul_agent.serving.supervisor import Supervisor
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError, EdgehaulError, OutOfMemoryError, blaming, reworded
from edgehaul_core.files import format_size
from edgehaul_core.live import SwitchPolicy, TrafficComparison
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import CheckResult, Description, DeviceSettings, Release

log = logging.getLogger(__name__)

WORKER_BYTES = 64 * 2**20
"""The memory of an interpreter and a runtime with no model loaded."""
LOAD_FACTOR = 2
"""While a runtime loads, it holds the file and its own copy of the weights."""


@dataclass(frozen=True)
class PendingRelease:
    """A release that is about to be activated. `accept` sees its check, and may refuse it by raising."""

    manifest: Manifest
    settings: DeviceSettings
    accept: Callable[[Description, CheckResult], Release]
    policy: SwitchPolicy
    passed_before: bool = False


@dataclass(frozen=True)
class PendingSwitch:
    """`commit` records all the accepted releases in one change, and returns them as recorded.

    Once it has, the switch can no longer be undone. The `withdrawn` models stop serving in the same switch.
    """

    candidates: Sequence[PendingRelease]
    commit: Callable[[list[Release]], list[Release]]
    keep_going: KeepGoing
    withdrawn: Collection[str] = ()


class Served(NamedTuple):
    release: Release
    warnings: tuple[str, ...]
    rehearsal: Optional[TrafficComparison]


class Switch:
    """Replaces the releases that serve some models. The caller holds those models' locks.

    An old release may finish its requests for as long as `keep_draining` returns true.
    """

    def __init__(self, launcher: Launcher, router: ModelRouter, keep_draining: KeepGoing) -> None:
        self._keep_draining = keep_draining
        self._launcher = launcher
        self._router = router

    def activate(self, switch: PendingSwitch) -> list[Served]:
        """Serve every candidate, or raise with every old release serving."""
        names = [*(candidate.manifest.name for candidate in switch.candidates), *switch.withdrawn]
        old = [each for name in names if (each := self._router.get(name))]
        if not (old and switch.candidates):
            return self._load_alongside(switch)
        shortage = memory_shortage([candidate.manifest for candidate in switch.candidates])
        if shortage is None:
            try:
                return self._load_alongside(switch)
            except OutOfMemoryError as error:
                shortage = error.message
        for each in old:
            if each.worker_pid is not None and not self._launcher.has_files_of(each.release.manifest):
                with blaming(each.release.manifest.name):
                    raise OutOfMemoryError(
                        f"both releases do not fit in memory ({shortage}), and version {each.release.version} could "
                        "not be loaded again, since a file of it is damaged",
                        hint="Push that version again first, or stop it with `deploy unload`.",
                    )
        warning = f"{_both(old)} do not fit in memory ({shortage}), so requests waited while {_named(old)} made room"
        for each in old:
            log.warning("%s", warning, extra={"model": each.release.manifest.name})
        return [each._replace(warnings=(warning, *each.warnings)) for each in self._stop_then_load(old, switch)]

    def _load_alongside(self, switch: PendingSwitch) -> list[Served]:
        accepted, workers, rehearsals = [], [], []
        with ExitStack() as on_failure:
            for candidate in switch.candidates:
                with blaming(candidate.manifest.name):
                    instance, check, rehearsal = self._tried(candidate, switch.keep_going, on_failure)
                    traffic = ReleaseTraffic(candidate.manifest.name, candidate.settings, rehearsal.answered)
                    workers.append(ServingWorker(instance, traffic, self._launcher.lost_requests, switch.keep_going))
                    rehearsals.append(rehearsal)
                    accepted.append(candidate.accept(workers[-1].description, check))
            _require_running(workers[:-1])
            if not switch.keep_going():
                raise CancelledError("cancelled before the switch")
            releases = switch.commit(accepted)
        self._serve(releases, workers, switch.withdrawn)
        return [
            Served(release, worker.warnings + rehearsal.warnings, rehearsal.comparison)
            for release, worker, rehearsal in zip(releases, workers, rehearsals)
        ]

    def _stop_then_load(self, old: Sequence[Supervisor], switch: PendingSwitch) -> list[Served]:
        # A stand-by supervisor queues requests and has no worker. It is started only if a candidate fails.
        stand_by = [Supervisor(each.release, self._launcher, before=each) for each in old]
        self._router.replace({each.release.manifest.name: each for each in stand_by})
        try:
            with ExitStack() as undo:
                for each in stand_by:
                    undo.callback(each.wait_until_loaded, self._keep_draining)
                    undo.callback(each.start)
                for each in old:
                    each.retire(self._keep_draining)
                result = self._load_alongside(switch)
                undo.pop_all()
        except EdgehaulError as error:
            states = " and ".join(dict.fromkeys(each.state for each in stand_by))
            fate = "were stopped for the trial; they are" if old[1:] else "was stopped for the trial; it is"
            message = f"{error.message.rstrip('.')}. {_both(old).capitalize()} do not fit in memory"
            raise reworded(error, f"{message}, so {_named(old)} {fate} now {states}", error.hint) from error
        return result

    def _tried(
        self, candidate: PendingRelease, keep_going: KeepGoing, on_failure: ExitStack
    ) -> tuple[Instance, CheckResult, Rehearsal]:
        def checked() -> tuple[Instance, CheckResult]:
            instance = on_failure.enter_context(closed_on_failure(self._load(candidate, keep_going)))
            return instance, run_check(instance, keep_going, passed_before=candidate.passed_before)

        (instance, check), serving = checked(), self._router.get(candidate.manifest.name)
        requests = serving.traffic.recent.current() if serving else []
        rehearsal = rehearse(instance, requests, keep_going, allow_breaking=candidate.policy.allow_breaking)
        if instance.process.failure:
            instance.close()
            instance, check = checked()
        return instance, check, rehearsal

    def _load(self, candidate: PendingRelease, keep_going: KeepGoing) -> Instance:
        return self._launcher.launch(candidate.manifest, candidate.settings, keep_going)

    def _serve(self, releases: Sequence[Release], workers: Sequence[ServingWorker], withdrawn: Collection[str]) -> None:
        new = {r.manifest.name: Supervisor(r, self._launcher, worker) for r, worker in zip(releases, workers)}
        old = self._router.replace({**dict.fromkeys(withdrawn), **new})
        # A caller that one new release has answered must not reach another model's old release afterwards.
        for each in old if len(new) + len(withdrawn) > 1 else ():
            each.refuse_new_requests()
        for name, supervisor in new.items():
            supervisor.start()
            version, status = supervisor.release.version, supervisor.release.check.status
            log.info("serving version %d; its check %s", version, status, extra={"model": name})
        for each in old:
            each.retire(self._keep_draining)


def _require_running(workers: Sequence[ServingWorker]) -> None:
    """The kernel may have killed one worker to make room for the next."""
    for worker in workers:
        if not worker.process.is_running:
            with blaming(worker.instance.manifest.name):
                raise worker.cause_of_end(" while the other models loaded")


def _both(old: Sequence[Supervisor]) -> str:
    return "the old and the new releases" if old[1:] else "both releases"


def _named(supervisors: Sequence[Supervisor]) -> str:
    if len(supervisors) == 1:
        return f"version {supervisors[0].release.version}"
    return " and ".join(f"{each.release.manifest.name} version {each.release.version}" for each in supervisors)


def memory_shortage(manifests: Sequence[Manifest]) -> Optional[str]:
    needed = sum(WORKER_BYTES + LOAD_FACTOR * _loaded_bytes(manifest) for manifest in manifests)
    if (available := memory.available_bytes()) is None or available >= needed:
        return None
    return f"about {format_size(needed)} needed, {format_size(available)} available"


def _loaded_bytes(manifest: Manifest) -> int:
    unloaded = {path for sample in manifest.check.samples for path in sample.paths}
    unloaded |= {file.path for file in manifest.attachments.values()}
    return sum(file.size_bytes for file in manifest.files if file.path not in unloaded)
