"""A model whose requests a test can hold, watch and make fail, by their first value."""

import json
import socket
import time

import numpy as np
import psutil

import edgehaul_client
from support.board import wait_until

HOLD, CRASH, HANG, REFUSE = 1001, 1002, 1003, 1004
_IN_WORKER = """
    import ctypes, json, os, time
    from edgehaul_agent.backends.cpu import CpuModel
    from edgehaul_core.errors import InvalidInputError
    run = CpuModel.run
    def watched(self, inputs):
        marks = inputs["x"][:, 0].tolist()
        if any(mark > 1000 for mark in marks) or os.path.exists({runs!r}):
            with open({runs!r}, "a") as file:
                file.write(json.dumps(marks) + "\\n")
        while (1001 in marks and not os.path.exists({released!r})) or 1003 in marks:
            time.sleep(0.002)
        if 1002 in marks:
            ctypes.string_at(0)
        if 1004 in marks:
            raise InvalidInputError("the model rejected its inputs")
        return run(self, inputs)
    CpuModel.run = watched
"""


def marked(mark, rows=1):
    return {"x": np.full((rows, 4), mark, np.float32)}


class Watched:
    """From the first special request on, `runs` has the first values of the rows of each run of the model."""

    def __init__(self, board, folder, more_code=""):
        self._runs, self._released = folder / "runs", folder / "released"
        board.inject("worker", _IN_WORKER.format(runs=str(self._runs), released=str(self._released)) + more_code)

    @property
    def runs(self):
        return [json.loads(line) for line in self._runs.read_text().split("\n")[:-1]] if self._runs.exists() else []

    def wait_for_runs(self, count):
        wait_until(lambda: len(self.runs) >= count)

    def release(self):
        self._released.touch()


def connect(board, **options):
    return edgehaul_client.connect(board.status().agent.endpoint, **options)


def open_channel(board, model="net"):
    """A channel on which a test can send a request without waiting for its response."""
    with connect(board) as client:
        facts, descriptors = client._ask({"call": "open", "model": model}, None, 0)
    return edgehaul_client.Channel(descriptors, facts)


def queue_up(board, requests):
    """Send the requests in order. Returns a function for each that waits for its outputs."""
    channels = [open_channel(board) for _ in requests]

    def waiting(channel, start):
        def outputs():
            try:
                return channel.receive(start, None)
            finally:
                channel.close()

        return outputs

    return [waiting(channel, channel.send(inputs)) for channel, inputs in zip(channels, requests, strict=True)]


def send_raw(channel, layout):
    """Send `layout` as it is, and return the response's bytes."""
    channel._socket.send(edgehaul_client.SENT_NS.pack(time.monotonic_ns()) + layout, socket.MSG_NOSIGNAL)
    return channel._socket.recv(2**17)


def open_files(pid):
    return psutil.Process(pid).num_fds()
