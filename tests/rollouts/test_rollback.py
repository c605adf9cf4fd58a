"""Rolling back a fleet that a push reached only in part."""

from itertools import product
from types import SimpleNamespace

import pytest

from edgehaul.fleet.rollouts.rollback import behind
from edgehaul_core.messages import History
from support import models
from support.board import Board, deploy_json


def history(words):
    """A word is a release, in the order of serving: its file's letter, then its options. The active one has a star."""
    manifests = [SimpleNamespace(source=SimpleNamespace(digest=w[0]), identity=w.rstrip("*")) for w in words.split()]
    releases = tuple(SimpleNamespace(version=number, manifest=one) for number, one in enumerate(manifests, 1))
    active = next(number for number, word in enumerate(words.split(), 1) if "*" in word)
    return History(releases, active, tuple(range(active - 1, 0, -1)))


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        ("a b*", "a b c*", True),
        ("a b* c", "a b c*", True),
        ("b-cuda*", "a b c*", True),
        ("a b*", "a b b-int8*", True),
        ("a b c*", "b c a*", True),
        ("a b*", "a b*", False),
        ("a b*", "b a b*", False),
        ("a b*", "a c*", False),
        ("a b*", "b a*", False),
    ],
)
def test_a_device_is_behind_one_that_has_replaced_its_release(own, other, expected):
    assert behind(history(own), history(other)) is expected
    assert not behind(history(other), history(own))


def test_a_device_that_the_push_missed_stays_where_it_is(home, monkeypatch, old, new):
    with Board(home, "missed", monkeypatch) as missed, Board(home, "reached", monkeypatch) as reached:
        (home / "devices" / "unreadable.toml").write_text("=")
        for board, file in ((missed, old), (reached, old), (reached, new)):
            board.push(file, compile=False)
        entries = deploy_json("rollback", "net", "--all", expect=1)["devices"]
        assert [(entry["ok"], entry.get("changed")) for entry in entries] == [
            (True, False),
            (True, True),
            (False, None),
        ]
        assert "not rolled back" in entries[0]["warnings"][0] and (missed.factor(), reached.factor()) == (2, 2)


def test_a_release_that_was_pushed_again_is_the_one_taken_back(home, monkeypatch, old, new, tmp_path):
    newest = models.scaling(tmp_path / "newest" / "net.onnx", 4)
    with Board(home, "missed", monkeypatch) as missed, Board(home, "reached", monkeypatch) as reached:
        for board, file in (*product((missed, reached), (old, new, newest)), (reached, old)):
            board.push(file, compile=False)
        assert reached.history("net").earlier_versions == (3, 2)
        missed.unload("net")
        deploy_json("rollback", "net", "--all")
        assert (reached.factor(), missed.model().version, missed.model().state) == (4, 3, "unloaded")
