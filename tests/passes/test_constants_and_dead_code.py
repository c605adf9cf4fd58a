import numpy as np
import pytest

from support.models import parse
from support.passes import apply


def names(items):
    return [item.name for item in items]


def test_weights_leave_the_inputs_and_the_ir_version_allows_it():
    model = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", 3, '"": 8', w=np.ones(2, "f"))
    apply("remove-weight-inputs", model)
    assert (names(model.graph.input), model.ir_version) == (["x"], 4)


def test_a_chain_of_constants_folds_to_one_weight():
    model = parse("""g (float[2] x) => (float[2] y) {
        a = Constant<value_floats = [1.0, 2.0]>()
        b = Constant<value = float {3.0}>()
        c = Mul(a, b)
        d = Add(c, c)
        y = Sub(x, d)
    }""")
    assert apply("fold-constants", model) == ["Sub"]
    assert names(model.graph.initializer) == ["d"]


def test_a_large_weight_folds_when_the_result_takes_its_place():
    graph = "g (float[1, 64] x) => (float[1, 64] y) { t = Transpose(w) y = MatMul(x, t) }"
    model = parse(graph, w=np.arange(4096, dtype="f").reshape(64, 64))
    assert apply("fold-constants", model) == ["MatMul"]
    assert names(model.graph.initializer) == ["t"]


@pytest.mark.parametrize(
    ("extra_input", "body"),
    [
        ("", "{ t = Transpose(w) u = Add(x, w) y = Add(t, u) }"),
        ("", "{ t = Cast<to = 11>(w) u = Cast<to = 1>(t) y = Add(x, u) }"),
        (", float[64, 64] w", "{ t = Neg(w) y = Add(x, t) }"),
        ("", "{ y = Neg(w) }"),
        ("", "{ t = RandomNormalLike(w) y = Add(x, t) }"),
        ("", "<int8[1] q = {3}, float s = {0.5}> { t = DequantizeLinear(q, s) y = Add(x, t) }"),
        ("", "<int64[2] s = {1000000, 1000000}> { t = ConstantOfShape(s) y = Add(x, t) }"),
        ("", "<int64 i = {0}> { s = SequenceConstruct(w) t = SequenceAt(s, i) y = Add(x, t) }"),
        ("", "<int64[1] i = {99}> { t = Gather(w, i) y = Add(x, t) }"),
        ("", "{ t = NonZero(w) u = Cast<to = 1>(t) y = Add(x, u) }"),
    ],
    ids=[
        "shared",
        "widened",
        "replaceable",
        "output",
        "random",
        "quantized",
        "huge",
        "sequence",
        "failing",
        "unsized",
    ],
)
def test_near_misses_stay_unfolded(extra_input, body):
    model = parse(f"g (float[64, 64] x{extra_input}) => (float[64, 64] y) {body}", w=np.ones((64, 64), "f"))
    operators = [node.op_type for node in model.graph.node]
    assert apply("fold-constants", model) == operators


BRANCHES = """g (bool c, float[2] x) => (float[2] y) <float[2] w = {1, 2}, float[2] v = {3, 4}> {
    n = Neg(w)
    live = Add(x, n)
    dead = Add(x, v)
    y = If(c) <
        then_branch = a () => (float[2] p) { t = Exp(w) p = Add(live, t) },
        else_branch = b () => (float[2] q) { unused = Abs(dead) q = Neg(x) }
    >
}"""


def test_a_branch_folds_with_outer_constants():
    assert apply("fold-constants", parse(BRANCHES)) == ["Add", "Add", "If", "Add", "Abs", "Neg"]


def test_a_loop_variable_hides_an_outer_constant_of_its_name():
    model = parse("""g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, int64 n = {3}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[2] w) => (bool d, float[2] u) {
            d = Identity(c)
            t = Neg(w)
            u = Add(t, t)
        }>
    }""")
    assert apply("fold-constants", model) == ["Loop", "Identity", "Neg", "Add"]


def test_dead_code_goes_but_what_a_branch_reads_stays():
    model = parse(BRANCHES)
    assert apply("remove-dead-code", model) == ["Neg", "Add", "If", "Exp", "Add", "Neg"]
    assert names(model.graph.initializer) == ["w"]


def test_unsorted_nodes_and_unused_inputs_are_not_dead():
    model = parse("g (float[2] x, float[2] spare) => (float[2] y) { y = Abs(t) t = Neg(x) }")
    assert apply("remove-dead-code", model) == ["Abs", "Neg"]


FUNCTIONS = """g (float[2] x) => (float[2] y) { y = outer.F(x) }
    <domain: "outer", opset_import: ["inner": 1]> F (a) => (b) { b = inner.G(a) }
    <domain: "inner", opset_import: ["": 17]> G (a) => (b) { b = Neg(a) }
    <domain: "inner", opset_import: ["": 17]> Spare (a) => (b) { b = Abs(a) }"""
IMPORTS = '"": 17, "outer": 1, "inner": 1, "ai.onnx.ml": 3'


def test_only_uncalled_functions_go():
    assert apply("remove-dead-code", parse(FUNCTIONS, opsets=IMPORTS)) == ["F", "G", "Neg"]


def test_only_unused_opsets_go():
    model = parse(FUNCTIONS, opsets=IMPORTS)
    apply("remove-unused-opsets", model)
    assert [opset.domain for opset in model.opset_import] == ["", "outer", "inner"]


def test_training_folds_sizes_but_no_weights():
    model = parse("""g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, int64[1] n = {-2}> {
        t = Neg(w)  s = Neg(n)  r = Reshape(t, s)  y = Add(x, r)
    }""")
    assert apply("fold-constants", model, train_model=True) == ["Neg", "Reshape", "Add"]


def test_nodes_are_sorted_once():
    model = parse("g (float[2] x) => (float[2] y) { y = Add(t, u) t = Neg(u) u = Abs(x) }")
    assert apply("sort-nodes", model) == apply("sort-nodes", model) == ["Abs", "Neg", "Add"]
