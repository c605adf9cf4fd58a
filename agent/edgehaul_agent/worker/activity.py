"""What a serving worker is doing right now, in memory that its agent reads."""

from __future__ import annotations

import time
from typing import NamedTuple, Optional

from edgehaul_agent.worker.shared_memory import SharedWords
from edgehaul_core.manifest import MAX_CONCURRENCY

HEARTBEAT_S = 1.0
_HEARTBEAT, _DRAINING, _DRAINED, _LANES = range(4)
_LANE_WORDS = 2


class Computation(NamedTuple):
    """`channel` is the id of the request's channel, or 0 for a batch of several requests."""

    began_ns: int
    channel: int


class Activity(SharedWords):
    """The agent uses it to enforce time-outs, and to find the request that a crash is blamed on."""

    def __init__(self, descriptor: Optional[int] = None) -> None:
        super().__init__(_LANES + _LANE_WORDS * MAX_CONCURRENCY, descriptor)
        self.beat()

    def beat(self) -> None:
        self.words[_HEARTBEAT] = time.monotonic_ns()

    def begin(self, lane: int, channel: int, now_ns: int) -> None:
        index = _LANES + _LANE_WORDS * lane
        self.words[index + 1] = channel
        self.words[index] = now_ns

    def end(self, lane: int) -> None:
        self.words[_LANES + _LANE_WORDS * lane] = 0

    def begin_draining(self) -> None:
        self.words[_DRAINING] = 1

    @property
    def draining(self) -> bool:
        """Whether the worker has stopped taking requests."""
        return bool(self.words[_DRAINING])

    def finish_draining(self) -> None:
        self.words[_DRAINED] = 1

    @property
    def drained(self) -> bool:
        return bool(self.words[_DRAINED])

    def read(self) -> tuple[int, list[Computation]]:
        """The time of the last heartbeat, and the computations in progress."""
        # A 32-bit processor writes a word in two halves, so only two equal readings are trusted.
        words, again = None, self.words.tolist()
        while words != again:
            words, again = again, self.words.tolist()
        pairs = zip(again[_LANES::_LANE_WORDS], again[_LANES + 1 :: _LANE_WORDS])
        return again[_HEARTBEAT], [Computation(*pair) for pair in pairs if pair[0]]
