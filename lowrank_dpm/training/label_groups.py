"""Learning the weights of all labels, in groups that share their passes over the images."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike

from lowrank_dpm import __version__
from lowrank_dpm.model import Features
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.data.folds import choose_folds
from lowrank_dpm.training.held_out.detecting import detect_held_out
from lowrank_dpm.training.held_out.results import HeldOut
from lowrank_dpm.training.held_out.tuning import tune_boxes
from lowrank_dpm.training.svm.box_predictor import fit_box_predictors
from lowrank_dpm.training.svm.checkpoint import Checkpoint
from lowrank_dpm.training.svm.label_run import LabelRun
from lowrank_dpm.training.svm.problem import TrainingProblem
from lowrank_dpm.training.svm.rounds import learn
from lowrank_dpm.training.workers import Workers

_LABELS_AT_ONCE = 7

Folder = str | PathLike[str] | None

logger = logging.getLogger("lowrank_dpm")


def give_up(label: str, cause: object) -> None:
    logger.warning("%r is not learned: %s", label, cause)


def learn_labels(
    problems: Sequence[TrainingProblem], grey: Collection[str], folder: Folder, workers: Workers
) -> tuple[list[HeldOut], dict[str, HeldOut]]:
    """The labels that can be learned, and the variants without colour of those in `grey`."""
    folds = choose_folds(list(problems[0].training_set.data), problems[0].random(4))
    count, failures = math.ceil(len(problems) / _LABELS_AT_ONCE), dict[str, InputError]()
    learned, for_grey = dict[str, HeldOut](), {}
    for number in range(count):
        own = workers.naming(f"labels, group {number + 1} of {count}") if count > 1 else workers
        group = _learn_group(problems[number::count], folds, folder, own, failures)
        learned |= {each.label: tune_boxes(each) for each in group}
        colourless = [
            replace(each.problem, features=Features.HOG)
            for each in group
            if each.model.colour and each.label in grey
        ]
        for each in _learn_group(colourless, folds, folder, workers.naming("grey images"), {}):
            for_grey[each.label] = tune_boxes(each, variant_of=learned[each.label].model)
    if len(failures) == len(problems):
        raise failures[problems[0].label]
    for label, cause in failures.items():
        give_up(label, cause)
    return [learned[each.label] for each in problems if each.label in learned], for_grey


def _learn_group(
    problems: Sequence[TrainingProblem],
    folds: Sequence[list[int]],
    folder: Folder,
    workers: Workers,
    failures: dict[str, InputError],
) -> list[HeldOut]:
    """The labels that were learned. Why any other was not is added to `failures`."""
    runs = []
    for problem in problems:
        chosen = problem.label, bool(problem.features), problem.turns
        identity = __version__, problem.training_set.digest, problem.settings, chosen
        try:
            runs.append(LabelRun(problem, Checkpoint(folder, identity), workers))
        except InputError as error:
            failures[problem.label] = error
    failures |= learn(runs, workers, "Training") if runs else {}
    runs = [run for run in runs if run.problem.label not in failures]
    for run in runs:
        fit_box_predictors(run.problem, run.state.learners, workers)
    return detect_held_out(runs, folds, workers) if runs else []
