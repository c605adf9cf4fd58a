"""ONNX Runtime's GPU providers, against stand-ins."""

import os

import numpy as np
import pytest

from edgehaul import UnsupportedModelError
from edgehaul_agent.backends import import_backend
from edgehaul_agent.backends.ort_gpu import migraphx, provider
from edgehaul_agent.worker.capabilities import capabilities_of
from edgehaul_core.errors import BackendError, InvalidInputError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import DeviceSettings
from support import gpu, models
from support.backends import running
from support.board import deploy, wait_until
from support.models import X

NO_DRIVER = """
from edgehaul_agent.backends.ort_gpu import drivers
object.__setattr__(drivers.NVIDIA, "libraries", ("libcuda.absent.so",))
"""


@pytest.mark.field_report("microsoft/onnxruntime#23372")
def test_a_push_to_a_gpu_that_is_not_there_is_refused_and_the_old_model_serves(board, old, new):
    board.inject("worker", NO_DRIVER)
    board.push(old, threads=1)
    with pytest.raises(BackendError, match=r"no NVIDIA driver.*libcuda.*Version 1 is still serving"):
        board.push(new, backend="cuda")
    with pytest.raises(UnsupportedModelError, match="cannot honour --fp16, --tuner on this device"):
        board.push(new, fp16=True, tuner="rapid")
    assert (board.factor(), board.history("net").active.manifest.options.threads) == (2, 1)


@pytest.mark.field_report("microsoft/onnxruntime#23372")
@pytest.mark.parametrize("backend", ["cuda", "tensorrt", "migraphx"])
def test_a_provider_that_the_runtime_drops_is_an_error_with_the_cause(gpus, old, tmp_path, monkeypatch, backend):
    monkeypatch.setattr(gpus, "missing", "libcudnn.so.9: cannot open shared object file")
    with pytest.raises(BackendError, match=r"cannot start: libcudnn\.so\.9"):
        capabilities_of(import_backend(backend), DeviceSettings())
    with pytest.raises(BackendError, match=r"libcudnn\.so\.9"):
        running(backend, old, cache=tmp_path / "cache").__enter__()


def test_the_real_runtimes_log_says_where_nodes_went(old):
    on_cpu = provider.Provider("cpu", provider.CPU, None, "", (), lambda *_: [])
    assert on_cpu.session(old, 0, RunOptions(), None)[1] == {provider.CPU: 1}


def test_the_share_on_the_cpu_is_reported_and_all_of_it_is_refused(gpus, tmp_path, monkeypatch):
    cnn = models.convolutional(tmp_path / "cnn.onnx")
    monkeypatch.setattr(gpus, "placed", {"TensorrtExecutionProvider": 1, gpu.CPU: 1})
    with running("tensorrt", cnn, cache=tmp_path / "cache") as (_, description):
        assert description.cpu_node_share == 0.25 and description.provider.startswith("TensorrtExecutionProvider of")
    monkeypatch.setattr(gpus, "placed", {gpu.CPU: 4})
    with pytest.raises(UnsupportedModelError, match="none of the model's nodes"):
        running("cuda", cnn, cache=tmp_path / "cache").__enter__()


@pytest.mark.parametrize(
    ("backend", "options", "expected"),
    [
        ("cuda", {}, {"use_tf32": "0"}),
        ("cuda", {"fast_math": True, "tuner": "rapid"}, {"use_tf32": "1", "cudnn_conv_algo_search": "HEURISTIC"}),
        (
            "tensorrt",
            {"fp16": True, "tuner": "exhaustive"},
            {"trt_fp16_enable": "True", "trt_builder_optimization_level": "5"},
        ),
        (
            "migraphx",
            {"fp16": True, "tuner": "exhaustive"},
            {"migraphx_fp16_enable": "True", "migraphx_exhaustive_tune": "True"},
        ),
    ],
)
def test_run_options_and_the_index_reach_the_provider(gpus, old, tmp_path, backend, options, expected):
    with running(backend, old, cache=tmp_path / "cache", settings=DeviceSettings(1), **options) as (model, description):
        assert model._session.native.chain[0][1].items() >= {"device_id": "1", **expected}.items()
        assert "Stand-in 1" in description.provider and not model._session.native._enable_fallback
    assert ("NVIDIA_TF32_OVERRIDE" in os.environ) == (backend != "migraphx" and "fast_math" not in options)


