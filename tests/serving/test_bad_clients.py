"""A client that dies, stalls or sends nonsense harms no other, and sees nothing of another's."""

import json
import os
import pickle
import random
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest

import edgehaul_client
from edgehaul_agent.limits import MAX_MODEL_REQUESTS
from edgehaul_agent.rpc.client_socket import MAX_SILENT
from support.board import freeze, wait_until
from support.models import X
from support.serving import HOLD, Watched, connect, marked, open_channel, open_files, queue_up, send_raw


@pytest.fixture
def unharmed(board, old, tmp_path):
    """Serves `net`, and requires that its first worker still answers a well-behaved client afterwards."""
    watched = Watched(board, tmp_path)
    board.push(old, concurrency=1)
    worker_pid = board.model().worker_pid
    with connect(board) as agent:
        agent.run("net", {"x": X})
        yield watched
        assert agent.run("net", {"x": X}, timeout_s=30)["y"][0, 0] == 2
    with connect(board) as later:
        assert later.run("net", {"x": X}, timeout_s=30)["y"][0, 0] == 2
    assert board.model().worker_pid == worker_pid


class Exploding:
    def __reduce__(self):
        return os._exit, (1,)


def test_nonsense_on_a_channel_is_refused(board, unharmed):
    layouts = [
        [["x", "float32", [1, 4], 15]],
        [["x", "float32", [-1, -4], 16]],
        [["x", "object", [2], 16]],
        [["x", "float32", [2**20, 4], 2**24]],
        [["x", "float32", [2**40, 4], 2**44]],
        [["x", "float32", [0, 2**70], 0]],
        [["x", "float32", [1] * 40, 4]],
        [["x", "str", [1, 4], 16]],
        [["x", ["float32"], [1, 4], 16]],
        [[f"x{number}", "float32", [], 4] for number in range(60)],
        {"x": 1},
        7,
    ]
    raw = [b"", b"\xff", b"[" * 100_000, pickle.dumps(Exploding()), random.Random(0).randbytes(150_000)]
    with closing(open_channel(board)) as channel:
        for layout in [*(json.dumps(each).encode() for each in layouts), *raw]:
            assert json.loads(send_raw(channel, layout)[1:])["kind"] == "InvalidInputError"
        assert channel.receive(channel.send({"x": X}), None)["y"][0, 0] == 2
    assert board.model().traffic.rejections == len(layouts) + len(raw)


def test_shared_memory_cannot_be_truncated_and_punching_it_out_hurts_only_its_owner(board, unharmed):
    with closing(open_channel(board)) as channel:
        start = channel.send(marked(HOLD, rows=100_000))
        unharmed.wait_for_runs(1)
        with pytest.raises(PermissionError):
            channel._block._file.truncate(0)
        channel.release_pages()
        unharmed.release()
        assert not channel.receive(start, None)["y"].any()


def test_a_client_that_never_reads_or_never_speaks_blocks_nobody(board, unharmed):
    path = edgehaul_client.client_socket_of(board.status().agent.endpoint)
    with ExitStack() as held:
        deaf = held.enter_context(closing(open_channel(board)))
        with pytest.raises(ConnectionError):
            for _ in range(100_000):
                deaf.send({"x": X})
        for _ in range(MAX_SILENT + 50):
            held.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)).connect(path)
        assert board.factor() == 2


@pytest.mark.parametrize(
    "message",
    [b"\xff", b"[]", pickle.dumps(Exploding()), b'{"protocol": 1, "call": "open", "model": 5}', b"[" * 8000],
    ids=range(5),
)
def test_the_socket_refuses_nonsense_and_offers_no_management(board, unharmed, message):
    path = edgehaul_client.client_socket_of(board.status().agent.endpoint)
    for sent, kind in ((message, "UsageError"), (b'{"protocol": 1, "call": "remove"}', "VersionMismatchError")):
        with pytest.raises(edgehaul_client.Error) as refused:
            edgehaul_client._exchange(path, sent, lambda: True)
        assert refused.value.kind == kind


