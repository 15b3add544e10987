import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm import Detector
from lowrank_dpm.engine.features.resize import resize
from lowrank_dpm.engine.geometry import Level, PyramidPlan
from lowrank_dpm.support.arrays import to_host
from tests import golden, naive
from tests.engines import (
    ORACLE,
    PORTABLE,
    lay_out,
)
from tests.synthetic import random_image, random_model


@pytest.fixture(scope="module")
def car(shared):
    """The golden pyramid, and our index of each of its levels."""
    plan, scan = lay_out(golden.model(shared, "car"), (375, 500))
    with np.load(shared / "golden/pyramid_car_000084.npz") as arrays:
        return dict(arrays), plan, [*scan.part_levels[:10], *scan.root_levels]


def test_golden_shapes_and_scales(car):
    expected, plan, order = car
    padding = np.array([expected["pady"], expected["padx"]]).ravel()
    assert len(plan.levels) == 43
    assert_array_equal(plan.shapes[order] + 2 * (padding + 1), expected["shapes"][:, :2])
    scales = [2 ** (-step / 10) * 8 / cell_size for step, cell_size, _ in plan.levels]
    assert_allclose(np.take(scales, order), expected["scales"], rtol=1e-12)


def test_golden_levels(shared, car, cpu_engine):
    """Levels 0 and 10 are of the image itself; the others differ by rounding to 8 bits."""
    expected, plan, order = car
    pyramid = cpu_engine.build_pyramid(golden.read(shared, "000084"), plan).levels()
    levels = [naive.padded(to_host(pyramid[index]), (6, 11)) for index in order]
    sums = np.array([level.sum(axis=(0, 1)) for level in levels])
    assert_array_equal(sums[:, 31], expected["channel_sums"][:, 31])
    assert_allclose(sums[[0, 10]], expected["channel_sums"][[0, 10]], rtol=1e-5)


@pytest.mark.parametrize("index", [23, 33, 42])
def test_the_float_pyramid_of_these_tests_is_the_golden_one(shared, car, index):
    level = naive.padded(golden.features(shared, "000084", index - 10, 8), (6, 11))
    assert_allclose(level, car[0][f"level{index}"], rtol=0, atol=1e-5)


def test_the_first_octave_is_resized_from_the_original_and_later_ones_are_halved(cpu_engine):
    image = random_image(45, 51)
    images = {-3: resize(image, 127, 144), 0: image, 1: resize(image, 32, 36)}
    images |= {2: resize(image, 23, 26), 3: resize(images[1], 16, 18)}
    images[4] = resize(images[2], 12, 13)
    plan = PyramidPlan((45, 51), [Level(step, 4) for step in images], 2)
    for (step, *_), features in zip(
        plan.levels, cpu_engine.build_pyramid(image, plan).levels(), strict=True
    ):
        assert_allclose(to_host(features), ORACLE.hog(images[step], 4), rtol=0, atol=1e-5)


@given(st.lists(st.builds(Level, st.integers(-2, 7), st.sampled_from([2, 4])), min_size=1))
def test_a_level_does_not_depend_on_the_others(levels):
    image = random_image(50, 61)
    plan = PyramidPlan((50, 61), levels, 3)
    together = PORTABLE.build_pyramid(image, plan).levels()
    [alone] = PORTABLE.build_pyramid(image, PyramidPlan((50, 61), levels[:1], 3)).levels()
    assert_array_equal(together[plan.levels.index(levels[0])], alone)
    assert [list(level.shape[:2]) for level in together] == plan.shapes.tolist()


def test_a_detector_shows_its_pyramid(cpu_backend):
    pyramid = Detector(random_model(windows=[(5, 5)]), cpu_backend).pyramid(random_image(56, 80))
    assert [level.shape[:2] for level in pyramid] == [(12, 18), (5, 8), (9, 14), (4, 6)]
