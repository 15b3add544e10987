"""Each pruning rule against plain loops, and the cascades with no rule against the exact search."""

import math
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import lowrank_dpm as dpm
from lowrank_dpm.engine.cascade.quantized import PRODUCT_SHIFT, quantize_parts, quantize_root
from lowrank_dpm.engine.cascade.stages import RootShape, correlate_separable, separable_taps
from lowrank_dpm.engine.features.projection import PLANE_LIMIT, PLANE_SCALES, project
from lowrank_dpm.model import CASCADES, PADDING_CELL, Rule
from tests.backends.pruning import with_exact_projection
from tests.engines import (
    ORACLE,
    PORTABLE,
    assert_same_detections,
    lay_out,
    with_tables,
)
from tests.synthetic import random_image, random_model, with_open_cascade

IMAGE = random_image(70, 90)
MODEL = with_exact_projection(random_model(windows=[(4, 5)], parts=2, levels_per_octave=4))
PLAN, SCAN = lay_out(MODEL, IMAGE.shape[:2])


@pytest.mark.parametrize(
    ("search", "settings"),
    [
        *product(CASCADES, [{}, {"parts": (0, 2), "extra_octave": True}]),
        ("cascade", {"max_displacement": None, "parts": 1}),
    ],
    ids=str,
)
def test_with_no_thresholds_a_cascade_is_exact(cpu_backend, search, settings):
    model = with_open_cascade(random_model(**settings))
    exact, found = (
        dpm.Detector(model, cpu_backend, name, threshold=-1.1, overlap=0.9).detect(IMAGE[:50, :60])
        for name in ("exact", search)
    )
    assert len(exact) > 5
    assert_same_detections(found, exact, atol=1e-5)
    assert not found.survivors[0].pruned[:-1, 1:].any()


@cache
def traced():
    at = SCAN.hypotheses(0)
    pyramid = PORTABLE.build_pyramid(IMAGE, PLAN)
    trace = PORTABLE.cascade_search(MODEL, "cascade").trace(pyramid, SCAN, 0, at)
    return list(zip(*(values.tolist() for values in at), strict=True)), trace


def scores_after(stage):
    places, trace = traced()
    rough, exact = trace.terms[:, :, [0, *MODEL.cascade.components[0].order + 1]].swapaxes(0, 1)
    gains = np.hstack([rough, exact - rough])[:, : stage + 1].sum(axis=1)
    return {
        place: SCAN.offsets[0, place[0]] + gain for place, gain in zip(places, gains, strict=True)
    }


def square(scores, place, offset, radius):
    """The scores around the window, `offset` scales away, whose centre is nearest to this one's."""
    scale = place[0] + offset
    if not 0 <= scale < len(SCAN.steps):
        return []
    middle = []
    for axis, side in enumerate(MODEL.components[0].window):
        centre = (place[1 + axis] + 1 + side / 2) * 2 ** (-offset / MODEL.levels_per_octave)
        first, end = SCAN.bounds[0, scale, 2 * axis : 2 * axis + 2]
        middle.append(min(max(math.floor(centre - 1 - side / 2 + 0.5), first), end - 1))
    cells = product(*(range(at - radius, at + radius + 1) for at in middle))
    return [scores[scale, y, x] for y, x in cells if (scale, y, x) in scores]


def plain_statistic(rule, scores, place):
    own = scores[place]
    if rule is Rule.HYPOTHESIS:
        return own
    if rule is Rule.SEMI_POSITIVE:
        return own - max(square(scores, place, 0, 2))
    if rule is Rule.SEMI_NEGATIVE:
        return min(square(scores, place, 0, 2))
    if rule is Rule.SCALE:
        rivals = [square(scores, place, offset, 1) for offset in (-2, -1, 1, 2)]
        return -1 - sum(max(rival, default=-np.inf) > own for rival in rivals)
    size = rule - Rule.PYRAMID_1 + 1
    layers = (
        square(scores, place, offset, size - abs(offset)) for offset in range(-size, size + 1)
    )
    return min(score for layer in layers for score in layer)


def run_with(engine, limits):
    def change(table):
        for place, threshold in limits.items():
            table[place] = threshold
        return table

    search = engine.cascade_search(with_tables(MODEL, change), "flex3d")
    candidates, counts = search(engine.build_pyramid(IMAGE, PLAN), SCAN, -np.inf)
    scales = np.searchsorted(SCAN.steps, candidates.steps)
    return set(
        zip(scales.tolist(), candidates.rows.tolist(), candidates.columns.tolist(), strict=True)
    ), counts


