"""The order of a rollout, against devices that are a few variables."""

import itertools
from dataclasses import fields, replace

import pytest

from edgehaul import Deployment
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.records import ModelStep, Rollout, Soak, Step, advice_on
from edgehaul.fleet.rollouts.state_machine import Canaries, DeviceRolloutState, RolloutStateMachine
from edgehaul.state.home import Home
from edgehaul_core.errors import (
    CheckFailedError,
    ConflictError,
    NotFoundError,
    StorageError,
    UnreachableError,
    UsageError,
)

OLD, NEW = 1, 2
DEPLOYED = replace(Deployment(*[None] * len(fields(Deployment))), version=NEW, check="passed", warnings=(), together=())
AWAY, WRONG = UnreachableError("no answer"), CheckFailedError("wrong")


class Fake:
    """`faults` gives what a call raises, by its name. From an UnreachableError on, the device is `away`."""

    def __init__(self, version=OLD, errors=0, reasons=(), **faults):
        self.version, self.errors, self.reasons, self.faults = version, errors, reasons, faults
        self.ours = self.away = False
        self.pushes, self.returned = 0, {}

    def standing(self):
        self._meet("standing")
        current = self.version == NEW
        models = (ModelStep("net", self.version, version=NEW if current else None),)
        return DeviceRolloutState(models, ours=self.ours, current=DEPLOYED if current else None)

    def preflight(self):
        self._meet("preflight")

    def push(self, note):
        self._meet("push")
        self.version, self.ours, self.pushes = NEW, True, self.pushes + 1
        self._meet("answer")
        return DEPLOYED

    def soak(self, seconds, previous_faults):
        self._meet("soak")
        return Soak(seconds, self.errors, self.errors, 0, 0, self.reasons)

    def rollbacks(self):
        self._meet("rollbacks")
        return self.returned

    def restore(self, models):
        self.version, self.ours = models[0].previous_version, False

    def settle(self):
        self._meet("settle")

    def _meet(self, call):
        if error := AWAY if self.away else self.faults.get(call):
            self.away = error is AWAY
            raise error


class Dying(RolloutStore):
    """Takes only so many writes, like a host that is killed after them."""

    def __init__(self, writes):
        super().__init__(Home.from_environment())
        self._left = itertools.count(writes, -1)

    def record(self, rollout):
        self._spend()
        super().record(rollout)

    def record_step(self, id, step):
        self._spend()
        super().record_step(id, step)

    def _spend(self):
        if next(self._left) <= 0:
            raise StorageError("killed")


IDS = map(str, itertools.count())


def fresh(names=(), **options):
    steps = tuple(map(Step, names))
    return Rollout(next(IDS), "net", "net.onnx", "0" * 64, "me", 0.0, RolloutOptions(**options), steps=steps)


def run(fakes, journal=None, **options):
    journal, members = journal or RolloutStore(Home.from_environment()), dict(zip("abcdef", fakes, strict=False))
    with journal.conducting("command", fresh(members, **options)) as rollout:
        return RolloutStateMachine(
            journal, rollout, members, [Canaries("net", list(members), rollout.options.canary)]
        ).run()


def versions(fakes):
    return [fake.version for fake in fakes]


def states(rollout):
    return [step.state for step in rollout.steps]


def test_canaries_go_first_and_a_current_device_is_none():
    fakes = [Fake(NEW), *(Fake() for _ in range(5))]
    rollout, outcomes = run(fakes, canary=2, batch=2, soak_s=1)
    assert [step.stage for step in rollout.steps] == ["preflight", "canary", "canary", "batch 1", "batch 1", "batch 2"]
    assert [fake.pushes for fake in fakes] == [0, 1, 1, 1, 1, 1]
    assert "no traffic" in outcomes[1].value.warnings[0]
    assert rollout.state == "done" and rollout == RolloutStore(Home.from_environment()).get("last")


@pytest.mark.parametrize(
    ("others", "state"),
    [((), "unchanged"), (({"standing": AWAY},), "pending"), (({"standing": AWAY}, {}), "done")],
)
def test_a_rollout_is_done_only_if_it_changed_a_device(others, state):
    rollout, _ = run([Fake(NEW), *(Fake(**faults) for faults in others)])
    assert rollout.state == RolloutStore(Home.from_environment()).get("last").state == state
    assert (advice_on(rollout) is None) == (state == "unchanged")


@pytest.mark.parametrize("count", [2, 3])
def test_a_device_that_rolls_back_during_a_later_wave_stops_the_rollout(count):
    fakes = [Fake() for _ in range(count)]
    push = fakes[1].push

    def push_while_the_canary_fails(note):
        fakes[0].version, fakes[0].ours, fakes[0].returned = OLD, False, {"net": "it rolled back"}
        return push(note)

    fakes[1].push = push_while_the_canary_fails
    rollout, outcomes = run(fakes, batch=1)
    assert (rollout.state, rollout.reason, versions(fakes)) == ("stopped", "a: net: it rolled back", [OLD] * count)
    assert sum(fake.pushes for fake in fakes) == 2 and all(outcome.error for outcome in outcomes)


def test_a_device_that_goes_away_after_passing_its_gates_stays_done():
    assert states(run([Fake(rollbacks=AWAY), Fake()])[0]) == ["done", "done"]


def test_a_refusal_in_preflight_changes_no_device():
    fakes = [Fake(), Fake(preflight=StorageError("the disk is full"))]
    rollout, outcomes = run(fakes)
    assert (rollout.state, rollout.reason) == ("stopped", "b: the disk is full")
    assert not any(fake.pushes for fake in fakes) and all(outcome.error for outcome in outcomes)
    assert "none needs a rollback" in advice_on(rollout)
    assert advice_on(replace(rollout, steps=(Step("abandoned", touched=True),))) is None


