import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest

import edgehaul
from edgehaul.check import load_on_host, make_reference
from edgehaul.compiler import CompileOptions, passes
from edgehaul.compiler.compiler import compile_model
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph import model as graph_model
from edgehaul.compiler.graph.result import PassResult
from edgehaul.compiler.graph.traversal import count_nodes
from edgehaul.compiler.job import CompileJob
from edgehaul_core.comparison import describe_failures
from edgehaul_core.errors import (
    CheckFailedError,
    CompileError,
    NotFoundError,
    UnsupportedModelError,
    UsageError,
)
from edgehaul_core.formats import read_header
from edgehaul_core.runtimes.ort_session import OrtSession, session_options
from support.comparing import compare

LOADABLE = """dtln_1 fastestdet kws_int8_qdq logreg_iris_zipmap mnist_cntk mnist_external/mnist ppocr_cls
    silero_vad squeezenet_fp16 ultraface_rfb320 upsample_keras yunet_n_dynamic ../vdsr/vdsr"""
SPEECH = {"input": np.sin(np.arange(512) / 5), "state": np.zeros((2, 1, 128)), "sr": 16000}


def compiled(model, output, **arguments):
    return compile_model(CompileJob.prepare(model, CompileOptions(), **arguments), CompileConfig(), output)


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
    job = CompileJob.prepare(source, CompileOptions(), inputs=SPEECH if name == "silero_vad" else None)
    report, reference = compile_model(job, CompileConfig(), output), job.reference
    assert report.comparison and not report.skip_reason and not report.warnings
    basic = session_options()
    basic.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    basic.optimized_model_filepath = str(tmp_path / "basic.onnx")
    OrtSession(source, basic)
    assert report.nodes_after <= count_nodes(onnx.load(tmp_path / "basic.onnx", load_external_data=False))
    assert report.size_after_bytes <= 1.02 * report.size_before_bytes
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
    assert "fold-constants" in [step["name"] for step in document["passes"] if step["changed"]]
    assert document["nodes_after"] < document["nodes_before"] == 12
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_transposed_kernels_fail_the_check_on_generated_samples(data, tmp_path):
    model = onnx.load(data / "vdsr/vdsr.onnx")
    for weight in model.graph.initializer:
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight).swapaxes(2, 3), weight.name))
    onnx.save(model, tmp_path / "wrong.onnx")
    with pytest.raises(CheckFailedError, match=r"wrong\.onnx .*largest difference"):
        compiled(tmp_path / "wrong.onnx", tmp_path / "out.onnx", source=data / "vdsr/vdsr.onnx")


def test_wrong_expected_outputs_are_not_blamed_on_the_compiler(source, tmp_path):
    with pytest.raises(CheckFailedError, match="largest difference 2"):
        compiled(source, tmp_path / "out.onnx", inputs={"x": np.ones(4)}, expected={"y": np.ones(4)})
    assert list(contents(tmp_path)) == ["source.onnx"]


def spoiling(operator, **options):
    def spoil(draft, goal):
        if operator is None:
            raise KeyError("an odd graph")
        node = draft.model.graph.node[-1]
        node.op_type, was = operator, node.op_type
        return PassResult(was != operator, "spoiled")

    return passes.Pass("spoil", spoil, **options)


@pytest.mark.parametrize("operator", ["Abs", "NoSuchOperator", None])
@pytest.mark.parametrize("place", [0, 99])
def test_a_faulty_pass_is_named_and_left_out(tmp_path, monkeypatch, operator, place):
    source = save(tmp_path / "in.onnx", "unused = Relu(x)  same = Identity(x)  y = Neg(same)")
    monkeypatch.setattr(passes, "REPEATED", [*passes.REPEATED[:place], spoiling(operator), *passes.REPEATED[place:]])
    report = compiled(source, tmp_path / "out.onnx")
    assert [step.name for step in report.passes if step.fault] == ["spoil"]
    assert report.warnings[0].startswith("spoil was left out")
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["Neg"]


def test_a_faulty_pass_is_not_excused_by_a_quantized_source(tmp_path, monkeypatch):
    body = "s = Constant<value = float {0.01}>()  q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)  y = Neg(d)"
    monkeypatch.setattr(passes, "LAST", [spoiling("Abs")])
    report = compiled(save(tmp_path / "in.onnx", body), tmp_path / "out.onnx")
    assert report.comparison[0].passed and report.warnings[0].startswith("spoil was left out")


