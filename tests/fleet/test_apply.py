import numpy as np
import pytest

from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.state.home import Home
from support.board import Board, deploy, deploy_json, wait_until
from support.models import X

GROUP = 'groups = ["line"]\n'
AWAY = GROUP + 'ssh = "nowhere"\nssh_config = "away.conf"\n'


def fleet_file(folder, *entries):
    tables = "".join(f"[[model]]\n{GROUP}no-compile = true\n{entry}\n" for entry in entries)
    (folder / "fleet.toml").write_text(f"[rollout]\nmax-unreachable = 1\n{tables}")
    return folder / "fleet.toml"


def actions(document):
    return {
        (entry["device"], model["name"]): (model["action"], model["applied"])
        for entry in document["devices"]
        for model in entry["models"]
    }


def test_a_damaged_model_in_any_entry_is_found_before_a_device_is_asked(home, old, tmp_path):
    (home / "devices/a.toml").write_text(GROUP)
    (tmp_path / "bad.onnx").write_text("no model")
    fleet = fleet_file(tmp_path, 'file = "old/net.onnx"', 'file = "bad.onnx"')
    assert "fleet.toml: [[model]] 2: " in deploy("apply", fleet, expect=1).stderr
    assert not (home / "agents").exists()


@pytest.mark.timeout(300)
def test_a_fleet_follows_its_file(home, monkeypatch, old, new, tmp_path):
    with Board(home, "a", monkeypatch, GROUP) as a, Board(home, "b", monkeypatch, GROUP) as b:
        (home / "devices/away.conf").write_text("Host nowhere\n  ProxyCommand false\n")
        (home / "devices/b.toml").write_text(AWAY)
        a.push(old, name="stray", compile=False)
        fleet = fleet_file(tmp_path, 'file = "old/net.onnx"')
        planned = {("a", "net"): ("add", False), ("a", "stray"): ("remove", False), ("b", "net"): ("pending", False)}
        assert actions(deploy_json("apply", fleet, "--dry-run", "--prune", expect=3)) == planned
        assert "stray from a" in deploy("apply", fleet, "--prune", stdin="n\n", expect=1).stderr
        assert [model.name for model in a.models()] == ["stray"]

        assert "1 added, 1 unlisted, 1 pending" in deploy("apply", fleet, expect=3).stdout
        (home / "devices/b.toml").write_text(GROUP)
        a.unload("net")
        caught_up = {("a", "net"): ("load", True), ("a", "stray"): ("unlisted", False), ("b", "net"): ("add", True)}
        assert actions(deploy_json("apply", fleet)) == caught_up
        assert (a.factor(), b.factor(), a.model().version) == (2, 2, 1)

        journal, workers = RolloutStore(Home.from_environment()), (a.model().worker_pid, b.model().worker_pid)
        assert "2 unchanged" in deploy("apply", fleet).stdout
        assert (len(journal.recent()), a.model().worker_pid, b.model().worker_pid) == (2, *workers)

        np.save(tmp_path / "x.npy", X)
        np.save(tmp_path / "y.npy", 2 * X)
        wrong = 'file = "new/net.onnx"\ninputs = "x.npy"\nexpected = "y.npy"'
        failed = deploy_json("apply", fleet_file(tmp_path, wrong), "--prune", "--yes", expect=1)
        assert not any(applied for _, applied in actions(failed).values())
        assert (a.factor(), b.factor(), a.factor("stray")) == (2, 2, 2)

        done = deploy("apply", fleet_file(tmp_path, 'file = "new/net.onnx"'), "--prune", stdin="y\n")
        assert "2 updated, 1 removed" in done.stdout
        assert (a.factor(), b.factor(), [model.name for model in a.models()]) == (3, 3, ["net"])


def test_a_damaged_release_is_not_current(home, monkeypatch, old, tmp_path):
    with Board(home, "a", monkeypatch, GROUP) as a:
        a.push(old, compile=False)
        (blob := a.store / "blobs" / a.model().digest).write_bytes(b"")
        wait_until(lambda: a.status().models[0].damaged)
        deploy("apply", fleet_file(tmp_path, 'file = "old/net.onnx"'))
        assert blob.read_bytes() == old.read_bytes()
