"""What is particular to the `cpu` back end and the simulator."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from edgehaul import InvalidInputError, UnsupportedModelError
from edgehaul_agent.backends import import_backend
from edgehaul_agent.sensors import cpu
from edgehaul_agent.worker.capabilities import kernels_of
from edgehaul_core.errors import BackendError
from edgehaul_core.messages import DeviceSettings
from edgehaul_core.tensors import TensorSpec
from support.backends import running
from support.om_files import write_om


def test_a_runtime_that_cannot_list_its_kernels_says_so(monkeypatch):
    backend, settings = import_backend("cpu"), DeviceSettings()
    monkeypatch.delattr("onnxruntime.capi._pybind_state.get_all_opkernel_def")
    assert "cannot list its kernels" in kernels_of(backend, settings, backend.probe(settings)).unlisted_reason


@pytest.mark.parametrize(
    ("cpuinfo", "expected"),
    [
        (
            "flags\t\t: fpu sse2 avx2 avx512f avx512cd avx512_vnni amx_int8\nvmx flags\t: vnmi\nbugs\t: avx\n",
            ("amx_int8", "avx2", "avx512_vnni", "avx512f"),
        ),
        ("Features\t: fp asimd asimddp i8mm\n\nFeatures\t: fp asimd asimddp aes\n", ("asimd", "asimddp")),
        ("isa\t\t: rv64imafdc\n", ()),
    ],
)
def test_the_features_are_those_of_every_core(cpuinfo, expected):
    assert cpu.parse_features(cpuinfo) == expected


def test_the_simulator_refuses_another_chip_by_itself(tmp_path):
    settings, path = DeviceSettings(soc="Ascend310P3"), write_om(tmp_path / "net.om")
    with pytest.raises(UnsupportedModelError, match=r"Ascend310B4.*Ascend310P3"):
        running("ascend-sim", path, settings=settings).__enter__()


def test_the_simulator_refuses_a_source_with_other_tensors(tmp_path, save):
    source = save("g (float[1, 5] x) => (float[1, 5] y) { y = Relu(x) }")
    with pytest.raises(UnsupportedModelError, match=r"\[1, 5\]"):
        running("ascend-sim", write_om(tmp_path / "n.om"), source=source).__enter__()


def test_the_simulator_judges_an_aipp_input_by_its_bytes_and_never_invents_outputs(board, data):
    result = board.push(data / "om/minifasnet_v2.om", name="face", backend="ascend-sim")
    assert (result.check, result.simulated) == ("skipped", True)
    assert replace(board.describe("face").inputs[0], layout=None) == TensorSpec(
        "data", "uint8", (1, 80, 80, 3), None, 9600
    )
    with pytest.raises(InvalidInputError, match=r"19200 bytes.*9600 bytes"):
        board._client.infer("face", {"data": np.zeros((1, 80, 80, 3), np.uint8)})
    with pytest.raises(UnsupportedModelError, match="--source"):
        board.run("face", {"data": np.zeros(9600, np.uint8)})


def test_the_probe_finds_the_runtimes_own_limits(save):
    from edgehaul_core.runtimes.ort_session import OrtSession, session_options

    found = import_backend("cpu").probe(DeviceSettings())

    def load(ir_version, opset):
        graph = "g (float[1] x) => (float[1] y) { y = Neg(x) }"
        return OrtSession(save(graph, ir_version=ir_version, opsets=f'"": {opset}'), session_options())

    ir_version, opset = found.max_ir_version, found.max_opsets["ai.onnx"]
    assert load(ir_version, opset).inputs
    for beyond in ((ir_version + 1, opset), (ir_version, opset + 1)):
        with pytest.raises(BackendError):
            load(*beyond)


@pytest.mark.parametrize(
    ("big", "asked", "threads", "pinned"), [((), None, 0, False), ((0,), None, 1, True), ((0,), 3, 3, False)]
)
def test_threads_default_to_the_big_cores(old, monkeypatch, big, asked, threads, pinned):
    monkeypatch.setattr(cpu, "big_cores", lambda: big)
    monkeypatch.setattr("os.sched_setaffinity", affinity := mock.Mock())
    with running("cpu", old, threads=asked, concurrency=1) as (model, _):
        assert model._session.native.get_session_options().intra_op_num_threads == threads
    assert affinity.mock_calls == [mock.call(0, big)] * pinned


def test_fast_math_needs_a_core_with_bfloat16(old, monkeypatch):
    monkeypatch.setattr(cpu, "features", lambda: ("asimd", "asimddp"))
    with pytest.raises(UnsupportedModelError, match="cannot honour --fast-math"):
        running("cpu", old, fast_math=True).__enter__()
    monkeypatch.setattr(cpu, "features", lambda: ("asimd", "bf16"))
    with running("cpu", old, fast_math=True) as (model, _):
        settings = model._session.native.get_session_options()
        assert settings.get_session_config_entry("mlas.enable_gemm_fastmath_arm64_bfloat16") == "1"
