"""One change to what a device serves: its shadows, its switch, and its record in the catalog."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Optional, Protocol

from edgehaul_agent.live.shadow import Shadow, shadow_all
from edgehaul_agent.serving.candidates import (
    interface_changes,
)
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.rollback import with_companions
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.serving.switch import PendingRelease, PendingSwitch, Served, Switch
from edgehaul_agent.store.catalog import Catalog
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import EdgehaulError, blamed
from edgehaul_core.messages import (
    Activation,
    Release,
)

log = logging.getLogger(__name__)


class Followed(Protocol):
    """How the manager tells the registry follower about manual changes.

    The manager calls these methods with the model's lock held, so the follower cannot change the model in between.
    """

    def committing_manual_change(self, name: str) -> AbstractContextManager[None]: ...

    def on_manual_change(self, name: str) -> tuple[str, ...]: ...

    def require_unfollowed(self, name: str) -> None: ...


class Changer:
    """The caller holds the locks of the models that it changes."""

    def __init__(
        self, catalog: Catalog, launcher: Launcher, router: ModelRouter, followed: Followed, keep_draining: KeepGoing
    ) -> None:
        self._catalog, self._launcher, self._router, self._followed = catalog, launcher, router, followed
        self._switch = Switch(launcher, router, keep_draining)

    def apply(
        self,
        targets: Sequence[Release | PendingRelease],
        keep_going: KeepGoing,
        *,
        manual: bool,
        stepping_back: bool = False,
        spare: bool = False,
        unloaded: Collection[str] = (),
        removed: Collection[str] = (),
        amended: Collection[Release] = (),
    ) -> list[Activation]:
        """Make `targets` active in one change. A `Release` among them needs no new worker."""
        names = [target.manifest.name for target in targets]
        actives = {name: history.active if (history := self._catalog.find(name)) else None for name in names}
        pending = [target for target in targets if isinstance(target, PendingRelease)]
        switching = [*(each.manifest.name for each in pending), *unloaded]
        recorded = {target.manifest.name: target for target in targets if isinstance(target, Release)}

        def commit(accepted: list[Release]) -> list[Release]:
            recorded.update({release.manifest.name: release for release in accepted})
            if not stepping_back:
                recorded.update(zip(names, with_companions([recorded[name] for name in names], actives)))
            changed = [recorded[name] for name in names if name in switching or recorded[name] != actives[name]]
            with ExitStack() as holds:
                for name in switching if manual else ():
                    holds.enter_context(self._followed.committing_manual_change(name))
                if changed or removed:
                    self._catalog.activate(
                        *changed,
                        stepping_back=stepping_back,
                        spare=spare,
                        unloaded=unloaded,
                        removed=removed,
                        amended=amended,
                    )
            for name in names:
                if name not in switching and (supervisor := self._router.get(name)):
                    supervisor.release = recorded[name]
            return [recorded[release.manifest.name] for release in accepted]

        try:
            shadows = shadow_all(pending, self._launcher, self._router, keep_going)
            served = self._switch.activate(PendingSwitch(pending, commit, keep_going, (*unloaded, *removed)))
        except EdgehaulError as error:
            for name in names:
                cause = error.message if blamed(error) in (None, name) else f"{blamed(error)} failed"
                log.warning("not switching: %s", cause, extra={"model": name})
            raise
        outcomes = {each.release.manifest.name: each for each in served}

        def activation(name: str, active: Optional[Release]) -> Activation:
            outcome, shadow = outcomes.get(name) or Served(recorded[name], (), None), shadows.get(name, Shadow())
            changes = interface_changes(active, recorded[name]) if active else ()
            previous, warnings = active.version if active else None, (*shadow.warnings, *outcome.warnings, *changes)
            return Activation(
                recorded[name], previous, name in switching, warnings, (), outcome.rehearsal, shadow.comparison
            )

        return [activation(name, active) for name, active in actives.items()]
