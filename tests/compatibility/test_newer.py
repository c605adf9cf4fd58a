"""What a later release stored is refused, with the cure, and left byte for byte as it is.

Each test raises the version number in one of the newest release's files.
"""

import hashlib
import json
import sqlite3
from contextlib import closing

import numpy as np
import onnx
import pytest

import edgehaul
from compatibility.stored import files_of, read_tuner_file, versions
from edgehaul.client.pki.authority import Authority
from edgehaul.compiler.lineage import read_lineage
from edgehaul.fleet.monitoring.history import FleetHistory
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.performance.profiling.store import SessionStore
from edgehaul.registry.edition_log import EditionLog
from edgehaul.release.tuning_metadata import read_tuning_metadata
from edgehaul.state.home import Home
from edgehaul_agent import autostart
from edgehaul_agent.store.database import MirroredDatabase
from edgehaul_core.comparison.bounds import read_bounds
from edgehaul_core.errors import EdgehaulError, VersionMismatchError
from edgehaul_core.manifest import Manifest
from edgehaul_core.registry import artifact
from edgehaul_core.registry.address import OciReference
from support.board import deploy
from support.ncnn_files import ncnn_relu

LATER = 987654
SAYS_SO = f"(?s)(?=.*{LATER})(?=.*[Uu]pgrade)"
"""The message gives the version that was found, and the cure."""
DATABASES = {
    "sessions/sessions.sqlite": lambda home: SessionStore(home).recent(),
    "rollouts/rollouts.sqlite": lambda home: RolloutStore(home).recent(),
    "monitoring/history.sqlite": FleetHistory,
    "authority/authority.sqlite": lambda home: Authority(home).owner(),
    "signing/editions.sqlite": lambda home: EditionLog(
        home, OciReference.parse("oci://registry.example/net:1")
    ).reserve(0),
}


@pytest.fixture
def release(open_release):
    return open_release(versions()[-1])


def later(text):
    return json.dumps(json.loads(text) | {"schema": LATER}, sort_keys=True)


def test_every_database_of_the_host_is_listed(release):
    assert {name for name in files_of(release.home) if name.endswith(".sqlite") and "agents/" not in name} == {
        *DATABASES
    }


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
@pytest.mark.parametrize("name", DATABASES)
def test_a_newer_database_of_the_host(release, name, journal):
    with closing(sqlite3.connect(release.home / name)) as db:
        db.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA user_version = {LATER}")
    before = files_of(release.home)
    with pytest.raises(VersionMismatchError, match=SAYS_SO):
        DATABASES[name](Home.from_environment())
    assert files_of(release.home) == before


def test_a_newer_check_or_newer_bounds(release, tmp_path):
    data = json.loads((release / "manifest.json").read_text())
    with pytest.raises(VersionMismatchError, match=SAYS_SO):
        Manifest.from_json(json.dumps(data | {"check": data["check"] | {"version": LATER}}))
    for arrays in ({"rules": json.dumps({"y": {f"rule {LATER}": 1}})}, {"rules": "{}", f"vector {LATER}": 1}):
        np.savez(tmp_path / "bounds.npz", **arrays)
        with pytest.raises(VersionMismatchError, match=SAYS_SO):
            read_bounds(tmp_path / "bounds.npz")


def make_later(store, name):
    if name.endswith(".sqlite"):
        with MirroredDatabase(store / name, LATER, "").transaction() as db:
            db.execute(f"PRAGMA user_version = {LATER}")
        return
    data = json.loads((store / name).read_text())
    del data["seal"]
    text = later(json.dumps(data))
    for twin in (name, f"{name}.copy"):
        (store / twin).write_text(json.dumps(json.loads(text) | {"seal": hashlib.sha256(text.encode()).hexdigest()}))


@pytest.mark.parametrize("name", ["catalog.sqlite", "identity.json", "following.json"])
def test_a_newer_store_keeps_its_agent_from_starting(release, name):
    store = release.home / "agents/board"
    if name == "following.json":  # An agent that did start would have nothing to poll.
        (store / name).write_text('{"entries": [], "seal": ""}')
    make_later(store, name)
    before = files_of(store)
    with pytest.raises(EdgehaulError, match=SAYS_SO), edgehaul.connect("board") as board:
        board.models()
    after = files_of(store)
    assert name in after.pop("agent.out").decode()
    assert after == before