@pytest.mark.parametrize(
    "fault", [{"push": WRONG}, {"errors": 3}, {"reasons": ("too hot",)}, {"push": KeyError("a bug")}]
)
def test_a_late_failure_returns_exactly_the_changed_devices(fault):
    fakes = [Fake(NEW), Fake(None), Fake(), Fake(**fault), Fake()]
    rollout, _ = run(fakes, batch=2, soak_s=1)
    assert versions(fakes) == [NEW, None, OLD, OLD, OLD] and not fakes[-1].pushes
    assert rollout.state == "stopped" and rollout.reason.startswith("d: ") and rollout.steps[3].error


def test_the_next_device_stands_in_for_a_canary_that_is_away():
    fakes = [Fake(push=AWAY), Fake(), Fake()]
    rollout, _ = run(fakes, max_unreachable=1)
    assert (rollout.state, states(rollout)) == ("done", ["pending", "done", "done"])
    assert rollout.steps[1].stage == "canary"


def test_too_many_unreachable_devices_stop_it_as_unreachable():
    fakes = [Fake(), Fake(standing=AWAY)]
    rollout, outcomes = run(fakes, max_unreachable=0)
    assert (rollout.state, versions(fakes)) == ("stopped", [OLD, OLD])
    assert all(isinstance(outcome.error, UnreachableError) for outcome in outcomes)


def test_with_no_limit_an_absent_device_is_pending_and_one_lost_in_its_push_stops_the_rollout():
    assert states(run([Fake(standing=AWAY), Fake()])[0]) == ["pending", "done"]
    fakes = [Fake(push=AWAY), Fake()]
    assert "went away" in run(fakes)[0].reason and not fakes[1].pushes


@pytest.mark.parametrize(("call", "limit"), [("answer", 0), ("soak", 5)])
def test_a_device_lost_after_its_switch_is_returned_when_it_is_back(call, limit):
    fakes = [Fake(), Fake(**{call: AWAY}), Fake()]
    rollout, _ = run(fakes, batch=1, soak_s=1, max_unreachable=limit)
    assert (rollout.state, versions(fakes)) == ("interrupted", [OLD, NEW, OLD])
    fakes[1].away = False
    again, _ = run(fakes)
    assert (again.id, again.state, versions(fakes)) == (rollout.id, "stopped", [OLD] * 3)


@pytest.mark.parametrize(("errors", "state", "ending"), [(0, "done", [NEW, NEW]), (1, "stopped", [None, OLD])])
def test_a_host_killed_at_any_step_is_finished_by_the_same_command(errors, state, ending):
    for writes in itertools.count():
        fakes = [Fake(None), Fake(errors=errors)]
        try:
            run(fakes, Dying(writes), soak_s=1)
            break
        except StorageError:
            left = RolloutStore(Home.from_environment()).get("last")
        rollout, _ = run(fakes, soak_s=1)
        assert (left.state, rollout.id, rollout.state) == ("interrupted", left.id, state)
        assert versions(fakes) == ending and [fake.pushes for fake in fakes] == [1, 1]
    assert writes > 10


def test_a_return_leaves_what_another_has_pushed_meanwhile():
    fakes = [Fake(answer=AWAY)]
    run(fakes)
    fakes[0].version, fakes[0].ours, fakes[0].away = 7, False, False
    assert (run(fakes)[0].state, versions(fakes)) == ("stopped", [7])


def test_a_damaged_record_hides_no_other_rollout():
    journal, faults = RolloutStore(Home.from_environment()), []
    for id in ("good", "bad"):
        with journal.conducting(id, Rollout(id, "net", "net.onnx", "digest", "me", 0.0, RolloutOptions())):
            pass
    with journal._database.transaction(writes=True) as db:
        db.execute("UPDATE rollouts SET record = '[' WHERE id = 'bad'")
    assert [each.id for each in journal.recent(9, faults.append)] == ["good"] and "rollout bad" in faults[0].message


def test_the_journal_is_bounded_and_a_running_rollout_is_not_taken_over():
    journal = RolloutStore(Home.from_environment(), max_rollouts=2)
    with journal.conducting("same", fresh()) as first:
        with pytest.raises(ConflictError, match="running already"), journal.conducting("same", fresh()):
            pass
        for command in "abc":
            with journal.conducting(command, fresh()):
                pass
        assert [one.state for one in journal.recent()] == ["interrupted", "interrupted", "running"]
        assert journal.get(first.id) == first
    with pytest.raises(NotFoundError):
        journal.get("other")


@pytest.mark.parametrize(
    "bad",
    [{"canary": -1}, {"batch": 0}, {"max_slowdown_percent": float("nan")}, {"soak_s": -1}, {"max_unreachable": -1}],
)
def test_options_out_of_range_are_refused(bad):
    with pytest.raises(UsageError, match="must be"):
        RolloutOptions(**bad)


def test_an_interrupted_rollout_bars_others_from_its_devices_until_it_is_abandoned():
    interrupted, _ = run([Fake(answer=AWAY), Fake()])
    journal = RolloutStore(Home.from_environment())
    with journal.conducting("elsewhere", fresh("b")):
        pass
    with pytest.raises(ConflictError, match=r"has changed a.*--abandon"), journal.conducting("other", fresh("ab")):
        pass
    assert journal.abandon(interrupted.id).state == "stopped"
    with journal.conducting("other", fresh("ab")) as rollout, pytest.raises(ConflictError, match="is running"):
        journal.abandon(rollout.id)
