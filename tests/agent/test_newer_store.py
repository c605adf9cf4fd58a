"""What a later release may leave in a store."""

import json
from dataclasses import make_dataclass

import pytest

from edgehaul_agent import control, daemon
from edgehaul_agent.store.catalog import read_catalog
from edgehaul_agent.store.checksummed_record import ChecksummedRecord
from edgehaul_agent.store.log import AgentLog
from edgehaul_core.errors import VersionMismatchError
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.messages import CheckResult, Description, DeviceSettings, Release
from edgehaul_core.serialization import to_data

FILE = File("net.onnx", "a" * 64, 1)
MANIFEST = Manifest("net", FILE.digest, FILE, "cpu", FILE.path, (FILE,))
DESCRIPTION = Description("onnx", "net", (), (), "cpu", "cpu")
RECORDS = {"identity.json": {"device_id": "a"}, "following.json": {"entries": []}}


def seal(path, schema, **data):
    kind = make_dataclass("Later", data)
    ChecksummedRecord(path, kind, schema).save(kind(**data))


def add_release(store, manifest, record):
    data = to_data(Release(1, MANIFEST, DeviceSettings(), DESCRIPTION, CheckResult("passed"), 0.0, "me"))
    del data["manifest"]
    row = json.dumps({**MANIFEST.to_data(), **manifest}), json.dumps({**data, **record})
    with read_catalog(store).transaction() as db:
        db.execute("INSERT INTO releases VALUES ('net', 1, 1, ?, ?)", row)


@pytest.fixture
def refused(tmp_path, monkeypatch):
    """The store has a file that no release names, a draft and a worker's folder, all of which an agent would remove."""
    monkeypatch.setattr(daemon.signal, "signal", lambda *_: None)
    monkeypatch.setattr(daemon.os, "umask", lambda _: pytest.fail("the agent went on to start"))
    for name in ("blobs/" + "b" * 64, ".0123456789ab.json", "scratch/worker/model.onnx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def check(name):
        before = contents()
        with pytest.raises(VersionMismatchError, match=f"{name}.* was written by a newer Edgehaul.*Upgrade"):
            daemon.serve(tmp_path)
        assert contents() == before

    return check


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize(("schema", "added"), [(2, {}), (1, {"later": 1})])
def test_a_newer_record_is_refused_untouched(tmp_path, refused, name, schema, added):
    seal(tmp_path / name, schema, **RECORDS[name], **added)
    refused(name)
    (tmp_path / name).write_text("damaged")
    refused(name)


def test_a_newer_record_is_no_damage_though_it_is_sealed_otherwise(tmp_path, refused):
    (tmp_path / "identity.json").write_text('{"schema": 2}')
    refused("identity.json")


@pytest.mark.parametrize(("manifest", "record"), [({"schema": 2}, {}), ({"later": 1}, {}), ({}, {"later": 1})])
def test_a_newer_release_in_the_catalog_is_refused_untouched(tmp_path, refused, manifest, record):
    add_release(tmp_path, manifest, record)
    refused("catalog.sqlite")


def test_a_newer_service_is_not_started_by_guesswork(tmp_path):
    (tmp_path / "service.json").write_text('{"schema": 1, "kind": "detached", "later": 1}')
    with pytest.raises(VersionMismatchError, match=r"service\.json"):
        control.start(tmp_path)


def test_a_newer_log_line_is_still_shown(tmp_path):
    (tmp_path / "agent.log").write_text('{"unix_s": 1, "level": "info", "model": null, "text": "hi", "later": 1}\n')
    assert [line.text for line in AgentLog(tmp_path).tail(5, None)] == ["hi"]
