"""Cascades in which every rule really prunes, with no decision close to its threshold."""

from dataclasses import replace

import numpy as np

from lowrank_dpm.engine.cascade.rules import PRUNED, Neighbors, squares, statistic
from lowrank_dpm.model import CHANNELS, CoarseToFine, Rule
from tests.engines import PORTABLE, lay_out
from tests.synthetic import with_open_cascade

RULES = {
    "cascade": (Rule.HYPOTHESIS, Rule.DEFORMATION),
    "neighborhood": (Rule.HYPOTHESIS, Rule.SEMI_POSITIVE, Rule.SEMI_NEGATIVE, Rule.DEFORMATION),
    "flex3d": tuple(Rule),
}
_SHARE = 0.01
_SCALE_STAGE = 2
"""With so few scales that rule takes a fifth, so it is used once."""


def with_exact_projection(model):
    """An open cascade whose planes are single channels, so that no rounding can move them."""
    model = with_open_cascade(model)
    basis = np.eye(CHANNELS)[:, [27, 18, 0, 22, 13, 5, 30, 31]] * [1, -1, 1, 1, -1, 1, -1, 1]
    return replace(model, cascade=replace(model.cascade, basis=basis))


def with_pruning_cascade(model, image):
    """The model with thresholds at which each rule takes a few in a hundred on this image."""
    model = with_exact_projection(model)
    plan, scan = lay_out(model, image.shape[:2])
    pyramid, search = PORTABLE.build_pyramid(image, plan), PORTABLE.cascade_search(model, "cascade")
    components = []
    for index, cascade in enumerate(model.cascade.components):
        hypotheses = scan.hypotheses(index)
        terms = search.trace(pyramid, scan, index, hypotheses).terms[:, :, [0, *cascade.order + 1]]
        gains = np.concatenate([terms[:, 0], terms[:, 1] - terms[:, 0]], axis=1)
        scores = scan.offsets[index, hypotheses.scales] + gains.cumsum(axis=1).T
        tables = {name: _thresholds(model, scan, index, scores[:-1], RULES[name]) for name in RULES}
        components.append(cascade.with_thresholds(tables))
    return replace(model, cascade=replace(model.cascade, components=components))


def _thresholds(model, scan, component, scores_by_stage, rules):
    neighbors = Neighbors.of(model, scan, component)
    thresholds = np.full((len(scores_by_stage), len(Rule)), -np.inf)
    alive = np.arange(neighbors.grids.end)
    for stage, scores in enumerate(scores_by_stage):
        # The extra entry is read for the number -1.
        before = np.full(len(scores) + 1, PRUNED)
        before[alive] = scores[alive]
        for rule in rules:
            if rule is Rule.SCALE and stage != _SCALE_STAGE:
                continue
            if rule is Rule.DEFORMATION:
                thresholds[stage, rule] = _gap_above(scores[alive], 2 * _SHARE)
                alive = alive[scores[alive] > thresholds[stage, rule]]
                continue
            at = scan.hypotheses(component, alive)
            around = [before[neighbors.square(at, *square)] for square in squares(rule, model)]
            values = statistic(rule, scores[alive], around)
            thresholds[stage, rule] = _gap_above(values, _SHARE)
            alive = alive[values >= thresholds[stage, rule]]
    return thresholds


def with_coarse_to_fine(model, lowest_seed, seed_margin=0.25, for_seeds=True):
    """Its thresholds are those of "neighborhood" up to a score of 0; at 1, scores need 0.1 more.

    If the first round has thresholds of its own, the second's are lower.
    """
    rise = np.multiply.outer([[0], [0.1]], np.arange(len(Rule)) == Rule.HYPOTHESIS)
    lower = 0.0625 * for_seeds * (np.arange(len(Rule)) == Rule.HYPOTHESIS)
    components = [
        each.with_thresholds_by_score(
            by_score=table + rise - lower, **({"for_seeds": table + rise} if for_seeds else {})
        )
        for each in model.cascade.components
        for table in [each.threshold_table("neighborhood")]
    ]
    plan = CoarseToFine((0, 1), seed_margin, lowest_seed)
    cascade = replace(model.cascade, components=components, coarse_to_fine=plan)
    return replace(model, cascade=cascade)


def _gap_above(values, share):
    """The middle of the widest of the few gaps that follow this share of the values."""
    levels = np.unique(values)
    first = np.searchsorted(levels, np.quantile(values, share, method="lower"))
    gaps = np.diff(levels[first : first + 1 + max(len(levels) // 100, 1)])
    return levels[first + gaps.argmax()] + gaps.max() / 2 if len(gaps) else -np.inf
