"""A follower through restarts, outages and damage."""

import pytest

import edgehaul
from edgehaul_agent.follower import schedule
from support import models
from support.board import wait_until
from support.following import FAST, polls, reaches, start_following
from support.machine import free_port
from support.models import X


def test_a_stop_breaks_a_download_off_and_the_next_start_resumes_it(board, relay, tag, tmp_path):
    edgehaul.publish(models.heavy(tmp_path / "net.onnx", 2_000_000), tag)
    relay.flowing.clear()
    start_following(board, relay.before(tag))
    wait_until(
        lambda: (
            any(path.stat().st_size > 500_000 for path in (board.store / "partial").iterdir())
            if relay.stalled.is_set()
            else False
        )
    )
    board.stop_agent()
    assert "agent stopped" in (board.store / "agent.log").read_text()
    assert not (board.store / "agent.out").read_text()
    relay.flowing.set()
    reaches(board, "current")
    (resumed,) = [span for _, _, span in relay.requests if span]
    assert int(resumed.removeprefix("bytes=").rstrip("-")) > 500_000
    assert board.model().check == "passed"


def test_a_failure_is_remembered_and_damage_is_repaired(board, tag, old, new):
    edgehaul.publish(old, tag)
    board.follow(tag, **FAST)
    edgehaul.publish(new, tag, inputs=[{"x": X}], expected=[{"y": X}], compile=False)
    reaches(board, "failed")

    blob = board.store / "blobs" / board.history("net").active.manifest.model_files[0].digest
    sound, worker = blob.read_bytes(), board.model().worker_pid
    blob.write_bytes(sound[::-1])
    wait_until(lambda: blob.read_bytes() == sound and board.model().worker_pid != worker)
    polls(board)

    board.stop_agent()
    for path in (*board.store.glob("catalog.sqlite*"), board.store / "following.json"):
        path.write_bytes(b"damaged")
    wait_until(board.models)
    assert (polls(board).state, board.factor()) == ("failed", 2)
    assert "following.json was damaged, and is restored" in board.log_text()
    assert board.log_text().count("not switching") == 1

    board.stop_agent()
    for name in ("following.json", "following.json.copy"):
        (board.store / name).write_bytes(b"")
    assert [reason for reason in board.status().reasons if "so the device follows nothing" in reason]
    assert (board.following(), board.factor()) == ([], 2)


def test_a_full_disk_and_a_long_outage_degrade_the_device_while_they_last(board, tag, old, tmp_path):
    full = tmp_path / "full"
    board.inject(
        "agent",
        f"""
        import os
        from edgehaul_agent.follower import state
        from edgehaul_agent.store.blobs import Blobs
        state.MIN_LONG_OUTAGE_S = 0
        Blobs.room_bytes = lambda _: 0 if os.path.exists({str(full)!r}) else 10**9
        """,
    )
    full.touch()
    edgehaul.publish(old, tag)
    assert "of disk" in board.follow(tag, **FAST).detail
    assert board.status().state == "degraded"
    full.unlink()
    reaches(board, "current")

    dead = f"oci://127.0.0.1:{free_port()}/net:stable"
    assert board.follow(dead, interval_s=3600).state == "unreachable"
    assert board.status().state == "healthy"
    board.follow(dead, **FAST)
    wait_until(lambda: [reason for reason in board.status().reasons if dead in reason and "does not answer" in reason])


@pytest.mark.parametrize(
    ("interval_s", "failures", "mean_s"), [(60, 0, 60), (60, 2, 240), (60, 10**6, 900), (0.1, 99, 1.6), (3600, 5, 3600)]
)
def test_polls_are_spread_and_back_off_up_to_a_cap(interval_s, failures, mean_s):
    delays = [schedule.next_delay_s(interval_s, failures) for _ in range(500)]
    assert 0.75 * mean_s <= min(delays) < 0.9 * mean_s < 1.1 * mean_s < max(delays) <= 1.25 * mean_s
    starts, span_s = [schedule.first_delay_s(interval_s) for _ in range(500)], min(interval_s, 300)
    assert 0 <= min(starts) < span_s / 4 < span_s / 2 < max(starts) <= span_s
