"""Models that switch together, and the files that are attached to them."""

import shutil
import threading
from http.client import HTTPConnection

import numpy as np
import pytest

import edgehaul
import edgehaul_client
from edgehaul import CheckFailedError, NotFoundError, UnreachableError, UsageError
from edgehaul.fleet.apply import ApplyPlan, planned
from edgehaul.fleet.fleet_file import read_fleet_file
from edgehaul.fleet.rollouts import gates
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_core.endpoint import socket_path
from edgehaul_core.errors import DamagedFileError
from support import models
from support.board import Board, deploy, deploy_json
from support.models import X

NO_MEMORY = "from edgehaul_agent.sensors import memory; memory.available_bytes = lambda: 1000"
FAIL_FIRST_DECODER = """
    from edgehaul_agent.serving import switch
    from edgehaul_core.errors import CheckFailedError
    check = switch.run_check
    def failing(instance, *arguments, **options):
        if (instance.manifest.name, instance.manifest.target) == ("dec", "x86"):
            raise CheckFailedError("not on this target")
        return check(instance, *arguments, **options)
    switch.run_check = failing
"""


@pytest.fixture
def files(tmp_path):
    """The encoder and the decoder that multiply by a factor."""

    def make(factor):
        return [models.scaling(tmp_path / str(factor) / f"{name}.onnx", factor) for name in ("enc", "dec")]

    return make


@pytest.fixture
def wrong_decoder(tmp_path):
    """The keywords under which the device, and not the host, finds that `dec` is wrong."""
    for kind in ("inputs", "expected"):
        (tmp_path / kind / "dec").mkdir(parents=True)
        np.save(tmp_path / kind / "dec/0.npy", X)
    return {"inputs": tmp_path / "inputs", "expected": tmp_path / "expected", "compile": False}


def factors(board):
    return board.factor("enc"), board.factor("dec")


@pytest.mark.parametrize("short_of_memory", [False, True])
def test_both_switch_or_neither_does(board, files, wrong_decoder, short_of_memory):
    board.inject("agent", NO_MEMORY * short_of_memory)
    first = board.push(*files(2))
    assert [(each.model, each.version) for each in (first, *first.together)] == [("enc", 1), ("dec", 1)]
    blobs = board.blobs()
    with pytest.raises(CheckFailedError, match=r"^dec: .*still serving: enc version 1, dec version 1"):
        board.push(*files(3), **wrong_decoder)
    assert (factors(board), board.blobs(), len(board.history("enc").releases)) == ((2, 2), blobs, 1)
    assert board.push(*files(3)).together[0].changed and factors(board) == (3, 3)
    again = board.push(*files(3))
    assert not (again.changed or again.together[0].changed)


def test_only_the_model_that_fails_moves_on_to_its_next_target(board, files):
    board.inject("agent", FAIL_FIRST_DECODER)
    enc, dec = files(2)
    for order in ((enc, dec), (dec, enc)):
        result = board.push(*order, compile=edgehaul.CompileOptions(targets=("x86", "cpu")))
        assert {each.model: each.target for each in (result, *result.together)} == {"enc": "x86", "dec": "cpu"}
        for name in ("enc", "dec"):
            board.remove(name)


def test_a_rollback_of_either_returns_both(board, files):
    for file in files(2):
        board.push(file)
    for factor in (3, 4):
        board.push(*files(factor))
    board.kill_agent()
    back = board.rollback("dec")
    assert (factors(board), back.together[0].model, back.together[0].previous_version) == ((3, 3), "enc", 3)
    board.rollback("enc")
    assert factors(board) == (2, 2)
    board.rollback("enc", to=2)
    assert factors(board) == (3, 3)
    board.rollback("dec")
    assert factors(board) == (2, 2)


def test_a_rollback_leaves_what_did_not_change_with_it(board, files):
    board.push(files(2)[0])
    board.push(*files(3))
    assert "no earlier release, so it stays" in board.rollback("enc").warnings[0] and factors(board) == (2, 3)
    board.push(*files(4))
    board.push(files(5)[0], files(4)[1])
    assert not board.rollback("enc").together and factors(board) == (4, 4)
    board.push(files(6)[1])
    assert "changed separately" in board.rollback("enc").warnings[0] and factors(board) == (2, 6)


