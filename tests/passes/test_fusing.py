import numpy as np
import onnx
import pytest

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.passes import REPEATED
from edgehaul.compiler.targets import TARGETS, Target
from support.passes import build, remaining, session, untouched

CPU = TARGETS["cpu"]
IMAGE = "float[n, 4, 4, 4] x"
WEIGHTS = {
    "w": (4, 2, 1, 1),
    "b": (4,),
    "channel": (4, 1, 1),
    "column": (4,),
    **dict.fromkeys(("gain", "shift", "mean", "variance"), (4,)),
    "f0": np.float32(0),
    "f1": np.float32(1),
    "f6": np.float32(6),
    "around": [0, 0, 1, 0, 0, 0, 2, 1],
    "batches": [1, 0, 0, 0, 0, 0, 0, 0],
}
CONV = "c = Conv<group = 2>(x, w, b)"
NORM = "y = BatchNormalization(c, gain, shift, mean, variance)"
FOLDS = {
    "fold-conv-bias": "y = Add(channel, c)",
    "fold-conv-scale": "y = Mul(c, channel)",
    "fold-conv-batch-norm": NORM,
}
JOINS = {**FOLDS, "fuse-conv-activation": "y = Relu(c)"}


def image_model(body, outputs="y", nested=False, **weights):
    return build(IMAGE, body, outputs, nested=nested, **{**WEIGHTS, **weights})


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("bias", ["", ", b"])
@pytest.mark.parametrize(
    ("name", "tail"), [*FOLDS.items(), ("fold-conv-bias", "y = Sub(c, f1)"), ("fold-conv-scale", "y = Div(c, channel)")]
)
def test_a_convolution_absorbs_what_follows(name, tail, op_type, bias, nested):
    assert remaining(name, image_model(f"c = {op_type}<group = 2>(x, w{bias}) {tail}", nested=nested)) == op_type


@pytest.mark.parametrize("name", JOINS)
@pytest.mark.parametrize(("extra", "outputs"), [("z = Neg(c)", "y z"), ("", "y c")], ids=["read twice", "output"])
def test_a_convolution_that_others_read_stays(name, extra, outputs, nested):
    assert untouched(name, image_model(f"{CONV} {JOINS[name]} {extra}", outputs, nested), target=CPU)


@pytest.mark.parametrize("name", ["fold-conv-scale", "fold-conv-batch-norm"])
def test_a_shared_weight_is_not_scaled(name, nested):
    assert untouched(name, image_model(f"{CONV} {FOLDS[name]} z = Conv<group = 2>(x, w)", "y z", nested))


def test_a_shared_bias_keeps_its_values_for_the_other_reader(nested):
    model = image_model(f"{CONV} y = Add(c, channel) z = Conv<group = 2>(x, w, b)", "y z", nested)
    assert remaining("fold-conv-bias", model) == "Conv Conv"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("fold-conv-bias", f"{CONV} y = Add(c, column)"),
        ("fold-conv-bias", f"{CONV} y = Sub(channel, c)"),
        ("fold-conv-scale", f"{CONV} y = Div(c, f0)"),
        ("fold-conv-scale", f"{CONV} y = Mul(c, huge)"),
        ("fold-conv-scale", "v = Neg(w) c = Conv<group = 2>(x, v) y = Mul(c, channel)"),
        ("fold-conv-pad", "p = Pad(x, around, f1) y = Conv<group = 2>(p, w)"),
        ("fold-conv-pad", 'p = Pad<mode = "edge">(x, around) y = Conv<group = 2>(p, w)'),
        ("fold-conv-pad", "p = Pad(x, batches) y = Conv<group = 2>(p, w)"),
        ("fold-conv-pad", "p = Pad(x, around) c = Conv<group = 2>(p, w) y = Add(c, p)"),
        ("fuse-conv-activation", f"{CONV} y = Clip(c, f1, f6)"),
        ("fuse-conv-activation", "v = Neg(w) c = Conv<group = 2>(x, v) y = Relu(c)"),
    ],
)
def test_other_neighbours_of_a_convolution_stay(name, body):
    assert untouched(name, image_model(body, huge=np.finfo("f").max), target=CPU)


def test_zero_padding_joins_the_convolution(nested):
    model = image_model("p = Pad(x, around) y = Conv<group = 2, pads = [0, 1, 0, 1]>(p, w)", nested=nested)
    assert remaining("fold-conv-pad", model) == "Conv"


@pytest.mark.parametrize("tail", ["y = Relu(c)", "y = Clip(c, f0, f6)"])
def test_an_activation_fuses_for_a_runtime_that_has_the_operator(tail, nested):
    model = image_model(f"{CONV} {tail}", nested=nested, b=np.float32([-1, 0, 5, 9]))
    assert remaining("fuse-conv-activation", model, target=CPU) == "FusedConv"


@pytest.mark.parametrize("goal", [{}, {"target": TARGETS["opencl"]}, {"target": CPU, "quantize": "dynamic"}])
def test_an_activation_stays_for_other_goals(goal):
    assert untouched("fuse-conv-activation", image_model(f"{CONV} y = Relu(c)"), **goal)


