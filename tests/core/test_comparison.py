import numpy as np
import pytest

from edgehaul.check import make_reference
from edgehaul_core.comparison import Tolerance, worst
from support.comparing import compare


def judge(output, reference, **tolerance):
    (result,) = compare({"y": np.asarray(output)}, {"y": np.asarray(reference)}, Tolerance(**tolerance))
    return result


@pytest.mark.parametrize(
    ("output", "reference", "passed"),
    [
        ([100.0, 0.09], [100.0, 0.0], True),
        ([100.0, 0.11], [100.0, 0.0], False),
        ([100.0, -0.11], [100.0, 0.0], False),
        ([9e-6], [0.0], True),
        ([2e-5], [0.0], False),
        ([np.nan, 1.0], [np.nan, 1.0], True),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [np.nan, 1.0], False),
        ([np.inf, 5.0], [np.inf, 1.0], False),
        ([-np.inf], [np.inf], False),
        ([[1.0]], [1.0], False),
        ([], [], True),
        ([1e300], [1e300], True),
    ],
)
def test_floats_are_judged_against_the_largest_finite_magnitude(output, reference, passed):
    assert judge(output, reference).passed is passed


def test_a_wrong_output_does_not_widen_its_own_tolerance():
    assert not judge([1.8], [1.0], relative=0.5).passed


def test_indices_and_labels_must_be_equal():
    assert judge([1000, 2, 3], [1001, 2, 4], relative=0.5).detail == "on sample 1, 2 of 3 elements differ"
    assert not judge(np.array(["a"], object), np.array(["b"], object)).passed
    assert not judge(np.array(["1"], object), [1.0]).passed


def test_a_missing_output_fails():
    assert not compare({}, {"y": np.ones(1)}, Tolerance())[0].passed


def test_a_budget_is_in_decibels():
    result = judge([1.1, 1.1], [1.0, 1.0], min_snr_db=26)
    assert (result.passed, result.snr_db) == (False, pytest.approx(20))
    assert judge([1.1, 1.1], [1.0, 1.0], min_snr_db=19).passed


def test_a_zero_point_does_not_count_as_signal(data):
    reference, output = np.full(12, -128, np.int8), np.full(12, -128, np.int8)
    reference[0], output[0] = -118, -123
    zero_points = make_reference(data / "onnx/kws_int8_qdq.onnx").tolerance.zero_points
    assert zero_points == {"Identity": -128}
    assert judge(output, reference, min_snr_db=26).passed
    assert not judge(output, reference, min_snr_db=26, zero_points={"y": -128}).passed


def test_the_worst_sample_stands_for_an_output():
    good, close, bad = judge([1.0], [1.0]), judge([1.0001], [1.0]), judge([np.nan], [1.0])
    assert worst([good, close]) == (close,)
    assert worst([good, bad, close]) == (bad,)
