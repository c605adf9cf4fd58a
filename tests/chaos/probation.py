"""Faults during a probation, during the automatic rollback, and at the probation's end."""

from contextlib import suppress

from chaos import releases
from chaos.changes import Change, DeviceChange
from chaos.faults import Faults
from chaos.hooks import STEPS
from edgehaul import BackendError, InvalidInputError
from support.board import wait_until

_RECORDED = ("switch", "retire", "end")


class ProbationFaults(Faults):
    def fail_probation(self, fault=None, moment=None):
        """A release fails requests that the earlier one answers. `moment` is `probation`, or one of the rollback."""
        rig, ledger = self._rig, self._ledger
        earlier, push = ledger.active, Change("push", rig.fragile)
        moment = moment or self._deal("rollback at", ("probation", "probation", "end", *STEPS))
        kills = ("cut_power", "kill_agent", *["kill_worker"] * (moment == "probation"))
        self._note(fault := fault or self._random.choice(kills))
        rollback = DeviceChange("automatic rollback", earlier, cause=self._send_failing_requests)
        if moment == "probation":
            getattr(self, fault)("end", change=push)
        else:
            self._changes.complete(push)
            ledger.check_serving()
            getattr(self, fault)(moment, change=rollback)
        ledger.check_serving()
        if ledger.active is rig.fragile:
            assert moment not in _RECORDED, "the device went back to the release that had failed"
            assert rig.board.model().probation, "the probation did not survive"
            self._send_failing_requests(rig.board)
            ledger.check_serving()
        assert ledger.possible == {earlier}
        # The restart also ends the kept requests, on which the next push of that release would be refused.
        rig.kill_agent()
        rig.start_agent()
        ledger.check_serving()
        status = rig.board.model()
        assert status.automatic_rollback and not status.probation, "the release that returned is on probation"
        return rollback

    def end_probation(self, fault=None, moment=None):
        """`moment` is `before` the end is recorded, the `copy` of that record, or the `end`. The release must stay."""
        rig, gate = self._rig, self._rig.folder / "probation lasts"
        moment = moment or self._deal("conclusion at", ("before", "copy", "end"))
        self._note(fault := fault or self._deal("conclusion", ("cut_power", "kill_agent")))

        def is_recorded(host):
            return host.history("net").active.probation is None

        def let_it_end(host):
            if moment != "before":
                gate.unlink()
                wait_until(lambda: is_recorded(host))
                gate.touch()

        gate.touch()
        self._changes.complete(push := Change("push", self._changes.push().model, options={"probation_s": 0.1}))
        wait_until(lambda: not rig.board.model().probation)
        change = DeviceChange("end of the probation", push.model, cause=let_it_end)
        getattr(self, fault)("copy" if moment == "copy" else "end", change=change)
        self._ledger.check_serving()
        assert moment == "copy" or is_recorded(rig.board) == (moment == "end"), "a restart changed the probation"
        gate.unlink(missing_ok=True)
        wait_until(lambda: is_recorded(rig.board))
        return change

    def crash_loop(self):
        """The serving worker is killed until the device gives up on a release that is on probation.

        The first kill may hit a lone request. It is then blamed on that, which left no copy, and does not count.
        """
        rig, ledger = self._rig, self._ledger
        earlier = ledger.active
        self._changes.complete(self._changes.push())
        while ledger.check_serving() or ledger.active is not earlier:
            status = rig.board.model()
            assert status.restarts <= 4, "a release that keeps crashing was not rolled back"
            if status.restarts == 4:
                wait_until(lambda: rig.board.model().automatic_rollback)
            elif status.worker_pid and not status.automatic_rollback:
                self._kill(status.worker_pid)
        return Change("push", earlier)

    def _send_failing_requests(self, host):
        def has_returned():
            with suppress(InvalidInputError, BackendError):
                host.run("net", {"x": releases.RARE})
            return next(model for model in host.models() if model.name == "net").automatic_rollback

        wait_until(has_returned)
