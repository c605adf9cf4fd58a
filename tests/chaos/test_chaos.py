"""`FAULTS` says how many faults in a row; by default each kind comes once. `SEED` is a number, or `random`."""

import os
import secrets
import textwrap

import pytest

from chaos.changes import Change
from chaos.harness import KINDS, Harness
from chaos.rig import Rig

FAULTS = int(os.environ.get("FAULTS") or len(KINDS))
RECORD_BEFORE_THE_CHECK = """
    from edgehaul_agent.serving import switch
    from edgehaul_core.messages import CheckResult
    def beside(self, candidate):
        instance = self._load(candidate)
        with switch.closed_on_failure(instance):
            release = candidate.commit(instance.description, CheckResult("passed"))
            switch.run_check(instance, candidate.keep_going)
        worker = switch.ServingWorker(instance, switch.Statistics(), self._launcher.lost_requests, candidate.keep_going)
        self._serve(release, worker)
        return release, ()
    switch.Switch._load_alongside = beside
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


def test_the_harness_fails_when_a_sync_is_left_out(home, monkeypatch):
    with Rig(home, monkeypatch, 1, textwrap.dedent(NEVER_SYNC_THE_FOLDER_OF_BLOBS)) as rig:
        harness = Harness(rig, print)
        with pytest.raises(AssertionError, match="a power cut damaged the store"):
            harness.inflict("cut_power", "end", False)
