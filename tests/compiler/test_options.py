"""The compiler's options, from the API and the command line down to the file."""

import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import edgehaul
from edgehaul import CompileOptions
from edgehaul.check import load_on_host
from edgehaul.cli import app
from edgehaul_core.errors import UsageError
from support import models

POOLING = "g (float[n, 3, h, w] x) => (float[n, 3, ?, ?] y) { y = MaxPool<kernel_shape = [1, 2]>(x) }"
PICTURE = np.arange(60, dtype=np.float32).reshape(1, 3, 4, 5)


def command(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


@pytest.mark.parametrize("sample", [PICTURE, PICTURE.transpose(0, 2, 3, 1)], ids=["as the source", "as the result"])
def test_shapes_and_layout_change_the_interface_and_samples_come_in_either_layout(save, tmp_path, sample):
    np.save(tmp_path / "x.npy", sample)
    flags = ["--input-shape", " x = 1,3, 4x5", "--layout", "NHWC", "--inputs", tmp_path / "x.npy"]
    report = command("compile", save(POOLING), "-o", tmp_path / "out.onnx", *flags)
    header = edgehaul.inspect(tmp_path / "out.onnx")
    assert (header.inputs[0].shape, header.outputs[0].shape) == ((1, 4, 5, 3), (1, 4, 4, 3))
    assert report["comparison"][0]["max_difference"] == 0
    answer = load_on_host(tmp_path / "out.onnx", optimize=True).run({"x": PICTURE.transpose(0, 2, 3, 1).copy()})
    np.testing.assert_array_equal(answer["y"], PICTURE[..., 1:].transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input-shape", "X=1,3,4,5"], "Did you mean 'x'"),
        (["--input-shape", "x=1,4,4,5"], "sizes that the model fixes"),
        (["--input-shape", "x=1,3,0,5"], "from 1 to"),
        (["--input-shape", "1,3,4,5"], "NAME=1,3"),
        (["--input-shape", "x=1,3,4,5", "--input-shape", "x=1,3,4,5"], "twice"),
        (["--target", "arm,opncl"], "Did you mean 'opencl'"),
        (["--quantize", "static"], "needs --calibration"),
        (["--quantize", "weights", "--weight-bits", "1"], "2 to 8"),
        (["--weight-bits", "4"], "need --quantize weights"),
        (["--opset", "3"], "at least 7"),
    ],
)
def test_wrong_options_are_named(save, tmp_path, flags, message):
    with pytest.raises(UsageError, match=message):
        command("compile", save(POOLING), "-o", tmp_path / "out.onnx", *flags)


@pytest.mark.parametrize(("targets", "fused"), [("arm", True), ("x86,arm", True), ("opencl,arm", False), ("", False)])
def test_a_runtimes_own_operator_is_used_only_where_every_target_has_it(tmp_path, targets, fused):
    options = CompileOptions(targets=targets.split(",") if targets else ())
    edgehaul.compile(models.convolutional(tmp_path / "cnn.onnx"), tmp_path / "out.onnx", options)
    assert ("com.microsoft:FusedConv" in edgehaul.inspect(tmp_path / "out.onnx").operators) == fused


def test_convert_changes_the_opset_alone(save, tmp_path):
    source = save("g (float[2, 3] x) => (float[2, 3] y) { a = Identity(x)  y = Relu(a) }")
    report = command("convert", "--model", source, "--output", tmp_path / "out.onnx", "--opset", 11, "--infer_shapes")
    result = onnx.load(tmp_path / "out.onnx")
    assert (report["opset_before"], report["opset_after"], report["comparison"][0]["passed"]) == (17, 11, True)
    assert [node.op_type for node in result.graph.node] == ["Identity", "Relu"]
    assert [value.name for value in result.graph.value_info] == ["a"]


@pytest.mark.parametrize("method", ["static", "weights", "fp16"])
def test_quantization_is_judged_by_its_own_budget(data, tmp_path, method):
    samples = [{"Input3": np.random.default_rng(seed).random((1, 1, 28, 28))} for seed in range(6)]
    options = CompileOptions(quantize=method, calibration=samples if method == "static" else None, min_snr_db=20)
    report = edgehaul.compile(data / "onnx/mnist_cntk.onnx", tmp_path / "out.onnx", options)
    assert report.quantization.quantized_nodes and report.size_after_bytes < report.size_before_bytes
    assert report.tolerance.min_snr_db == 20
    assert 20 <= report.comparison[0].snr_db < report.comparison_before[0].snr_db
    assert edgehaul.compile(data / "onnx/mnist_cntk.onnx", tmp_path / "again.onnx", options).quantization == (
        report.quantization
    )


def test_the_flat_format_and_the_tailoring_info_are_written(tmp_path):
    source = models.convolutional(tmp_path / "cnn.onnx")
    report = command("compile", source, "-o", tmp_path / "out.ORT", "--record-tailoring-info")
    assert edgehaul.inspect(report["output"]).format == "ort" and report["comparison"][0]["passed"]
    assert "GlobalAveragePool" in (tmp_path / "out.ORT.required_operators.config").read_text()


@pytest.mark.parametrize("train_model", [False, True])
def test_the_flat_format_is_fused_unless_the_model_is_for_training(tmp_path, train_model):
    source, options = models.convolutional(tmp_path / "cnn.onnx"), CompileOptions(train_model=train_model)
    report = edgehaul.compile(source, tmp_path / "out.ort", options)
    assert (report.nodes_after, "Relu" in edgehaul.inspect(report.output).operators) == (3 + train_model, train_model)


def test_a_paddle_folder_compiles_and_says_what_it_was_compared_with(data, toolchains, tmp_path):
    report = edgehaul.compile(data / "paddle/ocr_cls", tmp_path / "out.onnx")
    assert report.comparison[0].passed and "paddle2onnx" in report.warnings[0]
