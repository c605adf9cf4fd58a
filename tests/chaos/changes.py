"""The changes during which faults strike, and the moments at which they do."""

import json
import time
from dataclasses import dataclass, field

from chaos.hooks import STEPS
from edgehaul import EdgehaulError
from support import warm_cli
from support.board import wait_until

_TRANSFER_BYTES = 800_000
"""Less than the new weights of any model take, however they are encoded."""
_BEFORE_RECORD = ("load", "check")


@dataclass
class Change:
    """`kind` is push, push together, wrong push, rollback or reset. `model` is what should serve after it.

    A push gives up at a cut, unless its `options` say otherwise.
    """

    kind: str
    model: object
    version: int | None = None
    error: object = None
    options: dict = field(default_factory=dict)
    result: object = None

    @property
    def _files(self):
        return [self.model.path, *[self.model.mate] * (self.kind == "push together")]

    def by_api(self, host):
        """The version that the device acknowledged, if any."""
        try:
            if self.kind == "reset":
                host.reset()
                return None
            if self.kind == "rollback":
                return host.rollback("net", to=self.version).version
            self.result = host.push(*self._files, **{"reconnect_s": 0, **self.model.options, **self.options})
            return self.result.version
        except EdgehaulError as error:
            self.error = error
            return None

    def by_command(self):
        """The same in a process of its own."""
        words = {"reset": ["reset"], "rollback": ["rollback", "net", "--to", self.version]}.get(
            self.kind, ["push", *self._files, *self.model.flags]
        )
        done = warm_cli.run([*map(str, words), "--device", "far", "--json"], "")
        assert "Traceback" not in done.stderr, done.stderr
        if done.returncode:
            self.error = done.stdout + done.stderr or "killed"
            return None
        return json.loads(done.stdout)["devices"][0].get("version")


@dataclass
class DeviceChange(Change):
    """One that the device makes by itself. `cause` brings it about, and returns once a host can see it."""

    cause: object = None

    def by_api(self, host):
        try:
            self.cause(host)
        except EdgehaulError as error:
            self.error = error


class Changes:
    def __init__(self, rig, ledger):
        self._rig, self._ledger = rig, ledger
        self.usual_s = 0.5
        """How long a push takes here."""

    def push(self, other_than=None):
        """Of a model that the device does not keep, so that there is something to send."""
        absent = [model for model in self._rig.models if model not in (*self._ledger.kept.values(), other_than)]
        return Change("push", self._rig.random.choice(absent))

    def any(self, moment=None):
        """One that passes `moment`."""
        rig, ledger = self._rig, self._ledger
        earlier = [
            (model, version) for version, model in ledger.kept.items() if model not in (ledger.active, rig.fragile)
        ]
        changes = [self.push()] * 4
        if earlier and moment != "transfer":
            changes += [Change("rollback", *rig.random.choice(earlier))] * 2
        if moment not in STEPS or moment in _BEFORE_RECORD:
            changes.append(Change("wrong push", rig.wrong))
        if moment not in (*STEPS, "transfer"):
            changes.append(Change("reset", ledger.active))
        return rig.random.choice(changes)

    def complete(self, change):
        """With no fault, it must succeed."""
        started_s = time.monotonic()
        version = change.by_api(self._rig.host)
        assert change.error is None, f"the next push failed: {change.error}"
        if change.model is not self._ledger.active:
            self.usual_s += (time.monotonic() - started_s - self.usual_s) / 4
        self._ledger.acknowledged((change.model, version))

    def struck(self, change, moment, strike, *, by_command=False):
        """Call `strike` at `moment` of `change`, and wait for the host's outcome.

        A moment is a step of the activation, `transfer`, `random`, or `end` for just after the acknowledgement.
        """
        rig, paused = self._rig, self._rig.folder / "paused"
        share = rig.random.random()
        if moment == "transfer":
            rig.relay.hold_after(20_000 + int(share * _TRANSFER_BYTES))
        elif moment in STEPS:
            (rig.folder / moment).touch()
        self._ledger.attempted(change.model)
        running = rig.pool.submit(change.by_command) if by_command else rig.pool.submit(change.by_api, rig.host)
        try:
            if moment == "random":
                wait_until(lambda: not by_command or running.done() or rig.host_processes())
                time.sleep(share * self.usual_s)
            elif moment == "end":
                running.result(120)
            elif isinstance(change, DeviceChange):
                wait_until(paused.exists)
            else:
                wait_until(lambda: running.done() or paused.exists() or rig.relay.limit_reached.is_set())
                # What an interrupted transfer left on the device may make this one too short.
                assert paused.exists() or moment == "transfer", f"{moment} never came: {change.error}"
            strike()
        finally:
            rig.relay.release()
            paused.unlink(missing_ok=True)
        if version := running.result(120):
            self._ledger.acknowledged((change.model, version))
        assert "unexpected" not in str(change.error), change.error
        return change
