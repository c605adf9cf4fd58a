import numpy as np
import pytest

from edgehaul.samples import fingerprint, generated_samples
from edgehaul_core.tensors import NUMERIC_DTYPES, TensorSpec, require_fit


def shapes(*declared):
    specs = [TensorSpec(f"x{index}", "float32", shape) for index, shape in enumerate(declared)]
    return [[array.shape for array in sample.values()] for sample in generated_samples(specs)]


def test_the_batch_is_one_and_other_free_sizes_try_64_256_then_1():
    assert shapes(("n", 3, "h", None)) == [[(1, 3, 64, 64)], [(1, 3, 256, 256)], [(1, 3, 1, 1)]]


@pytest.mark.parametrize(
    ("declared", "first"),
    [
        ([("seq", "batch", 8)], [(64, 1, 8)]),
        ([("n", "t"), (2, "n", 4), ("n",)], [(1, 64), (2, 1, 4), (1,)]),
        ([("?", 3, "?", "?")], [(1, 3, 64, 64)]),
        ([("height", "width", 3)], [(64, 64, 3)]),
        ([("k", "k"), (None,), ()], [(64, 64), (64,), ()]),
    ],
)
def test_the_batch_is_found_by_name_and_place(declared, first):
    assert shapes(*declared)[0] == first


def test_no_candidate_comes_twice():
    assert shapes(("n", 4)) == [[(1, 4)]]


def test_candidates_are_bounded_in_size():
    assert shapes((1, 1, "d", "h", "w")) == [[(1, 1, 64, 64, 64)], [(1, 1, 1, 1, 1)]]
    assert shapes((10**6, 10**6)) == []


@pytest.mark.parametrize("positive", [False, True])
def test_every_type_fits_and_repeats(positive):
    specs = [TensorSpec(dtype, dtype, (2, 3)) for dtype in sorted({*NUMERIC_DTYPES, "str"})]
    specs.append(TensorSpec("yuv", "uint8", (1, 4, 4, 3), size_bytes=24))
    (one,), (other,) = (generated_samples(specs, positive=positive) for _ in range(2))
    require_fit(specs, one)
    assert fingerprint(one) == fingerprint(other)


def test_values_suit_their_role():
    dtypes = {"image": "uint8", "levels": "int8", "attention_mask": "int64", "ids": "int64", "x": "float32"}
    (sample,) = generated_samples([TensorSpec(name, dtype, (9999,)) for name, dtype in dtypes.items()])
    ranges = [(np.round(array.min()), np.round(array.max())) for array in sample.values()]
    assert ranges == [(0, 255), (-128, 127), (1, 1), (0, 1), (-1, 1)]


def test_a_type_that_is_not_carried_gives_no_candidate():
    assert list(generated_samples([TensorSpec("x", "bfloat16", (1,))])) == []
