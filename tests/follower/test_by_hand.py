"""Staged releases, and changes by hand to a model that is followed."""

import pytest

import edgehaul
from edgehaul_core.errors import ConflictError, UnreachableError
from support import models
from support.board import deploy
from support.following import FAST, polls, reaches, sees, start_following


def test_a_change_by_hand_holds_until_a_new_release_is_meant_for_the_device(board, tag, old, new, tmp_path):
    armed = tmp_path / "armed"
    board.inject(
        "agent",
        f"""
        import os
        from edgehaul_agent.serving.supervisor import Supervisor
        retire = Supervisor.retire
        Supervisor.retire = lambda *given: os._exit(1) if os.path.exists({str(armed)!r}) else retire(*given)
        """,
    )
    edgehaul.publish(old, tag)
    board.follow(tag, **FAST)
    assert sees(board, edgehaul.publish(new, tag, percent=0)).state == "current"
    assert board.factor() == 2
    sees(board, edgehaul.promote(tag, percent=100))
    assert board.factor() == 3

    armed.touch()  # The agent dies after the switch, while the old worker drains.
    with pytest.raises(UnreachableError):
        board.rollback("net")
    armed.unlink()
    board.close()
    five = models.scaling(tmp_path / "five/net.onnx", 5)
    for change in (lambda: edgehaul.promote(tag, percent=100), lambda: edgehaul.publish(five, tag, percent=0)):
        assert (sees(board, change()).state, board.factor()) == ("held", 2)
    assert (sees(board, edgehaul.promote(tag, percent=100)).state, board.factor()) == ("current", 5)

    assert "holds until" in deploy("unload", "net", "-d", "board").stderr
    assert (polls(board).state, board.model().state) == ("held", "unloaded")
    board.load("net")
    assert polls(board).state == "current"

    warning = board.push(old).warnings[-1]
    assert tag in warning and "holds until a new release" in warning
    assert (polls(board).state, board.factor(), board.status().state) == ("held", 2, "healthy")
    assert (board.follow(tag, **FAST).state, board.factor()) == ("current", 5)

    with pytest.raises(ConflictError, match=f"deploy unfollow {tag}"):
        board.remove("net")
    board.unfollow()
    board.remove("net")


def test_a_push_wins_over_a_download_and_a_rollout_only_delays_one(board, relay, tag, old, new, tmp_path):
    edgehaul.publish(models.heavy(tmp_path / "net.onnx", 1_000_000), tag)
    relay.flowing.clear()
    start_following(board, relay.before(tag))
    assert relay.stalled.wait(60)
    assert board.following()[0].state == "updating"
    assert "holds until" in board.push(old).warnings[-1]
    relay.flowing.set()
    assert (polls(board).state, board.factor(), board.model().version) == ("held", 2, 1)

    claim = board._client.claim("net", "r1", "somebody")
    edgehaul.publish(new, tag)
    reaches(board, "waiting", "being rolled out by somebody")
    assert (board.factor(), board.status().state) == (2, "healthy")
    claim.release()
    reaches(board, "current")
    assert board.factor() == 3
