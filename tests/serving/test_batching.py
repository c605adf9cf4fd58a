"""`--max-batch` joins requests only where the device has shown that to change nothing."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edgehaul_client
from edgehaul import CompileOptions
from support import models
from support.backends import need_opencl
from support.board import freeze, wait_until
from support.serving import CRASH, HOLD, REFUSE, Watched, connect, marked, open_channel, queue_up

ZERO = "axis = Constant<value = int64 {0}>()"
BUILDS_PER_SHAPE = """
    from dataclasses import replace
    from edgehaul_agent.backends.cpu import CpuModel
    describe = CpuModel.describe
    CpuModel.describe = lambda self: replace(describe(self), builds_per_shape=True)
"""
COUNTING_PLANS = """
    from edgehaul_agent.backends.tinygrad import runtime
    runtime.import_tinygrad("opencl")
    from edgehaul_agent.backends.tinygrad.model import Plan
    build = Plan.__init__
    def counted(self, graph, inputs):
        with open({plans!r}, "a") as file:
            print(len(inputs["x"]), file=file)
        build(self, graph, inputs)
    Plan.__init__ = counted
"""
NO_SEARCH = """
    from edgehaul_agent.backends.tinygrad import runtime
    runtime.import_tinygrad("opencl")
    from edgehaul_agent.backends.tinygrad import tuning
    tuning._beam_search = lambda kernel, *_: kernel
"""


@pytest.fixture
def watched(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    assert board.push(old, concurrency=1, max_batch=4).warnings == ()
    return watched


def behind_a_held_request(board, watched, requests):
    (held,) = queue_up(board, [marked(HOLD)])
    watched.wait_for_runs(1)
    waiting = queue_up(board, requests)
    watched.release()
    held()
    return waiting


def test_queued_requests_are_joined_in_order_up_to_the_limit(board, watched):
    sizes = [(1, 1), (2, 2), (3, 1), (4, 3), (5, 2), (6, 6), (7, 0), (8, 1)]
    waiting = behind_a_held_request(board, watched, [marked(mark, rows) for mark, rows in sizes])
    assert [outputs()["y"].tolist() for outputs in waiting] == [[[2 * mark] * 4] * rows for mark, rows in sizes]
    assert watched.runs[1:] == [[1, 2, 2, 3], [4] * 3, [5] * 2, [6] * 6, [], [8]]
    assert (board.model().max_batch, board.model().traffic.requests) == (4, 9)


def test_a_model_that_builds_for_each_shape_gets_only_the_sizes_that_were_checked(board, old, tmp_path):
    watched = Watched(board, tmp_path, BUILDS_PER_SHAPE)
    assert board.push(old, concurrency=1, max_batch=12).warnings == ()
    sizes = [*((mark, 1) for mark in range(1, 8)), (8, 6), (9, 3), (10, 3), (11, 3), (12, 2)]
    waiting = behind_a_held_request(board, watched, [marked(mark, rows) for mark, rows in sizes])
    assert [outputs()["y"].tolist() for outputs in waiting] == [[[2 * mark] * 4] * rows for mark, rows in sizes]
    assert watched.runs[1:] == [[1, 2, 3, 4], [5, 6], [7], [8] * 6 + [9] * 3 + [10] * 3, [11] * 3, [12] * 2]


def test_wrong_kernels_for_one_size_of_batch_are_found(board, old):
    wrong_for_four_rows = """
    run = CpuModel.run
    CpuModel.run = lambda self, inputs: {"y": run(self, inputs)["y"] + (len(inputs["x"]) == 4)}
