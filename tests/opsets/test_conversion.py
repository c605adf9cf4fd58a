import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import edgehaul
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import all_nodes
from edgehaul.compiler.graph.weightless import infer_shapes
from edgehaul.compiler.opsets import convert_opset, fit_versions
from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.targets import Target
from edgehaul_core.errors import CorruptModelError, UnsupportedModelError, UsageError
from edgehaul_core.runtimes.ort_kernels import VERSION
from support import models


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


X = noise(2, 3, 4, 5)
RUNS_AN_IDLE_REDUCTION = pytest.mark.skipif(VERSION < (1, 24), reason="this ONNX Runtime cannot run the source")


def draft_of(text, opset, ir_version=8, **weights):
    return OnnxModel(models.parse(text, ir_version, f'"": {opset}, "local": 1', **weights), {})


def read(path):
    return OnnxModel.from_file(path)


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_close(actual, expected, atol=1e-5):
    for one, other in zip(actual, expected, strict=True):
        models.assert_close(one, other, rtol=1e-4, atol=atol)


def converted(draft, opset, **feeds):
    """The model at `opset`, shown to be valid and to compute what it did."""
    expected = run(draft.model, feeds)
    assert convert_opset(draft, opset).modified
    assert {entry.version for entry in draft.model.opset_import if not entry.domain} == {opset}
    onnx.checker.check_model(draft.model, full_check=True)
    assert_close(run(draft.model, feeds), expected)
    return draft.model


def plain(body, opset):
    return f"g (float[2,3,4,5] x) => (float[?,?,?,?] y) {{ {body} }}"


def in_subgraph(body, opset):
    return f"""g (float[2,3,4,5] x) => (float[?,?,?,?] out) <bool c = {{1}}> {{
        out = If (c) <then_branch = a () => (float[?,?,?,?] y) {{ {body} }},
                    else_branch = b () => (float[?,?,?,?] y) {{ {body} }}> }}"""


def in_function(body, opset):
    return f"""g (float[2,3,4,5] x) => (float[?,?,?,?] z) {{ z = local.F(x) }}
        <domain: "local", opset_import: ["": {opset}]> F (x) => (y) {{ {body} }}"""


everywhere = pytest.mark.parametrize("place", [plain, in_subgraph, in_function])


@pytest.mark.parametrize(
    ("name", "opset"),
    [("softmax_13_to_12", 12), ("gather_11_to_10", 10), ("identity_16_to_15", 15), ("local_function", 17)],
)
def test_models_that_break_version_converter(data, name, opset):
    draft = read(data / "cases" / f"{name}.onnx")
    functions = len(draft.model.functions)
    model = converted(draft, opset, x=np.load(data / "cases" / f"{name}.input.npy"))
    assert len(model.functions) == functions


@models.knows_opset_29
def test_newest_opset_is_lowered_to_fit_the_device(data):
    draft, feeds = read(data / "cases/newest_opset.onnx"), {"x": np.load(data / "cases/newest_opset.input.npy")}
    expected = ReferenceEvaluator(draft.model).run(None, feeds)
    goal = CompileConfig(target=Target(max_ir_version=10, max_opsets={"ai.onnx": 17}))
    assert fit_versions(draft, goal).detail == "opset 29 to 17; IR version 14 to 8"
    assert_close(run(draft.model, feeds), expected)
    assert not fit_versions(draft, goal).modified


@everywhere
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(("source", "opset"), [(13, 12), (13, 9), (11, 13)])
def test_softmax_family_keeps_its_meaning_on_every_axis(place, op_type, source, opset):
    for axis in ("", "<axis=0>", "<axis=1>", "<axis=-2>", "<axis=3>"):
        converted(draft_of(place(f"y = {op_type}{axis}(x)", source), source), opset, x=X)


def ints(name, *values):
    return f"{name} = Constant<value=int64[{len(values)}] {{{','.join(map(str, values))}}}>() "


def floats(name, *values):
    return f"{name} = Constant<value=float[{len(values)}] {{{','.join(map(str, values))}}}>() "


