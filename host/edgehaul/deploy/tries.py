"""What the earlier tries of a push did, so that its result covers them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from edgehaul.client.agent import AgentClient
from edgehaul.deploy.attempt import find_history
from edgehaul.release.device_context import DeviceContext, this_user
from edgehaul_core.errors import EdgehaulError, GateFailedError, blaming
from edgehaul_core.messages import Activation, PushedModel, Release, each_of

_ANSWER_LOST = "the connection was cut during the switch, so the figures of its rehearsal and shadow are lost"


class EarlierTries:
    """`sent_bytes` has what they sent of each model."""

    def __init__(self) -> None:
        self.sent_bytes = Counter[str]()
        self._before_switch: dict[str, Release | None] = {}
        self._answer_lost = False

    @contextmanager
    def recording(self, client: AgentClient) -> Iterator[None]:
        """Wrap one try."""
        already = client.sent_bytes.copy()
        try:
            yield
        except EdgehaulError:
            self.sent_bytes += client.sent_bytes - already
            self._answer_lost = bool(self._before_switch)
            raise

    def require_not_rolled_back(self, client: AgentClient) -> None:
        """The device may have switched, and rolled back by itself, while it was cut off."""
        for name, before in self._before_switch.items():
            active = _active(client, name)
            if before and active and active.automatic_rollback not in (None, before.automatic_rollback):
                with blaming(name):
                    raise GateFailedError(f"while the connection was cut, {active.automatic_rollback}")

    def activate(self, context: DeviceContext, models: Sequence[PushedModel]) -> list[Activation]:
        """Switch, and compare the outcome with what served before the first try that may have switched."""
        if not self._answer_lost:
            self._before_switch = {each.manifest.name: _active(context.client, each.manifest.name) for each in models}
        activations = each_of(context.client.activate(models, context.settings, this_user(), context.rollout))
        return list(map(self._since_first_try, activations)) if self._answer_lost else activations

    def _since_first_try(self, activation: Activation) -> Activation:
        release = activation.release
        before = self._before_switch[release.manifest.name]
        is_untouched = before and (before.version, before.pushed_unix_s) == (release.version, release.pushed_unix_s)
        if is_untouched or activation.previous_version != release.version:
            return activation
        previous, warnings = before.version if before else None, (*activation.warnings, _ANSWER_LOST)
        return replace(activation, previous_version=previous, changed=True, warnings=warnings)


def _active(client: AgentClient, name: str) -> Release | None:
    history = find_history(client, name)
    return history.active if history else None
