import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm import hog
from lowrank_dpm.engine.features.hog import gradient_tables
from lowrank_dpm.model import Features
from lowrank_dpm.support.arrays import to_host
from tests import golden, naive
from tests.synthetic import random_image


@pytest.mark.parametrize("cell_size", [8, 4])
def test_golden_features(shared, cpu_backend, cell_size):
    with np.load(shared / "golden/features.npz") as arrays:
        images = {key[:-6]: arrays[key] for key in arrays if key.endswith("_image")}
        images["full"] = golden.read(shared, "000084")
        assert len(images) == 7
        for name, image in images.items():
            features = to_host(hog(image, cell_size, cpu_backend))
            expected = arrays[f"{name}_sbin{cell_size}"]
            assert_allclose(features, expected, rtol=0, atol=1e-5, strict=True, err_msg=name)


def test_the_tables_equal_the_direct_formula_for_every_gradient():
    orientations, magnitudes = gradient_tables()
    steps = range(-255, 256)
    assert_array_equal(orientations, [[naive.orientation(dx, dy) for dx in steps] for dy in steps])
    assert_array_equal(
        magnitudes, np.float32([[math.hypot(dx, dy) for dx in steps] for dy in steps])
    )


@settings(max_examples=12)
@given(st.integers(1, 36), st.integers(1, 36), st.integers(1, 9), st.sampled_from([2, 3, 256]))
@example(1, 1, 1, 256)
@example(7, 9, 1, 256)
@example(20, 27, 8, 2)
@example(19, 30, 8, 256)
@example(23, 31, 5, 3)
def test_plain_loops(cpu_backend, rows, columns, cell_size, shades):
    """Few shades make ties between colours and between orientations."""
    image = np.random.default_rng(rows).integers(shades, size=(rows, columns, 3))
    image = (image * (255 // (shades - 1))).astype(np.uint8)
    expected = np.float32(naive.hog(image, cell_size))
    features = to_host(hog(image, cell_size, cpu_backend))
    assert_allclose(features, expected, rtol=0, atol=1e-5, strict=True)


def test_a_flat_image_has_no_features(cpu_backend):
    features = to_host(hog(np.full((40, 48, 3), 200, np.uint8), backend=cpu_backend))
    assert_array_equal(features, np.zeros((3, 4, 32)))


def test_mirrored_features_are_those_of_the_mirrored_image():
    # A vertical gradient lies between two bins and never mirrors, so this image has none.
    image = random_image(48, 40) // 64 + 5 * np.arange(40, dtype=np.uint8)[:, None]
    image += (6 * (np.arange(48, dtype=np.uint8) % 8))[:, None, None]
    assert_allclose(hog(image[:, ::-1]), Features.HOG.mirrored(hog(image)), rtol=0, atol=1e-5)


@pytest.mark.parametrize("cell_size", [0, 65, 2.5, "8", None])
def test_bad_cell_sizes(cell_size):
    with pytest.raises(ValueError, match="cell_size must be a whole number from 1 to 64"):
        hog(random_image(32, 32), cell_size)
