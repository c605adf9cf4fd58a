"""Small ONNX models."""

import numpy as np
import onnx
import onnx.parser
import pytest

X = np.array([[1, 2, 3, 4]], np.float32)
knows_opset_29 = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx is older than the model")


def assert_close(actual, expected, **tolerance):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, **tolerance)


def parse(graph, ir_version=8, opsets='"": 17', **weights):
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]> {graph}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def save(path, graph, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(graph, **options), path)
    return path


def scaling(path, factor, **options):
    return save(path, "g (float[n, 4] x) => (float[n, 4] y) { y = Mul(x, k) }", k=np.float32(factor), **options)


def heavy(path, size_bytes, seed=0):
    """Like `scaling`, with weights of about that size."""
    weights = np.random.default_rng(seed).random((4, size_bytes // 16), np.float32)
    graph = "g (float[1, 4] x) => (float[1, 1] y) { h = MatMul(x, w)  y = ReduceMax<axes = [1]>(h) }"
    return save(path, graph, w=weights)


def layered(path, nudge=0.0, retrained=None):
    """Eight layers of 262 kB. `nudge` moves every weight a little, as fine-tuning does; one may be `retrained`."""
    rng, noise = np.random.default_rng(0), np.random.default_rng(1)
    weights = [rng.normal(0, 0.06, (256, 256)) + noise.normal(0, nudge, (256, 256)) for _ in range(8)]
    if retrained is not None:
        weights[retrained] = noise.normal(0, 0.06, (256, 256))
    nodes = " ".join(f"h{n + 1} = MatMul(h{n}, w{n})" for n in range(8))
    named = {f"w{n}": weight.astype(np.float32) for n, weight in enumerate(weights)}
    return save(path, f"g (float[1, 256] h0) => (float[1, 256] h8) {{ {nodes} }}", **named)


def counting(path):
    """Loops `n` times, so a large `n` hangs it."""
    graph = """g (int64 n) => (float y) {
        go = Constant<value = bool {1}>()
        zero = Constant<value = float {0}>()
        y = Loop(n, go, zero) <body = body (int64 i, bool c, float total) => (bool again, float more) {
            one = Constant<value = float {1}>()
            again = Identity(c)
            more = Add(total, one)
        }>
    }"""
    return save(path, graph)


def convolutional(path):
    rng = np.random.default_rng(0)
    graph = """g (float[1, 3, 16, 16] x) => (float[1, 16, 1, 1] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)  b = Relu(a)  c = Conv(b, second)  y = GlobalAveragePool(c)
    }"""
    shapes = {"first": (16, 3, 3, 3), "bias": (16,), "second": (16, 16, 3, 3)}
    return save(path, graph, **{name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()})
