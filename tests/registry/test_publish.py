"""`publish` and `promote`, against a real registry."""

import json
import time
from dataclasses import replace

import pytest

import edgehaul
from edgehaul import CompileOptions
from edgehaul_core import errors
from edgehaul_core.pki import keys
from edgehaul_core.registry.artifact import EDITION_TYPE, SIGNATURE, read_edition, write_edition
from edgehaul_core.registry.edition import Publication, Variant
from edgehaul_core.registry.variant_selection import variants_for
from support import models
from support.atc import StandInAtc
from support.board import deploy, deploy_json
from support.om_files import write_om
from support.registry import skopeo


@pytest.fixture
def read(registry):
    def edition(address, key=None):
        with registry.repository(address) as repository:
            return read_edition(repository, [key or edgehaul.public_key()])[1]

    return edition


@pytest.fixture
def other_key(tmp_path):
    (tmp_path / "other.pem").write_text(keys.new_key())
    return tmp_path / "other.pem"


def test_a_release_is_a_standard_artifact_and_is_uploaded_once(address, old, read):
    first = deploy_json("publish", old, address, "--target", "arm,x86", "--threads", 1)
    manifest = json.loads(skopeo("inspect", "--raw", "--tls-verify=false", address))
    assert manifest["config"]["annotations"] == {"vnd.edgehaul.type": EDITION_TYPE}
    assert (first["uploaded_bytes"], first["skipped_bytes"]) == (sum(layer["size"] for layer in manifest["layers"]), 0)
    variants = read(address, deploy("key").stdout).latest.variants
    assert [(v.target, v.machine, v.manifest.options.threads) for v in variants] == [
        ("arm", "aarch64", 1),
        ("x86", "x86_64", 1),
    ]
    shown = deploy("publish", old, address, "--target", "arm,x86", "--threads", 1).stdout
    assert "is published for all followers" in shown and "uploaded 0 B, and skipped" in shown
    assert read(address).latest.variants == variants
    assert read(address).latest.number > first["edition"]


def test_a_stage_keeps_what_all_followers_had(address, old, new, tmp_path, read):
    assert "offered nothing" in edgehaul.publish(old, address, percent=10).warnings[0]
    common = edgehaul.promote(address)
    edgehaul.publish(models.scaling(tmp_path / "net.onnx", 9), address, percent=20)
    staged = edgehaul.publish(new, address, percent=20)
    assert (staged.percent, staged.stable_digest) == (20, common.digest)
    numbers = [staged.edition]
    for percent, stable in ((50, common.digest), (0, common.digest), (100, None)):
        result = edgehaul.promote(address, percent=percent)
        assert (result.percent, result.digest, result.stable_digest) == (percent, staged.digest, stable)
        numbers.append(result.edition)
    assert numbers == sorted(set(numbers))
    assert read(address).latest.number == staged.edition
    assert "no stage to narrow" in deploy("promote", address, "--percent", 0, expect=2).stderr

    production = address.replace(":stable", ":production")
    edgehaul.publish(old, production)
    copied = deploy_json("promote", address, "--to", "production", "--percent", 5)
    assert (copied["address"], copied["uploaded_bytes"]) == (production, 0)
    assert (copied["digest"], copied["stable_digest"]) == (staged.digest, common.digest)
    for percent in (50, 100):
        assert edgehaul.promote(address, to="production", percent=percent).edition > copied["edition"]
        assert read(production).latest.number == copied["edition"]


def test_only_what_verifies_is_signed(address, old, new, other_key, tmp_path, read):
    theirs = edgehaul.publish(old, address, signing_key=other_key)
    with pytest.raises(errors.SignatureError, match=r"cannot be carried over.*deploy promote --key"):
        edgehaul.publish(new, address, percent=20)
    for to in (None, "copy"):
        with pytest.raises(errors.SignatureError, match="no trusted key"):
            edgehaul.promote(address, to=to)
    (tmp_path / "theirs.pem").write_text(edgehaul.public_key(other_key))
    assert edgehaul.promote(address, keys=[tmp_path / "theirs.pem"]).fingerprint != theirs.fingerprint
    assert edgehaul.publish(new, address, percent=20).stable_digest == theirs.digest


def test_another_keys_tag_is_replaced_with_a_warning_and_lends_no_number(registry, address, old, other_key, read):
    edgehaul.publish(old, address)
    planted = read(address).number + 10**9
    with registry.repository(address) as repository:
        write_edition(repository, replace(read(address), number=planted), other_key.read_text())
    taken = deploy_json("publish", old, address)
    assert read(address).number == taken["edition"] < planted
    assert "publish again with that --signing-key" in taken["warnings"][0]


