import numpy as np
import pytest

from edgehaul.samples import fingerprint, generated_samples
from edgehaul.samples.generate import SIGNED, Style, generate
from edgehaul.samples.patterns import NOISE, SCENE, TEXT
from edgehaul.samples.shapes import shape_choices
from edgehaul_core.tensors import NUMERIC_DTYPES, TensorSpec, require_fit

PLAIN = Style()


def shapes(*declared):
    specs = [TensorSpec(f"x{index}", "float32", shape) for index, shape in enumerate(declared)]
    return [[array.shape for array in sample.values()] for sample in generated_samples(specs)]


def test_the_batch_is_one_and_other_free_sizes_try_64_first_and_1_last():
    tried = [shape for (shape,) in shapes(("n", 3, "h", None))]
    assert tried == [(1, 3, 64, 64), (1, 3, 256, 256), (1, 3, 48, 320), (1, 3, 512, 512), (1, 3, 1, 1)]


@pytest.mark.parametrize(
    ("declared", "first"),
    [
        ([("seq", "batch", 8)], [(64, 1, 8)]),
        ([("n", "t"), (2, "n", 4), ("n",)], [(1, 64), (2, 1, 4), (1,)]),
        ([("?", 3, "?", "?")], [(1, 3, 64, 64)]),
        ([(None, None), (2, None, 128)], [(1, 64), (2, 1, 128)]),
        ([("height", "width", 3)], [(64, 64, 3)]),
        ([("k", "k"), (None,), ()], [(64, 64), (64,), ()]),
    ],
)
def test_the_batch_is_found_by_name_and_place(declared, first):
    assert shapes(*declared)[0] == first


def test_no_candidate_comes_twice():
    assert shapes(("n", 4)) == [[(1, 4)]]


def test_candidates_are_bounded_in_size():
    assert shapes((1, 1, "d", "h", "w")) == [[(1, 1, 64, 64, 64)], [(1, 1, 48, 48, 320)], [(1, 1, 1, 1, 1)]]
    assert shapes((10**6, 10**6)) == []


def sample(specs, style=PLAIN, tables=None):
    (chosen,) = shape_choices(specs, [(64,)])
    return generate(specs, chosen, style, tables or {})


@pytest.mark.parametrize("pattern", [SCENE, TEXT, NOISE])
@pytest.mark.parametrize("shape", [(), (0, 3, 9, 9), (2, 3), (2, 3, 9, 11), (1, 9, 8, 4), (1, 400)])
@pytest.mark.parametrize("cautious", [False, True])
def test_every_type_fits_and_repeats(pattern, shape, cautious):
    specs = [TensorSpec(dtype, dtype, shape) for dtype in sorted({*NUMERIC_DTYPES, "str"})]
    specs += [TensorSpec("yuv", "uint8", (1, 4, 4, 3), size_bytes=24), TensorSpec("mask", "int64", shape)]
    one, other = (sample(specs, Style(pattern, padded=True, cautious=cautious)) for _ in range(2))
    require_fit(specs, one)
    assert fingerprint(one) == fingerprint(other)


def test_values_suit_their_role():
    dtypes = {"image": "uint8", "levels": "int8", "attention_mask": "int64", "ids": "int64", "x": "float32"}
    specs = [TensorSpec(name, dtype, (9999,)) for name, dtype in dtypes.items()]
    specs += [TensorSpec(name, "int64", (1,)) for name in ("sr", "input_lengths", "steps")]
    values = sample(specs, Style(NOISE, SIGNED), {"ids": 500})
    ranges = [(np.round(array.min()), np.round(array.max())) for array in values.values()]
    assert ranges == [(0, 255), (-128, 127), (1, 1), (0, 499), (-1, 1), (16000, 16000), (9999, 9999), (1, 1)]


def test_each_row_of_a_mask_is_padded_at_its_end_and_to_another_length():
    (mask,) = sample([TensorSpec("attention_mask", "int64", (3, 50))], Style(padded=True)).values()
    assert (np.diff(mask) <= 0).all() and mask[:, 0].all() and not mask[:, -1].any()
    assert len(set(mask.sum(1))) == 3


@pytest.mark.parametrize(("shape", "axis"), [((1, 3, 64, 64), 3), ((1, 64, 64, 3), 2)])
def test_a_picture_has_areas_where_noise_has_none(shape, axis):
    def even_share(pattern):
        return np.mean(np.diff(sample([TensorSpec("x", "float32", shape)], Style(pattern))["x"], axis=axis) == 0)

    assert even_share(SCENE) > 0.5 > 0.05 > even_share(NOISE)


def test_a_type_that_is_not_carried_gives_no_candidate():
    assert list(generated_samples([TensorSpec("x", "complex64", (1,))])) == []
