"""Probation after a switch: the device rolls back a release that fails where the earlier one does not."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Optional
from weakref import WeakSet

from edgehaul_agent.live.agreement import is_usable, with_new_nan
from edgehaul_agent.live.evidence import Evidence
from edgehaul_agent.live.replay import answer_of
from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.manager import ModelManager
from edgehaul_agent.serving.outputs import require_outputs
from edgehaul_agent.serving.rollback import kept
from edgehaul_agent.serving.supervisor import MAX_BACK_OFF_S, Supervisor
from edgehaul_agent.serving.switch import memory_shortage
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.worker.tap_messages import STARTED, LiveRequest
from edgehaul_client import PICTURE
from edgehaul_core.bfloat16 import unpack_inputs
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError, EdgehaulError, InvalidInputError, OutOfMemoryError, as_expected
from edgehaul_core.messages import Release
from edgehaul_core.tensors import require_fit

log = logging.getLogger(__name__)

_POLL_S = 0.2
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 8.0
_PAUSE_PER_TRIAL = 3
"""A caller that keeps sending bad requests keeps the earlier release busy for at most a quarter of the time."""


class Probations:
    def __init__(self, manager: ModelManager, catalog: Catalog, launcher: Launcher) -> None:
        self._manager, self._catalog, self._launcher = manager, catalog, launcher
        self._watched: WeakSet[Evidence] = WeakSet()

    def watch(self, supervisors: Iterable[Supervisor]) -> None:
        """Start a thread for each release that is on probation and has none yet."""
        for each in supervisors:
            if (evidence := each.traffic.evidence) and evidence not in self._watched:
                with suppress(RuntimeError):  # No thread can start now. The next call tries again.
                    threading.Thread(target=self._run, args=(each, evidence), name="probation", daemon=True).start()
                    self._watched.add(evidence)

    def _run(self, supervisor: Supervisor, evidence: Evidence) -> None:
        name = supervisor.release.manifest.name
        try:
            earlier = kept(self._catalog.history(name), evidence.terms.earlier_version)
            if reason := self._verdict(supervisor, evidence, earlier):
                self._roll_back(supervisor, reason)
        except CancelledError:
            return  # The release that is loaded next starts its probation anew.
        except Exception as error:  # noqa: BLE001  A probation that nothing watches must end.
            log.error("the device cannot roll back by itself: %s", as_expected(error).message, extra={"model": name})
        with suppress(EdgehaulError):
            self._manager.end_probation(supervisor)

    def _roll_back(self, supervisor: Supervisor, reason: str) -> None:
        """A full disk or a brief lack of memory must not leave the failed release serving for good."""
        name, pause_s = supervisor.release.manifest.name, _FIRST_PAUSE_S
        while True:
            try:
                return self._manager.roll_back_by_itself(supervisor, reason)
            except EdgehaulError as error:
                if supervisor.is_retired:
                    raise
                log.error("the device cannot roll back yet: %s", error.message, extra={"model": name})
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, MAX_BACK_OFF_S)

    def _verdict(self, supervisor: Supervisor, evidence: Evidence, earlier: Release) -> Optional[str]:
        """Why the release has failed, or None once its probation is over."""
        name, pause_s, due_s = earlier.manifest.name, _FIRST_PAUSE_S, 0.0
        while not supervisor.is_retired and supervisor.traffic.evidence is evidence:
            is_soaking = evidence.terms.soaked and self._manager.is_claimed(name)
            is_over = not (evidence.left_s or is_soaking)
            supervisor.traffic.copy_before_runs(is_soaking or supervisor.last_failure is not None)
            for misfit in (each for each in evidence.suspects() if not _fits(earlier, each)):
                if misfit.kind == STARTED:  # A rollback would not help its caller, but the crash is not excused.
                    evidence.miss()
                evidence.dismiss(misfit)
            if evidence.suspects() and (is_over or time.monotonic() >= due_s):
                began_s = time.monotonic()
                self._try_suspects(supervisor, evidence, earlier)
                due_s = time.monotonic() + max(pause_s, _PAUSE_PER_TRIAL * (time.monotonic() - began_s))
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            if (reason := evidence.verdict()) or is_over:
                return reason
            time.sleep(_POLL_S)
        return None

    def _try_suspects(self, supervisor: Supervisor, evidence: Evidence, earlier: Release) -> None:
        try:
            if shortage := memory_shortage([earlier.manifest]):
                raise OutOfMemoryError(shortage)
            with (
                self._manager.aside(lambda: not supervisor.is_retired) as keep_going,
                closing(self._launcher.launch(earlier.manifest, earlier.settings, keep_going)) as instance,
            ):
                for suspect in evidence.suspects():
                    if instance.process.failure is None:
                        _try_on(instance, suspect, supervisor, evidence, keep_going)
                        evidence.dismiss(suspect)
        except CancelledError:
            raise
        except Exception as error:  # noqa: BLE001  Nothing would restart this thread.
            # The earlier release cannot load beside this one, so only its descriptors can speak for it.
            if not evidence.has_missed_failures:
                text, cause = "failed requests could not be tried on version %d: %s", as_expected(error).message
                log.warning(text, earlier.version, cause, extra={"model": earlier.manifest.name})
            for suspect in evidence.suspects():
                if suspect.kind == STARTED:
                    evidence.crashed(suspect.error, blamed=False)
                elif not _fits(supervisor.release, suspect):
                    evidence.confirm(suspect)
                else:
                    evidence.miss()
                evidence.dismiss(suspect)


def _try_on(
    earlier: Instance, suspect: LiveRequest, supervisor: Supervisor, evidence: Evidence, keep_going: KeepGoing
) -> None:
    try:
        inputs = unpack_inputs(suspect.inputs or {}, earlier.description.inputs)
        answer = answer_of(earlier, replace(suspect, inputs=inputs), keep_going)
        require_outputs(suspect.wanted, answer.outputs)
        if suspect.kind == STARTED and earlier.builds_on_first_run:
            earlier.run(inputs, keep_going)  # The first run had longer than the time-out that a caller gets.
    except CancelledError:
        raise
    except EdgehaulError:
        return
    if (
        with_new_nan(inputs, answer.outputs, suspect.outputs)
        if suspect.nan_outputs
        else is_usable(inputs, answer.outputs)
    ):
        evidence.confirm(suspect)
        supervisor.traffic.recent.add(answer)  # Later releases are then rehearsed on it.


def _fits(release: Release, request: LiveRequest) -> bool:
    """False only if the release's descriptors rule the request out."""
    described, recipe = release.description, release.manifest.recipe
    try:
        inputs = unpack_inputs(request.inputs or {}, described.inputs)
        if not described.other_inputs:
            require_outputs(request.wanted, [spec.name for spec in described.outputs])
            if PICTURE not in inputs:
                require_fit(described.inputs, inputs)
    except InvalidInputError:
        return False
    return PICTURE not in inputs or bool(recipe and recipe.predictions)
