"""The agent's side of a measurement."""

import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from edgehaul_core.errors import CancelledError, ConflictError
from edgehaul_core.measurement import Batch, InterferenceReport, Loading, MeasuredModel, SensorSample, TimingPlan
from support.board import wait_until

SLEEPS_20_MS = """
import time
from edgehaul_agent.backends.cpu import CpuModel
run = CpuModel.run
CpuModel.run = lambda self, inputs: time.sleep(0.02) or run(self, inputs)
"""
HOLDS = """
import sys, edgehaul
with edgehaul.connect("board")._client.measurement.held("ana@lab", "profiling net", print):
    print("held", flush=True)
    sys.stdin.read()
"""


def subject_of(board):
    release = board.history("net").active
    return MeasuredModel(release.manifest, release.settings)


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


def samples(events, field, subject=0):
    return np.concatenate([getattr(batch, field) for batch in of_kind(events, Batch) if batch.subject == subject])


def test_each_mode_keeps_every_sample_beside_the_model_that_serves(board, old):
    board.inject("worker", SLEEPS_20_MS)
    board.push(old)
    subject, worker_pid = subject_of(board), board.model().worker_pid
    with board._client.measurement.held("me", "testing", print) as bench:
        events = []
        for event in bench.time([subject], TimingPlan(runs=30, reload=True)):
            events.append(event)
            assert board.factor() == 2
        (loading,), (ending,) = of_kind(events, Loading), of_kind(events, InterferenceReport)
        assert loading.first_load_ns and loading.warm_load_ns and loading.first_inference_ns >= 20e6
        assert len(samples(events, "latency_ns")) == 30 and samples(events, "latency_ns").min() >= 20e6
        assert ending.peak_memory_bytes[0] > 10e6 and ending.served_requests and len(of_kind(events, SensorSample)) > 1

        paced = list(bench.time([subject], TimingPlan(runs=6, rate_hz=10, warm_up_runs=0)))
        assert samples(paced, "start_ns")[-1] >= 0.6e9
        swamped = list(bench.time([subject], TimingPlan(runs=20, rate_hz=100, warm_up_runs=0)))
        assert samples(swamped, "latency_ns")[-1] >= 20 * 10e6
        crowded = list(bench.time([subject], TimingPlan(runs=8, clients=4, warm_up_runs=0)))
        assert samples(crowded, "latency_ns").min() >= 4 * 20e6

        both = list(bench.time([subject, subject], TimingPlan(runs=6, warm_up_runs=0)))
        assert [batch.subject for batch in of_kind(both, Batch)][:4] == [0, 1, 1, 0]
        assert min(len(samples(both, "latency_ns", index)) for index in (0, 1)) >= 6
    wait_until(lambda: [child.pid for child in board.agent.children()] == [worker_pid])


def test_accuracy_is_reported_for_each_sample_and_a_releases_file_can_be_fetched(board, old, new, tmp_path):
    board.push(old, inputs=[{"x": [[1, 2, 3, 4]]}, {"x": [[0, 0, 0, 0]]}])
    right = subject_of(board)
    (tripling,) = board.push(new) and board.history("net").active.manifest.model_files
    files = tuple(tripling if file.path == tripling.path else file for file in right.manifest.files)
    with board._client.measurement.held("me", "testing", print) as bench:
        results = bench.evaluate(replace(right, manifest=replace(right.manifest, files=files)))
    assert [(result.outputs[0].passed, result.top1) for result in results] == [(False, {"y": 1}), (True, {"y": 1})]
    board._client.measurement.fetch(tripling, tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_size == tripling.size_bytes


def test_a_second_user_sees_who_holds_the_lease_and_gets_it_when_that_host_vanishes(board, old):
    board.push(old)
    waits = queue.Queue()

    def second_user():
        with board._client.measurement.held("bo@lab", "tuning", waits.put) as bench:
            return bench

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDS], **pipes) as first, ThreadPoolExecutor() as threads:
        assert first.stdout.readline() == b"held\n"
        second = threads.submit(second_user)
        state = waits.get(timeout=60)
        assert (state.holder, state.purpose, second.done()) == ("ana@lab", "profiling net", False)
        first.kill()
        ended = second.result(timeout=60)
    with board._client.measurement.held("me", "testing", print) as bench:
        with pytest.raises(ConflictError, match="lease"):
            ended.evaluate(subject_of(board))
        events = bench.time([subject_of(board)], TimingPlan(duration_s=600, rate_hz=20))
        next(event for event in events if isinstance(event, Batch))
        board.reset()
        with pytest.raises(CancelledError, match="reset"):
            list(events)
