"""How a script learns what a rollout or an `apply` has achieved."""

import edgehaul
from support import models
from support.board import Board, deploy_json, wait_until
from support.live import TABLE, row, send, table


def summary(*words, expect):
    document = deploy_json(*words, expect=expect)
    return document["state"], document["changed_devices"], document["pending_devices"]


def test_keys_tell_a_change_from_none(board, home, old, new):
    (home / "devices/away.conf").write_text("Host nowhere\n  ProxyCommand false\n")
    (home / "devices/away.toml").write_text('ssh = "nowhere"\nssh_config = "away.conf"')
    push = ("push", old, "--all", "--no-compile", "--max-unreachable")
    assert summary(*push, 0, expect=3) == ("stopped", [], ["away"])
    assert summary(*push, 1, expect=3) == ("done", ["board"], ["away"])
    assert summary(*push, 1, expect=3) == ("pending", [], ["away"])
    assert summary(*push, 1, "--exclude", "away", expect=0) == ("unchanged", [], [])

    entry = '[[model]]\nfile = "net.onnx"\nall = true\nno-compile = true\nmax-unreachable = '
    (fleet := new.with_name("fleet.toml")).write_text(f"{entry}0")
    assert summary("apply", fleet, expect=3) == ("stopped", [], ["away"])
    fleet.write_text(f"{entry}1")
    assert summary("apply", fleet, "--dry-run", expect=3) == (None, [], ["away"])
    assert summary("apply", fleet, expect=3) == ("done", ["board"], ["away"])
    assert summary("apply", fleet, expect=3) == ("pending", [], ["away"])
    assert summary("apply", fleet, "--exclude", "away", expect=0) == ("unchanged", [], [])


def test_a_canary_that_rolls_back_by_itself_stops_a_rollout_without_a_soak(board, home, monkeypatch, tmp_path):
    whole, short = (models.save(tmp_path / str(rows) / "net.onnx", TABLE, w=table(rows)) for rows in (100, 10))

    def fail_on_the_canary(device, progress):
        if (device, progress.step) == ("board", "serving version 2"):
            send(board, row(50), row(60))
            wait_until(lambda: board.model().automatic_rollback)

    board.push(whole)
    with Board(home, "later", monkeypatch) as later:
        rollout = edgehaul.roll_out([board, later], short, on_progress=fail_on_the_canary).rollout
        assert (rollout.state, [step.state for step in rollout.steps]) == ("stopped", ["returned", "waiting"])
        assert "rolled back from version 2 to 1" in rollout.reason and later.models() == []
