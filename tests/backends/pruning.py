"""Cascades in which every rule really prunes, with no decision close to its threshold."""

from dataclasses import replace

import numpy as np

from lowrank_dpm.features.pyramid import build_pyramid
from lowrank_dpm.model import CASCADES, Rule
from lowrank_dpm.search.cascade import CascadeSearch
from lowrank_dpm.search.rules import Neighbors
from lowrank_dpm.search.scan import Scanner, plan_passes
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
    basis = np.eye(32)[:, [27, 18, 0, 22, 13, 5, 30, 31]] * [1, -1, 1, 1, -1, 1, -1, 1]
    return replace(model, cascade=replace(model.cascade, basis=basis))


def every_hypothesis(model, scan, component):
    neighbors = Neighbors(model, scan, component)
    return neighbors.hypotheses(np.arange(len(neighbors)))


def with_pruning_cascade(model, picture):
    """The model with thresholds at which each rule takes a few in a hundred on this picture."""
    model = with_exact_projection(model)
    [(plan, [scan])] = plan_passes(picture.shape[:2], [Scanner(model)])
    pyramid, search = build_pyramid(picture, plan), CascadeSearch(model, "cascade")
    components = []
    for index, cascade in enumerate(model.cascade.components):
        hypotheses = every_hypothesis(model, scan, index)
        terms = search.trace(pyramid, scan, index, hypotheses).terms[:, :, [0, *cascade.order + 1]]
        gains = np.concatenate([terms[:, 0], terms[:, 1] - terms[:, 0]], axis=1)
        scores = scan.offsets[index, hypotheses.scales] + gains.cumsum(axis=1).T
        neighbors = Neighbors(model, scan, index)
        thresholds = [_thresholds(neighbors, scores[:-1], RULES[name]) for name in CASCADES]
        components.append(replace(cascade, thresholds=thresholds))
    return replace(model, cascade=replace(model.cascade, components=components))


def _thresholds(neighbors, scores_by_stage, rules):
    thresholds = np.full((len(scores_by_stage), len(Rule)), -np.inf)
    living = np.arange(len(neighbors))
    for stage, scores in enumerate(scores_by_stage):
        before = living
        for rule in rules:
            if rule is Rule.SCALE and stage != _SCALE_STAGE:
                continue
            if rule is Rule.DEFORMATION:
                thresholds[stage, rule] = _gap_above(scores[living], 2 * _SHARE)
                living = living[scores[living] > thresholds[stage, rule]]
                continue
            values = neighbors.statistic(rule, neighbors.hypotheses(living), before, scores[before])
            thresholds[stage, rule] = _gap_above(values, _SHARE)
            living = living[values >= thresholds[stage, rule]]
    return thresholds


def _gap_above(values, share):
    """The middle of the widest of the few gaps that follow this share of the values."""
    levels = np.unique(values)
    first = np.searchsorted(levels, np.quantile(values, share, method="lower"))
    gaps = np.diff(levels[first : first + 1 + max(len(levels) // 100, 1)])
    return levels[first + gaps.argmax()] + gaps.max() / 2 if len(gaps) else -np.inf
