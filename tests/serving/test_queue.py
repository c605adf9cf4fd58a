"""One queue for each model: its order, `--concurrency`, and which request a failure costs."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

import edgehaul
import edgehaul_client
from edgehaul_agent.worker.channels import RequestQueue, WorkerChannel
from edgehaul_agent.worker.control import ChannelGrant
from edgehaul_agent.worker.shared_memory import shared_memory
from edgehaul_core.errors import UnsupportedModelError, UsageError
from support import models
from support.board import wait_until
from support.models import X
from support.om_files import write_om
from support.serving import CRASH, HANG, HOLD, Watched, connect, marked, queue_up
from support.tflite_files import write_accumulator, write_relu


def test_requests_run_in_the_order_of_their_arrival(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old, concurrency=1)
    marks = [HOLD, 5, 3, 9, 1, 7]
    waiting = queue_up(board, list(map(marked, marks)))
    watched.release()
    assert [outputs()["y"][0, 0] for outputs in waiting] == [2 * mark for mark in marks]
    assert watched.runs == [[mark] for mark in marks]


def test_that_many_requests_compute_at_once_and_no_more(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old, concurrency=3)
    waiting = queue_up(board, [marked(HOLD)] * 5)
    watched.wait_for_runs(3)
    assert board.model().concurrency == 3 and len(watched.runs) == 3
    watched.release()
    assert [outputs()["y"][0, 0] for outputs in waiting] == [2 * HOLD] * 5


def test_the_default_follows_the_cores_and_the_threads(board, old):
    cores = len(os.sched_getaffinity(0))
    board.push(old)
    assert board.model().concurrency == min(2 * cores, 4)
    board.push(old, threads=cores)
    assert board.model().concurrency == 1
    with pytest.raises(UsageError, match="--concurrency must be from 1 to 64"):
        board.push(old, concurrency=0)


def test_a_small_model_has_a_checked_copy_with_one_thread_for_when_every_core_has_a_request(board, old, tmp_path):
    cores = len(os.sched_getaffinity(0))
    board.inject(
        "worker",
        f"""
        import threading
        from edgehaul_agent.backends.cpu import CpuModel
        run, together = CpuModel.run, threading.Barrier({cores})
        def one_thread_adds(self, inputs):
            if inputs["x"][0, 0] == {HOLD}:
                together.wait()
            one_thread = self._session.native.get_session_options().intra_op_num_threads == 1
            return {{"y": run(self, inputs)["y"] + 1000 * one_thread}}
        CpuModel.run = one_thread_adds
        """,
    )
    with pytest.raises(edgehaul.CheckFailedError):
        board.push(old, concurrency=cores)
    assert board.push(old, threads=2, concurrency=cores).check == "passed"
    assert board.push(models.heavy(tmp_path / "large.onnx", 17 * 2**20), concurrency=cores).check == "passed"
    board.push(old, concurrency=cores, check=False)
    added = [outputs()["y"][0, 0] - 2 * HOLD for outputs in queue_up(board, [marked(HOLD)] * cores)]
    assert (min(added), max(added), board.factor()) == (0, 1000, 2)


def test_a_runtime_that_is_not_thread_safe_gets_a_checked_copy_for_each_request(board, tmp_path):
    board.push(path := write_relu(tmp_path / "net.tflite"), concurrency=3)
    with connect(board) as agent, ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda mark: agent.run("net", marked(mark))["y"][0, 0], range(600))
        assert list(results) == list(range(600))
    board.inject(
        "worker",
        """
        from edgehaul_agent.backends.litert import LiteRtModel
        seen, run = [], LiteRtModel.run
        def second_copy_is_wrong(self, inputs):
            seen.extend({self} - set(seen))
            return {name: value + seen.index(self) for name, value in run(self, inputs).items()}
        LiteRtModel.run = second_copy_is_wrong
        """,
    )
    with pytest.raises(edgehaul.CheckFailedError):
        board.push(path, concurrency=2)


def test_a_model_that_keeps_state_stays_serial_and_unbatched(board, tmp_path):
    pushed = board.push(write_accumulator(tmp_path / "net.tflite"), concurrency=4, max_batch=4)
    assert (board.model().concurrency, board.model().max_batch) == (1, 1)
    assert [warning.split()[0] for warning in pushed.warnings] == ["--max-batch", "--concurrency"]
    with connect(board) as agent, ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: next(iter(agent.run("net", {"x": X}).values()))[0, 0], range(40))
        assert sorted(totals) == list(range(1, 41))


def test_a_back_end_that_cannot_run_two_at_once_says_so(board, tmp_path):
    path = write_om(tmp_path / "net.om")
    with pytest.raises(UnsupportedModelError, match="cannot honour --concurrency"):
        board.push(path, backend="ascend-sim", concurrency=2)
    assert board.push(path, backend="ascend-sim", concurrency=1).changed


def test_a_crash_among_several_requests_fails_only_its_own(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old, concurrency=3)
    with connect(board) as agent, ThreadPoolExecutor() as pool:
        innocent = [pool.submit(agent.run, "net", marked(HOLD)) for _ in range(2)]
        watched.wait_for_runs(2)
        guilty = pool.submit(agent.run, "net", marked(CRASH))
        wait_until(lambda: board.model().restarts)
        watched.release()
        assert [each.result()["y"][0, 0] for each in innocent] == [2 * HOLD] * 2
        with pytest.raises(edgehaul_client.WorkerCrashedError, match="SIGSEGV while running the model"):
            guilty.result()
    traffic = board.model().traffic
    assert (traffic.requests, traffic.failures, traffic.rejections) == (3, 1, 0)


def test_a_request_that_hangs_fails_alone_while_others_are_served(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old, concurrency=2, run_timeout_s=1.5)
    with connect(board) as agent, ThreadPoolExecutor() as pool:
        hung = pool.submit(agent.run, "net", marked(HANG))
        watched.wait_for_runs(1)
        while not hung.done():
            assert np.array_equal(agent.run("net", {"x": X})["y"], 2 * X)
        assert isinstance(hung.exception(), edgehaul_client.TimedOutError)


def test_queued_requests_finish_before_a_model_is_unloaded(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old, concurrency=1)
    waiting = queue_up(board, [marked(HOLD), marked(4)])
    with ThreadPoolExecutor() as pool:
        unloading = pool.submit(board.unload, "net")
        wait_until(lambda: board.model().state == "unloaded")
        watched.release()
        assert [outputs()["y"][0, 0] for outputs in waiting] == [2 * HOLD, 8]
        assert unloading.result().state == "unloaded"


def test_a_hang_up_is_not_taken_for_that_of_a_later_channel_with_the_same_descriptor():
    queue, buffer = RequestQueue(), memoryview(bytearray(100))

    def open_channel():
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        queue.add(channel := WorkerChannel(ChannelGrant(1, None, False), theirs.detach(), shared_memory(), None))
        ours.send(edgehaul_client.SENT_NS.pack(0))
        return ours, channel

    leaving, first = open_channel()
    descriptor = first.socket.fileno()
    leaving.close()
    # A lane has its event, and the channel is replaced before that lane runs again.
    stale = queue._epoll.poll(0)
    assert queue.drop_abandoned(buffer)
    staying, second = open_channel()
    with staying, closing(second), mock.patch.object(queue, "_epoll", **{"poll.return_value": stale}):
        assert second.socket.fileno() == descriptor
        assert queue.take(buffer) is second and not second.abandoned
