"""A push compiles for the device that it goes to."""

import numpy as np
import onnx
import pytest

import edgehaul
from edgehaul import CompileOptions
from edgehaul_core.errors import BackendError, UsageError
from support import models

OLD_RUNTIME = """
from edgehaul_core.runtimes import ort_limits
ort_limits.max_ir_version = lambda: 7
ort_limits.max_opsets = lambda: {"ai.onnx": 13}
"""
WRONG_IN_INT8 = """
from edgehaul_agent.backends import cpu
from edgehaul_core.runtimes import ort_session
load = ort_session.OrtSession.__init__
def spoiled(self, model, *arguments):
    load(self, model, *arguments)
    if not isinstance(model, bytes) and b"QuantizeLinear" in model.read_bytes():
        run = self.run
        self.run = lambda inputs: {name: -value for name, value in run(inputs).items()}
ort_session.OrtSession.__init__ = spoiled
"""


@pytest.mark.field_report("microsoft/onnxruntime#14932")
@models.knows_opset_29
def test_opset_and_ir_version_are_lowered_to_what_the_device_accepts(board, data, save, tmp_path):
    board.inject("worker", OLD_RUNTIME)
    gelu = "g (float[1, 4] x) => (float[1, 4] y) { y = Gelu(x) }"
    for source in (data / "cases/newest_opset.onnx", save(gelu, ir_version=10, opsets='"": 20')):
        pushed = board.push(source)
        assert (pushed.check, pushed.compiled["opset_after"]) == ("passed", 13)
    edgehaul.compile(source, tmp_path / "out.onnx", device=board)
    header = edgehaul.inspect(tmp_path / "out.onnx")
    assert (header.opsets["ai.onnx"], header.ir_version) == (13, 7)


def test_a_source_that_the_hosts_runtime_is_too_old_for_is_still_compared(save, tmp_path, monkeypatch):
    limits = edgehaul.check.host_runtime.HostLimits(9, {"ai.onnx": 19})
    for module in ("check.host_runtime", "compiler.pipeline.build"):
        monkeypatch.setattr(f"edgehaul.{module}.host_limits", lambda: limits)
    source = save("g (float[4] x) => (float[4] y) { y = Gelu(x) }", ir_version=10, opsets='"": 20')
    report = edgehaul.compile(source, tmp_path / "out.onnx")
    assert report.comparison[0].passed and onnx.load(tmp_path / "out.onnx").opset_import[0].version == 19


def test_targets_are_tried_in_order_and_a_fallback_is_shown_and_recorded(board, old, new):
    here, other = ("x86", "arm") if board.status().agent.machine == "x86_64" else ("arm", "x86")
    pushed = board.push(old, compile=CompileOptions(targets=["cuda", other, here]))
    assert (pushed.backend, pushed.target, pushed.targets) == ("cpu", here, ("cuda", other, here))
    assert "cuda was skipped" in pushed.warnings[0] and f"{other} needs" in pushed.warnings[1]
    assert board.history("net").active.manifest.targets == ("cuda", other, here)
    with pytest.raises(BackendError, match=rf"cuda was skipped.*{other} needs.*still serving"):
        board.push(new, compile=CompileOptions(targets=["cuda", other]))
    with pytest.raises(UsageError, match="Leave one out"):
        board.push(new, backend="cpu", compile=CompileOptions(targets=["arm"]))


def test_int8_is_preferred_only_where_the_devices_check_passes(board, tmp_path):
    source = models.convolutional(tmp_path / "cnn.onnx")
    samples = [{"x": np.random.default_rng(seed).random((1, 3, 16, 16))} for seed in range(5)]
    options = CompileOptions(prefer_int8=True, calibration=samples, layout="nhwc")
    pushed = board.push(source, compile=options)
    assert (pushed.check, pushed.check_samples, pushed.compiled["quantization"]["method"]) == ("passed", 5, "static")
    assert board.describe("cnn").inputs[0].shape == (1, 16, 16, 3)
    assert not board.push(source, compile=options).changed

    board.inject("worker", WRONG_IN_INT8)
    pushed = board.push(source, name="other", compile=options)
    assert (pushed.check, pushed.compiled["quantization"]) == ("passed", None)
    assert "int8 was preferred, and is not used: the check failed on the device" in pushed.warnings[0]
    assert board.push(source, name="other", compile=options).warnings == pushed.warnings


def test_a_compiled_file_takes_no_compile_options(board, old, tmp_path):
    edgehaul.compile(old, tmp_path / "net.ort")
    with pytest.raises(UsageError, match="cannot be compiled again"):
        board.push(tmp_path / "net.ort", compile=CompileOptions(quantize="fp16"))
    assert (board.push(tmp_path / "net.ort").check, board.factor()) == ("passed", 2)


def test_a_paddle_folder_is_pushed(board, data, toolchains):
    pushed = board.push(data / "paddle/ocr_cls")
    assert (pushed.model, pushed.check) == ("ocr_cls", "passed")
