"""Every way to damage the store's small files, which a short run of the harness only samples."""

import random
import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest

from chaos.faults import DAMAGE, damage
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.store.identity import Identity
from edgehaul_core.errors import StorageError, VersionMismatchError
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.messages import CheckResult, Description, DeviceSettings, Network, Release

FILE = File("net.onnx", "a" * 64, 1)
TWINS = ("catalog.sqlite", "catalog.sqlite.copy")


def release(version):
    manifest = Manifest("net", FILE.digest, FILE, "cpu", FILE.path, (FILE,))
    description = Description("onnx", "net", (), (), "cpu", "cpu")
    return Release(version, manifest, DeviceSettings(), description, CheckResult("passed"), 0.0, "me")


@pytest.fixture
def store(tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / FILE.digest).touch()
    catalog = Catalog(tmp_path)
    for version in (1, 2):
        catalog.activate(release(version), stepping_back=False)
    catalog.remove("other")
    catalog.clear_faults()
    return tmp_path


@contextmanager
def no_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("name", TWINS)
def test_one_damaged_file_loses_nothing_and_only_the_latest_is_kept(store, name):
    for how in DAMAGE:
        damage(store / name, how, random.Random(0))
        Catalog(store)
        catalog = Catalog(store)
        assert catalog.history("net").releases == (release(1), release(2))
        (fault,) = catalog.faults()
        assert fault.startswith(f"{name} was damaged")
        catalog.clear_faults()
        assert Catalog(store).faults() == []
    assert {path.name for path in store.glob("catalog*")} == {*TWINS, f"{name}.damaged"}


@pytest.mark.parametrize("how", DAMAGE)
def test_a_lost_catalog_keeps_its_files_and_reuses_no_version(store, how):
    for name in TWINS:
        damage(store / name, how, random.Random(0))
    Catalog(store)
    catalog = Catalog(store)
    assert (catalog.models(), catalog.digests(), catalog.next_version("net")) == ({}, {FILE.digest}, 3)
    assert "push each of them again" in catalog.faults()[0]


def test_a_newer_schema_is_refused_untouched(store):
    with closing(sqlite3.connect(store / TWINS[0])) as db:
        db.execute("PRAGMA user_version = 2")
    before = {path: path.read_bytes() for path in store.glob("catalog*")}
    with pytest.raises(VersionMismatchError):
        Catalog(store)
    assert {path: path.read_bytes() for path in store.glob("catalog*")} == before


def test_a_full_disk_refuses_a_change_whole_and_does_not_stop_a_damaged_store_from_opening(store):
    (store / TWINS[0]).write_bytes(b"")
    with no_room():
        catalog = Catalog(store)
        with pytest.raises(StorageError):
            catalog.activate(release(3), stepping_back=False)
        faults = catalog.faults()
    assert catalog.history("net").active_version == 2 and "free some disk" in faults[-1]
    assert len(catalog.faults()) == 1 and Catalog(store).history("net").active_version == 2


def test_a_device_that_has_lost_its_revocations_opens_no_port(tmp_path):
    reports = []
    identity = Identity(tmp_path, reports.append)
    identity.remember(Network("127.0.0.1:1"), None)
    identity.revoke(["abc"])
    first = tmp_path / "identity.json"
    first.write_text(first.read_text().replace('"abc"', '"abd"'))
    assert Identity(tmp_path, reports.append).revoked == {"abc"}
    for path in tmp_path.glob("identity*"):
        path.write_text("{}")
    assert Identity(tmp_path, reports.append).network == Network()
    assert ["nothing lost" in reports[0], "deploy access renew" in reports[1], len(reports)] == [True, True, 2]


def test_a_damaged_key_is_replaced_at_renewal(tmp_path):
    (tmp_path / "device.key").write_text("garbage")
    assert "CERTIFICATE REQUEST" in Identity(tmp_path, print).signing_request()