def test_a_fault_in_a_step_that_was_asked_for_fails_and_leaves_the_old_output(source, tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "LAST", [spoiling("Abs", required=True), *passes.LAST])
    (tmp_path / "out.onnx").write_bytes(b"old")
    before = contents(tmp_path)
    with pytest.raises(CompileError, match=r"spoil failed on.*largest difference"):
        compiled(source, tmp_path / "out.onnx")
    assert contents(tmp_path) == before


def test_the_cache_follows_content_and_options_and_survives_damage(source, tmp_path, home):
    def cached(**options):
        return edgehaul.compile(source, tmp_path / "out.onnx", CompileOptions(**options)).cached

    assert [cached(), cached(), cached(opset=13), cached(opset=13)] == [False, True, False, True]
    good = (tmp_path / "out.onnx").read_bytes()
    for stored in home.glob("compiled/*/0"):
        stored.write_bytes(b"damaged")
    assert not cached(opset=13) and (tmp_path / "out.onnx").read_bytes() == good
    save(source, "y = Abs(x)")
    assert not cached(opset=13)


def test_the_cache_drops_what_was_used_longest_ago(source, tmp_path, home, monkeypatch):
    edgehaul.compile(source, tmp_path / "out.onnx")
    one_bytes = sum(file.stat().st_size for file in home.glob("compiled/*/*"))
    monkeypatch.setattr("edgehaul.state.caches.MAX_BYTES", 1.5 * one_bytes)
    assert [edgehaul.compile(source, tmp_path / "out.onnx", tolerance=0.5).cached for _ in range(2)] == [False, True]
    assert len(list(home.glob("compiled/*"))) == 1


def test_a_quantized_model_that_misses_on_generated_samples_is_refused(data, tmp_path):
    source, output = data / "onnx/kws_int8_qdq.onnx", tmp_path / "out.onnx"
    job = CompileJob.prepare(source, CompileOptions())
    reference = replace(job.reference, expected=({"Identity": np.ones((1, 12), np.int8)},))
    with pytest.raises(CheckFailedError, match=r"generated samples.*signal-to-noise.*--inputs"):
        compile_model(replace(job, reference=reference), CompileConfig(), output)
    assert not output.exists()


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
        ("out.txt", UsageError),
        ("no/out.onnx", NotFoundError),
    ],
)
def test_an_unusable_output_is_refused(source, tmp_path, output, kind):
    (tmp_path / "link.onnx").symlink_to(source)
    with pytest.raises(kind):
        compiled(source, tmp_path / output)


def test_only_onnx_is_compiled(data, tmp_path):
    with pytest.raises(UnsupportedModelError, match="Only an ONNX"):
        compiled(data / "om/vae_tf.om", tmp_path / "out.onnx")


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_linked_external_data_is_copied_beside_the_output(external, tmp_path, link):
    weights = external.with_name("mnist.onnx.data")
    getattr(weights, link)(weights.rename(weights.with_name("blob")))
    reference, before = make_reference(external), contents(external.parent)
    report = compiled(external, tmp_path / "out.onnx")
    assert contents(external.parent) == before
    shutil.rmtree(external.parent)
    assert sorted(contents(tmp_path)) == ["out.onnx", "out.onnx.data"]
    assert report.data_file == str(tmp_path / "out.onnx.data")
    outputs = load_on_host(tmp_path / "out.onnx", optimize=False).run(reference.inputs[0])
    np.testing.assert_allclose(outputs["logits"], reference.expected[0]["logits"], atol=1e-4)


def test_the_data_of_the_source_is_never_replaced(external):
    renamed = external.rename(external.with_name("renamed.onnx"))
    with pytest.raises(UsageError, match=r"mnist\.onnx\.data would replace one of its sources"):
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
    assert report.nodes_after <= 2
    assert (tmp_path / "out.onnx.data").read_bytes() == weight.T.tobytes()


def test_weights_move_to_a_data_file_before_protobuf_overflows(data, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_model, "MAX_INLINE_BYTES", 1_000_000)
    compiled(data / "vdsr/vdsr.onnx", tmp_path / "out.onnx")
    assert read_header(tmp_path / "out.onnx").external_files == ("out.onnx.data",)
