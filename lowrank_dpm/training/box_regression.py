"""The box predictor: a linear correction of the window, from where the parts were placed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowrank_dpm.boxes import clip
from lowrank_dpm.model import Component
from lowrank_dpm.training.copies import Copies, plain_copies
from lowrank_dpm.training.latent import Rule, best_matches
from lowrank_dpm.training.problem import Problem
from lowrank_dpm.workers import Workers

_OVERLAP = 0.55
"""Looser than in training, since the predictor must mend what the detector really returns."""
_MOST_OBJECTS = 3000
_RIDGE = 0.2
"""The variance of a box's error over that of a plausible coefficient."""


def with_box_predictors(
    problem: Problem, templates: Sequence[Component], workers: Workers
) -> list[Component]:
    copies = plain_copies(problem.survey.objects, problem.grouping.groups)
    copies = copies.sample(_MOST_OBJECTS, problem.random(3))
    jobs = list(copies.by_picture(problem.survey.data))
    rule = Rule(problem.searcher(templates), overlap=_OVERLAP)
    rows: list[list[np.ndarray]] = [[] for _ in templates]
    for done, batch in enumerate(workers.map(_observations, rule, jobs), 1):
        for index, row in batch:
            rows[index].append(row)
        workers.report("Fitting boxes", done, len(jobs))
    return [
        replace(template, box_predictor=_ridge(np.array(own))) if own else template
        for template, own in zip(templates, rows, strict=True)
    ]


def _observations(rule: Rule, job: tuple[Any, Copies]) -> list[tuple[int, np.ndarray]]:
    """For each object its template, and the inputs of `BoxMaker.predict` with the right moves."""
    observations = []
    for match in best_matches(rule, job):
        windows, parts = rule.searcher.box_maker.filter_boxes(match.hit)
        window, filters = clip(windows, match.shape)[0][0], np.vstack([windows, parts[0]])
        size = np.maximum(window[2:] - window[:2] - 1, 1)
        offsets = (filters - window).reshape(-1, 2, 2).mean(axis=1) / size
        moves = (match.box - window) / np.tile(size, 2)
        template, is_mirror_image = divmod(int(match.hit.components[0]), rule.searcher.sides)
        if is_mirror_image:
            offsets, moves = offsets * (-1, 1), moves[[2, 1, 0, 3]] * (-1, 1, -1, 1)
        observations.append((template, np.concatenate([offsets.ravel(), [1], moves])))
    return observations


def _ridge(rows: np.ndarray) -> np.ndarray:
    products = np.einsum("ni,nj->ij", rows[:, :-4], rows)
    return np.linalg.solve(products[:, :-4] + _RIDGE * np.eye(len(products)), products[:, -4:]).T
