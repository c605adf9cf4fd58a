"""Faults in a row, with every invariant checked after each."""

import time
from collections import Counter

from chaos.changes import Change, Changes
from chaos.invariants import Ledger
from chaos.probation import ProbationFaults

KINDS = {
    # How often in a round, and whether a caller may be refused meanwhile.
    "kill_host": (3, False),
    "kill_agent": (4, True),
    "kill_worker": (3, True),
    "restart_agent": (3, True),
    "kill_host_at_step": (3, False),
    "kill_agent_at_step": (3, True),
    "kill_worker_at_step": (3, True),
    "cut_link": (3, False),
    "stall_link": (2, False),
    "black_hole_link": (1, False),
    "fill_disk": (4, False),
    "starve_worker": (3, False),
    "flip_file": (3, True),
    "truncate_file": (3, True),
    "cut_power": (5, True),
    "damage_database": (4, True),
    "lose_database": (1, True),
    "two_hosts": (2, False),
    "switch_together": (6, True),
    "fail_probation": (5, True),
    "end_probation": (2, True),
    "crash_loop": (1, True),
}


class Harness:
    def __init__(self, rig, say):
        self._rig, self._say = rig, say
        self.counts, self.interrupted, self.seconds = Counter(), Counter(), Counter()
        rig.start()
        self.ledger = Ledger(rig)
        self.changes = Changes(rig, self.ledger)
        self._notes = []
        self._faults = ProbationFaults(rig, self.ledger, self.changes, self._notes.append)
        self.changes.complete(self.changes.push())
        rig.start_callers()
        self._check(time.monotonic(), may_refuse=False)

    def run(self, count):
        """Each kind once, and then by their weights."""
        random, kinds = self._rig.random, self._rig.random.sample(list(KINDS), len(KINDS))
        weighted = [kind for kind, (weight, _) in KINDS.items() for _ in range(weight)]
        while len(kinds) < count:
            kinds += random.sample(weighted, len(weighted))
        for kind in kinds[:count]:
            self.inflict(kind)

    def inflict(self, kind, *details):
        started_s, outcome = time.monotonic(), "FAILED"
        self._notes.clear()
        try:
            change = getattr(self._faults, kind)(*details)
            self.ledger.check_serving()
            self.changes.complete(Change("push", change.model if change.model.good else self.ledger.active))
            self._check(started_s, may_refuse=KINDS[kind][1])
            interrupted = change.error is not None and (change.model.good or "check failed" not in str(change.error))
            self.interrupted[kind] += interrupted
            outcome = "interrupted" if interrupted else "ok"
        finally:
            self.counts[kind] += 1
            self.seconds[kind] += (took_s := time.monotonic() - started_s)
            self._say(f"{self.counts.total():5} {took_s:4.1f} s  {kind}: {', '.join([*self._notes, outcome])}")

    def summary(self):
        rows = [
            f"{kind:20} {self.counts[kind]:6} {self.interrupted[kind]:12} {self.seconds[kind] / self.counts[kind]:7.1f}"
            for kind in KINDS
            if self.counts[kind]
        ]
        disk = "a tmpfs" if self._rig.has_own_disk else "a limit on file size"
        return "\n".join(
            [
                f"{'kind':20} faults  interrupted  s each",
                *rows,
                f"{self.counts.total()} faults in {self.seconds.total():.0f} s; "
                f"answers checked: {dict(self.ledger.answers)}; the full disk was {disk}",
            ]
        )

    def _check(self, since_s, may_refuse):
        self.ledger.check_serving()
        self.ledger.check_answers(since_s, may_refuse)
        self.ledger.check_leaks()
