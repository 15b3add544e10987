"""Looking inside the cascade on one image: the score of any hypothesis at every stage."""

from collections.abc import Iterable

import numpy as np

from lowrank_dpm.engine import PreparedImage
from lowrank_dpm.engine.cascade.rules import PRUNED, Neighbors, squares, statistic
from lowrank_dpm.engine.geometry import Hypotheses, Scan
from lowrank_dpm.model import Rule


def at_random(scan: Scan, component: int, count: int, rng: np.random.Generator) -> Hypotheses:
    total = scan.grids(component).end
    return scan.hypotheses(component, np.sort(rng.choice(total, min(count, total), replace=False)))


def stage_terms(image: PreparedImage, component: int, at: Hypotheses) -> np.ndarray:
    """`Trace.terms`, with the bias and the scale prior in the root's."""
    terms = image.trace(component, at).terms
    terms[:, :, 0] += image.scan.offsets[component, at.scales, None]
    return terms


def rule_statistics(
    image: PreparedImage, component: int, of: Hypotheses, rules: Iterable[Rule] = Rule
) -> np.ndarray:
    """(hypotheses, stages but the last, rules): what each threshold would be compared with.

    No neighbour counts as pruned. In a search some are, which only raises a statistic.
    """
    model, scan = image.model, image.scan
    assert model.cascade is not None
    order = model.cascade.components[component].order
    statistics = np.full((len(of.scales), 2 * len(order) + 1, len(Rule)), np.inf, np.float32)
    if not len(of.scales):
        return statistics
    neighbors = Neighbors.of(model, scan, component)
    wanted = {square for rule in rules for square in squares(rule, model)}
    in_square = {square: neighbors.square(of, *square) for square in wanted}
    numbers = np.unique(np.hstack([-np.ones((len(of.scales), 1), int), *in_square.values()]))
    traced = scan.hypotheses(component, numbers[1:])
    terms, costs = image.trace(component, traced)

    rough, exact = terms[:, :, np.r_[0, 1 + order]].transpose(1, 2, 0)
    scores = np.cumsum(
        [scan.offsets[component, traced.scales], *rough, *(exact - rough)[:-1]], axis=0
    )
    # The first number is -1, which stands for the places that have no hypothesis.
    scores = np.insert(scores[1:], 0, PRUNED, axis=1)
    places = np.searchsorted(numbers, neighbors.grids.numbers(*of))
    around = {key: scores[:, np.searchsorted(numbers, each)] for key, each in in_square.items()}
    for rule in rules:
        if rule is not Rule.DEFORMATION:
            seen = [around[square] for square in squares(rule, model)]
            statistics[..., rule] = statistic(rule, scores[:, places], seen).T
    paid = costs[places - 1][:, order]
    statistics[:, : len(order), Rule.DEFORMATION] = scores[: len(order), places].T - paid
    return statistics


def seed_statistics(image: PreparedImage, component: int, seeds: np.ndarray) -> np.ndarray:
    """The same (peaks, seeds, stages, rules) for `Peaks.seeds`; NaN where there is no seed."""
    exists = seeds[..., 0] >= 0
    places, inverse = np.unique(seeds[exists], axis=0, return_inverse=True)
    rules = Rule.HYPOTHESIS, Rule.SEMI_POSITIVE
    known = rule_statistics(image, component, Hypotheses(*places.T), rules)
    statistics = np.full((*exists.shape, *known.shape[1:]), np.nan, np.float32)
    statistics[exists] = known[inverse]
    return statistics
