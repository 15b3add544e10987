"""The tuned cascade, whose accesses are unchecked, against the oracle in fenced memory."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
from lowrank_dpm.model import Rule
from tests.backends.pruning import with_exact_projection, with_pruning_cascade
from tests.engines import (
    PORTABLE,
    assert_same_detections,
    by_position,
    engine_of,
    for_oracle,
    lay_out,
    with_tables,
)
from tests.fences import fenced_memory
from tests.synthetic import random_image, random_model

sides = st.integers(1, 9)
models = st.builds(
    lambda seed, windows, parts, part_shape, limit: random_model(
        seed, windows, parts[: len(windows)], part_shape, max_displacement=limit
    ),
    st.integers(0, 99),
    st.lists(st.tuples(sides, sides), min_size=1, max_size=2),
    st.tuples(st.integers(0, 2), st.integers(0, 2)),
    st.one_of(st.just((6, 6)), st.tuples(st.integers(1, 8), st.integers(1, 8))),
    st.integers(0, 5),
)


def with_all_rules(model):
    """The projected stages are integer arithmetic, so their decisions agree even at a threshold."""
    model = with_exact_projection(model)
    limits = {
        Rule.HYPOTHESIS: -1.3,
        Rule.SEMI_POSITIVE: -0.4,
        Rule.SCALE: -2,
        Rule.DEFORMATION: -1.3,
    }

    def change(table):
        table[: len(table) // 2 + 1] = [limits.get(rule, -1.6) for rule in Rule]
        return table

    return with_tables(model, change)


@pytest.mark.parametrize("end", ["start", "end"])
@given(models, st.integers(1, 130), st.integers(1, 130))
@example(random_model(), 1, 1)
@example(random_model(), 41, 700)
def test_random_models_and_sizes(end, model, rows, columns):
    model, image = with_all_rules(model), random_image(rows, columns)
    plan, scan = lay_out(model, (rows, columns))
    with fenced_memory(end):
        tuned = engine_of("numpy")
        pyramid = tuned.build_pyramid(image, plan)
        candidates, counts = tuned.cascade_search(model, "flex3d")(pyramid, scan, -np.inf)
    expected, expected_counts = PORTABLE.cascade_search(model, "flex3d")(
        for_oracle(pyramid), scan, -np.inf
    )
    assert_array_equal(counts.entered, expected_counts.entered)
    assert_array_equal(counts.pruned, expected_counts.pruned)
    for ours, theirs in zip(by_position(candidates), by_position(expected), strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-5)


@pytest.mark.parametrize("search", ["neighborhood", "flex3d"])
def test_threads_and_passes_change_nothing(search, monkeypatch):
    image = random_image(100, 120)
    model = with_pruning_cascade(random_model(), image)
    expected = dpm.Detector(model, search=search, threshold=-1.1, threads=1).detect(image)
    monkeypatch.setattr("lowrank_dpm.engine.geometry.scan.CELLS_PER_PASS", 600)
    found = dpm.Detector(model, search=search, threshold=-1.1, threads=3).detect(image)
    assert len(expected) > 3
    assert_same_detections(found, expected)
    assert_array_equal(found.survivors[0].pruned, expected.survivors[0].pruned)


@given(models, st.integers(40, 90), st.integers(40, 90))
def test_boxes(model, rows, columns):
    tuned, (plan, scan) = engine_of("numpy"), lay_out(model, (rows, columns))
    candidates, _ = tuned.exact_search(model)(
        tuned.build_pyramid(random_image(rows, columns), plan), scan, -np.inf
    )
    made = (
        each.backend.box_maker(model)(candidates.ranked(), (rows, columns))
        for each in (tuned, PORTABLE)
    )
    for ours, theirs in zip(*made, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-9)
