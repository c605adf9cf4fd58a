"""The contract that every back end keeps, and what is particular to the simulator."""

import platform
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from edgehaul import InvalidInputError, TensorSpec, UnsupportedModelError
from edgehaul.names import BACKENDS
from edgehaul_agent.backends import MODULES, import_backend
from edgehaul_agent.sensors import cpu
from edgehaul_agent.worker.life_cycle import loaded
from edgehaul_agent.worker.survey import capabilities_of, kernels_of
from edgehaul_core.errors import BackendError, CorruptModelError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.reports import DeviceSettings
from support.models import X
from support.om_files import write_om


@pytest.fixture(params=sorted(MODULES))
def case(request, save, tmp_path):
    """A back end, with a Relu in a format that it takes."""
    backend = import_backend(request.param)
    source = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    if "onnx" in backend.probe(DeviceSettings()).formats:
        return backend, source, None
    return backend, write_om(tmp_path / "net.om"), source


def test_host_and_agent_know_the_same_back_ends():
    assert set(BACKENDS) == set(MODULES)


def test_a_back_end_describes_and_runs(case):
    backend, path, source = case
    with loaded(backend, DeviceSettings(), path, source, RunOptions()) as (model, description):
        assert [(spec.name, spec.dtype, spec.shape) for spec in description.inputs] == [("x", "float32", (1, 4))]
        (output,) = description.outputs
        for shift in (2, 3):
            np.testing.assert_array_equal(
                model.run({"x": X - shift})[output.name], np.maximum(X - shift, 0), strict=True
            )
        assert description.simulated == ("not executed" in description.note)


@pytest.mark.parametrize("failing", [None, "header", "load", "describe", "run", "unload"])
def test_the_device_is_reset_once_on_every_path(case, failing):
    real, path, source = case
    device = mock.Mock(wraps=real.set_device(DeviceSettings()))
    backend = mock.Mock(probe=real.probe, set_device=lambda settings: device)

    def load(*arguments):
        model = mock.Mock(wraps=device._mock_wraps.load(*arguments))
        if failing in ("describe", "run", "unload"):
            getattr(model, failing).side_effect = BackendError(failing)
        return model

    device.load.side_effect = BackendError("load") if failing == "load" else load
    if failing == "header":
        path.write_bytes(path.read_bytes()[:30])
    failure = None
    try:
        with loaded(backend, DeviceSettings(), path, source, RunOptions()) as (model, _):
            model.run({"x": X})
    except (BackendError, CorruptModelError) as error:
        failure = error
    assert (failure is None, device.reset.call_count) == (failing is None, 1)


def test_a_back_end_reports_the_processor_and_lists_its_kernels_or_says_why_not(case):
    backend, settings = case[0], DeviceSettings()
    found = capabilities_of(backend, settings)
    assert (found.machine, found.cpu_features) == (platform.machine(), cpu.features())
    listed = kernels_of(backend, settings, found)
    assert any(kernel.operator == "Relu" for kernel in listed.kernels) != ("cannot list" in listed.unlisted_reason)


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
        loaded(import_backend("ascend-sim"), settings, path, None, RunOptions()).__enter__()


def test_the_simulator_refuses_a_source_with_other_tensors(tmp_path, save):
    source = save("g (float[1, 5] x) => (float[1, 5] y) { y = Relu(x) }")
    with pytest.raises(UnsupportedModelError, match=r"\[1, 5\]"):
        loaded(
            import_backend("ascend-sim"), DeviceSettings(), write_om(tmp_path / "n.om"), source, RunOptions()
        ).__enter__()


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
    from edgehaul_core.ort_session import OrtSession, session_options

    found = import_backend("cpu").probe(DeviceSettings())

    def load(ir_version, opset):
        graph = "g (float[1] x) => (float[1] y) { y = Neg(x) }"
        return OrtSession(save(graph, ir_version=ir_version, opsets=f'"": {opset}'), session_options())

    ir_version, opset = found.max_ir_version, found.max_opsets["ai.onnx"]
    assert load(ir_version, opset).inputs
    for beyond in ((ir_version + 1, opset), (ir_version, opset + 1)):
        with pytest.raises(BackendError):
            load(*beyond)
