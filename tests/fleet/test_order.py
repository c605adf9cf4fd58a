"""What follows what, with doubles for the devices and the rollout."""

from dataclasses import fields, replace
from types import SimpleNamespace

import pytest

from edgehaul.cli.reporting import exit_code_for
from edgehaul.common.parallel import Outcome
from edgehaul.deploy.deployment import Deployment
from edgehaul.fleet import apply
from edgehaul.fleet.plan import ADD, FINISH, REMOVE, UNCHANGED, Change
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.parts import RolloutPart, sharing_devices
from edgehaul.fleet.rollouts.records import DONE, STOPPED, Rollout, Step
from edgehaul.fleet.rollouts.runner import RolloutResult
from edgehaul.state.home import Home
from edgehaul_core.errors import CheckFailedError, UnsupportedModelError
from edgehaul_core.messages import as_one

NAMES = ("first", "second", "third")
SERVED = replace(Deployment(*[None] * len(fields(Deployment))), version=1, changed=True, warnings=())


def rollout_of(model, **fields):
    return Rollout("id", model, "file", "digest", "me", 0.0, RolloutOptions(), **fields)


def applied(monkeypatch, action=ADD, unfit=None, wrong=None, devices=("a", "b", "c")):
    """The rollouts and removals, in order; the plan's actions; and the exit code. Each model has one of `devices`."""
    touched = []

    def prepare(context, builders, tell):
        if unfit in [builder.name for builder in builders]:
            raise UnsupportedModelError("unfit")

    def roll_out(_devices, parts, *_):
        touched.append("+".join(names := [part.provider.name for part in parts]))
        if wrong in names:
            failed = Outcome(parts[0].devices[0], error=CheckFailedError("wrong"))
            return RolloutResult(rollout_of(wrong, state=STOPPED), [failed])
        served = as_one([replace(SERVED, model=name) for name in names])
        return RolloutResult(rollout_of(names[0], state=DONE), [Outcome(parts[0].devices[0], served)])

    def plan_for(context, providers, prune):
        return [
            *(Change(each.name, action, "file") for each in providers),
            *[Change("stray", REMOVE)] * (context == "c"),
        ]

    monkeypatch.setattr(apply, "plan_for", plan_for)
    monkeypatch.setattr(apply.ApplyPlan, "_context", lambda _, name: name)
    monkeypatch.setattr(apply, "prepare", prepare)
    monkeypatch.setattr(apply, "roll_out", roll_out)
    pairs = zip(NAMES, devices, strict=True)
    entries = [SimpleNamespace(name=name, devices=(device,), rollout=RolloutOptions()) for name, device in pairs]
    opened = dict.fromkeys(devices, SimpleNamespace(remove=touched.append))
    plan = apply.ApplyPlan([(entry, entry) for entry in entries], opened, Home.from_environment(), prune=True)
    plan.apply(lambda *_: None)
    actions = [change.action for outcome in plan.outcomes() for change in outcome.value.models]
    return touched, actions, exit_code_for([outcome.error for outcome in plan.outcomes() if outcome.error])


@pytest.mark.parametrize(
    ("given", "touched", "code"),
    [
        ({}, [*NAMES, "stray"], 0),
        ({"unfit": "third"}, [], 1),
        ({"wrong": "second"}, ["first", "second"], 1),
        ({"devices": "aca"}, ["first+third", "second", "stray"], 0),
    ],
)
def test_nothing_follows_a_failure_and_preflight_precedes_all(monkeypatch, given, touched, code):
    assert applied(monkeypatch, **given) == (touched, [ADD, ADD, ADD, REMOVE], code)


def test_a_rollout_that_was_killed_after_its_last_switch_is_finished(monkeypatch):
    with RolloutStore(Home.from_environment()).conducting("", rollout_of("second", steps=(Step("b", touched=True),))):
        pass
    assert applied(monkeypatch, UNCHANGED) == (["second", "stray"], [UNCHANGED, FINISH, UNCHANGED, REMOVE], 0)


def test_entries_that_share_a_device_through_a_third_are_one_rollout():
    parts = [RolloutPart(None, tuple(devices), RolloutOptions()) for devices in ("a", "x", "b", "ab", "y", "x")]
    groups = [["".join(part.devices) for part in group] for group in sharing_devices(parts)]
    assert groups == [["a", "b", "ab"], ["x", "x"], ["y"]]
