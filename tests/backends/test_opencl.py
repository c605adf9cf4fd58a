"""The opencl back end on PoCL, which really compiles and runs every kernel."""

import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest

from edgehaul_agent.backends import opencl
from edgehaul_agent.backends.tinygrad import runtime
from edgehaul_core.errors import BackendError, EdgehaulError, InvalidInputError, UnsupportedModelError, UsageError
from edgehaul_core.messages import DeviceSettings
from edgehaul_core.runtimes.packages import install_hint
from support import models
from support.backends import need_opencl, running
from support.board import Board
from support.models import X


@pytest.fixture(scope="module", autouse=True)
def pocl():
    """Without this setting, PoCL builds each kernel a second time for its work-group size."""
    with mock.patch.dict(os.environ, POCL_WORK_GROUP_SPECIALIZATION="0"):
        yield need_opencl()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


def assert_like_onnx_runtime(model, path, tolerance=1e-5, **inputs):
    outputs = model.run(inputs)
    expected = onnxruntime.InferenceSession(path).run(list(outputs), inputs)
    for got, wanted in zip(outputs.values(), expected, strict=True):
        models.assert_close(got, wanted, rtol=tolerance, atol=tolerance)


def refusal_in_a_new_process(call, then="", **environment):
    """Loaders read their environment once."""
    code = f"""
from edgehaul_agent.backends import opencl, tinygrad
from edgehaul_core.errors import BackendError
from edgehaul_core.messages import DeviceSettings
try:
    {call}(DeviceSettings())
except BackendError as error:
    print(error.message, error.hint)
{then}
"""
    return subprocess.check_output([sys.executable, "-c", code], env={**os.environ, **environment}, text=True)


@pytest.mark.timeout(600)
def test_real_models_pass_their_check_and_leave_the_home_folder_alone(home, data, tmp_path, monkeypatch):
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    # Kernels that tinygrad has not unrolled build in half the time. The other tests run unrolled ones.
    monkeypatch.setenv("NOOPT", "1")
    paths = ["onnx/mnist_cntk.onnx", "onnx/mnist_external/mnist.onnx", "vdsr/vdsr.onnx", "onnx/ultraface_rfb320.onnx"]
    # VDSR's generated samples come in several sizes, and PoCL takes a minute to build and run them all.
    patch = {"x": np.random.default_rng(0).random((1, 1, 9, 14), np.float32)}
    with Board(home, "board", monkeypatch) as board:
        for path in paths:
            board.push(data / path, backend="opencl", inputs=patch if "vdsr" in path else None)
        served = board.models()
    assert [model.check for model in served] == ["passed"] * len(paths)
    assert all("a CPU implementation of OpenCL through tinygrad" in model.provider for model in served)
    assert not list((tmp_path / "user").iterdir())


def test_replays_follow_the_inputs_and_leave_earlier_outputs_alone(save, cache):
    path = save(
        "g (float[n, 4] x) => (float[n, 4] y, float[n, 4] same, int64[2] size, float k) "
        "{ y = Mul(x, k)  same = Identity(x)  size = Shape(x) }",
        k=np.float32(2),
    )
    with running("opencl", path, cache=cache) as (model, _):
        answers = [model.run({"x": X + step}) for step in range(4)]
        assert_like_onnx_runtime(model, path, x=np.empty((0, 4), np.float32))
    for step, answer in enumerate(answers):
        assert (answer["y"] == 2 * (X + step)).all()
        assert (answer["same"] == X + step).all()
        assert (answer["size"].tolist(), answer["k"].tolist()) == ([1, 4], 2)
    assert "CPU" not in sys.modules["tinygrad"].Device._opened_devices


def test_an_input_that_is_a_shape_is_read_anew_and_a_bad_one_does_no_harm(save, cache, monkeypatch):
    monkeypatch.setattr("edgehaul_agent.backends.tinygrad.model.MAX_PLANS", 2)
    path = save("g (float[1, 4] x, int64[2] to) => (float[a, b] y) { s = Identity(to)  y = Reshape(x, s) }")
    with running("opencl", path, cache=cache) as (model, _):
        with pytest.raises(InvalidInputError, match="cannot run on these inputs"):
            model.run({"x": X, "to": np.array([3, 3])})
        for step, shape in enumerate([[2, 2]] * 3 + [[4, 1], [1, 4], [2, 2]]):
            assert_like_onnx_runtime(model, path, x=X + step, to=np.array(shape))
        assert len(model._plans) <= 2


