import numpy as np
import pytest

from edgehaul.samples import generated_samples
from edgehaul_core.formats import read_header

X = [{"x": np.float32([-1.5, 0.25, 1, 2])}]


def test_a_cast_to_float_survives(quantized, case):
    assert quantized(*case("fp16_cast"), "fp16").report.quantized_nodes == 1


def test_constants_that_overflow_keep_their_nodes_in_float(quantized, case):
    report = quantized(*case("fp16_overflow"), "fp16").report
    assert (report.quantized_nodes, report.kept_in_float) == (0, ("n0", "n1"))
    assert "no node could be converted" in report.warnings[-1]


@pytest.mark.parametrize("factor", [300, 1e-4])
@pytest.mark.parametrize("branch", [False, True])
def test_values_that_float16_cannot_hold_keep_their_nodes_in_float(quantized, save, factor, branch):
    body = "a = Mul(x, k)  b = Mul(a, k)  c = Div(b, k)  out = Div(c, k)"
    if branch:
        branches = (
            f"then_branch = t () => (float[4] out) {{ {body} }}, else_branch = e () => (float[4] o) {{ o = Neg(x) }}"
        )
        body = f"top = ReduceMax<keepdims = 0>(x)  flag = Cast<to = 9>(top)  y = If(flag) <{branches}>"
    else:
        body += " y = Identity(out)"
    result = quantized(save(f"g (float[4] x) => (float[4] y) {{ {body} }}", k=np.float32(factor)), X, "fp16")
    assert result.report.kept_in_float == ("b", "c")
    assert result.report.quantized_nodes >= 2


def test_sizes_computed_in_floats_stay_exact(quantized, save):
    graph = """g (float[n] x) => (float[n] y) {
        size = Shape(x)  real = Cast<to = 1>(size)  same = Abs(real)  count = Cast<to = 7>(same)
        h = Relu(x)  y = Reshape(h, count)
    }"""
    report = quantized(save(graph), X, "fp16").report
    assert (report.quantized_nodes, report.kept_in_float) == (2, ())


def test_a_node_that_loses_too_much_stays_in_float(quantized, save):
    graph = "g (float[4] x) => (float[4] y) { a = Tanh(x)  b = Add(a, k)  c = Sub(b, k)  y = Abs(c) }"
    report = quantized(save(graph, k=np.float32(2000)), X, "fp16").report
    assert report.quantized_nodes >= 2
    assert set(report.kept_in_float) <= {"b", "c"}


@pytest.mark.parametrize("name", ["mnist_cntk", "upsample_keras", "dtln_1"])
def test_real_models_are_converted(quantized, data, name):
    source = data / "onnx" / f"{name}.onnx"
    result = quantized(source, [next(generated_samples(read_header(source).inputs))], "fp16")
    assert result.report.quantized_nodes > 0
    assert name == "upsample_keras" or result.path.stat().st_size < 0.6 * source.stat().st_size