@pytest.mark.parametrize("to", [None, 1])
def test_a_rollback_returns_a_companion_that_was_retrained_beside_the_same_model(board, files, to):
    for pair in (files(2), files(3), (files(3)[0], files(4)[1])):
        board.push(*pair)
    assert not board.rollback("enc", to=to).warnings and factors(board) == (2, 2)
    assert board.history("dec").earlier_versions == ((3, 2) if to else ())
    board.rollback("enc", to=2, only=True)
    assert factors(board) == (3, 2)


def test_each_model_takes_the_shapes_of_its_own_inputs(board, tmp_path):
    graph = "g (float[N, 4] {0}) => (float[N, 4] y) {{ y = Tanh({0}) }}"
    pair = [models.save(tmp_path / f"{name}.onnx", graph.format(name)) for name in ("a", "b")]
    board.push(*pair, compile=edgehaul.CompileOptions(input_shapes={"a": (2, 4), "b": (3, 4)}))
    assert [board.describe(name).inputs[0].shape for name in ("a", "b")] == [(2, 4), (3, 4)]
    with pytest.raises(edgehaul.EdgehaulError, match="'c', which is not an input"):
        board.push(*pair, compile=edgehaul.CompileOptions(input_shapes={"c": (2, 4)}))


def test_a_device_that_returns_during_an_apply_gets_all_its_models(home, monkeypatch, tmp_path, files):
    entries = [f'[[model]]\nfile = "{file}"\nall = true\n' for file in files(3)]
    (tmp_path / "fleet.toml").write_text("".join(entries))
    context, missed = ApplyPlan._context, []

    def away_at_first(plan, name):
        if name == "b" and not missed:
            missed.append(name)
            raise UnreachableError("away")
        return context(plan, name)

    with Board(home, "a", monkeypatch) as a, Board(home, "b", monkeypatch) as b:
        a.push(files(3)[0], files(2)[1])
        b.push(*files(2))
        monkeypatch.setattr(ApplyPlan, "_context", away_at_first)
        entries = read_fleet_file(tmp_path / "fleet.toml", Inventory(home / "devices"))
        with planned(entries, Home.from_environment(), edgehaul.connect, prune=False) as plan:
            plan.apply(lambda *_: None)
        assert missed and (factors(a), factors(b), plan.rollouts[0].model) == ((3, 3), (3, 3), "dec")
        assert a.history("dec").active.companions is None


def test_an_unloaded_companion_returns_and_stays_unloaded(board, files):
    for factor in (2, 3):
        board.push(*files(factor))
    board.unload("dec")
    board.rollback("enc")
    assert (board.model("dec").state, board.model("dec").version) == ("unloaded", 1)


def test_a_rollback_whose_companion_is_damaged_changes_neither(board, files):
    for factor in (2, 3):
        board.push(*files(factor))
    (board.store / "blobs" / board.history("dec").releases[0].manifest.model_files[0].digest).write_bytes(b"rot")
    with pytest.raises(DamagedFileError):
        board.rollback("enc")
    assert factors(board) == (3, 3)


def test_after_an_answer_of_a_new_release_no_old_one_answers(board, files):
    board.push(*files(2))
    seen, done = [], threading.Event()
    with edgehaul_client.connect(str(socket_path(board.store))) as agent:

        def call():
            while not done.is_set():
                seen.extend(agent.run(name, {"x": X}).version for name in ("enc", "dec"))

        (caller := threading.Thread(target=call)).start()
        try:
            for factor in (3, 4, 5):
                board.push(*files(factor))
        finally:
            done.set()
            caller.join()
    assert seen == sorted(seen) and {1, 2, 3} <= set(seen)


def test_what_cannot_be_meant_for_several_models_is_refused(board, files):
    with pytest.raises(UsageError, match="--name is for one model"):
        board.push(*files(2), name="both")
    with pytest.raises(UsageError, match="2 of these models are named 'enc'"):
        board.push(files(2)[0], files(3)[0])


