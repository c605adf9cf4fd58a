"""Times models in alternating bursts, and reads the sensors meanwhile."""

from __future__ import annotations

import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from edgehaul_agent.components import AgentComponents
from edgehaul_agent.measurement.interference import InterferenceMeter
from edgehaul_agent.measurement.subjects import inputs_of
from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.worker.control import Burst
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError, UsageError
from edgehaul_core.measurement import (
    MAX_SAMPLES,
    MAX_SUBJECTS,
    Batch,
    Loading,
    MeasuredModel,
    SensorSample,
    TimingEvent,
    TimingPlan,
)
from edgehaul_core.tensors import Tensors

SENSOR_INTERVAL_S = 1.0
_SOLO_BURST_NS = 250_000_000
"""The length of a burst, and so the time between reports, when only one model is timed."""
_SHARED_BURST_NS = 30_000_000
"""With several models, short bursts expose them all to the same temperature and the same background load."""
_SATURATED_BURST_NS = 100_000_000
_BURST_RUNS = 20_000


def time_subjects(
    parts: AgentComponents, subjects: Sequence[MeasuredModel], plan: TimingPlan, keep_going: KeepGoing
) -> Generator[TimingEvent, None, None]:
    if not 0 < len(subjects) <= (MAX_SUBJECTS if plan.rate_hz is None and plan.clients == 1 else 1):
        raise UsageError(f"one subject is timed at a rate or with clients, and up to {MAX_SUBJECTS} back to back")
    with ExitStack() as undo:
        runners = []
        for index, subject in enumerate(subjects):
            instance = undo.enter_context(
                closing(parts.launcher.launch(subject.manifest, subject.settings, keep_going))
            )
            inputs = inputs_of(subject, instance)
            _, first_ns = instance.run(inputs, keep_going, first=True)
            first_load_ns, warm_load_ns = instance.load_ns, None
            if plan.reload:
                instance.close()
                instance = undo.enter_context(
                    closing(parts.launcher.launch(subject.manifest, subject.settings, keep_going))
                )
                warm_load_ns = instance.load_ns
            yield Loading(index, instance.description, first_load_ns, warm_load_ns, first_ns)
            runners.append(_Runner(instance, inputs, plan, keep_going, shared=len(subjects) > 1))
        for runner in runners:
            undo.callback(runner.instance.process.resume)
            runner.warm_up()
        yield from _rounds(parts, runners, plan, keep_going)


def _rounds(
    parts: AgentComponents, runners: list[_Runner], plan: TimingPlan, keep_going: KeepGoing
) -> Iterator[TimingEvent]:
    yield SensorSample(0.0, parts.sensors.sample())
    meter = InterferenceMeter(parts.router, [runner.instance.process.pid for runner in runners])
    began_ns = time.monotonic_ns()
    with _sampling(parts, began_ns) as samples:
        for number in itertools.count():
            elapsed_s = (time.monotonic_ns() - began_ns) / 1e9
            goal = MAX_SAMPLES if elapsed_s < plan.duration_s else plan.runs
            counts = [runner.count for runner in runners]
            if min(counts) >= goal or max(counts) >= MAX_SAMPLES or (number and elapsed_s >= (plan.limit_s or 1e99)):
                break
            # The model that runs first may find colder caches, so the order alternates.
            for index in sorted(range(len(runners)), reverse=bool(number % 2)):
                if not keep_going():
                    raise CancelledError("the measurement was cancelled")
                batch = runners[index].next_batch(min(goal - min(counts), _BURST_RUNS))
                starts = tuple(max(start - began_ns, 0) for start in batch.start_ns)
                yield replace(batch, subject=index, round=number, start_ns=starts)
            while not samples.empty():
                yield samples.get()
    ending = meter.ending()
    yield SensorSample((time.monotonic_ns() - began_ns) / 1e9, parts.sensors.sample())
    yield ending


class _Runner:
    def __init__(
        self, instance: Instance, inputs: Tensors, plan: TimingPlan, keep_going: KeepGoing, *, shared: bool
    ) -> None:
        self.instance = instance
        self.count = 0
        self._inputs, self._plan, self._keep_going, self._shared = inputs, plan, keep_going, shared
        self._last_ns = 0
        self._due_ns = self._backlog_ns = 0
        self._asked_ns: deque[int] = deque()

    def warm_up(self) -> None:
        for _ in range(self._plan.warm_up_runs):
            _, self._last_ns = self.instance.run(self._inputs, self._keep_going, first=True)

    def next_batch(self, runs: int) -> Batch:
        if self._plan.clients > 1:
            batch = self._with_clients(runs)
        elif self._plan.rate_hz:
            batch = self._at_rate(runs, round(1e9 / self._plan.rate_hz))
        elif self._plan.saturated:
            batch = self._burst(Burst(runs, _SATURATED_BURST_NS, saturated=True))
        elif self._shared:
            # Another model has just filled the caches, so discard one run, unless runs are too long for that to matter.
            batch = self._burst(Burst(runs, _SHARED_BURST_NS, unrecorded_runs=int(self._last_ns < _SHARED_BURST_NS)))
        else:
            batch = self._burst(Burst(runs, _SOLO_BURST_NS))
        self.count += len(batch.latency_ns)
        self._last_ns = batch.latency_ns[-1]
        return batch

    def _burst(self, burst: Burst) -> Batch:
        """A runtime's idle threads spin for a while, and would take a core from the model whose turn comes next."""
        self.instance.process.resume()
        batch = self.instance.time(self._inputs, burst, self._keep_going)
        if self._shared:
            self.instance.process.pause_if_busy()
        return batch

    def _at_rate(self, runs: int, interval_ns: int) -> Batch:
        due_ns = self._due_ns or time.monotonic_ns() + interval_ns
        batch = self._burst(Burst(runs, _SOLO_BURST_NS, 0, interval_ns, due_ns, self._backlog_ns))
        self._due_ns = due_ns + interval_ns * len(batch.latency_ns)
        self._backlog_ns = max(batch.latency_ns[-1] - interval_ns, 0)
        return batch

    def _with_clients(self, runs: int) -> Batch:
        """Simulate clients that each send a new request on every response.

        The worker runs them one by one, in order.
        """
        now_ns, starts, latencies = time.monotonic_ns(), list[int](), list[int]()
        end_ns, waiting = now_ns + _SOLO_BURST_NS, self._asked_ns
        # Until every client has had one response, the queue is shorter than in the steady state.
        unrecorded = 0 if waiting else self._plan.clients
        waiting.extend([now_ns] * unrecorded)
        while not starts or (len(starts) < runs and now_ns < end_ns):
            self.instance.run(self._inputs, self._keep_going)
            asked_ns, now_ns = waiting.popleft(), time.monotonic_ns()
            waiting.append(now_ns)
            if (unrecorded := unrecorded - 1) < 0:
                starts.append(asked_ns)
                latencies.append(now_ns - asked_ns)
        return Batch(0, 0, tuple(starts), tuple(latencies))


@contextmanager
def _sampling(parts: AgentComponents, began_ns: int) -> Iterator[queue.SimpleQueue[SensorSample]]:
    samples: queue.SimpleQueue[SensorSample] = queue.SimpleQueue()
    done = threading.Event()

    def sample() -> None:
        while not done.wait(SENSOR_INTERVAL_S):
            samples.put(SensorSample((time.monotonic_ns() - began_ns) / 1e9, parts.sensors.sample()))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()