def widest_central_gap(values):
    levels = np.unique(values)
    central = levels[len(levels) // 3 : 2 * len(levels) // 3 + 1]
    widest = np.diff(central).argmax()
    return central[widest : widest + 2].mean()


@pytest.mark.parametrize("stage", [0, 1, 4])
@pytest.mark.parametrize(
    "rule", [rule for rule in Rule if rule is not Rule.DEFORMATION], ids=lambda r: r.name
)
def test_a_rule_prunes_just_what_plain_loops_do(cpu_engine, rule, stage):
    scores = scores_after(stage)
    statistics = {place: plain_statistic(rule, scores, place) for place in scores}
    threshold = widest_central_gap(list(statistics.values()))
    survivors, counts = run_with(cpu_engine, {(stage, rule): threshold})
    assert survivors == {place for place in scores if statistics[place] >= threshold}
    assert counts.pruned[stage, rule] == counts.pruned.sum() == len(scores) - len(survivors) > 0
    assert counts.left[stage] == counts.entered[-1] == len(survivors)


def test_pruned_hypotheses_prune_no_others(cpu_engine):
    first = scores_after(0)
    cut = widest_central_gap(list(first.values()))
    alive = {place: score for place, score in scores_after(1).items() if first[place] >= cut}
    worst = {place: plain_statistic(Rule.SEMI_NEGATIVE, alive, place) for place in alive}
    threshold = widest_central_gap(list(worst.values()))
    survivors, _ = run_with(
        cpu_engine, {(0, Rule.HYPOTHESIS): cut, (1, Rule.SEMI_NEGATIVE): threshold}
    )
    assert survivors == {place for place in alive if worst[place] >= threshold}


def test_a_score_equal_to_its_threshold_stays(cpu_engine):
    survivors, _ = run_with(cpu_engine, {(1, Rule.SEMI_POSITIVE): 0.0})
    scores = scores_after(1)
    assert max(scores, key=scores.get) in survivors


def test_deformation_pruning_forbids_the_placements_that_cost_too_much(cpu_engine):
    before, after = scores_after(0), scores_after(1)
    lowest, needed = (widest_central_gap(list(scores.values())) for scores in (before, after))
    survivors, counts = run_with(
        cpu_engine, {(0, Rule.DEFORMATION): lowest, (1, Rule.HYPOTHESIS): needed}
    )
    places, trace = traced()
    paid = dict(zip(places, trace.costs[:, MODEL.cascade.components[0].order[0]], strict=True))
    passing = {place for place in places if after[place] >= needed}
    affordable = {place for place in passing if before[place] - paid[place] > lowest + 1e-6}
    able_to_stay = {place for place in passing if before[place] >= lowest}
    assert affordable <= survivors < able_to_stay
    assert counts.pruned[1, Rule.DEFORMATION] == sum(score < lowest for score in before.values())


def test_the_integer_root_is_the_low_rank_filter():
    cascade = with_open_cascade(MODEL).cascade
    planes, root = project(dpm.hog(IMAGE, 4) - PADDING_CELL, cascade.basis), cascade.components[0]
    dense = np.zeros((*MODEL.components[0].window, 8))
    for plane, vertical, horizontal in zip(
        root.root_planes, root.root_vertical, root.root_horizontal, strict=True
    ):
        dense[..., plane] += np.outer(vertical, horizontal)
    windows = np.lib.stride_tricks.sliding_window_view(planes / PLANE_SCALES, dense.shape)[:, :, 0]
    expected = (windows * dense).sum(axis=(2, 3, 4)) + root.root_bias
    quantized = quantize_root(root)
    taps = separable_taps([quantized], RootShape.holding([with_open_cascade(MODEL)]))
    strips = np.lib.stride_tricks.sliding_window_view(planes, len(dense), axis=0).swapaxes(2, 3)
    sums = [correlate_separable(strip, *taps)[:, 0] for strip in strips]
    found = np.array(sums) * quantized.scale
    # Each product is rounded down, which shifts all scores alike; calibration sees the same shift.
    assert_allclose(found - found.mean(), expected - expected.mean(), atol=0.03 * expected.std())


@given(
    st.integers(0, 99),
    st.integers(1, 30),
    st.integers(1, 30),
    st.integers(1, 8),
    st.sampled_from([0, 1e-6, 1e3]),
)
def test_no_image_can_overflow_sixteen_bits(seed, rows, columns, side, gain):
    model = with_open_cascade(random_model(seed, [(rows, columns)], 1, (side, side)), seed)
    cascade = model.cascade.components[0]
    root = quantize_root(replace(cascade, root_vertical=cascade.root_vertical * gain))
    halfway = PLANE_LIMIT * np.abs(root.vertical.astype(int)).sum(axis=1, keepdims=True)
    assert halfway.max() < 2**15
    assert ((halfway * np.abs(root.horizontal.astype(int)) >> PRODUCT_SHIFT) + 1).sum() < 2**15
    weights = quantize_parts(model.components[0].parts * gain, model.cascade.basis).weights
    assert (
        PLANE_LIMIT * np.abs(weights.astype(int)).reshape(-1, 4, 2).sum(axis=(0, 2)).max() < 2**15
    )


def test_auto_is_exact_unless_a_cascade_can_serve_and_saves_time():
    def chosen(model, **options):
        return dpm.Detector(model, ORACLE, **options).searches[0]

    slow = replace(MODEL, cascade=replace(MODEL.cascade, saves_time=False))
    assert chosen(MODEL) == chosen(MODEL, threshold=MODEL.floor) == "neighborhood"
    assert (
        chosen(MODEL, threshold=MODEL.floor - 0.01)
        == chosen(slow)
        == chosen(random_model())
        == "exact"
    )
    assert chosen(slow, search="cascade") == "cascade"
    with pytest.raises(ValueError, match="under the floor"):
        chosen(MODEL, search="flex3d", threshold=MODEL.floor - 0.01)
    with pytest.raises(ValueError, match="not calibrated"):
        chosen(random_model(), search="cascade")