def test_the_command_pushes_rolls_out_and_rolls_back_a_pair(board, files):
    deploy("push", *files(2), "--device", board.name)
    done = deploy_json("push", *files(3), "--device", board.name, "--canary", 1)
    assert done["devices"][0]["together"][0]["previous_version"] == 1
    assert [(each["model"], each["version"]) for each in done["rollout"]["steps"][0]["models"]] == [
        ("enc", 2),
        ("dec", 2),
    ]
    assert "dec 2" in deploy("history", "enc", "--device", board.name).stdout
    assert "dec version 1 is serving" in deploy("rollback", "enc", "--device", board.name).stdout
    assert factors(board) == (2, 2)


def test_each_device_takes_its_part_of_an_apply_whole_or_not_at_all(home, monkeypatch, tmp_path, files):
    def apply(factor, expect=0, extra=""):
        enc, dec = files(factor)
        entries = f'[[model]]\nfile = "{enc}"\nall = true\n[[model]]\nfile = "{dec}"\ndevices = ["b", "c"]\n{extra}'
        (tmp_path / "fleet.toml").write_text(entries)
        return deploy("apply", tmp_path / "fleet.toml", expect=expect)

    with Board(home, "a", monkeypatch) as a, Board(home, "b", monkeypatch) as b, Board(home, "c", monkeypatch) as c:
        assert "5 added" in apply(2).stdout
        stages = [step.stage for step in RolloutStore(Home.from_environment()).get("last").steps]
        assert stages == ["canary", "canary", "batch 1"]
        np.save(tmp_path / "x.npy", X)
        failed = apply(3, 1, 'inputs = "x.npy"\nexpected = "x.npy"\nno-compile = true')
        assert "dec: " in failed.stderr and (a.factor("enc"), factors(b), factors(c)) == (2, (2, 2), (2, 2))
        assert "5 updated" in apply(3).stdout
        b.rollback("dec")
        assert factors(b) == (2, 2)
        c.push(files(2)[1])
        assert "2 unchanged, 3 updated" in apply(3).stdout
        assert (a.factor("enc"), factors(b), factors(c)) == (3, (3, 3), (3, 3))


def test_a_failed_soak_takes_back_an_update_and_an_addition_in_one_change(board, files, monkeypatch):
    board.push(files(2)[0])
    monkeypatch.setattr(gates, "soak", lambda *_: gates.Soak(1, 1, 1, 0, 0, ()))
    result = edgehaul.roll_out([board], files(3), edgehaul.RolloutOptions(soak_s=1))
    assert (result.rollout.state, board.factor("enc"), [m.name for m in board.models()]) == ("stopped", 2, ["enc"])


def test_clients_read_the_attachment_of_the_version_that_answered(board, files, tmp_path):
    words = tmp_path / "vo cab.txt"
    for text in ("one", "two"):
        words.write_text(text)
        assert board.push(*files(2), attach=[words]).together[0].attachments == (words.name,)
    assert not board.push(*files(2), attach=words).changed
    with edgehaul_client.connect(str(socket_path(board.store))) as agent, board.forward_http() as address:
        assert agent.describe("dec")["attachments"] == [words.name]
        for client in (agent, board):
            assert client.attachment("dec", words.name, version=client.run("dec", {"x": X}).version) == b"two"
            assert (client.attachment("enc", words.name, version=1), client.attachment("enc", words.name)) == (
                b"one",
                b"two",
            )
        for name, version in (("../model/main.onnx", 1), ("model/main.onnx", 1), (words.name, 9)):
            with pytest.raises(edgehaul_client.NotFoundError):
                agent.attachment("dec", name, version=version)
        (web := HTTPConnection(address)).request("GET", "/v2/models/dec/versions/1/attachments/vo%20cab.txt")
        assert web.getresponse().read() == b"one"
        web.close()
    (board.store / "blobs" / board.history("dec").active.manifest.attachments[words.name].digest).write_text("owt")
    with pytest.raises(DamagedFileError):
        board.attachment("dec", words.name)
    assert "had vo cab.txt attached" in board.push(files(3)[0]).warnings[0]


def test_attachments_that_cannot_travel_are_named(board, files, tmp_path):
    enc, dec = files(2)
    other = shutil.copy(files(3)[1], tmp_path / dec.name)
    for attach, kind, message in (
        ([tmp_path / "none"], NotFoundError, "no file .* to attach"),
        ([tmp_path], UsageError, "is a folder"),
        ([dec, other], UsageError, "two attachments are named dec.onnx"),
    ):
        with pytest.raises(kind, match=message):
            board.push(enc, attach=attach)