@everywhere
@pytest.mark.parametrize(
    ("source", "opset", "body"),
    [
        (16, 15, "y = Identity(x)"),
        (11, 10, ints("i", 0, -1) + "y = Gather<axis=-2>(x, i)"),
        (11, 10, "f = Floor(x) m = ReduceMin<axes=[1,2,3], keepdims=0>(f) i = Cast<to=7>(m) y = Gather<axis=3>(x, i)"),
        (18, 7, ints("a", -1, 1) + "y = ReduceMean(x, a)"),
        pytest.param(18, 11, "y = ReduceMax<noop_with_empty_axes=1>(x)", marks=RUNS_AN_IDLE_REDUCTION),
        (18, 11, "p, y = Split<axis=-1, num_outputs=2>(x)"),
        (13, 9, ints("a", -1) + "n = Neg(a) u = Unsqueeze(x, n) y = Squeeze(u, n)"),
        (18, 10, ints("p", 1, 2) + ints("a", -1) + 'y = Pad(x, p, "", a)'),
        (20, 11, "y = Gelu(x)"),
        (20, 9, 'y = Gelu<approximate="tanh">(x)'),
        (14, 7, "y = HardSwish(x)"),
        (18, 11, "y = Mish(x)"),
        (17, 11, floats("s", 1, 2, 3, 4, 5) + "y = LayerNormalization(x, s, s)"),
        (13, 11, "d, m = Dropout(x) y = Cast<to=1>(m)"),
        (22, 13, "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)"),
        (14, 11, "y = Trilu<upper=0>(x)"),
        (15, 8, "s = Shape<start=-2>(x) e = Expand(x, s) y = Neg(e)"),
        (15, 11, ints("e", 2) + "y = Pow(x, e)"),
        (13, 11, ints("z", 0) + "i = Cast<to=7>(x) m = Max(i, z) y = Cast<to=1>(m)"),
        (13, 11, "z = Constant<value_int=0>() i = Cast<to=7>(x) m = Clip(i, z) y = Cast<to=1>(m)"),
        (19, 7, floats("s", 1, 1, 2, 3) + 'y = Resize(x, "", s)'),
        (7, 21, "y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)"),
        (10, 13, floats("s", 1, 1, 0.6, 1.7) + "y = Resize(x, s)"),
        (10, 13, floats("s", 1, 1, 0.6, 1.7) + 'y = Resize<mode="linear">(x, s)'),
        (9, 21, "c1 = Clip<min=0.0>(x) p = Pad<pads=[0,0,1,1,0,0,1,1], value=2.0>(c1) y, i = TopK<k=2>(p)"),
        (9, 21, "s = Slice<starts=[1], ends=[3], axes=[2]>(x) y, r = Split<axis=2>(s)"),
        (9, 21, "d, m = Dropout<ratio=0.2>(x) y = ReduceSum<axes=[1]>(d)"),
    ],
)
def test_adapters(place, source, opset, body):
    converted(draft_of(place(body, source), source), opset, x=X)


def test_removed_image_scaler_is_raised():
    converted(draft_of(plain("y = ImageScaler<scale=2.0, bias=[1.0,2.0,3.0]>(x)", 8), 8), 13, x=X)


def test_layer_normalization_survives_a_large_mean():
    draft = draft_of(plain(floats("s", 1, 1, 1, 1, 1) + "y = LayerNormalization(x, s)", 17), 17)
    model = converted(draft, 11, x=X)
    normalized = (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + np.float32(1e-5))
    assert_close(run(model, {"x": X + 1000}), [normalized], atol=5e-3)


def test_uneven_split_of_a_free_size():
    converted(
        draft_of("g (float[n] x) => (float[?] a, float[?] b) { a, b = Split<num_outputs=2>(x) }", 18), 13, x=noise(5)
    )


def test_axes_from_an_outer_initializer_become_an_attribute_and_the_initializer_goes():
    draft = draft_of(in_subgraph("y = ReduceSum(x, axes)", 13), 13, axes=np.array([1]))
    assert [tensor.name for tensor in converted(draft, 11, x=X).graph.initializer] == ["c"]


def test_function_whose_caller_sets_the_axis_is_inlined():
    text = """g (float[2,3,4,5] x) => (float[2,3,4,5] y) { h = local.F<n=1>(x) y = local.F(h) }
        <domain: "local", opset_import: ["": 13]> F <n: int = 2> (a) => (b) { b = Softmax<axis: int = @n>(a) }"""
    assert not converted(draft_of(text, 13, 9), 12, x=X).functions


def test_recursive_function_is_refused():
    with pytest.raises(CorruptModelError, match="F calls itself"):
        convert_opset(draft_of(in_function("y = local.F(x)", 13), 13), 12)


