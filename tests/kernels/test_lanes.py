import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lgmix.kernels.lanes import WIDTH, padded, tiled, tiles
from lgmix.kernels.softmax import exp, log


@numba.njit
def exp_and_log(values):
    result = np.zeros((2, len(values)), values.dtype)
    for tile in range(len(tiles(values))):
        tiles(result)[0, tile] = exp(tiles(values)[tile])
        tiles(result)[1, tile] = log(tiles(values)[tile])
    return result


def test_exp_matches_math_down_to_its_floor():
    values = padded(np.r_[np.linspace(-299, 700, 5001), np.linspace(-1, 1, 1001)])
    assert_allclose(exp_and_log(values)[0], [math.exp(value) for value in values], rtol=3e-12)
    assert_allclose(exp_and_log(np.tile([-1e300, -np.inf], WIDTH))[0], 0, atol=1e-100)


def test_exp_and_log_in_single_precision():
    values = padded(np.linspace(-34, 80, 5001), np.float32)
    assert_allclose(exp_and_log(values)[0], np.exp(values.astype(float)), rtol=1e-5)
    values = np.geomspace(1e-30, 1e30, 200 * WIDTH, dtype=np.float32)
    assert_allclose(exp_and_log(values)[1], np.log(values.astype(float)), rtol=3e-7, atol=2e-7)


def test_log_matches_math_and_is_nan_elsewhere():
    values = np.r_[np.geomspace(1e-300, 1e300, 200 * WIDTH), np.linspace(0.5, 2, 100 * WIDTH)]
    assert_allclose(exp_and_log(values)[1], [math.log(value) for value in values], rtol=1e-14, atol=1e-15)
    assert np.isnan(exp_and_log(np.tile([0.0, -1.0, np.nan], WIDTH))[1]).all()


@pytest.mark.parametrize("count", [1, WIDTH - 1, WIDTH, 2 * WIDTH + 3])
def test_tiles_hold_every_subject_then_zeros(count):
    table = np.arange(1.0, 3 * count + 1).reshape(count, 3)
    back = tiled(table).reshape(-1, 3, WIDTH).transpose(1, 0, 2).reshape(3, -1)
    assert (back == np.pad(table.T, [(0, 0), (0, -count % WIDTH)])).all()
