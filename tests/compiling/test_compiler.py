import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import onnx
import onnx.parser
import pytest

from edgehaul.checking import load_on_host, make_reference
from edgehaul.compiling import CompileOptions, compile_model, draft
from edgehaul.compiling.passes import PASSES
from edgehaul_core.comparison import compare, describe_failures
from edgehaul_core.errors import (
    CheckFailedError,
    CompileError,
    NotFoundError,
    UnsupportedModelError,
    UsageError,
)
from edgehaul_core.headers import read_header

LOADABLE = """dtln_1 fastestdet kws_int8_qdq logreg_iris_zipmap mnist_cntk mnist_external/mnist ppocr_cls
    silero_vad squeezenet_fp16 ultraface_rfb320 upsample_keras yunet_n_dynamic ../vdsr/vdsr"""
SPEECH = {"input": np.sin(np.arange(512) / 5), "state": np.zeros((2, 1, 128)), "sr": 16000}


def compiled(model, output, **arguments):
    return compile_model(model, output, CompileOptions(), make_reference(model, **arguments))


def save(path, body="y = Neg(x)"):
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) {{ {body} }}'
    path.write_bytes(onnx.parser.parse_model(text).SerializeToString())
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "source.onnx")


@pytest.fixture
def external(data, tmp_path):
    (tmp_path / "in").mkdir()
    for path in (data / "onnx/mnist_external").iterdir():
        shutil.copyfile(path, tmp_path / "in" / path.name)
    return tmp_path / "in/mnist.onnx"


@pytest.mark.parametrize("name", LOADABLE.split())
def test_real_models_compile_and_answer_alike_when_optimized(data, tmp_path, name):
    source, output = data / f"onnx/{name}.onnx", tmp_path / "out.onnx"
    reference = make_reference(source, inputs=SPEECH if name == "silero_vad" else None)
    report = compile_model(source, output, CompileOptions(), reference)
    assert report.comparison
    assert not report.skip_reason
    assert report.nodes_after <= report.nodes_before
    assert report.size_after_bytes <= report.size_before_bytes
    header = read_header(output)
    assert (header.inputs, header.weights_listed_as_inputs) == (read_header(source).inputs, ())
    onnx.checker.check_model(output, full_check=True)
    outputs = load_on_host(output, optimize=True).run(reference.inputs[0])
    assert not describe_failures(compare(outputs, reference.expected[0], reference.tolerance))


def test_folding_does_not_bloat(data, tmp_path):
    assert compiled(data / "cases/tile_bloat.onnx", tmp_path / "out.onnx").size_after_bytes == 155


def test_the_report_is_json_and_the_bytes_repeat(data, tmp_path):
    report, _ = (compiled(data / "onnx/mnist_cntk.onnx", tmp_path / name) for name in ("a.onnx", "b.onnx"))
    document = json.loads(json.dumps(asdict(report), allow_nan=False))
    assert [step["changed"] for step in document["passes"]] == [True, True, False, False]
    assert (document["nodes_before"], document["nodes_after"]) == (12, 11)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_transposed_kernels_fail_the_check_on_generated_samples(data, tmp_path):
    model = onnx.load(data / "vdsr/vdsr.onnx")
    for weight in model.graph.initializer:
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight).mT, weight.name))
    onnx.save(model, tmp_path / "wrong.onnx")
    with pytest.raises(CheckFailedError, match=r"wrong\.onnx .*largest difference"):
        compiled(tmp_path / "wrong.onnx", tmp_path / "out.onnx", source=data / "vdsr/vdsr.onnx")


def test_wrong_expected_outputs_are_not_blamed_on_the_compiler(source, tmp_path):
    with pytest.raises(CheckFailedError, match="largest difference 2"):
        compiled(source, tmp_path / "out.onnx", inputs={"x": np.ones(4)}, expected={"y": np.ones(4)})
    assert list(contents(tmp_path)) == ["source.onnx"]


