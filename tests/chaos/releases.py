"""The models that the harness pushes. An answer tells which of them gave it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from chaos.callers import PATHS
from support import models

WIDTH = 512
INPUTS = np.random.default_rng(0).standard_normal((len(PATHS) + 1, 1, WIDTH), np.float32)
"""One for each caller, and last the harness's own."""
X = INPUTS[-1]
RARE = np.full((1, WIDTH), 12345, np.float32)
"""A request that no check or caller sends, and that only the fragile model fails."""
_GRAPH = f"""g (float[1, {WIDTH}] x) => (float[1, {WIDTH}] y) {{
    a = MatMul(x, first)  b = Tanh(a)  c = MatMul(b, second)  d = Tanh(c)  y = MatMul(d, third)
}}"""
_FRAGILE_GRAPH = _GRAPH.replace(
    "y = MatMul(d, third)",
    """e = MatMul(d, third)  top = ReduceMax<keepdims = 0>(x)  is_rare = Equal(top, rare)
    index = Cast<to = 7>(is_rare)  k = Gather(one, index)  y = Mul(e, k)""",
)


@dataclass(frozen=True, eq=False)
class Model:
    """One that is not `good` comes with outputs that it does not give, so it must never serve."""

    path: Path
    digest: str
    y: np.ndarray
    good: bool

    @property
    def options(self):
        """The compiler would find the mistake on the host, so it is left out."""
        samples = {"inputs": self.path.with_name("x.npy"), "expected": self.path.with_name("y.npy")}
        return {} if self.good else {**samples, "compile": False}

    @property
    def flags(self):
        return (
            [] if self.good else [*(f"--{key}={self.options[key]}" for key in ("inputs", "expected")), "--no-compile"]
        )

    @property
    def mate(self):
        """The same file under a second name, for a switch of two models."""
        return self.path.with_name("mate.onnx")

    def gave(self, y, caller=-1):
        return np.allclose(y, self.y[caller], atol=1e-3)


def make(folder, number, good=True, fragile=False):
    """3 MB of weights: a third is common to all, a third is a fine-tune of a common layer, and a third is new."""

    def layer(seed):
        return np.random.default_rng(seed).standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)

    first, second, third = layer(1), layer(2) + layer([2, number]) / 100, layer([3, number])
    graph, more = (_FRAGILE_GRAPH, {"rare": RARE[0, 0], "one": np.ones(1, np.float32)}) if fragile else (_GRAPH, {})
    path = models.save(folder / str(number) / "net.onnx", graph, first=first, second=second, third=third, **more)
    path.with_name("mate.onnx").hardlink_to(path)
    y = np.tanh(np.tanh(INPUTS @ first) @ second) @ third
    if not good:
        np.save(path.with_name("x.npy"), X)
        np.save(path.with_name("y.npy"), -y[-1])
    return Model(path, hashlib.sha256(path.read_bytes()).hexdigest(), y, good)
