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
        learned, failed = _learn_group(problems[number::count], folds, folder, own)
        failures |= failed
        colourless = [
            replace(each.problem, colour=False)
            for each in learned.values()
            if each.problem.colour and each.problem.label in grey
        ]
        for_grey, _ = _learn_group(colourless, folds, folder, workers.naming("grey images"))
        yield from (each._replace(grey=for_grey.get(label)) for label, each in learned.items())
    if len(failures) == len(problems):
        raise failures[problems[0].label]
    for label, cause in failures.items():
        give_up(label, cause)


def _learn_group(
    problems: Sequence[TrainingProblem],
    folds: Sequence[np.ndarray],
    folder: Folder,
    workers: Workers,
) -> tuple[dict[str, Learned], dict[str, InputError]]:
    """By label, what was learned and why the rest was not."""
    runs, failures = [], {}
    for problem in problems:
        chosen = problem.label, problem.colour, np.unique(problem.objects.turns).tolist()
        identity = __version__, problem.training_set.digest, problem.settings, chosen
        try:
            runs.append(LabelRun(problem, Checkpoint(folder, identity), workers))
        except InputError as error:
            failures[problem.label] = error
    failures |= learn(runs, workers, "Training") if runs else {}
    runs = [run for run in runs if run.problem.label not in failures]
    learned = tune_boxes(runs, folds, workers) if runs else []
    return {each.problem.label: each for each in learned}, failures