def test_a_newer_record_of_the_service(release):
    path = release / "installed/service.json"
    path.write_text(text := later(path.read_text()))
    with pytest.raises(VersionMismatchError, match=SAYS_SO):
        autostart._recorded(path.parent)
    assert path.read_text() == text


def test_a_newer_enrolment_waits_for_a_newer_agent(release):
    path = release.home / "agents/board/enrolment.json"
    path.write_text(text := later("{}"))
    with edgehaul.connect("board") as board:
        assert [reason for reason in board.status().reasons if "enrolment" in reason and "version" in reason]
    assert path.read_text() == text


def test_a_newer_manifest(release):
    with pytest.raises(VersionMismatchError, match=SAYS_SO):
        Manifest.from_json(later((release / "manifest.json").read_text()))


def test_a_newer_lineage_gives_no_source_nodes(release):
    path = release.file_of("idle", "lineage.json")
    (fused,) = read_lineage(path).nodes
    path.write_text(later(path.read_text()))
    assert read_lineage(path).sources([fused]) == ()


def test_a_newer_tuner_file(release):
    path = release / "tuned/kernels.json"
    changed = {"format": f"edgehaul-tuning-{LATER}", "kernels": ["of another shape"]}
    path.write_text(text := json.dumps(json.loads(path.read_text()) | changed))
    with pytest.raises(VersionMismatchError, match=SAYS_SO):
        read_tuner_file(path)
    assert path.read_text() == text


def test_a_newer_tuned_model(release):
    model = onnx.load(path := release / "tuned/net.onnx")
    (stamp,) = (entry for entry in model.metadata_props if entry.key == "edgehaul.tuning")
    stamp.value = later(stamp.value)
    onnx.save(model, path)
    before = files_of(path.parent)
    with pytest.raises(VersionMismatchError, match=SAYS_SO):
        read_tuning_metadata(path)
    assert files_of(path.parent) == before


def test_a_newer_kept_recipe_is_not_taken(release):
    model = onnx.load(path := release / "pictures/colours.onnx")
    (recipe,) = (entry for entry in model.metadata_props if entry.key == "edgehaul.recipe")
    recipe.value = later(recipe.value)
    onnx.save(model, path)
    (said,) = edgehaul.compile(path, release / "again.onnx").recipe.taken
    assert "not taken" in said and str(LATER) in said


@pytest.mark.parametrize(
    "change", [{"SCHEMA": LATER}, {"EDITION_TYPE": f"application/vnd.edgehaul.edition.v{LATER}+json"}]
)
def test_a_newer_edition_is_neither_pushed_nor_promoted(release, registry, monkeypatch, change):
    tag = registry.address()
    with monkeypatch.context() as patch:
        for name, value in change.items():
            patch.setattr(artifact, name, value)
        edgehaul.publish(release / "sources/old/net.onnx", tag)
    before = files_of(registry.folder / "data")
    with pytest.raises(VersionMismatchError, match=SAYS_SO):
        edgehaul.promote(tag)
    with pytest.raises(VersionMismatchError, match=SAYS_SO), edgehaul.connect("board", start=False) as board:
        board.push(tag)
    assert files_of(registry.folder / "data") == before


def test_a_newer_key_in_a_device_file_is_named(release):
    (path := release.home / "devices/board.toml").write_text("later = true\n")
    assert "'later' is unknown" in deploy("list", "-d", "board", expect=1).stderr
    assert path.read_text() == "later = true\n"


def test_a_converted_model(tmp_path):
    content = ncnn_relu()
    (path := tmp_path / "net.ncnn").write_bytes(content[:8] + LATER.to_bytes(4, "little") + content[12:])
    with pytest.raises(VersionMismatchError, match=SAYS_SO):
        edgehaul.inspect(path)