def test_a_shape_that_depends_on_values_is_not_remembered(save, cache):
    path = save("g (bool[2] x) => (float[1, n] y) { at = NonZero(x)  size = Shape(at)  y = ConstantOfShape(size) }")
    with running("opencl", path, cache=cache) as (model, _):
        for mask in ([True, False], [True, False], [True, True]):
            assert_like_onnx_runtime(model, path, x=np.array(mask))


def test_an_old_softmax_flattens_and_unused_domains_do_not_matter(save, cache):
    path = save("g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }", opsets='"": 11, "org.example": 1')
    with running("opencl", path, cache=cache) as (model, _):
        assert_like_onnx_runtime(model, path, x=X.reshape(1, 2, 2))


def test_without_the_extension_float16_is_widened_and_the_option_refused(tmp_path, cache, pocl):
    assert "fp16" not in pocl.run_options
    source = models.parse("g (float16[1, 4] x) => (float16[1, 4] y) { y = Mul(x, k) }")
    source.graph.initializer.append(onnx.helper.make_tensor("k", onnx.TensorProto.FLOAT16, [4], [0.5, -2, 3, 4]))
    onnx.save(source, path := tmp_path / "half.onnx")
    with running("opencl", path, cache=cache) as (model, description):
        assert_like_onnx_runtime(model, path, x=X.astype(np.float16))
        assert "cl_khr_fp16" in description.note
    with pytest.raises(EdgehaulError, match="fp16"), running("opencl", path, cache=cache, fp16=True):
        pass


def test_fp16_rounds_the_operands_of_products(save, cache, monkeypatch):
    """The driver is made to claim the extension; tinygrad, which knows better, emulates the type."""
    from edgehaul_agent.backends.tinygrad import opencl_device

    text = opencl_device._text
    monkeypatch.setattr(opencl_device, "_text", lambda *arguments: f"{text(*arguments)} cl_khr_fp16")
    path = save("g (float[1, 4] x) => (float[1, 4] y) { y = MatMul(x, w) }", w=np.eye(4, dtype=np.float32) * 1.0001)
    with running("opencl", path, cache=cache, fp16=True) as (model, _):
        np.testing.assert_array_equal(model.run({"x": X})["y"], X, strict=True)


def test_unsupported_operators_are_named_at_load(save, cache):
    path = save(
        "g (float[1, 1, 1] x, float[1, 4, 1] w) => (float[1, 1, 1, 1] y) { y = LSTM<hidden_size = 1>(x, w, w) }"
    )
    with pytest.raises(UnsupportedModelError, match="cannot run LSTM"), running("opencl", path, cache=cache):
        pass


def test_an_unsupported_type_is_named_at_load(save, cache):
    path = save("g (bfloat16[4] x) => (float[4] y) { y = Cast<to = 1>(x) }")
    with pytest.raises(UnsupportedModelError, match="x: bfloat16"), running("opencl", path, cache=cache):
        pass


def test_a_fault_of_the_driver_is_not_blamed_on_the_inputs(old, cache, monkeypatch):
    with running("opencl", old, cache=cache) as (model, _):
        monkeypatch.setattr("tinygrad.runtime.autogen.opencl.clEnqueueNDRangeKernel", lambda *_: -5)
        with pytest.raises(BackendError, match="CL_OUT_OF_RESOURCES"):
            model.run({"x": X})


def test_kernels_are_built_once_and_a_damaged_cache_is_replaced(old, tmp_path, monkeypatch):
    def doubles():
        with running("opencl", old, cache=tmp_path / "cache") as (model, _):
            return (model.run({"x": X})["y"] == 2 * X).all()

    assert doubles()
    (database,) = tmp_path.glob("cache/*/kernels.db")
    database.write_bytes(b"damaged" * 999)
    assert doubles()
    monkeypatch.delattr("tinygrad.runtime.autogen.opencl.clCreateProgramWithSource")
    assert doubles()


