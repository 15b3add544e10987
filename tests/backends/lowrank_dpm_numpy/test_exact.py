"""The tuned exhaustive search against the portable one, in fenced memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm import Detector
from lowrank_dpm.engine import Candidates
from tests import naive
from tests.engines import (
    ORACLE,
    PORTABLE,
    assert_same_detections,
    by_position,
    engine_of,
    for_oracle,
    lay_out,
    only_at,
)
from tests.fences import fenced_memory
from tests.synthetic import random_image, random_model


def part_terms(model, component, fine, root, placements):
    """What the parts add to a score when they are placed so."""
    level, margin = naive.padded(fine, model.padding), np.add(model.padding, 1)
    height, width = model.part_shape
    total = 0
    for part, weights in enumerate(component.parts):
        anchor, place = 2 * np.array(root) + 1 + component.anchors[part], placements[part]
        y, x = place + margin
        total += np.vdot(level[y : y + height, x : x + width], weights)
        total -= naive.deformation_cost(component.deformations[part], anchor, place)
    return total


def compare(model, shape, end="end", threads=1, most_scales=2, **limits):
    """Both searches must give every position the same score. Returns the number of positions."""
    image = random_image(*shape)
    plan, scan = lay_out(model, shape, **limits)
    if len(scan.steps) > most_scales:
        scan = only_at(
            scan, scan.steps[np.linspace(0, len(scan.steps) - 1, most_scales, dtype=int)]
        )
    with fenced_memory(end):
        tuned = engine_of("numpy", threads)
        pyramid = tuned.build_pyramid(image, plan)
        found = by_position(tuned.exact_search(model)(pyramid, scan, -np.inf)[0])
    levels = pyramid.levels()
    expected = by_position(PORTABLE.exact_search(model)(for_oracle(pyramid), scan, -np.inf)[0])

    assert_array_equal(found[:4], expected[:4])
    assert_allclose(found.scores, expected.scores, rtol=0, atol=1e-5, strict=True)
    # Rounding may choose between two placements that are equally good.
    for row in np.flatnonzero((found.placements != expected.placements).any(axis=(1, 2))):
        fine = levels[scan.part_levels[found.steps[row] - scan.steps[0]]]
        component, root = (
            model.components[found.components[row]],
            (found.rows[row], found.columns[row]),
        )
        ours, theirs = (
            part_terms(model, component, fine, root, candidates.placements[row])
            for candidates in (found, expected)
        )
        assert ours == pytest.approx(theirs, abs=1e-5)
    return len(found.scores)


def pairs(lowest, highest):
    return st.tuples(st.integers(lowest, highest), st.integers(lowest, highest))


@st.composite
def models(draw):
    windows = draw(st.lists(pairs(1, 9), min_size=1, max_size=3))
    cell_size = draw(st.sampled_from([2, 4, 6, 8]))
    return random_model(
        draw(st.integers(0, 99)),
        windows,
        [draw(st.integers(0, 3)) for _ in windows],
        draw(pairs(1, 8)),
        padding=draw(pairs(0, 9)),
        cell_size=cell_size,
        levels_per_octave=draw(st.integers(1, 3)),
        extra_octave=cell_size % 4 == 0 and draw(st.booleans()),
        max_displacement=draw(st.sampled_from([4, 0, 1, 9, None])),
        enlargement=draw(st.sampled_from([1, 1.5])),
    )


@settings(max_examples=60)
@given(models(), pairs(20, 60), st.sampled_from(["start", "end"]), st.integers(1, 2))
def test_any_model(model, quarter_cells, end, threads):
    compare(model, tuple(side * model.cell_size // 4 for side in quarter_cells), end, threads)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (6, 1), (2, 3), (7, 7)])
@pytest.mark.parametrize("end", ["start", "end"])
def test_tiny_images_enlarged(shape, end):
    assert compare(random_model(parts=1), shape, end, min_size=0.5) > 0


@pytest.mark.parametrize("count", [15, 16, 17, 33])
def test_parts_that_do_and_do_not_fill_their_vectors(count):
    model = random_model(parts=(count - 7, 7), part_shape=(3, 4))
    assert compare(model, (48, 56), most_scales=1) > 0


@pytest.mark.parametrize("anchors", [[(-3, -8), (0, 0)], [(20, 3), (9, 15)], [(-9, 14), (14, -9)]])
@pytest.mark.parametrize("max_displacement", [2, None])
def test_anchors_outside_the_root(anchors, max_displacement):
    model = random_model(parts=2, max_displacement=max_displacement)
    moved = replace(model.components[0], anchors=anchors)
    assert compare(replace(model, components=[moved, model.components[1]]), (70, 80)) > 0


def test_parts_with_cheap_unlimited_moves_go_far():
    model = random_model(windows=[(3, 3)], parts=2, max_displacement=None)
    [component] = model.components
    loose = replace(component, deformations=component.deformations / 300)
    assert compare(replace(model, components=[loose]), (48, 320), most_scales=1) > 0


@pytest.mark.parametrize(
    ("shape", "parts", "max_displacement"),
    [((370, 380), (1, 2), 4), ((12, 740), (2, 0), 4), ((360, 10), (1, 0), None)],
)
def test_levels_of_several_blocks(shape, parts, max_displacement):
    model = random_model(1, [(2, 3), (4, 2)], parts, (3, 2), cell_size=2, levels_per_octave=1)
    model = replace(model, max_displacement=max_displacement)
    assert compare(model, shape, threads=2, most_scales=1) > 2 * max(shape)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_size": 24, "max_size": 30},
        {"min_size": 50},
        {"max_size": 36},
        {"components": [1]},
        {"overlap": 0.9, "threads": 3},
    ],
    ids=str,
)
def test_whole_detections(options):
    model, image = random_model(parts=(2, 1)), random_image(72, 90)
    found, expected = (
        Detector(model, backend, threshold=-1.1, **options).detect(image)
        for backend in ("numpy", ORACLE)
    )
    assert len(expected) > 2
    assert set(expected.components) <= set(options.get("components", (0, 1)))
    assert_same_detections(found, expected, atol=1e-4)


def test_candidates_are_small_enough_to_keep_millions():
    model, tuned = random_model(parts=8), engine_of("numpy")
    plan, scan = lay_out(model, (200, 240))
    search, pyramid = tuned.exact_search(model), tuned.build_pyramid(random_image(200, 240), plan)
    search(pyramid, scan, -np.inf)
    tracemalloc.start()
    try:
        candidates, _ = search(pyramid, scan, -np.inf)
        joined = Candidates.join(model, [candidates])
        assert tracemalloc.get_traced_memory()[0] < 2 * 120 * len(joined.scores)
    finally:
        tracemalloc.stop()
