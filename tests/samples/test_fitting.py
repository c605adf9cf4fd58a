import numpy as np
import pytest

from edgehaul.samples import fit_inputs
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensors import TensorSpec


def fit(value, dtype, shape=None, **more):
    return fit_inputs({"x": value}, [TensorSpec("x", dtype, shape, **more)])["x"]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([0.1, np.inf, np.nan]), "float32"),
        (np.array([1.5], ">f4"), "float32"),
        ([[1, 2], [3, 255]], "uint8"),
        ([3.0, -2.0], "int32"),
        ([0, 1], "bool"),
        ([True, False], "int64"),
        (np.array([200], np.uint8), "float16"),
        (np.array([1, 2], object), "int64"),
        (np.empty((0, 3)), "int8"),
        (16000, "int64"),
    ],
)
def test_casts_that_keep_the_meaning_are_made(value, dtype):
    fitted = fit(value, dtype)
    assert fitted.dtype == dtype
    assert fitted.shape == np.shape(value)
    np.testing.assert_allclose(fitted.astype(float), np.array(value, float), rtol=1e-7)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([0.5], "int64"),
        ([np.nan], "int32"),
        ([np.inf], "int64"),
        ([256], "uint8"),
        (np.array([-1], np.int8), "uint8"),
        (np.array([2**63], np.uint64), "int64"),
        ([2], "bool"),
        (2.5, "int32"),
        ([1e39], "float32"),
        ([70000], "float16"),
        ([2**24 + 1], "float32"),
        ([2**70], "int64"),
        ([1j], "float32"),
        (["1"], "float32"),
        ([1], "str"),
        ([b"\xff"], "str"),
        ([[1], [2, 3]], "int64"),
        (None, "float32"),
    ],
)
def test_casts_that_lose_meaning_are_refused(value, dtype):
    with pytest.raises(InvalidInputError, match=f"'x'.*The model takes x: {dtype}"):
        fit(value, dtype)


@pytest.mark.parametrize("value", ["naïve", ["naïve"], np.array(["naïve".encode()])])
def test_text_becomes_an_array_of_str(value):
    fitted = fit(value, "str", (1,))
    assert (fitted.dtype, fitted.tolist(), type(fitted[0])) == (object, ["naïve"], str)


@pytest.mark.parametrize("batch", [1, "n", None])
def test_a_missing_batch_axis_is_added(batch):
    assert fit(np.zeros((3, 4)), "float32", (batch, 3, 4)).shape == (1, 3, 4)


def test_a_wrong_shape_is_shown_as_it_was_given():
    with pytest.raises(InvalidInputError, match=r"is float32 \[3, 4\]\. The model takes x: float32 \[2, 3, 4\]"):
        fit(np.zeros((3, 4)), "float32", (2, 3, 4))


def test_a_wrong_name_is_refused():
    with pytest.raises(InvalidInputError, match="no input named 'y'; input 'x' is missing"):
        fit_inputs({"y": 1}, [TensorSpec("x", "int64", ())])


@pytest.mark.parametrize("value", [np.ones((6, 4), np.uint8), np.full(12, 257, np.uint16), [1] * 24])
def test_a_packed_buffer_takes_any_array_of_its_size(value):
    assert fit(value, "uint8", (1, 4, 4, 3), size_bytes=24).tobytes() == b"\1" * 24


def test_a_packed_buffer_refuses_its_declared_shape():
    with pytest.raises(InvalidInputError, match=r"48 bytes.*as 24 bytes"):
        fit(np.ones((1, 4, 4, 3), np.uint8), "uint8", (1, 4, 4, 3), size_bytes=24)