@pytest.mark.parametrize("operator", ["Abs", "NoSuchOperator"])
def test_a_faulty_pass_leaves_the_old_output(source, tmp_path, monkeypatch, operator):
    def spoil(draft, options):
        draft.model.graph.node[0].op_type = operator
        return "spoiled"

    monkeypatch.setitem(PASSES, "spoil", spoil)
    (tmp_path / "out.onnx").write_bytes(b"old")
    before = contents(tmp_path)
    with pytest.raises(CompileError, match="--no-compile"):
        compiled(source, tmp_path / "out.onnx")
    assert contents(tmp_path) == before


def test_a_quantized_model_that_misses_on_generated_samples_is_only_reported(data, tmp_path):
    source, output = data / "onnx/kws_int8_qdq.onnx", tmp_path / "out.onnx"
    reference = replace(make_reference(source), expected=({"Identity": np.ones((1, 12), np.int8)},))
    report = compile_model(source, output, CompileOptions(), reference)
    assert not report.comparison[0].passed
    assert "--inputs" in report.skip_reason
    with pytest.raises(CheckFailedError, match="signal-to-noise"):
        compile_model(source, output, CompileOptions(), replace(reference, generated=False))


@pytest.mark.parametrize(
    ("operator", "arguments", "reason"),
    [
        ("RandomUniformLike", {}, "random"),
        ("NoSuchOperator", {"inputs": {"x": np.ones(4)}, "expected": {"y": np.ones(4)}}, "host cannot run"),
    ],
)
def test_a_model_that_cannot_be_compared_is_written_and_says_so(tmp_path, operator, arguments, reason):
    report = compiled(save(tmp_path / "in.onnx", f"y = {operator}(x)"), tmp_path / "out.onnx", **arguments)
    assert (report.comparison, (tmp_path / "out.onnx").exists()) == ((), True)
    assert reason in report.skip_reason


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        ("source.onnx", UsageError),
        ("link.onnx", UsageError),
        (".", UsageError),
        ("no/out.onnx", NotFoundError),
    ],
)
def test_an_unusable_output_is_refused(source, tmp_path, output, kind):
    (tmp_path / "link.onnx").symlink_to(source)
    with pytest.raises(kind):
        compiled(source, tmp_path / output)


def test_only_onnx_is_compiled(data, tmp_path):
    with pytest.raises(UnsupportedModelError, match="Only an ONNX model"):
        compiled(data / "om/vae_tf.om", tmp_path / "out.onnx")


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_linked_external_data_is_copied_beside_the_output(external, tmp_path, link):
    weights = external.with_name("mnist.onnx.data")
    getattr(weights, link)(weights.rename(weights.with_name("blob")))
    reference, before = make_reference(external), contents(external.parent)
    report = compile_model(external, tmp_path / "out.onnx", CompileOptions(), reference)
    assert contents(external.parent) == before
    shutil.rmtree(external.parent)
    assert sorted(contents(tmp_path)) == ["out.onnx", "out.onnx.data"]
    assert report.data_file == str(tmp_path / "out.onnx.data")
    outputs = load_on_host(tmp_path / "out.onnx", optimize=False).run(reference.inputs[0])
    np.testing.assert_array_equal(outputs["logits"], reference.expected[0]["logits"])


def test_the_data_of_the_source_is_never_replaced(external):
    renamed = external.rename(external.with_name("renamed.onnx"))
    with pytest.raises(UsageError, match=r"mnist\.onnx\.data would replace the source"):
        compiled(renamed, external)


def test_external_weights_of_any_size_and_place_are_folded_and_carried(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 64] x) => (float[1, 64] y) { k = Constant<value = float {0}>() t = Transpose(w)
        u = MatMul(x, t) y = Add(u, k) }""")
    weight = np.arange(4096, dtype="f").reshape(64, 64)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32(2), "k"))
    onnx.save(
        model,
        tmp_path / "in.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
        size_threshold=0,
        convert_attribute=True,
    )
    report = compiled(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert report.nodes_after == 2
    assert (tmp_path / "out.onnx.data").read_bytes() == weight.T.tobytes()


def test_weights_move_to_a_data_file_before_protobuf_overflows(data, tmp_path, monkeypatch):
    monkeypatch.setattr(draft, "MAX_INLINE_BYTES", 1_000_000)
    compiled(data / "vdsr/vdsr.onnx", tmp_path / "out.onnx")
    assert read_header(tmp_path / "out.onnx").external_files == ("out.onnx.data",)
