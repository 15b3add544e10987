"""Learning the weights of all labels, in groups that share their passes over the images."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from os import PathLike

from lowrank_dpm import __version__
from lowrank_dpm.model import Features
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.data.folds import choose_folds, first_folds
from lowrank_dpm.training.data.grey import GreySample
from lowrank_dpm.training.held_out.detecting import detect_held_out
from lowrank_dpm.training.held_out.results import HeldOut
from lowrank_dpm.training.held_out.tuning import tune_boxes
from lowrank_dpm.training.svm.box_predictor import fit_box_predictors
from lowrank_dpm.training.svm.checkpoint import Checkpoint, TrainingState
from lowrank_dpm.training.svm.label_run import LabelRun
from lowrank_dpm.training.svm.problem import TrainingProblem
from lowrank_dpm.training.svm.rounds import learn
from lowrank_dpm.training.workers import Workers

_LABELS_AT_ONCE = 7
_HELD_OUT_IN_GREY = 30
"""So many images set the threshold of an adapted variant well enough."""

Folder = str | PathLike[str] | None
Starts = Mapping[TrainingProblem, TrainingState | None]

logger = logging.getLogger("lowrank_dpm")


def give_up(label: str, cause: object) -> None:
    logger.warning("%r is not learned: %s", label, cause)


def learn_labels(
    problems: Sequence[TrainingProblem],
    anew: Collection[str],
    folder: Folder,
    workers: Workers,
) -> tuple[list[HeldOut], dict[str, HeldOut]]:
    """The labels that can be learned, and the variants of colour models for grey images.

    The variants of the labels in `anew` are learned from nothing. The others are adapted from their
    label's weights, which takes far less time.
    """
    folds = choose_folds(list(problems[0].training_set.data), problems[0].random(4))
    count, failures = math.ceil(len(problems) / _LABELS_AT_ONCE), dict[str, InputError]()
    learned, for_grey = dict[str, HeldOut](), {}
    for number in range(count):
        own = workers.naming(f"labels, group {number + 1} of {count}") if count > 1 else workers
        runs = _learn_group(dict.fromkeys(problems[number::count]), folder, own, failures)
        learned |= {each.label: tune_boxes(each) for each in _measured(runs, folds, own)}
        relearned, adapted = _grey_starts(runs, anew)
        del runs  # Their examples are most of the memory.
        own = workers.naming("grey images")
        for starts, tried in (relearned, folds), (adapted, first_folds(folds, _HELD_OUT_IN_GREY)):
            for each in _measured(_learn_group(starts, folder, own, {}), tried, own):
                for_grey[each.label] = tune_boxes(each, variant_of=learned[each.label].model)
    if len(failures) == len(problems):
        raise failures[problems[0].label]
    for label, cause in failures.items():
        give_up(label, cause)
    return [learned[each.label] for each in problems if each.label in learned], for_grey


def _grey_starts(runs: Sequence[LabelRun], anew: Collection[str]) -> tuple[Starts, Starts]:
    """The variants that are learned from nothing, and those that are adapted."""
    served = [
        run
        for run in runs
        if run.problem.features is Features.COLOUR and run.problem.settings.serves_grey
    ]
    relearned = dict.fromkeys(run.problem.for_grey() for run in served if run.problem.label in anew)
    others = (run for run in served if run.problem.label not in anew)
    return relearned, {run.problem.for_grey(): run.state.without_colour() for run in others}


def _learn_group(
    starts: Starts,
    folder: Folder,
    workers: Workers,
    failures: dict[str, InputError],
) -> list[LabelRun]:
    """The labels that were learned. Why any other was not is added to `failures`."""
    runs = []
    for problem, start in starts.items():
        chosen = problem.label, bool(problem.features), problem.turns
        is_copy = isinstance(problem.training_set.data[0], GreySample)
        identity = __version__, problem.training_set.digest, problem.settings, chosen, is_copy
        checkpoint = Checkpoint(None if start else folder, identity)  # Adapting is one round.
        try:
            runs.append(LabelRun(problem, checkpoint, workers, start))
        except InputError as error:
            failures[problem.label] = error
    failures |= learn(runs, workers, "Training") if runs else {}
    return [run for run in runs if run.problem.label not in failures]


def _measured(
    runs: Sequence[LabelRun], folds: Sequence[list[int]], workers: Workers
) -> list[HeldOut]:
    for run in runs:
        fit_box_predictors(run.problem, run.state.learners, workers)
    return detect_held_out(runs, folds, workers) if runs else []
