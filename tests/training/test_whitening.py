import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from lowrank_dpm.training.whitening import Background, Whitening


def slanted_noise(rng, rows, columns):
    noise = rng.normal(size=(rows + 1, columns + 1, 3))
    return 0.3 + noise[1:, 1:] + noise[:-1, :-1, [1, 2, 0]] * (1, 0.5, 0)


@pytest.mark.parametrize("window", [(1, 1), (2, 3), (3, 2)])
def test_the_covariance_is_that_of_all_windows(window):
    level = slanted_noise(np.random.default_rng(0), 200, 300)
    windows = np.moveaxis(sliding_window_view(level, window, axis=(0, 1)), 2, -1)
    expected = np.cov(windows.reshape(-1, 3 * np.prod(window)).T)
    found = Background.of([level], (3, 4)).covariance(window)
    np.testing.assert_allclose(found, expected, atol=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_levels_of_any_shape_give_filters_that_undo_the_covariance(seed):
    rng = np.random.default_rng(seed)
    levels = [slanted_noise(rng, *shape) for shape in [(2, 1), *rng.integers(0, 7, (3, 2))]]
    background, objects = Background.of(levels, (4, 5)), rng.normal(size=(2, 4, 5, 3))
    filters = Whitening(background, (4, 5), 0.01).filters(objects).reshape(2, -1)
    covariance = background.covariance((4, 5)) + 0.01 * np.eye(60)
    expected = (objects - background.mean).reshape(2, -1)
    np.testing.assert_allclose(filters @ covariance, expected, atol=1e-3)
