"""Learning the weights of all labels, in groups that share their passes over the images."""

import logging
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from lowrank_dpm import __version__
from lowrank_dpm.learning.workers import Workers
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.checkpoint import Checkpoint
from lowrank_dpm.training.folds import choose_folds
from lowrank_dpm.training.grey import without_colour
from lowrank_dpm.training.label_run import LabelRun
from lowrank_dpm.training.problem import TrainingProblem
from lowrank_dpm.training.rounds import learn
from lowrank_dpm.training.tuning import Learned, tune_boxes

_LABELS_AT_ONCE = 7

Folder = str | PathLike[str] | None

logger = logging.getLogger("lowrank_dpm")


def give_up(label: str, cause: object) -> None:
    logger.warning("%r is not learned: %s", label, cause)


def learn_labels(
    problems: Sequence[TrainingProblem], grey: Collection[str], folder: Folder, workers: Workers
) -> Iterator[Learned]:
    """Those of the labels in `grey` that see colour are learned without it as well."""
    folds = choose_folds(problems[0].training_set.data, problems[0].random(4))
    count, failures = math.ceil(len(problems) / _LABELS_AT_ONCE), dict[str, InputError]()
    for number in range(count):
        own = workers.naming(f"labels, group {number + 1} of {count}") if count > 1 else workers
        runs = []
        for problem in problems[number::count]:
            try:
                runs.append(LabelRun(problem, Checkpoint(folder, _identity(problem)), own))
            except InputError as error:
                failures[problem.label] = error
        failures |= learn(runs, own, "Training") if runs else {}
        if runs := [run for run in runs if run.problem.label not in failures]:
            learned = tune_boxes(runs, folds, own)
            runs = [run for run in runs if run.problem.colour and run.problem.label in grey]
            colourless = _learn_without_colour(runs, folds, folder, own) if runs else {}
            yield from (each._replace(grey=colourless.get(each.model.label)) for each in learned)
    if len(failures) == len(problems):
        raise failures[problems[0].label]
    for label, cause in failures.items():
        give_up(label, cause)


def _learn_without_colour(
    finished: Sequence[LabelRun], folds: Sequence[np.ndarray], folder: Folder, workers: Workers
) -> dict[str, Learned]:
    runs = [
        LabelRun(
            replace(run.problem, colour=False),
            Checkpoint(folder, (_identity(run.problem), "grey")),
            workers,
            without_colour(run.state),
        )
        for run in finished
    ]
    for error in learn(runs, workers, "Training for grey images").values():
        raise error
    return {each.model.label: each for each in tune_boxes(runs, folds, workers)}


def _identity(problem: TrainingProblem) -> object:
    """All that decides a label's weights."""
    chosen = problem.label, problem.colour, np.unique(problem.objects.turns).tolist()
    return __version__, problem.training_set.digest, problem.settings, chosen