def test_tuning_is_cached_and_seeds_another_device(old, tmp_path, monkeypatch):
    def tuned(cache, **options):
        with running("opencl", old, cache=tmp_path / cache, **options) as (model, _):
            assert (model.run({"x": X})["y"] == 2 * X).all()
            return model.describe().tuning

    text = tuned("one", tuner="rapid")
    (result,) = json.loads(text)["kernels"].values()
    assert result["width"] == 1
    assert result["steps"]
    monkeypatch.setattr("edgehaul_agent.backends.tinygrad.tuning._beam_search", mock.Mock(side_effect=MemoryError))
    assert tuned("one", tuner="rapid") == text
    (seed := tmp_path / "tuning.json").write_text(text)
    assert tuned("two", tuner="rapid", tuner_file=str(seed)) == text
    with pytest.raises(MemoryError):
        tuned("two", tuner="normal", tuner_file=str(seed))

    content = json.loads(text)
    (key,) = content["kernels"]
    for bad, cause in [
        (text[:-20], "damaged"),
        ("[]", "damaged"),
        (json.dumps({**content, "gpu": "Mali-G610"}), "is for Mali-G610"),
        (json.dumps({**content, "kernels": {key: {"width": 1, "steps": ["FASTER"]}}}), "unknown step"),
        (json.dumps({**content, "kernels": {key: {"width": 1, "steps": ["UPCAST 0 7"]}}}), "does not fit"),
    ]:
        seed.write_text(bad)
        with pytest.raises(UnsupportedModelError if "Mali" in cause else UsageError, match=cause):
            tuned("two", tuner_file=str(seed))


def test_tinygrad_cannot_download():
    from tinygrad import Tensor, helpers

    for download in (helpers.fetch, Tensor.from_url):
        with pytest.raises(BackendError, match="downloads nothing"):
            download("/a/local/path")


def test_a_probe_opens_no_device():
    code = "from tinygrad import Device; assert not Device._opened_devices, Device._opened_devices"
    assert refusal_in_a_new_process("opencl.probe", then=code) == ""


def test_a_bad_index_lists_the_devices():
    with pytest.raises(BackendError, match="no OpenCL device 9") as caught:
        opencl.probe(DeviceSettings(device_index=9))
    assert "0: " in caught.value.hint


@pytest.mark.parametrize(
    ("name", "value", "cause"), [("OLDEST_PYTHON", (4, 0), "needs Python 3.11"), ("SERIES", "0.1", "needs tinygrad")]
)
def test_an_unfit_python_or_tinygrad_names_the_command(monkeypatch, name, value, cause):
    monkeypatch.setattr(runtime, name, value)
    with pytest.raises(BackendError, match=cause) as caught:
        opencl.probe(DeviceSettings())
    assert install_hint("opencl") in caught.value.hint


def test_a_gpu_that_may_not_be_opened_is_named(tmp_path, monkeypatch):
    (tmp_path / "mali0").touch(mode=0o600)
    monkeypatch.setattr("edgehaul_agent.backends.tinygrad.opencl_device.DEV", tmp_path)
    monkeypatch.setattr("tinygrad.runtime.autogen.opencl.clGetDeviceIDs", lambda *_: -1)
    with mock.patch("os.access", return_value=False), pytest.raises(BackendError, match="mali0") as caught:
        opencl.probe(DeviceSettings())
    assert "udev rule" in caught.value.hint


def test_missing_libraries_and_drivers_come_with_their_cure(tmp_path):
    (tmp_path / "empty").touch()
    assert "ocl-icd-libopencl1" in refusal_in_a_new_process("opencl.probe", OPENCL_PATH=str(tmp_path / "empty"))
    assert "no OpenCL driver (ICD)" in refusal_in_a_new_process(
        "opencl.probe", OCL_ICD_VENDORS=str(tmp_path), DEBUG="y"
    )
    assert "nvidia-smi" in refusal_in_a_new_process("tinygrad.probe_cuda", CUDA_PATH=str(tmp_path / "empty"))
