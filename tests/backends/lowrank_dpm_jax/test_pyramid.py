import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.engine.features.resize import resize
from lowrank_dpm.engine.geometry import Level, PyramidPlan
from lowrank_dpm_jax.pyramid import PIXELS_PER_CELL, SMALL_CAPACITY
from lowrank_dpm_jax.resize import flat_bytes, lay_out_images, resize_all
from lowrank_dpm_jax.runner import JitRunner
from tests.engines import (
    ORACLE,
    PORTABLE,
    engine_of,
)
from tests.synthetic import random_image, random_model

pytestmark = pytest.mark.slow

sides = st.integers(1, 90)
steps = st.sets(st.integers(-12, 35), min_size=1, max_size=8)


def harsh_image(rows, columns):
    """Few levels give the largest sums, and many ties between colours and orientations."""
    return np.random.default_rng(0).choice(np.uint8([0, 1, 254, 255]), (rows, columns, 3))


@given(sides, sides, steps)
@example(1, 1, {-12, 0, 35})
def test_resizing_is_bit_for_bit(rows, columns, steps):
    image, runner = harsh_image(rows, columns), JitRunner()
    plan = PyramidPlan((rows, columns), [Level(step, 8) for step in steps], 10)
    usual = PIXELS_PER_CELL * SMALL_CAPACITY
    with runner.running():
        layout, places = lay_out_images(plan, usual, runner.workspace)
        pixels = np.asarray(resize_all(*runner.place((flat_bytes(image, usual), layout))))
    colours = pixels.view(np.uint8).reshape(-1, 4)[:, :3]
    for chain in plan.chains:
        expected = image
        for scaled in chain:
            expected = resize(expected, scaled.rows, scaled.columns)
            for start, stride, height, width in places[list(scaled.levels)]:
                ours = colours[start : start + height * stride].reshape(height, stride, 3)
                assert_array_equal(ours[:, :width], expected)


@given(sides, sides, steps)
def test_levels_of_any_size(backend, rows, columns, steps):
    image = harsh_image(rows, columns)
    levels = [Level(step, size) for step in steps for size in (4, 8)]
    plan = PyramidPlan((rows, columns), levels, 10)
    pairs = zip(
        *(each.build_pyramid(image, plan).levels() for each in (engine_of(backend), PORTABLE)),
        strict=True,
    )
    for level, expected in pairs:
        assert isinstance(level, jax.Array)
        assert_allclose(level, expected, rtol=0, atol=1e-5)


def test_the_largest_votes_in_the_largest_cells_do_not_overflow(backend):
    bands = np.add.outer(np.arange(260), np.arange(260)) // 2 % 2
    stripes = np.uint8(255 * bands)
    stripes[:, 150:] //= 7
    assert_allclose(dpm.hog(stripes, 64, backend), dpm.hog(stripes, 64, ORACLE), rtol=0, atol=1e-5)


@pytest.mark.parametrize("form", [lambda rgb: rgb, lambda rgb: np.float32(rgb[..., 0] / 255)])
def test_a_jax_array_is_an_image(backend, form):
    image = form(random_image(83, 101))
    features = dpm.hog(jax.numpy.asarray(image), 8, backend)
    assert_array_equal(features, dpm.hog(image, 8, backend))


def test_a_detectors_levels_pass_through_jit_as_a_list_does(backend):
    levels = dpm.Detector(random_model(parts=0), backend).pyramid(random_image(50, 60))
    doubled = jax.jit(lambda levels: jax.tree.map(lambda level: 2 * level, levels))(levels)
    assert doubled.scales == levels.scales
    np.testing.assert_array_equal(doubled[-1], 2 * levels[-1])