REAL_FEEDS = {
    "kws_int8_qdq.onnx": None,
    "mnist_external/mnist.onnx": [noise(1, 1, 28, 28)],
    "silero_vad.onnx": [noise(1, 576) / 10, noise(2, 1, 128), np.array(16000)],
    "upsample_keras.onnx": [noise(1, 5, 7, 3)],
}


@pytest.mark.parametrize(
    ("name", "opset"), [(name, opset) for name in REAL_FEEDS for opset in (13, 11) if opset == 13 or "kws" not in name]
)
def test_real_models(data, tmp_path, name, opset):
    source = data / "onnx" / name
    draft = read(source)
    inputs = draft.model.graph.input
    kind = inputs[0].type.tensor_type
    values = REAL_FEEDS[name] or [
        (noise(*(dim.dim_value or 1 for dim in kind.shape.dim)) * 30).astype(
            onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        )
    ]
    feeds = {value.name: array for value, array in zip(inputs, values, strict=True)}
    assert f"to {opset}" in fit_versions(draft, CompileConfig(CompileOptions(opset=opset))).detail
    assert any(tensor.external_data for tensor in draft.model.graph.initializer) == ("external" in name)
    draft.write(tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert_close(run(tmp_path / "out.onnx", feeds), run(source, feeds))


def test_per_channel_scales_are_refused_at_11_and_the_draft_is_unchanged(data):
    draft = read(data / "onnx/kws_int8_qdq.onnx")
    before = draft.copy().model
    with pytest.raises(UnsupportedModelError, match=r"DequantizeLinear node '.+' .*per channel.*lowest opset .* 13\."):
        convert_opset(draft, 11)
    assert draft.model == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "g (float[2,3] x, int64[1] a) => (float[?,?] y) { y = ReduceMean(x, a) }",
            r"'a' is known only at run time.* 18\.",
        ),
        (
            "g (float[2,3] x, int64[1] a) => (float[?,?] y) <int64[1] a = {0}> { y = ReduceSum(x, a) }",
            r"'a' is known only at run time.* 13\.",
        ),
        ("g (uint8[2] x) => (uint8[2] y) { y = Add(x, x) }", r"does not take tensor\(uint8\).* 14\."),
        (in_subgraph(ints("p", *[1] * 8) + 'y = Pad<mode="wrap">(x, p)', 19), r"Pad node 'y'.*wrap.* 19\."),
        (in_function('y = Einsum<equation="abcd->abdc">(x)', 19), r"Einsum.* 12\."),
        (plain("y = Nonsense(x)", 19), r"does not define it.* 19\."),
    ],
)
def test_refusal_names_the_node_the_reason_and_the_lowest_opset(text, message):
    with pytest.raises(UnsupportedModelError, match=message):
        convert_opset(draft_of(text, 19), 11)


@pytest.mark.parametrize("opset", [13, 9])
@pytest.mark.parametrize(
    ("given", "sizes"),
    [((2, 6), (3, 2, 2)), ((2, 6), (-1, 4, 1)), ((0, 6), (3, 0, 2)), ((4, 0), (0, 5, 0)), ((0, 6), (2, 3, 0))],
)
def test_reshape_keeps_the_meaning_of_a_zero_that_is_known_only_at_run_time(opset, given, sizes):
    text = "g (float[n, m] x, int64[3] s) => (float[?,?,?] y) { y = Reshape<allowzero=1>(x, s) }"
    converted(draft_of(text, 18), opset, x=noise(*given), s=np.array(sizes))


def test_reshape_to_a_constant_zero():
    text = "g (float[n, m] x) => (float[?,?] y) { y = Reshape<allowzero=1>(x, s) }"
    converted(draft_of(text, 18, s=np.array([3, 0])), 13, x=noise(0, 6))


def test_reshape_that_cannot_meet_a_zero_stays_one_node():
    text = "g (float[n, 6] x) => (float[?,?] y) { y = Reshape<allowzero=1>(x, s) }"
    assert len(converted(draft_of(text, 18, s=np.array([-1, 3])), 13, x=noise(2, 6)).graph.node) == 1


def test_convert_takes_the_reshapes_that_torch_dynamo_exports(save, tmp_path):
    text = """g (float[B, S, 32] x) => (float[B, S, 4, 8] y, float[?, 32] rows) <int64[2] tail = {4, 8}> {
        b = Shape<start = 0, end = 1>(x)  s = Shape<start = 1, end = 2>(x)  width = Shape<start = 2>(x)
        heads = Concat<axis = 0>(b, s, tail)  y = Reshape<allowzero = 1>(x, heads)
        count = Mul(b, s)  flat = Concat<axis = 0>(count, width)  rows = Reshape<allowzero = 1>(y, flat)
    }"""
    report = edgehaul.convert(save(text, opsets='"": 18'), tmp_path / "out.onnx", 13)
    assert (report.opset_after, [each.passed for each in report.comparison]) == (13, [True, True])


