"""Large whole numbers and missing numbers, on their way through blocks."""

import numpy as np
import pytest

from streamhik.data.blocks import exact_values


def test_only_large_values_are_kept_from_float32():
    given = np.array([0.1, 20240315, -20240317, 1.7e9 + 0.25, 2.0**53 + 2, np.nan, 1e300])
    expected = [np.float32(0.1), 20240315, -20240317, 1.7e9 + 0.25, 2.0**53, np.nan, np.inf]
    np.testing.assert_array_equal(exact_values(given), np.array(expected, float))
    for value, kept in zip(given, expected, strict=True):
        np.testing.assert_array_equal(exact_values(np.array([value])), [kept])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64, float, np.longdouble])
def test_values_widen_only_if_they_must(dtype):
    assert exact_values(np.array([[3, 20240316]], dtype)).dtype == np.float32
    wide = exact_values(np.array([[3, 20240315]], dtype))
    assert wide.dtype == np.float64
    assert wide.tolist() == [[3, 20240315]]