@pytest.mark.parametrize("name", JOINS)
def test_training_keeps_the_graph_unfused(name):
    assert untouched(name, image_model(f"{CONV} {JOINS[name]}"), target=CPU, train_model=True)


def test_external_weights_fold_and_the_convolution_keeps_its_name(tmp_path):
    model = image_model(f"[layer] {CONV} {NORM}")
    sample = {"x": np.ones((1, 4, 4, 4), "f")}
    expected = session(model).run(sample)["y"]
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    draft = OnnxModel.read(tmp_path / "m.onnx", {"m.data": tmp_path / "m.data"})
    for step in REPEATED:
        step.run(draft, CompileConfig())
    assert [(node.name, node.op_type) for node in draft.model.graph.node] == [("layer", "Conv")]
    np.testing.assert_allclose(session(draft.model).run(sample)["y"], expected, rtol=1e-5)


def layer_norm(tail="s = Mul(n, gain) y = Add(s, shift)", axes="[-1]", square="Pow(d, two)", **options):
    body = f"""m = ReduceMean<axes = {axes}>(x) d = Sub(x, m) p = {square} v = ReduceMean<axes = {axes}>(p)
        e = Add(v, small) r = Sqrt(e) n = Div(d, r) {tail}"""
    weights = {"two": np.float32(2), "small": np.float32(0.01), "gain": (4,), "shift": (4,), "plane": (4, 4)}
    return build("float[b, 4, 4] x", body, **weights, **options)


@pytest.mark.parametrize(
    ("form", "left"),
    [
        ({}, ""),
        ({"square": "Mul(d, d)", "axes": "[2]"}, ""),
        ({"axes": "[1, 2]", "tail": "y = Mul(plane, n)"}, ""),
        ({"tail": "y = Mul(n, plane)"}, " Mul"),
        ({"outputs": "y s"}, " Add"),
    ],
)
def test_layer_norm_fuses(form, left, nested):
    assert remaining("fuse-layer-norm", layer_norm(**form, nested=nested)) == f"LayerNormalization{left}"


@pytest.mark.parametrize(
    "form",
    [{"axes": "[1]"}, {"square": "Mul(d, two)"}, {"outputs": "y m"}, {"tail": "y = Add(n, d)"}, {"opset": 16}],
)
def test_what_resembles_layer_norm_stays(form, nested):
    assert untouched("fuse-layer-norm", layer_norm(**form, nested=nested))


@pytest.mark.parametrize("goal", [{"opset": 13}, {"target": Target(max_opsets={"ai.onnx": 16})}])
def test_layer_norm_stays_where_the_opset_will_be_lowered(goal):
    assert untouched("fuse-layer-norm", layer_norm(), **goal)


def products(shape="2, 3, 4", axis=0, joined=None, factors="u v", order="p, q", extra="", **options):
    u, v = factors.split()
    body = f"""a, b = Split<axis = {axis}>(x) {extra} p = MatMul(a, {u}) q = MatMul(b, {v})
        y = Concat<axis = {axis if joined is None else joined}>({order})"""
    return build(f"float[{shape}] x", body, u=(4, 5), v=(4, 5), both=(2, 4, 5), **options)


@pytest.mark.parametrize(
    ("form", "left"),
    [
        ({}, "MatMul"),
        ({"shape": "2, n, 3, 4"}, "MatMul"),
        ({"shape": "n, 2, 3, 4", "axis": 1, "joined": -3}, "MatMul"),
        ({"extra": "c, d = Split(both)", "factors": "c d"}, "MatMul"),
        ({"shape": "6, 4"}, "Reshape MatMul Reshape"),
        ({"shape": "4, n, 4"}, "Reshape MatMul Reshape"),
    ],
)
def test_split_products_become_one(form, left, nested):
    assert remaining("batch-matmuls", products(**form, nested=nested)) == left


@pytest.mark.parametrize(
    "form",
    [
        {"factors": "u u"},
        {"order": "q, p"},
        {"joined": 1},
        {"shape": "3, 8", "axis": 1},
        {"outputs": "y p"},
        {"extra": "z = Neg(a)", "outputs": "y z"},
    ],
)
def test_other_products_stay(form, nested):
    assert untouched("batch-matmuls", products(**form, nested=nested))


def dense(shape="n, 4", bias=(3,), **options):
    return build(f"float[{shape}] x", "p = MatMul(x, w) y = Add(b, p)", w=(4, 3), b=bias, **options)


@pytest.mark.parametrize("bias", [(3,), (1, 3)])
def test_a_product_and_its_bias_become_gemm(bias, nested):
    assert remaining("fuse-gemm", dense(bias=bias, nested=nested)) == "Gemm"


@pytest.mark.parametrize("form", [{"shape": "2, 2, 4"}, {"shape": "1, 4", "bias": (2, 3)}, {"outputs": "y p"}])
def test_other_sums_stay(form, nested):
    assert untouched("fuse-gemm", dense(**form, nested=nested))
