"""`FAULTS` says how many faults in a row; by default each kind comes once. `SEED` is a number, or `random`."""

import os
import secrets
import textwrap

import pytest

from chaos import invariants
from chaos.changes import Change
from chaos.harness import KINDS, Harness
from chaos.hooks import STEPS
from chaos.rig import Rig

FAULTS = int(os.environ.get("FAULTS") or len(KINDS))
RECORD_BEFORE_THE_CHECK = """
    from edgehaul_agent.serving import switch
    from edgehaul_core.messages import CheckResult
    load = switch.Switch._load_alongside
    def beside(self, pending):
        (candidate,) = pending.candidates
        instance = self._launcher.launch(candidate.manifest, candidate.settings, pending.keep_going)
        pending.commit([candidate.accept(instance.description, CheckResult("passed"))])
        instance.close()
        return load(self, pending)
    switch.Switch._load_alongside = lambda self, pending: (beside if pending.candidates else load)(self, pending)
"""
RECORD_ONE_BY_ONE = """
    from edgehaul_agent.store.catalog import Catalog
    activate = Catalog.activate
    Catalog.activate = lambda self, *releases, **options: [activate(self, each, **options) for each in releases]
"""
NEVER_SYNC_THE_FOLDER_OF_BLOBS = """
    import os
    fsync = os.fsync
    os.fsync = lambda fd: None if os.readlink(f"/proc/self/fd/{fd}").endswith("/blobs") else fsync(fd)
"""


@pytest.mark.timeout(180 + 20 * FAULTS)
def test_faults_in_a_row_lose_nothing(home, monkeypatch):
    seed = os.environ.get("SEED") or "1"
    seed = secrets.randbelow(10**9) if seed == "random" else int(seed)
    print(f"\nSEED={seed} FAULTS={FAULTS}")
    with Rig(home, monkeypatch, seed) as rig:
        harness = Harness(rig, lambda line: print(line, flush=True))
        try:
            harness.run(FAULTS)
        finally:
            print(f"{harness.summary()}\nSEED={seed}")


def test_the_harness_fails_when_a_release_is_recorded_before_its_check(home, monkeypatch):
    with Rig(home, monkeypatch, 1, textwrap.dedent(RECORD_BEFORE_THE_CHECK)) as rig:
        harness = Harness(rig, print)
        with pytest.raises(AssertionError, match="a release that fails its check was recorded"):
            harness.inflict("kill_agent", "check", Change("wrong push", rig.wrong))


@pytest.mark.timeout(300)
def test_models_that_switch_together_stay_together_under_a_power_cut_at_each_step(home, monkeypatch):
    with Rig(home, monkeypatch, 2) as rig:
        harness = Harness(rig, print)
        for moment in (*STEPS, "end"):
            harness.inflict("switch_together", "cut_power", moment)
        assert harness.interrupted["switch_together"] == len(STEPS)


@pytest.mark.timeout(300)
def test_a_probation_outlasts_faults_in_its_rollback_and_at_its_end(home, monkeypatch):
    with Rig(home, monkeypatch, 3) as rig:
        harness = Harness(rig, print)
        for fault, moment in (("kill_agent", "record"), ("cut_power", "switch")):
            harness.inflict("fail_probation", fault, moment)
        for moment in ("copy", "end"):
            harness.inflict("end_probation", "cut_power", moment)
        assert harness.interrupted["fail_probation"] and harness.interrupted["end_probation"] == 1


def test_the_harness_fails_when_models_are_recorded_one_by_one(home, monkeypatch):
    monkeypatch.setattr(invariants, "_PATIENCE_S", 10)
    with Rig(home, monkeypatch, 1, textwrap.dedent(RECORD_ONE_BY_ONE)) as rig:
        harness = Harness(rig, print)
        with pytest.raises(AssertionError, match="only one of two models has switched"):
            harness.inflict("switch_together", "kill_agent", "copy")


def test_the_harness_fails_when_a_sync_is_left_out(home, monkeypatch):
    with Rig(home, monkeypatch, 1, textwrap.dedent(NEVER_SYNC_THE_FOLDER_OF_BLOBS)) as rig:
        harness = Harness(rig, print)
        with pytest.raises(AssertionError, match="a power cut damaged the store"):
            harness.inflict("cut_power", "end", False)