@pytest.fixture
def migraphx_settings(gpus, old, tmp_path, monkeypatch):
    """What MIGraphX really computes with, under that version of ONNX Runtime."""

    def settings(version, index=0, **options):
        monkeypatch.setattr(gpus, "version", version)
        monkeypatch.setattr(migraphx, "VERSION", version)
        with running("migraphx", old, cache=tmp_path / "cache", settings=DeviceSettings(index), **options) as loaded:
            return loaded[0]._session.native.in_effect

    return settings


@pytest.mark.parametrize("minor", [11, 16, 17, 19, 20, 22, 23])
def test_migraphx_obeys_its_options_on_every_runtime(migraphx_settings, minor):
    os.environ["ORT_MIGRAPHX_FP16_ENABLE"] = "1"
    assert migraphx_settings((1, minor)) == {"gpu": 0, "fp16": False, "exhaustive": False}
    os.environ.pop("ORT_MIGRAPHX_FP16_ENABLE")
    index, tuner = int(minor >= 17), "exhaustive" if minor >= 20 else "none"
    found = migraphx_settings((1, minor), index, fp16=True, tuner=tuner)
    assert found == {"gpu": index, "fp16": True, "exhaustive": minor >= 20}


def test_migraphx_refuses_what_an_old_runtime_would_ignore(migraphx_settings):
    with pytest.raises(UnsupportedModelError, match=r"--tuner exhaustive needs ONNX Runtime 1\.20"):
        migraphx_settings((1, 19), tuner="exhaustive")
    with pytest.raises(BackendError, match=r"device_index 1 needs ONNX Runtime 1\.17"):
        migraphx_settings((1, 16), 1)


def test_a_wrong_index_and_a_broken_driver_are_named(gpus):
    with pytest.raises(BackendError, match="device_index is 2, and the AMD driver sees 2"):
        import_backend("migraphx").probe(DeviceSettings(2))
    os.environ["STAND_IN_GPU_STATUS"] = "803"
    with pytest.raises(BackendError, match=r"does not match the kernel driver.*Reboot"):
        import_backend("cuda").probe(DeviceSettings())


@pytest.mark.field_report("dusty-nv/jetson-inference#426")
@pytest.mark.parametrize("backend", ["tensorrt", "migraphx"])
def test_an_engine_is_reused_only_for_the_same_weights_runtime_and_gpu(gpus, old, new, tmp_path, monkeypatch, backend):
    def builds(model=old, **options):
        before = gpus.built
        with running(backend, model, cache=tmp_path / "cache", **options):
            return gpus.built > before

    assert [builds(), builds(), builds(new), builds(fp16=True), builds(settings=DeviceSettings(1))] == [1, 0, 1, 1, 1]
    os.environ["STAND_IN_GPU_DRIVER"] = "13000"
    assert builds()
    monkeypatch.setattr(provider, "RUNTIME", "ONNX Runtime 9.9")
    assert builds()
    monkeypatch.setattr(gpus, "engine_version", "2")
    assert [builds(), builds()] == [True, False]


@pytest.mark.field_report("triton-inference-server/server#3627", "dusty-nv/jetson-inference#426")
def test_a_poisoned_context_costs_the_worker_and_a_changed_runtime_is_shown(board, gpu_driver, old, monkeypatch):
    gpu.in_workers(board, gpu_driver)
    pushed = board.push(old, backend="tensorrt", fp16=True)
    assert (pushed.cpu_node_share, board.history("net").active.manifest.check.tolerance.relative) == (0, 1e-2)
    first_pid = board.model().worker_pid
    with pytest.raises(InvalidInputError):
        board._client.infer("net", {"x": X[:, :3]})
    assert board.model().worker_pid == first_pid
    for _ in range(2):
        with pytest.raises(BackendError, match=r"context failed.*device-side assert"):
            board.run("net", {"x": np.full((1, 4), -999)})
        assert board.factor() == 2
    assert board.model().worker_pid != first_pid
    assert board.status().state == "degraded" and "device-side assert" in " ".join(board.status().reasons)

    monkeypatch.setenv("STAND_IN_GPU_DRIVER", "13000")
    board.stop_agent()
    wait_until(lambda: board.model().state == "serving")
    assert "12060" in board.model().pushed_provider and "13000" in board.model().provider
    assert "and now runs on" in deploy("list").stdout
