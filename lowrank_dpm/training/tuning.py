"""From learned weights to finished models: all that is chosen on held-out images."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm import __version__
from lowrank_dpm.evaluation.mistakes import OperatingPoint
from lowrank_dpm.learning.workers import Workers
from lowrank_dpm.model import GreyWeights, Model
from lowrank_dpm.training.advice import advice_for
from lowrank_dpm.training.box_refiner import fit_box_refiner
from lowrank_dpm.training.box_regression import fit_box_predictors
from lowrank_dpm.training.context import fit_contexts
from lowrank_dpm.training.folds import detect_held_out
from lowrank_dpm.training.held_out import HeldOut, choose_nms
from lowrank_dpm.training.label_run import LabelRun
from lowrank_dpm.training.operating_point import choose_thresholds, gain_between, stretched_scores
from lowrank_dpm.training.problem import TrainingProblem
from lowrank_dpm.training.rivals import find_rivals

logger = logging.getLogger("lowrank_dpm")


class Learned(NamedTuple):
    """A label's model, with its final boxes, and what it finds in held-out images."""

    problem: TrainingProblem
    model: Model
    held_out: HeldOut
    grey: "Learned | None" = None


def tune_boxes(
    runs: Sequence[LabelRun], folds: Sequence[np.ndarray], workers: Workers
) -> list[Learned]:
    """Fit each label's box predictors, NMS and box refiner."""
    for run in runs:
        fit_box_predictors(run.problem, run.state.learners, workers)
    found, learned = detect_held_out(runs, folds, workers), []
    for run in runs:
        problem = run.problem
        held_out = HeldOut(problem.label, problem.training_set.data, found[problem.label])
        overlap, voting = choose_nms(held_out)
        held_out = held_out.thinned(overlap, voting)
        refiner, held_out = fit_box_refiner(problem, held_out, folds, overlap, workers)
        model = replace(
            problem.model(run.state.learners),
            levels_per_octave=problem.settings.levels_per_octave,
            overlap=overlap,
            box_voting=voting,
            box_refiner=refiner,
        )
        learned.append(Learned(problem, model, held_out))
    return learned


def tune_scores(learned: Sequence[Learned]) -> list[Model]:
    """Give the models one operating point, contexts, rivals and the record of their making."""
    thresholds = choose_thresholds([each.held_out.curve for each in learned])
    pairs = zip(learned, thresholds, strict=True)
    known = {each.model.label: threshold for each, threshold in pairs if threshold is not None}
    common = round(float(np.median(list(known.values()))), 2) if known else 0.0
    contexts = fit_contexts([each.held_out for each in learned if each.model.label in known], known)
    rivals = find_rivals(learned[0].held_out.data, [each.model.label for each in learned])
    models = []
    for (problem, model, held_out, grey), threshold in zip(learned, thresholds, strict=True):
        figures = None
        if threshold is None:
            logger.warning(
                "No %s was found in held-out images, so its default threshold is a guess; "
                "annotate more images",
                model.label,
            )
        else:
            figures = _figures(problem, model, held_out, threshold)
            if fitted := contexts.get(model.label):
                model = replace(model, context=fitted.context)
                figures["ap_in_context"] = round(fitted.ap, 3)
            model = stretched_scores(model, gain_between(threshold, common))
            if grey and (own := choose_thresholds([grey.held_out.curve])[0]) is not None:
                weights = GreyWeights.of(stretched_scores(grey.model, gain_between(own, common)))
                model = replace(model, grey=weights)
                figures["ap_without_colour"] = round(grey.held_out.ap, 3)
        record = _provenance(problem, figures)
        models.append(
            replace(model, operating_point=common, rivals=rivals[model.label], provenance=record)
        )
    return models


def _figures(
    problem: TrainingProblem, model: Model, held_out: HeldOut, threshold: float
) -> dict[str, Any]:
    curve, point = held_out.curve, OperatingPoint.of(held_out.curve, threshold)
    shares = {"ap": held_out.ap, "precision": point.precision, "recall": point.recall}
    figures: dict[str, Any] = {"pictures": curve.images, "objects": curve.objects}
    figures |= {name: round(float(share), 3) for name, share in shares.items()}
    advice = advice_for(held_out, problem.object_count, threshold, model.min_size)
    return figures | ({"advice": advice} if advice else {})


def _provenance(problem: TrainingProblem, held_out: dict[str, Any] | None) -> dict[str, Any]:
    """Its keys are in every saved model, and so stay as they are."""
    training_set = problem.training_set
    given = {name: value for name, value in asdict(problem.settings).items() if value is not None}
    chosen = {
        "components": int(problem.grouping.groups.max()) + 1,
        "c": float(f"{problem.c:.3g}"),
        "colour": problem.colour,
        "turns": bool(problem.objects.turns.any()),
    }
    return {
        "source": f"trained by lowrank-dpm {__version__}",
        "training": {
            "data": training_set.data.source,
            "digest": training_set.digest,
            "pictures": len(training_set.data),
            "fingerprints": training_set.fingerprints,
            "objects": problem.object_count,
            "skipped": training_set.skipped,
            "grouped_by": problem.grouping.by,
            "settings": given | chosen,
            "held_out": held_out,
        },
    }
