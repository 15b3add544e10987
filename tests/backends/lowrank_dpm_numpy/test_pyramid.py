"""The tuned features against the portable ones, in fenced memory."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm.engine.features.hog import gradient_tables
from lowrank_dpm.engine.geometry import Level, PyramidPlan
from tests.engines import (
    ORACLE,
    PORTABLE,
    engine_of,
)
from tests.fences import fenced_memory

TUNED = engine_of("numpy")
ends = st.sampled_from(["start", "end"])
sides = st.integers(1, 140)


def noise(rows, columns, shades=256):
    """In noise, one level of difference in one resized pixel changes the features."""
    image = np.random.default_rng([rows, columns]).integers(shades, size=(rows, columns, 3))
    return (image * (255 // (shades - 1))).astype(np.uint8)


def test_every_gradient_gets_its_entry_in_the_tables():
    """Each gradient is at the centre of 3 x 3 pixels. A one-pixel cell shows its orientation."""
    orientations, _ = gradient_tables()
    for rows in np.array_split(np.arange(511), 30):
        dy, dx = np.meshgrid(rows - 255, np.arange(-255, 256), indexing="ij")
        image = np.zeros((3 * len(rows), 3 * 511, 3), np.uint8)
        colour = image[..., rows[0] % 3]
        colour[2::3, 1::3], colour[0::3, 1::3] = np.maximum(dy, 0), np.maximum(-dy, 0)
        colour[1::3, 2::3], colour[1::3, 0::3] = np.maximum(dx, 0), np.maximum(-dx, 0)
        signed = TUNED.backend.hog(image, 1)[::3, ::3, :18]
        assert_array_equal(signed.argmax(axis=2), orientations[rows])
        assert_array_equal((signed > 0).sum(axis=2), (dx != 0) | (dy != 0))
        # Larger cells mix many orientations, so the magnitudes stay under the cap and show.
        assert_allclose(TUNED.backend.hog(image, 6), ORACLE.hog(image, 6), rtol=0, atol=1e-5)


@settings(max_examples=120)
@given(sides, sides, st.integers(1, 12), st.sampled_from([2, 3, 256]), ends)
@example(1, 1, 1, 256, "end")
@example(3, 3, 1, 256, "start")
@example(160, 224, 64, 256, "end")
@example(191, 191, 64, 256, "start")
@example(95, 96, 33, 256, "end")
@example(20, 4100, 8, 256, "end")
def test_hog(rows, columns, cell_size, shades, end):
    image = noise(rows, columns, shades)
    with fenced_memory(end) as fences:
        features = TUNED.backend.hog(fences.copy(image, np.uint8, alignment=1), cell_size)
    assert_allclose(features, ORACLE.hog(image, cell_size), rtol=0, atol=1e-5, strict=True)


@st.composite
def plans(draw):
    """Any levels of an image, enlarged ones too, that have at least one cell."""
    shape, per_octave = draw(st.tuples(sides, sides)), draw(st.integers(1, 10))
    most_enlarged = int(per_octave * np.log2(200 / max(shape)))
    steps = st.integers(-most_enlarged, 3 * per_octave - most_enlarged)
    levels = draw(st.lists(st.builds(Level, steps, st.integers(1, 8)), min_size=4, max_size=8))
    plan = PyramidPlan(shape, levels, per_octave)
    usable = [level for level, cells in zip(plan.levels, plan.shapes, strict=True) if cells.all()]
    return PyramidPlan(shape, usable, per_octave)


@settings(max_examples=60)
@given(plans(), st.integers(1, 3), ends)
@example(PyramidPlan((1, 1), [Level(-5, 4)], 1), 1, "end")
@example(PyramidPlan((1, 2), [Level(-5, 4)], 1), 1, "start")
@example(PyramidPlan((16, 193), [Level(step, 2) for step in range(-3, 14)], 10), 2, "end")
@example(PyramidPlan((257, 129), [Level(4, 2), Level(9, 1)], 2), 1, "end")
@example(PyramidPlan((9, 9), [], 1), 2, "end")
def test_pyramid(plan, threads, end):
    image = noise(*plan.image_shape)
    with fenced_memory(end) as fences:
        fenced = fences.copy(image, np.uint8, alignment=1)
        pyramid = engine_of("numpy", threads).build_pyramid(fenced, plan)
    for features, expected in zip(
        pyramid.levels(), PORTABLE.build_pyramid(image, plan).levels(), strict=True
    ):
        assert_allclose(features, expected, rtol=0, atol=1e-5, strict=True)


def test_a_pyramid_outlives_later_ones():
    plan = PyramidPlan((64, 64), [Level(0, 8), Level(1, 8)], 2)
    kept, copied = TUNED.build_pyramid(noise(64, 64), plan), TUNED.backend.hog(noise(64, 64), 8)
    for _ in range(10):
        TUNED.build_pyramid(noise(64, 64, 2), plan)
    assert_array_equal(kept.levels()[0], copied)
    assert_allclose(copied, ORACLE.hog(noise(64, 64), 8), rtol=0, atol=1e-5)


@pytest.mark.parametrize("end", ["start", "end"])
def test_the_fences_are_in_use_and_notice_a_stray_write(end):
    with pytest.raises(AssertionError, match="a stray write"), fenced_memory(end) as fences:
        TUNED.backend.hog(noise(40, 40), 8)
        assert len(fences.surroundings) > 10
        fences.surroundings[1 if end == "start" else 0][0] = 0
