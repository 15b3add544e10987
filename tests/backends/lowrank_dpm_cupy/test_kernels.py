"""The kernels at the edges of their tiles, groups and slabs, against the portable code."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lowrank_dpm.engine.geometry import Hypotheses, Level, PyramidPlan
from lowrank_dpm.support.arrays import to_host
from lowrank_dpm_cupy import CupyBackend
from lowrank_dpm_cupy.constants import SLAB
from tests.backends.pruning import with_exact_projection, with_pruning_cascade
from tests.backends.test_agreement import (
    IMAGE,
    assert_agree,
    assert_same_search,
    detector,
    model,
    traces,
)
from tests.engines import (
    ORACLE,
    PORTABLE,
    engine_of,
    lay_out,
)
from tests.synthetic import random_image, random_model


@pytest.fixture(scope="module")
def backend(cuda_backend):
    """On the shim, with the other order of threads and the other end of each buffer barred."""
    gpu = cuda_backend.device.cupy
    return CupyBackend(type(gpu)(backwards=True), np) if hasattr(gpu, "backwards") else cuda_backend


@given(
    rows=st.integers(1, 70),
    columns=st.integers(1, 70),
    levels=st.lists(st.builds(Level, st.integers(-4, 9), st.integers(1, 9)), max_size=4),
    backwards=st.booleans(),
)
def test_any_pyramid(backend, cuda_backend, rows, columns, levels, backwards):
    image = np.random.default_rng(rows).integers(0, 256, (rows, columns, 3), np.uint8)
    plan = PyramidPlan((rows, columns), levels, 3)
    pyramid = engine_of(backend if backwards else cuda_backend).build_pyramid(image, plan)
    for level, expected in zip(
        pyramid.levels(), PORTABLE.build_pyramid(image, plan).levels(), strict=True
    ):
        assert_allclose(to_host(level), expected, rtol=0, atol=1e-5)


@settings(max_examples=8)
@example(seed=0, windows=[(1, 4)], parts=1, part_shape=(3, 2), padding=(0, 1), max_displacement=0)
@given(
    seed=st.integers(0, 99),
    windows=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=2),
    parts=st.integers(0, 2),
    part_shape=st.tuples(st.sampled_from([3, 6]), st.integers(1, 8)),
    padding=st.tuples(st.integers(0, 6), st.integers(0, 6)),
    max_displacement=st.integers(0, 5),
)
def test_any_model(backend, **drawn):
    anything = with_exact_projection(random_model(levels_per_octave=2, **drawn))
    for search in ("exact", "cascade"):
        assert_same_search(backend, anything, search, -np.inf)


@pytest.mark.parametrize("search", ["exact", "flex3d"])
def test_more_parts_than_a_group_beside_none(backend, search):
    many = random_model(windows=((4, 5), (3, 3)), parts=(9, 0), levels_per_octave=2)
    candidates, _ = assert_same_search(backend, with_pruning_cascade(many, IMAGE), search, -2.0)
    assert set(candidates.components) == {0, 1}


def test_the_widest_root_and_more_terms_than_fit_shared_memory(backend):
    wide = with_exact_projection(random_model(windows=((6, 64),), parts=0, padding=(1, 30)))
    rng, planes = np.random.default_rng(0), np.arange(8).repeat(5)
    cascade = replace(
        wide.cascade.components[0],
        root_planes=planes,
        root_vertical=rng.normal(0, 0.1, (40, 6)),
        root_horizontal=rng.normal(0, 0.1, (40, 64)),
    )
    wide = replace(wide, cascade=replace(wide.cascade, components=[cascade]))
    trace, expected = traces(backend, wide, 0)
    assert len(trace.terms) > 10
    assert_array_equal(trace.terms[:, 0], expected.terms[:, 0])
    assert_allclose(trace.terms[:, 1], expected.terms[:, 1], rtol=0, atol=1e-4)


def test_projected_stages_match_bit_for_bit(backend):
    trace, expected = traces(backend, model(), 0)
    assert_array_equal(trace.terms[:, 0], expected.terms[:, 0])
    assert_array_equal(trace.costs, expected.costs)


def test_a_lone_hypothesis_gets_every_response_that_it_can_reach(backend):
    """No neighbour asks for them, and costs turned into rewards send parts to the farthest."""
    components = [replace(c, deformations=-c.deformations) for c in model().components]
    restless = replace(model(), components=components)
    plan, scan = lay_out(restless, IMAGE.shape[:2])
    pyramid, search = (
        engine_of(backend).build_pyramid(IMAGE, plan),
        engine_of(backend).cascade_search(restless, "cascade"),
    )
    for component in (0, 1):
        everywhere = scan.hypotheses(component)
        together = search.trace(pyramid, scan, component, everywhere).terms
        for index in np.flatnonzero((everywhere.scales == 0) & (everywhere.columns == 3)):
            alone = search.trace(pyramid, scan, component, everywhere.where([index])).terms
            assert_array_equal(alone[0], together[index])


def test_trace_refuses_a_place_outside_the_scan(backend):
    plan, scan = lay_out(model(), IMAGE.shape[:2])
    outside = Hypotheses(np.array([0]), scan.bounds[0, :1, 1], np.array([0]))
    with pytest.raises(ValueError, match="outside the scan"):
        search = engine_of(backend).cascade_search(model(), "cascade")
        search.trace(engine_of(backend).build_pyramid(IMAGE, plan), scan, 0, outside)


def test_cheap_moves_without_limit(backend):
    """Parts go far, so the bound that ends each one's search decides the result."""
    free = random_model(3, max_displacement=None)
    components = [replace(c, deformations=c.deformations * [0.01, 0.2]) for c in free.components]
    assert_same_search(backend, replace(free, components=components), "exact")


@pytest.mark.parametrize("count", [SLAB, SLAB + 1, 2 * SLAB + 300])
def test_nms_across_slabs(backend, count):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 70, (count, 2))
    boxes = np.hstack([corners, corners + rng.choice([4, 8], (count, 2))]).astype(float)
    boxes[-1] += 100
    boxes[[0, -2]] = boxes[0] + 200
    kept = backend.nms(boxes, 0.5)[0]
    assert kept[-1] == count - 1
    assert_array_equal(kept, ORACLE.nms(boxes, 0.5)[0])


def test_ties_break_by_position_and_component(backend):
    """Twin components with no weights tie everywhere, and their windows overlap by exact halves."""
    flat = random_model(windows=((4, 4),), parts=0)
    twin = replace(flat.components[0], root=np.zeros((4, 4, 32)), box_predictor=None)
    flat, image = replace(flat, components=[twin, twin]), random_image(120, 150)
    found, expected = (
        detector(each, "exact", flat, threshold=-5, overlap=0.5).detect(image)
        for each in (backend, ORACLE)
    )
    assert len(found) > 20
    assert not found.components.any()
    assert_agree(found, expected)
