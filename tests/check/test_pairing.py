import numpy as np
import pytest

from edgehaul_core.ascend.pairing import pair_signatures
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.tensors import TensorSpec


def spec(name, shape=(1, 3), dtype="float32", **more):
    return TensorSpec(name, dtype, shape, **more)


def test_decorated_outputs_pair_by_name_whatever_their_order():
    pairing = pair_signatures([], [spec("Exp:0:b"), spec("Conv:0:a")], [], [spec("a"), spec("b")])
    outputs = pairing.from_source({"a": np.zeros((1, 3), np.float32), "b": np.ones((1, 3), np.float32)})
    assert {name: array[0, 0] for name, array in outputs.items()} == {"Exp:0:b": 1, "Conv:0:a": 0}


@pytest.mark.parametrize(
    ("own", "source", "array"),
    [
        ((1, 3, 1, 1), (1, 3), (1, 3)),
        ((1, 3, 1, 1), ("batch", 3), (1, 3)),
        ((3,), (1, 1, 3), (1, 1, 3)),
        ((1,), (), ()),
        ((4, 3), None, (4, 3)),
        ((1, 0, 4), ("n", 4), (0, 4)),
    ],
)
def test_float_widths_and_axes_of_one_are_converted_both_ways(own, source, array):
    ours, theirs = [spec("x", own, "float16")], [spec("x:0", source)]
    pairing = pair_signatures(ours, ours, theirs, theirs)
    given = pairing.from_source({"x:0": np.zeros(array, np.float32)})
    assert (given["x"].dtype, given["x"].shape) == (np.float16, own)
    back = pairing.to_source(given)["x:0"]
    assert (back.dtype, back.shape) == (np.float32, array)


@pytest.mark.parametrize(
    "source",
    [
        [spec("x", (1, 3, 2))],
        [spec("x", ("n", 2, 4))],
        [spec("x", (1, 2, 3), "int64")],
        [],
        [spec("x"), spec("y")],
    ],
)
def test_a_mismatch_names_both_sides(source):
    model = [spec("x", (1, 2, 3))]
    with pytest.raises(UnsupportedModelError, match=r"source's inputs \(.+\) .*\(x: float32 \[1, 2, 3\]\)"):
        pair_signatures(model, [], source, [])
    with pytest.raises(UnsupportedModelError, match="source's outputs"):
        pair_signatures([], model, [], source)


def test_a_preprocessed_input_has_no_source():
    with pytest.raises(UnsupportedModelError, match="AIPP"):
        pair_signatures([spec("x", (1, 4, 4, 3), "uint8", size_bytes=24)], [], [spec("x", (1, 3, 4, 4))], [])
