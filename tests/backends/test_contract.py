"""The contract that every back end keeps: in this process, and on a real device with `-m hardware --device NAME`."""

import platform
from unittest import mock

import numpy as np
import pytest

import edgehaul
from edgehaul.compiler.targets import TARGETS
from edgehaul_agent.backends import import_backend
from edgehaul_agent.sensors import cpu
from edgehaul_agent.worker.capabilities import capabilities_of, kernels_of
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import BackendError, CorruptModelError
from edgehaul_core.messages import DeviceSettings
from support.backends import need_opencl, running
from support.models import X
from support.ncnn_files import write_ncnn
from support.om_files import write_om
from support.rockchip import install_runtime, install_toolkit
from support.rockchip.files import write_rknn


def write_relu(path):
    """Imports LiteRT only now: a host that tests a device with another back end need not have it."""
    from support import tflite_files

    return tflite_files.write_relu(path)


@pytest.fixture(params=sorted(BACKENDS))
def case(request, save, tmp_path, monkeypatch):
    """A back end, and what `running` needs to load a Relu in a format that it takes."""
    if "gpu" in BACKENDS[request.param].module:
        request.getfixturevalue("gpus")
    if request.param == "opencl":
        need_opencl()
    if request.param == "ascend":
        from support.ascend import install_stand_in

        install_stand_in(tmp_path / "toolkit", monkeypatch)
    if request.param == "rknn":
        install_runtime(tmp_path / "root", monkeypatch)
    if request.param == "rknn-sim":
        install_toolkit()
    backend = import_backend(request.param)
    source = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    writers = {
        "onnx": lambda path: source,
        "ncnn": write_ncnn,
        "om": write_om,
        "rknn": write_rknn,
        "tflite": write_relu,
    }
    kind = backend.probe(DeviceSettings()).formats[0]
    return backend, writers[kind](tmp_path / f"net.{kind}"), {"source": source, "cache": tmp_path / "cache"}


def test_host_and_agent_know_the_same_back_ends():
    assert {target.backend for target in TARGETS.values()} == set(BACKENDS)


def test_a_back_end_runs_the_formats_that_its_specification_names(case):
    capabilities = case[0].probe(DeviceSettings())
    spec = BACKENDS[capabilities.backend]
    assert set(spec.formats) <= set(capabilities.formats) and capabilities.simulated == bool(spec.simulates)


def test_a_back_end_describes_and_runs(case):
    backend, path, more = case
    with running(backend, path, **more) as (model, description):
        assert [(spec.name, spec.dtype, spec.shape) for spec in description.inputs] == [("x", "float32", (1, 4))]
        (output,) = description.outputs
        answers = {shift: model.run({"x": X - shift})[output.name] for shift in (1, 2, 3, 4)}
        for shift, answer in answers.items():
            np.testing.assert_array_equal(answer, np.maximum(X - shift, 0), strict=True)
        assert description.simulated == ("not executed" in description.note)


@pytest.mark.parametrize("failing", [None, "header", "load", "describe", "run", "unload"])
def test_the_device_is_reset_once_on_every_path(case, failing):
    real, path, more = case
    device = mock.Mock(wraps=real.set_device(DeviceSettings()))
    backend = mock.Mock(probe=real.probe, set_device=lambda settings: device)

    def load(*arguments):
        model = mock.Mock(wraps=device._mock_wraps.load(*arguments))

        def fail(*_):
            if failing == "unload":
                model._mock_wraps.unload()
            raise BackendError(failing)

        if failing in ("describe", "run", "unload"):
            getattr(model, failing).side_effect = fail
        return model

    device.load.side_effect = BackendError("load") if failing == "load" else load
    if failing == "header":
        path.write_bytes(path.read_bytes()[:30])
    failure = None
    try:
        with running(backend, path, **more) as (model, _):
            model.run({"x": X})
    except (BackendError, CorruptModelError) as error:
        failure = error
    assert (failure is None, device.reset.call_count) == (failing is None, 1)


def test_a_back_end_reports_the_processor_and_lists_its_kernels_or_says_why_not(case):
    backend, settings = case[0], DeviceSettings()
    found = capabilities_of(backend, settings)
    assert (found.machine, found.cpu_features) == (platform.machine(), cpu.features())
    listed = kernels_of(backend, settings, found)
    assert any(kernel.op == "Relu" for kernel in listed.kernels) != ("cannot list" in listed.unlisted_reason)


@pytest.fixture(scope="session")
def real_device(request):
    """Made before any test hides the user's own inventory."""
    with edgehaul.connect(request.config.getoption("--device")) as device:
        yield device


@pytest.mark.hardware
@pytest.mark.timeout(3600)
def test_a_real_device_keeps_the_contract(real_device, request):
    given = request.config.getoption("--model")
    model = given and request.config.invocation_params.dir / given
    diagnosis = real_device.doctor(backend=request.config.getoption("--backend"), full=True, model=model)
    print(f"\n{diagnosis.report}")
    assert diagnosis.first_broken is None
