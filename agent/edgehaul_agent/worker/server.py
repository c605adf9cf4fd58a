"""A worker that serves: each lane is a thread that takes the oldest request, runs the model and responds."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from typing import Optional

from edgehaul_agent.backends.protocol import Run
from edgehaul_agent.worker import batching
from edgehaul_agent.worker.activity import HEARTBEAT_S, Activity
from edgehaul_agent.worker.channels import RequestQueue, WorkerChannel
from edgehaul_agent.worker.control import ChannelGrant, ControlLink
from edgehaul_agent.worker.statistics import Statistics
from edgehaul_agent.worker.tap import Tap
from edgehaul_agent.worker.validation import InputRules
from edgehaul_client import MAX_MESSAGE_BYTES, SENT_NS
from edgehaul_core.errors import (
    BusyError,
    CancelledError,
    EdgehaulError,
    InvalidInputError,
    OutOfMemoryError,
    UnsupportedModelError,
    error_to_data,
)
from edgehaul_core.tensors import Tensors

REFUSALS = (InvalidInputError, UnsupportedModelError)
"""The failures of `LoadedModel.run` that leave the model usable."""
_Request = tuple[WorkerChannel, Tensors]


class Server:
    """`runs` has the function that runs the model for each lane. `batch_sizes` are the rows that a batch may have."""

    def __init__(
        self,
        runs: Sequence[Run],
        rules: InputRules,
        batch_sizes: Collection[int],
        statistics: Statistics,
        activity: Activity,
        tap: Tap,
    ) -> None:
        self.batch_sizes, self.statistics, self.activity = frozenset(batch_sizes), statistics, activity
        self.queue, self.tap = RequestQueue(), tap
        self.locks = [threading.Lock() for _ in runs]
        self._rules = rules
        self._lanes = [_Lane(self, number, run) for number, run in enumerate(runs)]
        self._failures: list[BaseException] = []

    def serve(self, control: ControlLink) -> None:
        """Serve until the agent hangs up and the queue is empty, or raise what made the model unusable.

        The first lane runs in this thread, because some runtimes work only in the thread that loaded the model.
        """
        threading.Thread(target=self._guarded, args=(lambda: self._take_channels(control),), daemon=True).start()
        others = [threading.Thread(target=self._guarded, args=(lane.run,), daemon=True) for lane in self._lanes[1:]]
        for thread in others:
            thread.start()
        self._guarded(self._lanes[0].run)
        for thread in others:
            thread.join()
        if self._failures:
            raise self._failures[0]

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:  # noqa: BLE001  `serve` raises it.
            self._failures.append(error)
        self.queue.stop()

    def _take_channels(self, control: ControlLink) -> None:
        buffer = memoryview(bytearray(SENT_NS.size))
        with suppress(EOFError, ConnectionError):
            while True:
                self.activity.beat()
                asked = control.wait(HEARTBEAT_S)
                for arrived_ns in self.queue.drop_abandoned(buffer):
                    self.statistics.failed(time.monotonic_ns() - arrived_ns, rejected=True)
                if asked:
                    request, _ = control.receive()
                    control.send(self._add_channel(request["open"], request.get("descriptors", [])))
        self.queue.refuse_new_requests()
        self.activity.begin_draining()
        while not self.queue.wait_until_empty(HEARTBEAT_S):
            self.activity.beat()
        self.activity.finish_draining()

    def _add_channel(self, grant: ChannelGrant, descriptors: list[int]) -> dict[str, object]:
        if len(descriptors) < 2:
            for descriptor in descriptors:
                os.close(descriptor)
            return {"error": error_to_data(BusyError("the worker has too many open files")), "last": False}
        channel = WorkerChannel(grant, descriptors[0], descriptors[1], self._rules)
        try:
            self.queue.add(channel)
        except BusyError as error:
            channel.close()
            return {"error": error_to_data(error), "last": False}
        return {}


class _Lane:
    """Its entry in `Activity` is set while it handles a request, and stays set if that ends the worker."""

    def __init__(self, server: Server, number: int, run: Run) -> None:
        self._number, self._run_model, self._tap = number, run, server.tap
        self._queue, self._statistics, self._activity = server.queue, server.statistics, server.activity
        self._batch_sizes, self._max_batch, self._locks = server.batch_sizes, max(server.batch_sizes), server.locks
        self._buffer = memoryview(bytearray(MAX_MESSAGE_BYTES))

    def run(self) -> None:
        own_lock = self._locks[self._number]
        while channel := self._queue.take(self._buffer):
            if channel.alone:
                with ExitStack() as every_lane:
                    for lock in self._locks:
                        every_lane.enter_context(lock)
                    self._handle(channel, 1)
            else:
                with own_lock:
                    self._handle(channel, self._max_batch)

    def _handle(self, channel: WorkerChannel, max_rows: int) -> None:
        if (inputs := self._read(channel)) is None:
            return
        if max_rows == 1:
            self._run_alone(channel, inputs)
            return
        waiting = self._gather((channel, inputs), max_rows)
        while waiting:
            count = batching.fitting_count([batching.rows_of(each) for _, each in waiting], self._batch_sizes)
            batch, waiting = waiting[:count], waiting[count:]
            if count == 1 or not self._run_together(batch):
                for request in batch:
                    self._run_alone(*request)

    def _read(self, channel: WorkerChannel) -> Optional[Tensors]:
        """The request's inputs, or None if it has been refused."""
        self._activity.begin(self._number, channel.id, time.monotonic_ns())
        try:
            if channel.abandoned:
                raise CancelledError("the caller left while its request was queued")
            return channel.inputs()
        except (BusyError, CancelledError, InvalidInputError, OutOfMemoryError) as error:
            self._refuse(channel, error)
            return None

    def _gather(self, first: _Request, max_rows: int) -> list[_Request]:
        """Add the requests that are already queued, in order, while they fit. This never waits for more."""
        batch, rows, form = [first], batching.rows_of(first[1]), batching.row_form(first[1])
        for _ in range(max_rows):
            if not 0 < rows < max_rows or (channel := self._queue.take(self._buffer, 0)) is None:
                break
            inputs = {} if channel.alone else self._read(channel)
            if inputs is None:
                continue
            if not 0 < batching.rows_of(inputs) <= max_rows - rows or batching.row_form(inputs) != form:
                self._queue.put_back(channel)
                break
            batch.append((channel, inputs))
            rows += batching.rows_of(inputs)
        return batch

    def _run_together(self, batch: list[_Request]) -> bool:
        """False if the requests must be run one by one, so that only the faulty one fails."""
        requests = [inputs for _, inputs in batch]
        self._activity.begin(self._number, 0, began_ns := time.monotonic_ns())
        try:
            parts = batching.split(self._run_model(batching.join(requests)), requests)
        except REFUSALS:
            return False
        compute_ns = time.monotonic_ns() - began_ns
        for index, ((channel, _), outputs) in enumerate(zip(batch, parts or ())):
            self._respond(channel, outputs, began_ns, compute_ns, executions=index == 0)
        return parts is not None

    def _run_alone(self, channel: WorkerChannel, inputs: Tensors) -> None:
        if channel.live:
            self._tap.starting(channel, self._number)
        self._activity.begin(self._number, channel.id, began_ns := time.monotonic_ns())
        try:
            outputs = self._run_model(inputs)
        except REFUSALS as error:
            return self._refuse(channel, error)
        return self._respond(channel, outputs, began_ns, time.monotonic_ns() - began_ns, executions=1)

    def _respond(
        self, channel: WorkerChannel, outputs: Tensors, began_ns: int, compute_ns: int, executions: int
    ) -> None:
        try:
            response = channel.write(outputs)
        except InvalidInputError as error:
            return self._refuse(channel, error, by_the_channel=isinstance(error.__cause__, OSError))
        arrived_ns, now_ns, live = channel.arrived_ns, time.monotonic_ns(), channel.live
        self._statistics.succeeded(now_ns - arrived_ns, began_ns - arrived_ns, compute_ns, executions, live)
        if live:
            self._tap.answered(channel, outputs, now_ns, compute_ns)
        self._activity.end(self._number)
        return self._queue.finish(channel, response)

    def _refuse(self, channel: WorkerChannel, error: EdgehaulError, *, by_the_channel: bool = False) -> None:
        rejected = not isinstance(error, (BusyError, UnsupportedModelError))
        self._statistics.failed(time.monotonic_ns() - channel.arrived_ns, rejected=rejected, live=channel.live)
        if channel.live:
            self._tap.failed(channel, error, by_the_model=isinstance(error, REFUSALS) and not by_the_channel)
        self._activity.end(self._number)
        self._queue.finish(channel, channel.describe_error(error))
