"""`push oci://...`, with real registries and agents."""

from dataclasses import replace

import numpy as np
import pytest

import edgehaul
from edgehaul import CompileOptions
from edgehaul.deploy.providers import open_release
from edgehaul.deploy.push import current_release
from edgehaul.registry.signing import signing_key
from edgehaul.release.options import PushOptions
from edgehaul.state.home import Home
from edgehaul_core import errors
from edgehaul_core.registry.artifact import read_edition, write_edition
from support import models
from support.board import Board, deploy, deploy_json
from support.om_files import write_om
from support.registry import Registry
from support.rockchip import install_runtime, install_toolkit
from support.tflite_files import write_relu


def test_a_copy_by_skopeo_is_pushed_from_a_registry_with_password_and_tls(
    registry, address, board, old, new, tmp_path, monkeypatch
):
    published = edgehaul.publish(old, address)
    with Registry(tmp_path / "second", password="p:w ö", tls=True) as second:
        copy, authority = registry.copy_to(address, second), second.authority
        with pytest.raises(errors.AccessDeniedError, match=r"not trusted.*--registry-ca"):
            board.push(copy)
        with pytest.raises(errors.AccessDeniedError, match=r"without a login.*docker login"):
            board.push(copy, registry_ca=authority)
        second.log_in(tmp_path / "docker", monkeypatch)
        (result,) = deploy_json("push", copy, "-d", "board", "--registry-ca", authority)["devices"]
        assert (result["model"], result["digest"], result["check"]) == ("net", published.digest, "passed")
        assert board.factor() == 2
        assert not board.push(old).changed

        edgehaul.publish(new, address)
        promoted = edgehaul.promote(address, to=copy, registry_ca=authority)
        assert promoted.uploaded_bytes and promoted.skipped_bytes
        assert board.push(copy, registry_ca=authority).version == 2
        assert board.factor() == 3
    assert "does not answer" in deploy("push", copy, "-d", "board", expect=3).stderr


def test_what_is_not_as_it_was_signed_never_reaches_the_device(registry, address, board, old, tmp_path, monkeypatch):
    board.push(old)
    blobs = board.blobs()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("EDGEHAUL_HOME", str(tmp_path / "theirs"))
        model = models.scaling(tmp_path / "net.onnx", 71)
        digest = edgehaul.publish(model, address, compile=False).digest
        (key := tmp_path / "theirs.pem").write_text(edgehaul.public_key())
    with pytest.raises(errors.SignatureError, match="no trusted key"):
        board.push(address)
    with pytest.raises(errors.UsageError, match="--name, --inputs, run options cannot change it"):
        board.push(address, keys=[key], name="other", inputs=[{"x": models.X}], threads=1)
    with pytest.raises(errors.UsageError, match="for an oci:// address"):
        board.push(old, keys=[key])
    with pytest.raises(errors.UnsupportedModelError, match="variants for cpu, and none for litert"):
        board.push(address, keys=[key], backend="litert")
    registry.blob_path(digest).write_bytes(old.read_bytes())
    with pytest.raises(errors.DamagedFileError, match=r"not the file that was signed.*1 is still serving"):
        board.push(address, keys=[key])
    edgehaul.publish(write_om(tmp_path / "net.om"), address)
    with pytest.raises(errors.CheckFailedError, match="Publish it with a check"):
        board.push(address, backend="ascend-sim")
    assert (board.factor(), board.blobs()) == (2, blobs)


def test_a_release_that_was_compiled_anew_is_another_one(registry, address, board, old, new):
    home = Home.from_environment()
    edgehaul.publish(old, address)
    board.push(address)
    edgehaul.publish(new, address)
    with registry.repository(address) as repository:
        _, edition = read_edition(repository, [edgehaul.public_key()])
        (variant,) = edition.latest.variants
        manifest = replace(variant.manifest, identity=board.history("net").active.manifest.identity)
        latest = replace(edition.latest, variants=(replace(variant, manifest=manifest),))
        write_edition(repository, replace(edition, latest=latest), signing_key(home))
    with open_release(address, PushOptions(), home) as builder:
        assert not current_release(board._context(), builder)
        assert (board.push(address).changed, board.factor()) == (True, 3)
        assert current_release(board._context(), builder)


