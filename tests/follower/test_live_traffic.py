"""A follower rehearses, and rolls back, with no host."""

import edgehaul
from support import models
from support.following import FAST, polls, reaches, sees
from support.live import TABLE, keeps, row, send, table


def test_a_follower_rolls_back_and_refuses_by_its_own_traffic(board, tag, old, tmp_path):
    full, short, shorter = (models.save(tmp_path / str(n) / "net.onnx", TABLE, w=table(n)) for n in (100, 10, 5))
    edgehaul.publish(full, tag)
    board.follow(tag, **FAST)
    send(board, row(1))
    keeps(board, 1)
    assert sees(board, edgehaul.publish(short, tag)).state == "current"
    send(board, row(50), row(60))
    assert "rolled back from version 2 to 1" in reaches(board, "failed", "failed its probation").detail

    board.kill_agent()
    assert polls(board).state == "failed"
    assert "here before" in sees(board, edgehaul.publish(short, tag)).detail
    send(board, row(50))
    keeps(board, 1)
    assert "fails 1 of 1 live requests" in sees(board, edgehaul.publish(shorter, tag)).detail
    assert board.model().version == 1
    assert sees(board, edgehaul.publish(old, tag, allow_breaking=True)).state == "current"
    assert board.factor() == 2 and board.status().state == "healthy"