def test_the_host_remembers_what_it_signed(registry, address, old, new, monkeypatch):
    edgehaul.publish(old, address)
    with registry.repository(address) as repository:
        first = repository.manifest()
        with monkeypatch.context() as ahead:
            ahead.setattr(time, "time_ns", lambda: 2**62)
            highest = edgehaul.publish(new, address).edition
        repository.put_manifest(first)
    for attempt in (
        lambda: edgehaul.promote(address),
        lambda: edgehaul.promote(address, to="copy"),
        lambda: edgehaul.publish(new, address, percent=20),
    ):
        with pytest.raises(errors.SignatureError, match="a replay"):
            attempt()
    mended = edgehaul.publish(new, address)
    assert mended.edition == highest + 1 and "a replay" in mended.warnings[0]


def test_a_changed_or_foreign_artifact_is_refused(registry, address, old, read):
    edgehaul.publish(old, address)
    with registry.repository(address) as repository:
        good = json.loads(repository.manifest())
        stored = registry.blob_path(good["config"]["digest"][7:])
        forged = stored.read_bytes().replace(b'"percent":100', b'"percent":  1')
        config = good["config"] | registry.put_blob(address, forged)
        for change, words in (
            ({"annotations": {}}, "is not signed"),
            ({"annotations": {SIGNATURE: "?"}}, "no trusted key"),
            ({"config": config}, "changed after it was signed"),
        ):
            repository.put_manifest(json.dumps(good | change).encode())
            with pytest.raises(errors.SignatureError, match=words):
                read(address)
        assert f"GET /v2/{repository.address.repository}/blobs/{config['digest']}" not in registry.log.read_text()
        repository.put_manifest(json.dumps(good).encode())
        stored.write_bytes(forged)
        with pytest.raises(errors.SignatureError, match="not the one that was signed"):
            read(address)
        assert edgehaul.publish(old, address).edition == read(address).number

        image = good["config"] | {"mediaType": "application/vnd.oci.image.config.v1+json"}
        repository.put_manifest(json.dumps(good | {"config": image}).encode())
        with pytest.raises(errors.UnsupportedModelError, match="other than an Edgehaul release"):
            read(address)
        assert "other than an Edgehaul release" in edgehaul.publish(old, address).warnings[0]
        repository.put_manifest(json.dumps(good | {"annotations": {}}).encode())
        assert "is not signed" in edgehaul.publish(old, address).warnings[0]


def test_a_refusal_leaves_the_tag_as_it_was(address, old, read, tmp_path):
    number = edgehaul.publish(old, address).edition
    for options, words in (
        ({"name": "other"}, "holds the model 'net'"),
        ({"backend": "litert"}, r"litert runs no \.onnx"),
        ({"compile": CompileOptions(soc="Ascend310B4")}, "--soc is for Ascend"),
        ({"compile": CompileOptions(targets=["ascend"])}, "atc"),
    ):
        with pytest.raises(edgehaul.EdgehaulError, match=words):
            edgehaul.publish(old, address, **options)
    with pytest.raises(errors.UsageError, match="from 0 to 100"):
        edgehaul.publish(old, address, percent=101)
    with pytest.raises(errors.NotFoundError, match="nothing is published"):
        edgehaul.promote(f"{address}2")
    assert read(address).number == number


def test_ascend_releases(address, save, tmp_path, monkeypatch, read):
    bare = edgehaul.publish(write_om(tmp_path / "net.om"), address)
    assert [(v.target, v.soc, v.checked) for v in bare.variants] == [
        ("ascend", "Ascend310B4", False),
        ("ascend-sim", "Ascend310B4", False),
    ]
    assert bare.uploaded_bytes == bare.variants[0].size_bytes
    assert "will not replace a checked release" in bare.warnings[0]

    StandInAtc(tmp_path / "cann", monkeypatch)
    model = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }", "net.onnx")
    options = CompileOptions(targets=["ascend", "cpu"], soc="Ascend310P3")
    built = edgehaul.publish(model, address, compile=options)
    assert [(v.target, v.soc, v.checked) for v in built.variants] == [
        ("ascend", "Ascend310P3", True),
        ("cpu", None, True),
    ]
    assert [v.manifest.model for v in read(address).latest.variants] == ["model/main.om", "model/main.onnx"]


def test_a_device_prefers_its_own_back_end_and_takes_the_simulator_only_if_it_is_one(address, old, read):
    edgehaul.publish(old, address)
    manifest = read(address).latest.variants[0].manifest
    variants = [Variant(name, replace(manifest, backend=name)) for name in ("opencl", "ascend", "ascend-sim", "cuda")]
    publication = Publication(1, "me", (*variants, Variant("arm", manifest, "aarch64")))

    def order(backend, machine):
        return [variant.target for variant in variants_for(publication, backend, machine)]

    assert order("cpu", "aarch64") == ["opencl", "ascend", "cuda", "arm"]
    assert order("cuda", "x86_64") == ["cuda", "opencl", "ascend"]
    assert order("ascend-sim", "x86_64") == ["ascend-sim", "opencl", "cuda"]
