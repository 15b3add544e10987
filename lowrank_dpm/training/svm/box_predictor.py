"""The box predictor: a linear correction of the window, from where the parts were placed."""

from dataclasses import replace

import numpy as np

from lowrank_dpm.boxes import clip, mirrored_moves
from lowrank_dpm.datasets import Sample
from lowrank_dpm.selection import predictor_inputs
from lowrank_dpm.support.regression import ridge
from lowrank_dpm.training.data.copies import Copies, plain_copies
from lowrank_dpm.training.svm.latent import MatchCriteria, best_matches
from lowrank_dpm.training.svm.mixture import Learner
from lowrank_dpm.training.svm.problem import TrainingProblem
from lowrank_dpm.training.workers import Workers

_OVERLAP = 0.55
"""Looser than in training, since the predictor must mend what the detector really returns."""
_COPIES, _COPIES_PER_IMAGE = (120, 2000), 3
"""It is fitted to up to so many objects for each image, within those limits."""
_PENALTY = 0.2
"""The variance of a box's error over that of a plausible coefficient."""


def fit_box_predictors(problem: TrainingProblem, learners: list[Learner], workers: Workers) -> None:
    """Adapted weights keep the predictors that they came with."""
    if all(learner.component.box_predictor is not None for learner in learners):
        return
    copies = plain_copies(problem.objects, problem.grouping.groups)
    most = int(np.clip(_COPIES_PER_IMAGE * len(problem.training_set.data), *_COPIES))
    copies = copies.sample(most, problem.random(3))
    jobs = list(copies.by_image(problem.training_set.data))
    criteria = MatchCriteria(problem.crop_search(learners), overlap=_OVERLAP)
    batches = workers.gather("Fitting boxes", _observations, criteria, jobs)
    for index, learner in enumerate(learners):
        if rows := [row for batch in batches for component, row in batch if component == index]:
            inputs, moves = np.hsplit(np.array(rows), [-4])
            predictor = ridge(inputs, moves, _PENALTY).T
            learner.component = replace(learner.component, box_predictor=predictor)


def _observations(
    criteria: MatchCriteria, job: tuple[Sample, Copies]
) -> list[tuple[int, np.ndarray]]:
    """For each object its component, and the predictor's inputs with the right moves."""
    observations = []
    for match in best_matches(criteria, job[0].read(), job[1]):
        boxes = criteria.search.boxes
        windows = boxes.windows(*match.found[:4])
        clipped, _ = clip(windows, match.crop.shape)
        offsets, sides = predictor_inputs(windows, boxes.parts(match.found), clipped)
        offsets, moves = offsets.reshape(-1, 2), ((match.box - clipped) / sides)[0]
        component, is_mirror_image = divmod(int(match.found.components[0]), criteria.search.sides)
        if is_mirror_image:
            offsets, moves = offsets * (-1, 1), mirrored_moves(moves)
        observations.append((component, np.concatenate([offsets.ravel(), [1], moves])))
    return observations
