import numpy as np
import pytest

from support import models

CHAIN = """g (float[1, 32] x) => (float[1, 32] y) {
    a = MatMul(x, w0)  b = MatMul(a, w1)  c = MatMul(b, w2)  d = MatMul(c, w3)  y = MatMul(d, w4)
}"""


@pytest.fixture
def chain(tmp_path):
    """Five rotations, in the model `net`. A huge channel enters `c` and counts for nothing there, so int8 ruins it."""
    random = np.random.default_rng(0)
    weights = {f"w{n}": np.linalg.qr(random.normal(size=(32, 32)))[0].astype(np.float32) for n in range(5)}
    weights["w1"][:, 0] *= 300
    weights["w2"][0] = 0
    return models.save(tmp_path / "net.onnx", CHAIN, **weights)


@pytest.fixture
def samples():
    return [{"x": row[None]} for row in np.random.default_rng(1).normal(size=(6, 32)).astype(np.float32)]