"""
    board.inject("worker", BUILDS_PER_SHAPE + wrong_for_four_rows)
    (warning,) = board.push(old, max_batch=8, inputs={"x": models.X}).warnings
    assert "other outputs in a batch than alone" in warning
    assert board.model().max_batch == 1


def test_tinygrad_builds_no_kernels_for_batches_while_it_serves(board, old, tmp_path):
    need_opencl()
    plans = tmp_path / "plans"
    board.inject("worker", COUNTING_PLANS.format(plans=str(plans)))
    samples = [{"x": models.X}, {"x": -models.X}]
    assert board.push(old, backend="opencl", max_batch=300, inputs=samples).warnings == ()
    built = plans.read_text()
    assert built.split() == ["1", "2", "4", "8", "16", "32", "64", "128", "256", "300"]
    for count in (3, 7, 13):
        channels = [open_channel(board) for _ in range(count)]
        freeze(worker_pid := board.model().worker_pid)
        starts = [channel.send(marked(mark)) for mark, channel in enumerate(channels)]
        os.kill(worker_pid, signal.SIGCONT)
        for mark, (channel, start) in enumerate(zip(channels, starts, strict=True)):
            assert channel.receive(start, None)["y"].tolist() == [[2 * mark] * 4]
            channel.close()
    assert plans.read_text() == built


def test_a_bad_request_in_a_batch_fails_alone(board, watched):
    requests = [marked(1), {"x": np.ones((1, 5), np.float32)}, marked(REFUSE), marked(3)]
    first, misshapen, refused, last = behind_a_held_request(board, watched, requests)
    assert (first()["y"][0, 0], last()["y"][0, 0]) == (2, 6)
    for outputs, cause in ((misshapen, r"\[1, 5\]"), (refused, "rejected")):
        with pytest.raises(edgehaul_client.InvalidInputError, match=cause):
            outputs()
    assert watched.runs[1] == [1, REFUSE, 3]


def test_a_request_that_crashes_its_batch_fails_alone(board, watched, monkeypatch):
    sent, receive = [], edgehaul_client.Channel.receive
    (held,) = queue_up(board, [marked(HOLD)])
    watched.wait_for_runs(1)
    monkeypatch.setattr(edgehaul_client.Channel, "receive", lambda *given: sent.append(1) or receive(*given))
    with connect(board) as agent, ThreadPoolExecutor() as pool:
        first, guilty, last = (pool.submit(agent.run, "net", marked(mark)) for mark in (1, CRASH, 3))
        wait_until(lambda: len(sent) == 3)
        watched.release()
        held()
        assert (first.result()["y"][0, 0], last.result()["y"][0, 0]) == (2, 6)
        assert isinstance(guilty.exception(), edgehaul_client.WorkerCrashedError)
    assert sorted(watched.runs[1]) == [1, 3, CRASH]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("m = ReduceMean<axes = [0]>(x)  y = Add(x, m)", "changes with the other rows"),
        ("y = Softmax<axis = 0>(x)", "changes with the other rows"),
        ("m = ReduceMax(x)  t = Mul(m, tiny)  y = Add(x, t)", "changes with the other rows"),
        (f"{ZERO}  y = CumSum(x, axis)", "changes with the other rows"),
        ("s = Size(x)  f = Cast<to = 1>(s)  y = Div(x, f)", "other outputs in a batch than alone"),
        ("y = Concat<axis = 0>(x, x)", "one row for each row"),
        ("y = Sub(x, x)", "the same for every sample"),
    ],
)
def test_a_model_whose_rows_are_not_shown_to_be_independent_serves_unbatched(board, save, nodes, cause):
    path = save(f"g (float[n, 4] x) => (float[m, 4] y) {{ {nodes} }}", "net.onnx", tiny=np.float32(1e-6))
    warnings = board.push(path, max_batch=4, inputs={"x": models.X}).warnings
    assert any(cause in warning for warning in warnings), warnings
    assert board.model().max_batch == 1


def test_dynamic_int8_a_fixed_batch_and_a_release_with_no_check_serve_unbatched(board, old, save):
    rng = np.random.default_rng(0)
    dense = save("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=rng.normal(size=(64, 64)).astype("f"))
    samples = [{"x": rng.normal(size=(1, 64)).astype("f")} for _ in range(4)]
    assert not board.push(dense, max_batch=8, inputs=samples).warnings
    fixed = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }", "fixed.onnx")
    for path, options, cause in (
        (dense, {"inputs": samples, "compile": CompileOptions(quantize="dynamic")}, "changes with the other rows"),
        (fixed, {}, "no free first axis"),
        (old, {"check": False}, "no check samples"),
    ):
        assert any(cause in warning for warning in board.push(path, max_batch=8, **options).warnings)


def test_a_real_model_gives_the_same_outputs_joined_as_alone(board, data):
    pushed = board.push(data / "onnx/ppocr_cls.onnx", name="net", max_batch=8, concurrency=1)
    assert board.model().max_batch == 8, pushed.warnings
    rng = np.random.default_rng(0)
    requests = [{"x": rng.random((1, 3, 48, 96 + 96 * (number % 5 == 0)), np.float32)} for number in range(24)]
    with connect(board) as agent, ThreadPoolExecutor(12) as pool:
        alone = [agent.run("net", inputs) for inputs in requests]
        for together, expected in zip(pool.map(lambda inputs: agent.run("net", inputs), requests), alone, strict=True):
            for name in expected:
                np.testing.assert_allclose(together[name], expected[name], atol=1e-5)


def test_a_request_that_does_not_fit_a_batch_is_not_stuck_behind_it(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old, concurrency=2, max_batch=4)
    slow, misfit = channels = [open_channel(board) for _ in range(2)]
    freeze(worker_pid := board.model().worker_pid)
    starts = slow.send(marked(HOLD)), misfit.send(marked(2, 4))
    os.kill(worker_pid, signal.SIGCONT)
    assert misfit.receive(starts[1], None)["y"].tolist() == [[4] * 4] * 4
    watched.release()
    assert slow.receive(starts[0], None)["y"][0, 0] == 2 * HOLD
    for channel in channels:
        channel.close()


def test_a_tuner_file_holds_the_kernels_of_the_batches(board, old, tmp_path):
    need_opencl()
    board.inject("worker", NO_SEARCH)
    path = tmp_path / "kernels.json"
    board.push(old, backend="opencl", max_batch=4, inputs={"x": models.X}, tuner="rapid", tuner_file=path)
    assert len(json.loads(path.read_text())["kernels"]) == len([1, 2, 4])
