"""A push whose connection is cut."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import edgehaul
from edgehaul import UnreachableError, UsageError
from edgehaul.client.agent import AgentClient
from edgehaul.client.connection import Connector
from edgehaul.deploy import reconnect
from edgehaul.release.options import PushOptions
from edgehaul_agent import control
from edgehaul_core.errors import GateFailedError
from support import models
from support.board import deploy, wait_until
from support.live import TABLE, row, send, table

DIES_ON_LOADING = """
    import os
    from edgehaul_agent.serving.switch import Switch
    Switch._tried = lambda *_: os._exit(1)
"""


def cut(client):
    client.broken = True
    raise UnreachableError("cut")


def lose_the_answer(monkeypatch, meanwhile=lambda: None):
    activate = AgentClient.activate

    def once(client, *arguments):
        monkeypatch.setattr(AgentClient, "activate", activate)
        activate(client, *arguments)
        meanwhile()
        cut(client)

    monkeypatch.setattr(AgentClient, "activate", once)


@contextmanager
def left_waiting(board, model, **options):
    """A push whose agent has stopped, on a connection that may not start it."""
    waiting = threading.Event()

    def stop_the_agent(progress):
        if progress.step == "preflight":
            control.stop(board.store)
        if "reconnecting" in progress.step:
            waiting.set()

    board.status()
    with ThreadPoolExecutor() as pool, edgehaul.connect("board", start=False) as device:
        pushing = pool.submit(device.push, model, on_progress=stop_the_agent, compile=False, **options)
        assert waiting.wait(60)
        yield device, pushing


def test_a_transfer_goes_on_by_itself_for_as_long_as_it_gets_further(board, tmp_path):
    model, marks, steps = models.layered(tmp_path / "net.onnx"), [1_200_000, 500_000], []

    def kill_the_agent(progress):
        steps.append(progress.step)
        if marks and progress.total_bytes > progress.sent_bytes > marks[-1]:
            marks.pop()
            board.agent.kill()

    result = board.push(model, bwlimit_bytes_per_s=1.5e6, on_progress=kill_the_agent, compile=False)
    assert steps.count("the connection was cut; reconnecting for up to 120 s") == 2
    assert (result.version, result.changed, result.check) == (1, True, "passed")
    assert 0.8 < result.sent_bytes / model.stat().st_size < 1.5


def test_a_switch_whose_answer_was_lost_is_reported_as_it_happened(board, old, new, monkeypatch):
    sent_bytes = board.push(old, compile=False).sent_bytes
    lose_the_answer(monkeypatch)
    result = board.push(new, compile=False)
    assert (result.version, result.previous_version, result.changed) == (2, 1, True)
    assert 0 < result.sent_bytes < 2 * sent_bytes and "cut during the switch" in result.warnings[0]
    lose_the_answer(monkeypatch)
    again = board.push(new, compile=False)
    assert (again.version, again.changed, again.sent_bytes, again.warnings) == (2, False, 0, ())


def test_a_release_that_was_rolled_back_during_the_cut_is_not_pushed_again(board, tmp_path, monkeypatch):
    whole, short = (models.save(tmp_path / str(rows) / "net.onnx", TABLE, w=table(rows)) for rows in (100, 10))

    def fail_its_probation():
        send(board, row(50), row(60))
        wait_until(lambda: board.model().automatic_rollback)

    board.push(whole)
    lose_the_answer(monkeypatch, fail_its_probation)
    with pytest.raises(GateFailedError, match=r"while the connection was cut, .* from version 2 to 1"):
        board.push(short)
    assert board.model().version == 1


def test_a_release_that_kills_the_agent_is_tried_twice(board, old):
    board.inject("agent", DIES_ON_LOADING)
    done = deploy("push", old, "-d", "board", "--no-compile", expect=1)
    assert done.stderr.count("reconnecting") == 2 and "the agent died 2 times" in done.stderr


def test_cuts_without_progress_are_counted(board, old, monkeypatch):
    monkeypatch.setattr(AgentClient, "probe", lambda client, *_: cut(client))
    with pytest.raises(UnreachableError, match=f"cut {reconnect.MAX_CUTS} times"):
        board.push(old)


def test_the_waiting_has_a_deadline(board, old):
    with left_waiting(board, old, reconnect_s=0.3) as (_, pushing):
        assert "was not back within 0.3 s" in str(pushing.exception(60))


def test_closing_the_device_ends_the_waiting_even_in_the_middle_of_a_try(board, old, monkeypatch):
    trying, over = threading.Event(), threading.Event()

    def hang(_):
        trying.set()
        over.wait()
        raise UnreachableError("no answer")

    with left_waiting(board, old) as (device, pushing):
        monkeypatch.setattr(Connector, "_choose", hang)
        try:
            assert trying.wait(60)
            device.close()
            assert "was closed" in str(pushing.exception(60))
        finally:
            over.set()


def test_a_device_that_was_never_reached_is_not_waited_for(home, old):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (home / "devices/far.toml").write_text(f'address = "127.0.0.1:{closed.getsockname()[1]}"')
        assert "reconnecting" not in deploy("push", old, "-d", "far", expect=3).stderr


def test_the_deadline_has_a_range_and_is_no_part_of_a_release():
    assert PushOptions(reconnect_s=0).identity_fields() == PushOptions().identity_fields()
    for bad in (-1, float("nan"), float("inf")):
        with pytest.raises(UsageError, match="--reconnect must be"):
            PushOptions(reconnect_s=bad)
