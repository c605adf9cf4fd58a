"""What follows what, with doubles for the devices and the rollout."""

from types import SimpleNamespace

import pytest

from edgehaul.cli.reporting import exit_code_for
from edgehaul.common.parallel import Outcome
from edgehaul.fleet import apply
from edgehaul.fleet.plan import ADD, FINISH, REMOVE, UNCHANGED, Change
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.records import DONE, STOPPED, Rollout, Step
from edgehaul.fleet.rollouts.runner import RolloutResult
from edgehaul.state.home import Home
from edgehaul_core.errors import CheckFailedError, UnsupportedModelError

NAMES = ("first", "second", "third")


def rollout_of(model, **fields):
    return Rollout("id", model, "file", "digest", "me", 0.0, RolloutOptions(), **fields)


def applied(monkeypatch, action=ADD, unfit=None, wrong=None):
    """The models that were rolled out or removed, in order; the plan's actions; and the exit code."""
    touched = []

    def prepare(context, builder, tell):
        if builder.name == unfit:
            raise UnsupportedModelError("unfit")

    def roll_out(devices, builder, *_):
        touched.append(builder.name)
        if builder.name == wrong:
            return RolloutResult(rollout_of(wrong, state=STOPPED), [Outcome("a", error=CheckFailedError("wrong"))])
        served = SimpleNamespace(version=1, changed=True, warnings=())
        return RolloutResult(rollout_of(builder.name, state=DONE), [Outcome("a", served)])

    changes = [*(Change(name, action, "file") for name in NAMES), Change("stray", REMOVE)]
    monkeypatch.setattr(apply, "plan_for", lambda *_: changes)
    monkeypatch.setattr(apply.ApplyPlan, "_context", lambda *_: None)
    monkeypatch.setattr(apply, "prepare", prepare)
    monkeypatch.setattr(apply, "roll_out", roll_out)
    entries = [SimpleNamespace(name=name, devices=("a",), rollout=RolloutOptions()) for name in NAMES]
    device = SimpleNamespace(remove=touched.append)
    plan = apply.ApplyPlan([(entry, entry) for entry in entries], {"a": device}, Home.from_environment(), prune=True)
    plan.apply(lambda *_: None)
    (outcome,) = plan.outcomes()
    actions = [change.action for change in outcome.value.models]
    return touched, actions, exit_code_for([outcome.error] if outcome.error else [])


@pytest.mark.parametrize(
    ("fault", "touched", "code"),
    [({}, [*NAMES, "stray"], 0), ({"unfit": "third"}, [], 1), ({"wrong": "second"}, ["first", "second"], 1)],
)
def test_nothing_follows_a_failure_and_preflight_precedes_all(monkeypatch, fault, touched, code):
    assert applied(monkeypatch, **fault) == (touched, [ADD, ADD, ADD, REMOVE], code)


def test_a_rollout_that_was_killed_after_its_last_switch_is_finished(monkeypatch):
    with RolloutStore(Home.from_environment()).conducting("", rollout_of("second", steps=(Step("a", touched=True),))):
        pass
    assert applied(monkeypatch, UNCHANGED) == (["second", "stray"], [UNCHANGED, FINISH, UNCHANGED, REMOVE], 0)
