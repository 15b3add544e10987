import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm import Detector
from lowrank_dpm.engine.geometry import scan as scanning
from lowrank_dpm.engine.geometry.scan import CELLS_PER_PASS, Scanner, plan_passes
from tests.engines import (
    assert_same_detections,
    lay_out,
)
from tests.synthetic import random_image, random_model

MODEL = random_model(levels_per_octave=10)
HALF_A_STEP = 2**0.05


def heights_tried(model, scan):
    """For each component, the heights in pixels of its windows."""
    return [
        component.window[0] * scan.cell_pixels[bounds.any(axis=1)]
        for component, bounds in zip(model.components, scan.bounds, strict=True)
    ]


@given(st.floats(8, 150), st.floats(1, 2))
def test_every_component_covers_min_size_to_max_size(min_size, ratio):
    _, scan = lay_out(MODEL, (480, 640), min_size=min_size, max_size=min_size * ratio)
    for heights in heights_tried(MODEL, scan):
        assert_allclose(
            np.log([min(heights), max(heights)]),
            np.log([min_size, min_size * ratio]),
            rtol=0,
            atol=math.log(HALF_A_STEP) + 1e-9,
        )


def test_levels_outside_the_sizes_are_not_computed():
    plan, _ = lay_out(MODEL, (480, 640), min_size=128, max_size=128, components=[0])
    assert plan.levels == [(10, 8, False), (20, 8, False)]
    assert [[(p.rows, p.columns) for p in chain] for chain in plan.chains] == [
        [(480, 640), (240, 320), (120, 160)]
    ]


@pytest.mark.parametrize(
    ("settings", "min_size"),
    [({}, 32), ({"extra_octave": True}, 16), ({"enlargement": 4}, 8)],
)
def test_a_model_starts_at_the_size_that_it_tells(settings, min_size):
    model = random_model(**settings)
    _, scan = lay_out(model, (100, 100))
    assert model.min_size == heights_tried(model, scan)[0].min() == min_size


@pytest.mark.parametrize("window", [(3, 20), (11, 4), (5, 15), (9, 9)])
@given(scale=st.floats(1, 9))
def test_a_window_that_fills_the_image_is_tried(window, scale):
    model = random_model(windows=[window], levels_per_octave=10)
    rows, columns = (round(8 * scale * side) for side in window)
    [heights] = heights_tried(model, lay_out(model, (rows, columns))[1])
    assert np.abs(np.log(heights / rows)).min() < 2 * math.log(HALF_A_STEP)


def cells(passes):
    return [each.plan.shapes.prod(axis=1).sum() for each in passes]


def test_work_grows_with_the_pixels_and_a_pass_does_not():
    one, twelve, forty_eight = (
        cells(plan_passes(shape, [Scanner(MODEL)]))
        for shape in ((1000, 1000), (3000, 4000), (6000, 8000))
    )
    assert sum(twelve) / sum(one) == pytest.approx(12, rel=0.05)
    assert sum(forty_eight) / sum(one) == pytest.approx(48, rel=0.05)
    assert max(twelve) < 1.5 * CELLS_PER_PASS
    assert max(forty_eight) < sum(forty_eight) / 5


def test_twenty_models_need_the_pyramid_of_one():
    scanners = [Scanner(random_model(seed, [(4 + seed % 5, 7)], 1)) for seed in range(20)]
    assert cells(plan_passes((3000, 4000), scanners)) == cells(
        plan_passes((3000, 4000), scanners[:1])
    )


@pytest.mark.parametrize("cells_per_pass", [1, 1200])
@pytest.mark.parametrize("min_size", [None, 25])
def test_passes_change_nothing(monkeypatch, cells_per_pass, min_size):
    models = [random_model(), random_model(1, levels_per_octave=2, extra_octave=True)]
    image = random_image(90, 100)
    expected = Detector(models, threshold=-1, min_size=min_size).detect(image)
    monkeypatch.setattr(scanning, "CELLS_PER_PASS", cells_per_pass)
    assert len(plan_passes((90, 100), [Scanner(model, min_size) for model in models])) > 1
    found = Detector(models, threshold=-1, min_size=min_size).detect(image)
    assert_array_equal(np.unique(expected.class_ids), [0, 1])
    assert_same_detections(found, expected)