def test_each_format_and_a_rollout(registry, address, board, home, tmp_path, monkeypatch):
    edgehaul.publish(write_relu(tmp_path / "relu.tflite"), f"{address}-tflite")
    result = board.push(f"{address}-tflite")
    assert (result.backend, result.check) == ("litert", "passed")
    assert board.run("relu", {"x": np.array([[1, -2, 3, -4]], np.float32)})["y"].tolist() == [[1, 0, 3, 0]]

    with Board(home, "npu", monkeypatch, 'backend = "ascend-sim"') as npu:
        edgehaul.publish(write_om(tmp_path / "head.om"), f"{address}-om")
        assert npu.push(f"{address}-om").simulated

        options = CompileOptions(targets=["arm", "x86"])
        edgehaul.publish(models.scaling(tmp_path / "net.onnx", 5), address, compile=options)
        earlier = len(registry.log.read_text())
        rolled = edgehaul.roll_out([board, npu], address)
        assert [outcome.value.check for outcome in rolled.outcomes] == ["passed", "passed"]
        assert board.factor() == npu.factor() == 5
        fetched = [line.split()[6] for line in registry.log.read_text()[earlier:].splitlines() if '] "GET ' in line]
        assert len(fetched) == len(set(fetched)) > 3


def test_a_release_for_another_chip_is_refused_before_it_is_downloaded(registry, address, home, tmp_path, monkeypatch):
    published = edgehaul.publish(write_om(tmp_path / "net.om", soc="Ascend310P3"), address)
    registry.blob_path(published.digest).write_bytes(b"A download would find this damaged.")
    with Board(home, "npu", monkeypatch, 'backend = "ascend-sim"\nsoc = "Ascend310B4"') as npu:
        with pytest.raises(errors.UnsupportedModelError, match=r"built for Ascend310P3.*chip is Ascend310B4"):
            npu.push(address)
        assert not npu.models()


def test_an_rknn_is_published_for_a_chip_and_refused_by_an_older_runtime(address, home, tmp_path, monkeypatch, old):
    install_toolkit()
    npu = install_runtime(tmp_path / "root", monkeypatch, version="2.3.2")
    options = CompileOptions(targets=["rknn", "rknn-sim"], soc="rk3588")
    assert [variant.soc for variant in edgehaul.publish(old, address, compile=options).variants] == ["rk3588"] * 2
    with Board(home, "sim", monkeypatch, 'backend = "rknn-sim"') as sim:
        assert sim.push(address).check == "passed" and sim.factor() == 2
    with Board(home, "rock", monkeypatch, 'backend = "rknn"') as rock:
        rock.inject("worker", npu.worker_code)
        monkeypatch.setattr("edgehaul.registry.registry_release.download", None)
        with pytest.raises(errors.UnsupportedModelError, match=r"has librknnrt 2\.3\.2"):
            rock.push(address)


def test_a_device_that_fails_the_int8_variant_takes_the_float_one(address, board, tmp_path):
    options = CompileOptions(prefer_int8=True)
    samples = [{"h0": row} for row in np.random.default_rng(0).normal(size=(4, 1, 256))]
    published = edgehaul.publish(models.layered(tmp_path / "net.onnx"), address, compile=options, inputs=samples)
    small, large = (variant.size_bytes for variant in published.variants)
    assert small < large / 2
    board.inject(
        "worker",
        """
        from edgehaul_core.errors import BackendError
        from edgehaul_core.runtimes.ort_session import OrtSession

        opening = OrtSession.__init__

        def without_int8(self, path, *more, **options):
            if not isinstance(path, bytes) and path.stat().st_size < 10**6:
                raise BackendError("no int8 here")
            opening(self, path, *more, **options)

        OrtSession.__init__ = without_int8
        """,
    )
    result = board.push(address)
    assert result.check == "passed" and not result.compiled["quantization"]
