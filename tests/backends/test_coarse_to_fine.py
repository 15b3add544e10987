"""The coarse-to-fine search on every backend, against plain loops over searches of whole scales."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lowrank_dpm.engine import Candidates, SearchResult, coarse_to_fine
from lowrank_dpm.engine.geometry import Scanner, scan
from lowrank_dpm.model import Rule
from tests.backends.pruning import with_coarse_to_fine, with_pruning_cascade
from tests.backends.test_agreement import assert_agree, detector
from tests.engines import ORACLE, PORTABLE, lay_out
from tests.synthetic import random_image, random_model

IMAGE = random_image(97, 121)
LOWEST_SEED = -0.85


@cache
def model(for_seeds=True):
    pruning = with_pruning_cascade(random_model(parts=(3, 2), levels_per_octave=10), IMAGE)
    return with_coarse_to_fine(pruning, LOWEST_SEED, for_seeds=for_seeds)


def nearest_cells(hypothesis, step, component):
    """Where a component's window at another step has the centre nearest to a hypothesis's."""
    own_step, *cells, own_component, _ = hypothesis
    own, other = (model().components[index].window for index in (own_component, component))
    ratio = round(2 ** (16 + (own_step - step) / 10)) / 2**16
    centres = ((cell + 1 + side / 2) * ratio for cell, side in zip(cells, own, strict=True))
    return [math.floor(c - 1 - side / 2 + 0.5) for c, side in zip(centres, other, strict=True)]


def lies_near(origin, other, steps, cells):
    if abs(origin[0] - other[0]) > steps:
        return False
    row, column = nearest_cells(origin, other[0], other[3])
    return max(abs(row - other[1]), abs(column - other[2])) <= cells


@cache
def expected(threshold):
    """The detections, and how many candidates were seeds, were refined, and were passed over."""
    seeds_over = max(threshold - 0.25, LOWEST_SEED)
    lower, higher = sorted((threshold, seeds_over))
    tuned = replace(model(), cascade=model().cascade.for_threshold(threshold))
    plan, whole = lay_out(model(), IMAGE.shape[:2])
    pyramid = PORTABLE.build_pyramid(IMAGE, plan)
    coarse = PORTABLE.cascade_search(tuned, "neighborhood")(pyramid, whole, lower)[0]
    fine = PORTABLE.cascade_search(tuned, "cascade")(pyramid, whole, higher)[0]
    coarse_steps = [0, 4, 7, 10, 14]
    assert whole.steps.tolist() == list(range(17))
    coarse = coarse.where(np.isin(coarse.steps, coarse_steps))
    fine = fine.where(~np.isin(fine.steps, coarse_steps))
    strong = [each for each in zip(*coarse[:5], strict=True) if each[4] > seeds_over]
    seeds = [
        each
        for each in strong
        if not any(r[4] - each[4] > 0.375 and lies_near(each, r, 5, 2) for r in strong)
    ]
    reached = [
        any(seed[3] == each[3] and lies_near(seed, each, 2, 1) for seed in seeds)
        for each in zip(*fine[:5], strict=True)
    ]
    found = Candidates.join(model(), [coarse, fine.where(np.array(reached, bool))])
    select = ORACLE.box_selector(ORACLE, [replace(model(), overlap=1)])
    counts = len(strong) - len(seeds), sum(reached), len(reached) - sum(reached)
    return select(SearchResult(IMAGE.shape[:2], [found.over(threshold)], [None])), counts


@pytest.mark.parametrize("threshold", [-0.9, -0.45])
def test_it_finds_what_the_coarse_scales_hold_and_what_their_seeds_point_to(backend, threshold):
    wanted, counts = expected(threshold)
    assert threshold > LOWEST_SEED or min(counts) > 0, "each step of the rule decides something"
    assert counts[1] > 0
    search = detector(backend, "auto", model(), threshold=threshold, overlap=1)
    assert_agree(search.detect(IMAGE), wanted)


@pytest.mark.parametrize(
    ("for_seeds", "threshold", "first", "second"),
    [(True, 0.5, 0.05, 0.025 - 0.0625), (False, 0.5, 0.025, 0.025), (True, -0.9, -0.0625, -0.0625)],
    ids=["own thresholds", "a released model", "under the lowest seed"],
)
def test_each_round_takes_its_thresholds(for_seeds, threshold, first, second):
    cascade = model(for_seeds).cascade
    base = cascade.components[0].threshold_table("neighborhood")[:, Rule.HYPOTHESIS]
    tables = cascade.for_threshold(threshold).components[0].threshold_table
    for search, rise in (("neighborhood", first), ("cascade", second)):
        assert tables(search)[:, Rule.HYPOTHESIS] == pytest.approx(base + rise, abs=1e-6)


def test_survivors_are_those_of_the_coarse_scales(tuned):
    found, wanted = (detector(b, "auto", model()).detect(IMAGE) for b in (tuned, ORACLE))
    assert_array_equal(found.survivors[0].entered, wanted.survivors[0].entered)
    assert_array_equal(found.survivors[0].pruned, wanted.survivors[0].pruned)
    [everywhere] = detector(ORACLE, "cascade", model()).detect(IMAGE).survivors
    assert 0.25 < found.survivors[0].entered[0] / everywhere.entered[0] < 0.45


def test_several_passes_and_runs_of_seeds_change_nothing(tuned, monkeypatch):
    monkeypatch.setattr(scan, "CELLS_PER_PASS", 1500)
    monkeypatch.setattr("lowrank_dpm_cupy.engine.ONE_PASS_CELLS", 1500)
    monkeypatch.setattr(coarse_to_fine, "_AT_ONCE", 3)
    search = detector(tuned, "auto", model(), threshold=-0.9, overlap=1)
    for found in (search.detect(IMAGE), *search.detect_many([IMAGE, IMAGE])):
        assert_agree(found, expected(-0.9)[0])


def test_with_other_searches_and_limits_on_size(tuned):
    models = [model(), random_model(2, parts=(3, 2), label="other"), model()]
    options = {"min_size": 36, "max_size": 70, "threshold": -0.8}
    found, wanted = (detector(b, "auto", models, **options).detect(IMAGE) for b in (tuned, ORACLE))
    assert set(found.class_ids) == {0, 1, 2}
    assert_agree(found, wanted)


@pytest.mark.parametrize("seed", range(40))
def test_every_scale_of_every_component_is_in_range_of_a_coarse_one(seed):
    rng = np.random.default_rng(seed)
    per_octave, smallest = int(rng.integers(1, 21)), rng.uniform(20, 90)
    plain = random_model(parts=0, levels_per_octave=per_octave)
    scanner = Scanner(plain, smallest, smallest * rng.uniform(1, 5))
    steps = scanner.steps(tuple(rng.integers(100, 900, 2)))
    coarse = np.array(coarse_to_fine.coarse_steps(scanner, steps))
    for first, last in scanner.component_steps(steps):
        own = coarse[(coarse >= first) & (coarse <= last)]
        distances = np.abs(np.arange(first, last + 1)[:, None] - own).min(axis=1)
        assert distances.max() <= coarse_to_fine.refined_steps(plain)
