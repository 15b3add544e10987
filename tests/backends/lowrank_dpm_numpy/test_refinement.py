"""The second round's planning in kernels, against the portable code and plain sets."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm.engine import Candidates, Search
from lowrank_dpm.engine.coarse_to_fine import Refinement, plan_round
from lowrank_dpm.engine.geometry import Scanner
from lowrank_dpm_numpy.cascade.jobs import Job
from lowrank_dpm_numpy.cascade.survivors import ScoreMap
from lowrank_dpm_numpy.refinement.patches import Patching
from lowrank_dpm_numpy.refinement.seeds import Seeding
from lowrank_dpm_numpy.search import tiles
from tests.synthetic import random_model

SHAPE = 400, 520
MODELS = [
    random_model(0, [(3, 5), (6, 4)], (2, 0), levels_per_octave=10),
    random_model(1, [(4, 4)], (1,), levels_per_octave=5),
]
REFINEMENTS = [Refinement(MODELS[0], 0.2), Refinement(MODELS[1], 0.5)]
FIRSTS = 0, 2


def round_of(refining):
    searches = [Search.COARSE_TO_FINE] * len(MODELS)
    [whole] = plan_round(list(map(Scanner, MODELS)), searches, SHAPE, refining)
    return whole


def at_random(scan, count, rng):
    batches = []
    for component in range(len(scan.bounds)):
        end = scan.grids(component).end
        at = scan.hypotheses(component, np.sort(rng.choice(end, min(count, end), replace=False)))
        scores, placements = rng.random(len(at.rows), np.float32), np.zeros((len(at.rows), 0, 2))
        batches.append(Candidates.of(scan, component, at, scores, placements))
    found = Candidates(*map(np.concatenate, zip(*batches, strict=True)))
    return found.where(rng.permutation(len(found.scores)))


def planned(found):
    patching = Patching(np.concatenate([tiles.extents(m, True) for m in MODELS]), *round_of(True))
    seeding = Seeding(MODELS, REFINEMENTS)
    return list(
        patching.pieces(seeding.regions(seeding.seeds(found), patching.maps, patching.starts))
    )


def tried(pieces):
    for _, jobs, maps, listed in pieces:
        for job in map(Job._make, jobs.tolist()):
            cells = iter(listed.reshape(-1, 2)[job.first_listed :].tolist())
            for layout in map(ScoreMap._make, maps[job.first_map :][: job.scales].tolist()):
                for _ in range(layout.listed):
                    row, column = next(cells)
                    assert (
                        layout.top <= row < layout.bottom and layout.left <= column < layout.right
                    )
                    yield job.component, layout.step, row, column


@given(st.integers(0, 999), st.sampled_from([0, 1, 30, 400]))
def test_each_hypothesis_in_a_region_is_tried_once(seed, count):
    rng, wanted = np.random.default_rng(seed), set()
    found = [at_random(scan, count, rng) for scan in round_of(False).scans]
    for own, rule, scan, first in zip(
        found, REFINEMENTS, round_of(True).scans, FIRSTS, strict=True
    ):
        regions = rule.regions(rule.seeds(own), scan)
        for component in range(len(regions.bounds)):
            scales, rows, columns = regions.hypotheses(component)
            places = zip(regions.steps[scales], rows, columns, strict=True)
            wanted |= {(first + component, *place) for place in places}
    assert sorted(tried(planned(found))) == sorted(wanted)


def test_patches_are_small_for_few_seeds_and_hardly_overlap_for_a_crowd():
    plan, scans = round_of(True)
    pairs = {pair for own in scans for pair in zip(own.root_levels, own.part_levels, strict=True)}
    everything = plan.shapes[list(pairs)].prod(axis=2).sum()

    def cells(count):
        rng = np.random.default_rng(0)
        found = [at_random(scan, count, rng) for scan in round_of(False).scans]
        wanted = np.concatenate([piece.wanted for piece in planned(found)])
        return (wanted[:, 2::2] - wanted[:, 1::2]).prod(axis=1).sum() / everything

    assert cells(1) < 0.1
    assert 0.5 < cells(1500) < 1.5
