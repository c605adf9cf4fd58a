"""Helpers for tests of live traffic."""

import threading
from contextlib import contextmanager, suppress

import numpy as np

import edgehaul_client
from support.board import wait_until
from support.models import X

TABLE = "g (int64[1] i) => (float[1, 4] y) { y = Gather(w, i) }"
CRASH_ON_13 = """
    import os
    from edgehaul_agent.backends import cpu
    load, run = cpu.CpuDevice.load, cpu.CpuModel.run
    def marking(device, files, options):
        cpu.FRAGILE = {only} in (None, options.threads)
        return load(device, files, options)
    cpu.CpuDevice.load = marking
    cpu.CpuModel.run = lambda model, x: os.abort() if cpu.FRAGILE and x["x"].flat[0] == 13 else run(model, x)
"""
"""For `Board.inject`. With a number as `only`, just the releases with so many threads crash."""
POISON = {"x": X * 13}


def table(rows):
    return np.random.default_rng(0).random((100, 4), np.float32)[:rows]


def row(number):
    return {"i": np.array([number])}


def client_of(board):
    return edgehaul_client.connect(board.status().agent.endpoint)


def send(board, *requests):
    """As an application does, whether or not they fail."""
    with client_of(board) as client:
        for request in requests:
            with suppress(edgehaul_client.Error):
                client.run("net", request)


def keeps(board, count):
    wait_until(lambda: board.model().recent_requests == count)


@contextmanager
def traffic(board, request_of):
    """Sends `request_of(n)` for n from 0, a hundred times a second."""
    stop = threading.Event()

    def loop():
        number = 0
        while not stop.wait(0.01):
            with suppress(edgehaul_client.Error):
                client.run("net", request_of(number))
            number += 1

    with client_of(board) as client:
        (thread := threading.Thread(target=loop)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