def test_branches_of_different_shapes_stop_at_11():
    text = in_subgraph("y = Neg(x)", 13).replace("Neg", "Transpose", 1)
    with pytest.raises(UnsupportedModelError, match=r"If node 'out'.*one shape.* 11\."):
        convert_opset(draft_of(text, 13), 10)


def test_opsets_that_onnx_does_not_know_are_refused():
    with pytest.raises(UsageError, match="opset 999"):
        convert_opset(draft_of(plain("y = Relu(x)", 13), 13), 999)
    with pytest.raises(UnsupportedModelError, match="opset 999"):
        convert_opset(draft_of(plain("y = Relu(x)", 999), 999), 13)


def test_external_weights_are_not_read():
    draft = draft_of("g (float[1,40000] x) => (float[1,40000] y) { m = MatMul(x, w) y = Gelu(m) }", 20, 9)
    weight = draft.model.graph.initializer.add(name="w", dims=[40000, 40000], data_type=1, data_location=1)
    weight.external_data.add(key="location", value="absent.data")
    before = weight.SerializeToString()
    assert convert_opset(draft, 11).detail == "opset 20 to 11; rewrote 1 Gelu"
    infer_shapes(draft)
    assert [tensor.SerializeToString() for tensor in draft.model.graph.initializer] == [before]
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in draft.model.graph.value_info
    }
    assert shapes["m"] == [1, 40000]


def test_result_is_repeatable_and_keeps_names():
    first, second = (draft_of(plain("[act] h = Gelu(x) [soft] y = Softmax<axis=1>(h)", 20), 20, 9) for _ in range(2))
    assert convert_opset(first, 11) == convert_opset(second, 11)
    assert first.model == second.model
    assert {name.split("/")[0] for node in all_nodes(first.model) for name in node.output} == {"h", "y"}
    assert not convert_opset(first, 11).modified


def test_raising_keeps_the_weights_of_an_old_model_constant():
    draft = draft_of("g (float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }", 8, 3, w=noise(4))
    model = converted(draft, 21, x=noise(4))
    assert (model.ir_version, [value.name for value in model.graph.input]) == (10, ["x"])


def test_an_opset_above_the_targets_is_refused():
    goal = CompileConfig(CompileOptions(opset=18), Target(max_opsets={"ai.onnx": 17}))
    with pytest.raises(UnsupportedModelError, match="accepts up to 17"):
        fit_versions(draft_of(plain("y = Relu(x)", 13), 13), goal)


def test_functions_are_inlined_for_an_ir_version_without_them():
    draft = draft_of(in_function("y = Relu(x)", 13), 13)
    assert (
        fit_versions(draft, CompileConfig(target=Target(max_ir_version=7))).detail
        == "inlined the local functions; IR version 8 to 7"
    )
    assert_close(run(draft.model, {"x": X}), [np.maximum(X, 0)])


def test_element_type_that_the_ir_version_lacks_is_named():
    draft = draft_of("g (float[4] x) => (float[4] y) { q = Cast<to=22>(x) y = Cast<to=1>(q) }", 21, 10)
    with pytest.raises(UnsupportedModelError, match="int4 in 'q', which needs IR version 10"):
        fit_versions(draft, CompileConfig(target=Target(max_ir_version=9)))


def test_ml_domain_is_lowered_only_where_no_used_operator_changed():
    def fit(node):
        model = models.parse(f"g (float[4] x) => (float[4] y) {{ {node} }}", 8, '"ai.onnx.ml": 4')
        return fit_versions(
            OnnxModel(model, {}), CompileConfig(target=Target(max_opsets={"ai.onnx": 17, "ai.onnx.ml": 3}))
        )

    assert fit("y = ai.onnx.ml.Binarizer(x)").detail == "ai.onnx.ml opset 4 to 3"
    with pytest.raises(UnsupportedModelError, match=r"LabelEncoder.* is 4\."):
        fit("y = ai.onnx.ml.LabelEncoder<keys_floats=[1.0], values_floats=[2.0]>(x)")
