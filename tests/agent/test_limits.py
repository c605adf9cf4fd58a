"""Past a limit the agent refuses at once, and still says how it is."""

import logging
import os
import queue
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import grpc
import numpy as np
import pytest

from edgehaul_agent.limits import MAX_HELD_BYTES, MAX_MODEL_REQUESTS, QueueLimits
from edgehaul_agent.rpc import admission
from edgehaul_agent.rpc.admission import (
    MAX_INFERENCE_CALLS,
    MAX_OTHER_CALLS,
    MAX_WATCHES,
)
from edgehaul_agent.store import log
from edgehaul_agent.worker import output
from edgehaul_core.errors import BusyError
from edgehaul_core.inference import InferRequest
from edgehaul_core.wire import agent_pb2, health_pb2
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.infer_messages import encode_request
from edgehaul_core.wire.services import CLIENT_OPTIONS, HEALTH, INFERENCE, MANAGEMENT
from support.board import freeze
from support.models import X

TIMEOUT_S = 60


@contextmanager
def calls_to(endpoint):
    with grpc.insecure_channel(endpoint, CLIENT_OPTIONS) as channel:
        yield INFERENCE.calls(channel) | HEALTH.calls(channel) | MANAGEMENT.calls(channel)


@contextmanager
def frozen(pid):
    freeze(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def request(x=X, name="net"):
    return pb.ModelInferRequest.FromString(encode_request(InferRequest(name, "", {"x": x}, {})))


def send(count, call, message):
    """The calls, as each of them ends."""
    ended, calls = queue.SimpleQueue(), [call.future(message, timeout=TIMEOUT_S) for _ in range(count)]
    for pending in calls:
        pending.add_done_callback(ended.put)
    return (ended.get(timeout=TIMEOUT_S) for _ in calls)


def assert_exhausted(call, text):
    assert call.code() is grpc.StatusCode.RESOURCE_EXHAUSTED and text in call.details()


def assert_healthy(calls):
    assert calls["Check"](health_pb2.HealthCheckRequest(), TIMEOUT_S).status == health_pb2.HealthCheckResponse.SERVING
    assert calls["ServerLive"](pb.ServerLiveRequest(), TIMEOUT_S).live
    assert calls["ServerReady"](pb.ServerReadyRequest(), TIMEOUT_S).ready
    assert calls["ModelReady"](pb.ModelReadyRequest(name="net"), TIMEOUT_S).ready


def test_a_swamped_model_refuses_the_excess_and_answers_the_rest(board, old):
    board.push(old)
    with calls_to(board.status().agent.endpoint) as calls:
        with frozen(board.model().worker_pid):
            ended = send(MAX_MODEL_REQUESTS + 3, calls["ModelInfer"], request())
            for _ in range(3):
                assert_exhausted(next(ended), f"'net' has {MAX_MODEL_REQUESTS} requests queued")
            assert_healthy(calls)
            assert board.status().state == "healthy"
            assert calls["ModelInfer"].future(request(name="other"), TIMEOUT_S).code() is grpc.StatusCode.NOT_FOUND
        assert {call.result().raw_output_contents[0] for call in ended} == {(2 * X).tobytes()}
    assert board.factor() == 2


def test_health_answers_while_every_slot_of_each_port_is_taken(board, old):
    board.push(old)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = f"127.0.0.1:{probe.getsockname()[1]}"
    with ExitStack() as undo:
        owner, public = (undo.enter_context(calls_to(target)) for target in (board.status().agent.endpoint, port))
        owner["SetNetwork"](agent_pb2.Network(inference_address=port), TIMEOUT_S)
        undo.callback((done := threading.Event()).set)

        def kept_open(message):
            yield message
            done.wait()

        def fill(count, start, text):
            for _ in range(count):
                undo.callback((stream := start()).cancel)
                next(stream)
            assert_exhausted(start(), f"{count} {text}")

        def claim():
            return owner["Claim"](kept_open(agent_pb2.ClaimRequest(model=f"m{next(numbers)}", rollout="r")), TIMEOUT_S)

        numbers = iter(range(MAX_OTHER_CALLS + 1))
        fill(MAX_OTHER_CALLS, claim, "management")
        for calls in (owner, public):
            fill(MAX_WATCHES, lambda c=calls: c["Watch"](health_pb2.HealthCheckRequest(), TIMEOUT_S), "health watches")
            fill(MAX_INFERENCE_CALLS, lambda c=calls: c["ModelStreamInfer"](kept_open(request()), TIMEOUT_S), "infer")
            assert_exhausted(calls["ModelInfer"].future(request(), TIMEOUT_S), "inference calls open")
            assert_healthy(calls)
        assert owner["Hello"](agent_pb2.HelloRequest(), TIMEOUT_S).pid == board.agent.pid
        assert owner["GetHealth"](agent_pb2.HealthRequest(), TIMEOUT_S).state == "healthy"


def test_requests_that_are_too_large_slow_or_malformed_harm_nothing(board, old):
    board.inject(
        "agent",
        """
        from edgehaul_agent import limits
        from edgehaul_agent.rpc import admission
        admission.memory.available_bytes = lambda: 60_000_000
        limits.MAX_MODEL_BYTES, admission.MAX_ARRIVING, admission.ARRIVAL_PATIENCE_S = 1_500_000, 3, 0.05
        """,
    )
    board.push(old)
    endpoint, worker_pid = board.status().agent.endpoint, board.model().worker_pid
    with calls_to(endpoint) as calls, grpc.insecure_channel(endpoint) as channel:
        infer = calls["ModelInfer"]
        assert_exhausted(infer.future(request(np.ones((500_000, 4), np.float32)), TIMEOUT_S), "60.0 MB available")
        with frozen(worker_pid):
            ended = send(3, infer, request(np.ones((62_500, 4), np.float32)))
            assert_exhausted(next(ended), "'net' has 2.0 MB of requests queued")
        assert [call.code() for call in ended] == [grpc.StatusCode.OK] * 2

        unchecked, resume = channel.stream_unary(f"/{INFERENCE.name}/ModelInfer"), threading.Event()

        def stalled():
            resume.wait(TIMEOUT_S)
            yield b"\xff"

        late = [unchecked.future(stalled(), TIMEOUT_S) for _ in range(4)]
        first = queue.SimpleQueue()
        for call in late:
            call.add_done_callback(first.put)
        assert_exhausted(first.get(timeout=TIMEOUT_S), "3 slow requests arriving")
        assert_healthy(calls)
        resume.set()
        assert sum("not a well-formed ModelInferRequest" in call.details() for call in late) == 3
        assert "no request" in unchecked.future(iter(()), TIMEOUT_S).details()
    assert (board.factor(), board.model().worker_pid) == (2, worker_pid)


def test_stalled_requests_are_cancelled_once_they_keep_another_out(monkeypatch):
    for name, value in (("MAX_ARRIVING", 1), ("ARRIVAL_PATIENCE_S", 0), ("STALLED_S", 0)):
        monkeypatch.setattr(admission, name, value)
    lanes, reading, cancelled = admission.CallLimits(), threading.Event(), threading.Event()

    def stalled():
        reading.set()
        yield cancelled.wait(TIMEOUT_S)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(lanes.read, "ModelInfer", stalled(), Mock(cancel=cancelled.set))
        assert reading.wait(TIMEOUT_S)
        with pytest.raises(BusyError):
            lanes.read("ModelInfer", iter([b"x"]), Mock())
        assert first.result()
    assert lanes.read("ModelInfer", iter([b"x"]), Mock()) == b"x"


def test_the_bytes_of_all_models_count_together_but_each_keeps_one_request():
    backlog = QueueLimits()
    backlog.add("large", MAX_HELD_BYTES)
    backlog.add("small", 1)
    with pytest.raises(BusyError, match=r"the agent has 53.* MB of requests queued"):
        backlog.add("small", 1)
    backlog.remove("large", MAX_HELD_BYTES)
    backlog.add("small", 1)


def test_a_chatty_worker_is_cut_short_but_keeps_its_last_words(tmp_path, caplog):
    (tmp_path / "said").write_text("".join(f"line {number}\n" for number in range(20_000)) + "x" * 5000)
    with caplog.at_level(logging.INFO):
        output.Output((tmp_path / "said").open("rb"), 7, "net")._reader.join()
    assert output.MAX_LINES < len(caplog.messages) < output.MAX_LINES + 50
    assert "some are left out" in caplog.messages[output.MAX_LINES] and "worker 7: line 19999" in caplog.messages
    assert max(map(len, caplog.messages)) == len("worker 7: ") + output.MAX_LINE_BYTES


def test_the_log_stays_within_two_files_whatever_is_written(tmp_path):
    agent_log = log.AgentLog(tmp_path)
    with closing(agent_log.handler()) as handler:
        for text in ["\0" * 20_000] * 30 + ["first" + "." * 3_000_000 + "last"]:
            handler.handle(logging.makeLogRecord({"msg": text, "levelname": "INFO"}))
    assert [path.stat().st_size <= log.MAX_FILE_BYTES for path in tmp_path.iterdir()] == [True, True]
    (line,) = agent_log.tail(1, None)
    assert line.text.startswith("first") and line.text.endswith("last")


def test_an_idle_agent_prints_nothing_outside_its_log_and_has_not_loaded_asyncio(board):
    board.inject(
        "agent",
        """
        import threading
        from edgehaul_agent.sensors.monitor import Sensors
        latest = Sensors.latest
        def failing(self):
            thread = threading.Thread(target=lambda: 1 / 0)
            thread.start(), thread.join()
            return latest(self)
        Sensors.latest = failing
        """,
    )
    board.status()
    assert "ZeroDivisionError" in board.log_text() and (board.store / "agent.out").read_text() == ""
    mapped = {Path(region.path).name.partition(".")[0] for region in board.agent.memory_maps()}
    assert "cygrpc" in mapped and not {"_asyncio", "_ssl"} & mapped