def test_a_client_that_dies_leaves_nothing_and_its_queued_request_is_not_computed(board, unharmed):
    worker_pid = board.model().worker_pid
    files = open_files(worker_pid)
    (held,) = queue_up(board, [marked(HOLD)])
    unharmed.wait_for_runs(1)
    program = """if True:
        import os, sys, numpy, edgehaul_client as client
        facts, descriptors = client.connect(sys.argv[1])._ask({"call": "open", "model": "net"}, None, 0)
        channel = client.Channel(descriptors, facts)
        channel.send({"x": numpy.full((1, 4), 5, "f")})
        os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", program, board.status().agent.endpoint]).returncode == -9
    unharmed.release()
    held()
    wait_until(lambda: open_files(worker_pid) == files)
    assert unharmed.runs == [[HOLD]] and board.model().traffic.rejections == 1


def test_one_process_cannot_take_every_channel(board, unharmed):
    program = (
        "import sys, numpy, edgehaul_client as c; c.connect(sys.argv[1]).run('net', {'x': numpy.ones((1,4), 'f')})"
    )
    with ExitStack() as held:
        with pytest.raises(edgehaul_client.BusyError, match=f"{MAX_MODEL_REQUESTS} requests"):
            for _ in range(MAX_MODEL_REQUESTS):
                held.enter_context(closing(open_channel(board)))
        subprocess.run([sys.executable, "-c", program, board.status().agent.endpoint], check=True)
    wait_until(lambda: open_files(board.model().worker_pid) < 50)


def test_a_channel_holds_nothing_of_another_clients_requests(board, unharmed):
    with connect(board) as agent:
        agent.run("net", marked(123.25, rows=1000))
    with closing(open_channel(board)) as channel:
        channel.receive(channel.send({"x": X}), None)
        channel._block._file.truncate(2**20)
        assert set(np.frombuffer(os.pread(channel._block._file.fileno(), 2**20, 0), "f")) == {0, 1, 2, 3, 4, 6, 8}


def test_indices_are_copied_so_that_they_cannot_change_after_the_runtime_has_checked_them(board, save, tmp_path):
    board.inject(
        "worker",
        """
        from edgehaul_agent.backends.cpu import CpuModel
        run = CpuModel.run
        CpuModel.run = lambda self, inputs: {**run(self, inputs), "y": inputs["i"] * 0 + inputs["i"].flags.owndata}
        """,
    )
    board.push(save("g (int64[n] i) => (int64[n] y) { y = Neg(i) }"), check=False)
    assert board.run("model", {"i": np.arange(100_000)})["y"].all()


def test_a_caller_that_keeps_timing_out_leaves_nothing_queued(board, unharmed):
    (held,) = queue_up(board, [marked(HOLD)])
    unharmed.wait_for_runs(1)
    before = open_files(worker_pid := board.model().worker_pid)
    with connect(board) as impatient:
        for _ in range(MAX_MODEL_REQUESTS + 20):
            with pytest.raises(edgehaul_client.TimedOutError):
                impatient.run("net", {"x": X}, timeout_s=0.001)
    wait_until(lambda: open_files(worker_pid) <= before)
    unharmed.release()
    held()
    assert unharmed.runs == [[HOLD]]


def test_a_time_out_shorter_than_the_clients_poll_is_kept(board, old, monkeypatch, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old)
    with connect(board) as agent:
        agent.run("net", {"x": X})
        monkeypatch.setattr(edgehaul_client, "_POLL_MS", 10**7)
        with pytest.raises(edgehaul_client.TimedOutError):
            agent.run("net", marked(HOLD), timeout_s=0.005)
    watched.release()


def test_strings_are_not_parsed_for_a_model_that_takes_none(board, unharmed):
    with closing(open_channel(board)) as channel:
        channel._block.write({"x": np.frombuffer(b"not JSON", np.uint8)}, 0)
        assert b"The model takes x: float32" in send_raw(channel, json.dumps([["x", "str", [1, 4], 8]]).encode())


def test_a_frozen_worker_is_not_mistaken_for_a_silent_agent(board, unharmed, monkeypatch):
    monkeypatch.setattr(edgehaul_client, "_AGENT_SILENCE_S", 3)
    freeze(worker_pid := board.model().worker_pid)
    try:
        with connect(board) as agent, pytest.raises(edgehaul_client.TimedOutError):
            agent.run("net", {"x": X}, timeout_s=5)
    finally:
        os.kill(worker_pid, signal.SIGCONT)
