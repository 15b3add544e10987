"""The tuned cascade, whose accesses are unchecked, against the oracle in fenced memory."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lowrank_dpm as dpm
import lowrank_dpm_numpy.cascade  # noqa: F401  (loaded, so that its buffers are fenced too)
from lowrank_dpm.backend import get_backend
from lowrank_dpm.model import Rule
from lowrank_dpm.search.hits import ranked
from tests.backends.pruning import with_exact_projection, with_pruning_cascade
from tests.fences import fenced_memory
from tests.stages import ORACLE, assert_same_detections, by_position, lay_out
from tests.synthetic import random_model, random_picture

sides = st.integers(1, 9)
models = st.builds(
    lambda seed, windows, parts, part_shape, reach: random_model(
        seed, windows, parts[: len(windows)], part_shape, max_displacement=reach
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
    components = []
    for cascade in model.cascade.components:
        thresholds = cascade.thresholds.copy()
        thresholds[:, : len(cascade.order) + 1] = [limits.get(rule, -1.6) for rule in Rule]
        components.append(replace(cascade, thresholds=thresholds))
    return replace(model, cascade=replace(model.cascade, components=components))


@pytest.mark.parametrize("end", ["start", "end"])
@given(models, st.integers(1, 130), st.integers(1, 130))
@example(random_model(), 1, 1)
@example(random_model(), 41, 700)
def test_random_models_and_sizes(end, model, rows, columns):
    model, picture = with_all_rules(model), random_picture(rows, columns)
    plan, scan = lay_out(model, (rows, columns))
    with fenced_memory(end):
        tuned = get_backend("numpy")
        pyramid = tuned.pyramid(picture, plan)
        hits, counts = tuned.cascade_search(model, "flex3d")(pyramid, scan, -np.inf)
    expected, expected_counts = ORACLE.cascade_search(model, "flex3d")(list(pyramid), scan, -np.inf)
    assert_array_equal(counts.entered, expected_counts.entered)
    assert_array_equal(counts.pruned, expected_counts.pruned)
    for ours, theirs in zip(by_position(hits), by_position(expected), strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-5)


@pytest.mark.parametrize("search", ["neighborhood", "flex3d"])
def test_threads_and_passes_change_nothing(search, monkeypatch):
    picture = random_picture(100, 120)
    model = with_pruning_cascade(random_model(), picture)
    expected = dpm.Detector(model, search=search, threshold=-1.1, threads=1).detect(picture)
    monkeypatch.setattr("lowrank_dpm.search.scan.CELLS_PER_PASS", 600)
    found = dpm.Detector(model, search=search, threshold=-1.1, threads=3).detect(picture)
    assert len(expected) > 3
    assert_same_detections(found, expected)
    assert_array_equal(found.survivors[0].pruned, expected.survivors[0].pruned)


@given(models, st.integers(40, 90), st.integers(40, 90))
def test_boxes(model, rows, columns):
    tuned, (plan, scan) = get_backend("numpy"), lay_out(model, (rows, columns))
    hits, _ = tuned.exact_search(model)(
        tuned.pyramid(random_picture(rows, columns), plan), scan, -np.inf
    )
    made = (each.box_maker(model)(ranked(hits), (rows, columns)) for each in (tuned, ORACLE))
    for ours, theirs in zip(*made, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-9)
