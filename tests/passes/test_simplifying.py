import numpy as np
import pytest

from support.models import parse
from support.passes import apply, build, remaining, untouched

X = "float[n, 3, 4] x"
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "first": [0],
    "second": [1],
    "rest": [-1],
    "flat": [-1, 12],
    "same": [0, 3, 4],
    "yes": True,
    "f0": np.float32(0),
    "f1": np.float32(1),
    "f6": np.float32(6),
}
SWAP = "Transpose<perm = [0, 2, 1]>"
TARGET = "s = Shape(x) g = Gather(s, zero) u = Unsqueeze(g, first)"


@pytest.mark.parametrize(
    ("name", "body", "left"),
    [
        ("remove-identities", "a = Identity(x) b = Identity(a) y = Add(a, b)", "Add"),
        ("remove-identities", "a = Neg(x) b = Identity(a) y = Identity(b)", "Neg"),
        ("remove-identities", "a, mask = Dropout(x) b = Reshape(a, same) c = Concat<axis = 0>(b) y = Neg(c)", "Neg"),
        ("remove-identities", "a = Transpose<perm = [0, 1, 2]>(x) y = Neg(a)", "Neg"),
        ("remove-casts", "a = Cast<to = 1>(x) y = Neg(a)", "Neg"),
        ("remove-casts", "a = Neg(x) b = Cast<to = 11>(a) y = Cast<to = 1>(b)", "Neg"),
        ("merge-transposes", f"a = {SWAP}(x) b = {SWAP}(a) y = Neg(b)", "Neg"),
        ("merge-transposes", f"a = {SWAP}(x) y = Transpose<perm = [1, 0, 2]>(a)", "Transpose"),
        ("merge-reshapes", "a = Unsqueeze(x, second) y = Flatten(a)", "Reshape"),
        ("fold-shapes", f"{TARGET} t = Concat<axis = 0>(u, rest) y = Reshape(x, t)", "Reshape"),
        ("fold-shapes", "s = Shape(x) g = Gather(s, one) y = Cast<to = 1>(g)", "Cast"),
        ("clip-to-relu", "y = Clip(x, f0)", "Relu"),
        ("clip-to-relu", "y = Max(x, f0)", "Relu"),
        ("clip-to-relu", "a = Max(x, f0) y = Min(a, f6)", "Clip"),
    ],
)
def test_a_pass_fires(name, body, left, nested):
    assert remaining(name, build(X, body, nested=nested, **CONSTANTS)) == left


@pytest.mark.parametrize(
    ("name", "body", "outputs"),
    [
        ("remove-identities", "y = Identity(x)", "y"),
        ("remove-identities", "a = Neg(x) y = Identity(a)", "y a"),
        ("remove-identities", "a = Dropout(x, f0, yes) y = Neg(a)", "y"),
        ("remove-identities", "a, mask = Dropout(x) y = Where(mask, a, x)", "y"),
        ("remove-identities", "a = Reshape(x, flat) y = Neg(a)", "y"),
        ("remove-casts", "a = Cast<to = 10>(x) b = Cast<to = 1>(a) y = Neg(b)", "y"),
        ("remove-casts", "a = Cast<to = 7>(x) b = Cast<to = 1>(a) y = Neg(b)", "y"),
        ("merge-transposes", f"a = {SWAP}(x) y = Transpose<perm = [1, 0, 2]>(a)", "y a"),
        ("merge-reshapes", "a = Unsqueeze(x, second) y = Flatten(a)", "y a"),
        ("merge-reshapes", "a = Unsqueeze(x, second) y = Flatten(a) z = Neg(a)", "y z"),
        ("fold-shapes", f"{TARGET} t = Concat<axis = 0>(rest, u) y = Reshape(x, t)", "y"),
        ("clip-to-relu", "y = Clip(x, f1)", "y"),
        ("clip-to-relu", "y = Clip(x, f0, f6)", "y"),
        ("clip-to-relu", "m = ReduceMax<keepdims = 0>(x) y = Clip(x, f0, m)", "y"),
        ("clip-to-relu", "a = Relu(x) y = Min(a, f6)", "y a"),
    ],
)
def test_a_near_miss_stays(name, body, outputs, nested):
    assert untouched(name, build(X, body, outputs, nested=nested, **CONSTANTS))


@pytest.mark.parametrize(("body", "left"), [("y = Clip<min = 0.0>(x)", "Relu"), ("a = Relu(x) y = Min(a, f6)", "Clip")])
def test_old_opsets_keep_bounds_in_attributes(body, left):
    assert remaining("clip-to-relu", build(X, body, opset=9, f6=np.float32(6))) == left


def test_training_keeps_dropout():
    assert untouched("remove-identities", build(X, "a = Dropout(x) y = Neg(a)"), train_model=True)


def test_a_branch_follows_a_removed_identity():
    body = """a = Neg(x) y = Identity(a) b = Identity(x) z = If(yes) <
        then_branch = t () => (float[] p) { p = Add(a, b) }, else_branch = e () => (float[] q) { q = Abs(b) }>"""
    assert remaining("remove-identities", build(X, body, "y z", yes=True)) == "Neg Add Abs"


def test_stale_shapes_and_shared_size_names_are_not_trusted():
    model = parse("""g (float[n, 4] x, float[n, 4] other) => (float[?, 4] y) <float[1, 4] a> {
        a = Neg(other)  s = Shape(a)  y = Reshape(x, s)
    }""")
    assert apply("fold-shapes", model) == ["Neg", "Shape", "Reshape"]


def shuffle(extra="", outputs="y z", rows=(6, 2, 4), nested=False):
    body = f"""a = Reshape(x, rows) b = Transpose<perm = [1, 0, 2]>(a) c = Reshape(b, halves)
        y = Gather(c, zero) z = Gather(c, one) {extra}"""
    sizes = {"rows": list(rows), "halves": [2, -1, 3, 2, 2], "zero": 0, "one": -1}
    return build("float[2, 6, 2, 2] x", body, outputs, nested=nested, **sizes)


def test_a_channel_shuffle_becomes_gathers(nested):
    assert remaining("merge-shuffles", shuffle(nested=nested)) == "Gather Gather"


@pytest.mark.parametrize(
    "change", [{"outputs": "y z b"}, {"outputs": "y z c"}, {"extra": "w = Neg(c)"}, {"rows": (3, 2, 8)}]
)
def test_another_shuffle_stays(change):
    assert untouched("merge-shuffles", shuffle(**change))
