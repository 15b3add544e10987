import math
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.engine import features
from lowrank_dpm.engine.features.resize import resize
from lowrank_dpm.engine.geometry import Cells, Level, PyramidPlan
from lowrank_dpm.model import Features
from lowrank_dpm_jax.hog import orientations
from lowrank_dpm_jax.resize import lay_out_images, resampling_taps, resize_all, with_original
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


@jax.jit
def resized(flat, layout):
    return resize_all(with_original(jax.numpy.zeros(2**19, "int32"), flat), layout, 4)


@given(sides, sides, steps)
@example(1, 1, {-12, 0, 35})
def test_resizing_is_bit_for_bit(rows, columns, steps):
    image = harsh_image(rows, columns)
    plan = PyramidPlan((rows, columns), [Level(step, 8) for step in steps], 10)
    layout, homes = lay_out_images(plan, np.tile([0, 999, 0, 999], (len(steps), 1)))
    pixels = np.asarray(resized(np.resize(image, 3 * 90 * 90), layout))
    colours = pixels.view(np.uint8).reshape(-1, 4)[:, :3]
    for chain in plan.chains:
        expected = image
        for scaled in chain:
            expected = resize(expected, scaled.rows, scaled.columns)
            for start, stride, height, width in layout.images[homes[list(scaled.levels)]]:
                ours = colours[start : start + height * stride].reshape(height, stride, 3)
                assert_array_equal(ours[:, :width], expected)


@given(st.integers(1, 3_000_000), st.floats(0.5, 3), st.sampled_from([8, 14]))
@example(3_000_000, 0.7071, 14)
def test_taps_of_sides_whose_products_pass_32_bits(source, ratio, bits):
    target = math.ceil(source * ratio)
    outputs = np.random.default_rng(source).integers(target, size=200)
    outputs[:2] = 0, target - 1
    first, weights = jax.jit(resampling_taps, static_argnums=3)(outputs, source, target, bits)
    expected_first, expected = features.resampling_taps(source, target, bits)
    assert_array_equal(first, expected_first[outputs])
    assert_array_equal(weights.T, np.pad(expected[outputs], ((0, 0), (0, 1)))[:, :3])


def test_every_gradient_gets_the_orientation_of_the_table():
    dy, dx = np.mgrid[-255:256, -255:256]
    found = jax.jit(orientations)(dx, dy)
    assert_array_equal(found, features.gradient_tables()[0])


@settings(max_examples=12)
@given(sides, sides, steps, st.integers(0, 99))
def test_a_lent_pyramid_is_right_within_its_bounds(backend, rows, columns, steps, seed):
    """Its lists still hold the pyramid of the example before."""
    image, rng = random_image(2 * rows, 2 * columns, seed), np.random.default_rng(seed)
    levels = [Level(step, size, Features(seed % 2)) for step in steps for size in (4, 8)]
    plan = PyramidPlan(image.shape[:2], levels, 10)
    wanted = np.sort(rng.integers(-3, plan.shapes[..., None] + 4, (len(levels), 2, 2)))
    whole = backend.build_pyramid(image, plan).on_host()
    with backend.pyramids.lent(image, plan, wanted.reshape(-1, 4)) as pyramid:
        for level, (down, along) in enumerate(wanted):
            at = Cells(np.array(level), *np.ix_(np.arange(*down), np.arange(*along)))
            assert_array_equal(pyramid.on_host().read(at), whole.read(at))


@pytest.mark.parametrize("count", [1, 100])
def test_the_features_of_many_crops(backend, count):
    crops = np.random.default_rng(0).integers(256, size=(count, 24, 32, 3), dtype=np.uint8)
    found, expected = (each.hog_many(crops, 8, Features.COLOUR) for each in (backend, ORACLE))
    assert_allclose(found, expected, rtol=0, atol=1e-5)


def test_hog_under_jit_and_vmap(backend):
    images = np.stack([random_image(43, 61, seed) for seed in range(3)])
    expected = np.stack([dpm.hog(image) for image in images])
    hog = partial(dpm.hog, backend="jax")
    assert_allclose(jax.vmap(hog)(images), expected, rtol=0, atol=1e-5)
    # Tracing a constant image must leave nothing traced behind for the next call.
    assert jax.eval_shape(lambda: hog(images[1])).shape == expected[1].shape
    assert_allclose(hog(images[2]), expected[2], rtol=0, atol=1e-5)
    assert jax.eval_shape(hog, images[0, :9]).shape == (0, 6, 32)


def test_traced_images_of_other_forms_follow_the_same_rule(backend):
    """White is 1 in the first and 255 in the second."""
    grey = np.float32(np.stack([random_image(43, 61)[..., 0]] * 2) / [[[255]], [[1]]])
    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(lambda image: dpm.hog(image, 4, backend)))(grey)
    assert found.dtype == np.float32
    assert_allclose(found, [dpm.hog(image, 4) for image in grey], rtol=0, atol=1e-5)
    with pytest.raises(ValueError, match="channels last"):
        jax.jit(partial(dpm.hog, backend=backend))(np.zeros((3, 40, 40), np.float32))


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
