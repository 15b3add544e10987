"""From learned weights to finished models: all that is chosen on held-out images."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lowrank_dpm import __version__
from lowrank_dpm.evaluation.confidence import fit_confidence
from lowrank_dpm.evaluation.mistakes import OperatingPoint
from lowrank_dpm.evaluation.thresholds import USUAL_THRESHOLD, choose_thresholds
from lowrank_dpm.model import Features, GreyWeights, Model
from lowrank_dpm.scores import BACKGROUND_SCORE, rescaled_score
from lowrank_dpm.stages import STAGES, Stage
from lowrank_dpm.training.held_out.advice import advice_for
from lowrank_dpm.training.held_out.results import HeldOut
from lowrank_dpm.training.svm.problem import TrainingProblem

_OVERLAPS = (0.4, 0.3, 0.5, 0.6, 0.7, 0.8)
_NEW_OBJECTS = 0.9
"""A held-out object had a say in where the parts of the others were placed. A new one had none, and
reaches about this share of its score's height."""
_FROM_ONE_IMAGE = -0.72
"""The threshold of a label whose objects are all in one image, so that none can be held out."""

logger = logging.getLogger("lowrank_dpm")


def tune_boxes(held_out: HeldOut, variant_of: Model | None = None) -> HeldOut:
    """Choose a label's NMS, and fit its own stages. A variant runs under its model's NMS."""
    if variant_of is None:
        overlap, voting = choose_nms(held_out)
    else:
        overlap, voting = variant_of.overlap, variant_of.box_voting
    thinned = held_out.after_nms(overlap, voting).with_fields(overlap=overlap, box_voting=voting)
    stages = [each for each in STAGES if not each.joins_labels]
    if variant_of is not None:
        stages = [each for each in stages if getattr(variant_of, each.name) is not None]
    thinned = replace(thinned, before_nms=held_out.found)
    return with_stages([thinned], stages, variant_of is not None)[0]


def choose_nms(held_out: HeldOut) -> tuple[float, bool]:
    """The overlap and the box voting: those that suit most objects, unless others clearly win."""
    merits = np.array([held_out.after_nms(overlap, voting=True).merit for overlap in _OVERLAPS])
    best = merits.argmax() if merits.max() > merits[0] + held_out.chance / 2 else 0
    without_voting = held_out.after_nms(_OVERLAPS[best]).merit
    return _OVERLAPS[best], bool(without_voting < merits[best] + 2 * held_out.chance)


def with_stages(
    labels: Sequence[HeldOut], stages: Sequence[type[Stage]], of_variant: bool = False
) -> Sequence[HeldOut]:
    """Fit each stage, and keep it if it gains more than its `least_gain`."""
    for stage in stages:
        if fitted := stage.fit(labels):
            gain = sum(after.merit for _, after in fitted) - sum(each.merit for each in labels)
            chance = math.hypot(*(each.chance for each in labels))
            if gain > stage.least_gain * chance or (of_variant and stage.is_part_of_nms):
                labels = [after.with_fields(**{stage.name: record}) for record, after in fitted]
                if stage.is_last:
                    break
    return labels


def tune_scores(labels: Sequence[HeldOut], for_grey: Mapping[str, HeldOut]) -> list[Model]:
    """Give the models one operating point, their joint stages, variants and provenance."""
    thresholds, variants = _thresholds(labels), list(for_grey.values())
    common, rescaled = round(float(np.median(thresholds)), 2), []
    grey_weights = {
        grey.label: GreyWeights.of(_with_confidence(_rescaled(grey, threshold, common), common))
        for grey, threshold in zip(variants, _thresholds(variants), strict=True)
    }
    for own, threshold in zip(labels, thresholds, strict=True):
        figures = _figures(own, threshold) if own.curve.hits.any() else None
        if figures is None:
            logger.warning(
                "No %s was found in held-out images, so its default threshold is the usual one "
                "for so few; annotate more images",
                own.label,
            )
        elif own.label in for_grey:
            figures["ap_without_colour"] = round(for_grey[own.label].ap, 3)
        own = _rescaled(own, threshold, common).with_fields(grey=grey_weights.get(own.label))
        provenance = _provenance(own.problem, figures)
        rescaled.append(own.with_fields(operating_point=common, provenance=provenance))
    joint = [each for each in STAGES if each.joins_labels]
    return [_with_confidence(each, common) for each in with_stages(rescaled, joint)]


def _with_confidence(own: HeldOut, operating_point: float) -> Model:
    as_new = replace(own.curve, scores=rescaled_score(own.curve.scores, _NEW_OBJECTS))
    return replace(own.model, confidence=fit_confidence(as_new, operating_point))


def _thresholds(labels: Sequence[HeldOut]) -> list[float]:
    """A label that was not found in held-out images gets the threshold that mostly suits."""
    chosen = choose_thresholds([each.curve for each in labels])
    return [
        _FROM_ONE_IMAGE
        if len(np.unique(own.problem.objects.images)) == 1
        else rescaled_score(USUAL_THRESHOLD if threshold is None else threshold, _NEW_OBJECTS)
        for own, threshold in zip(labels, chosen, strict=True)
    ]


def _rescaled(own: HeldOut, threshold: float, operating_point: float) -> HeldOut:
    """The same detections, with scores that are at the operating point for the threshold."""
    gain = gain_between(threshold, operating_point)
    found = {
        i: each._replace(scores=rescaled_score(each.scores, gain)) for i, each in own.found.items()
    }
    return replace(own, model=rescaled_scores(own.model, gain), found=found)


def gain_between(threshold: float, operating_point: float) -> float:
    """The factor on a score's height that takes the first to the second."""
    return (operating_point - BACKGROUND_SCORE) / (threshold - BACKGROUND_SCORE)


def rescaled_scores(model: Model, gain: float) -> Model:
    """A model that finds the same boxes, with scores of so many times the height."""
    components = [
        replace(
            each,
            root=gain * each.root,
            parts=gain * each.parts,
            deformations=gain * each.deformations,
            scale_prior=gain * each.scale_prior,
            bias=rescaled_score(each.bias, gain),
        )
        for each in model.components
    ]
    records = {
        each.name: each.rescaled(own, gain)
        for each in STAGES
        if (own := getattr(model, each.name)) is not None
    }
    return replace(model, components=tuple(components), **records)


def _figures(own: HeldOut, threshold: float) -> dict[str, Any]:
    curve, point = own.curve, OperatingPoint.of(own.curve, threshold)
    shares = {"ap": own.ap, "precision": point.precision, "recall": point.recall}
    figures: dict[str, Any] = {"pictures": curve.images, "objects": curve.objects}
    figures |= {name: round(float(share), 3) for name, share in shares.items()}
    advice = advice_for(own, own.problem.object_count, threshold, own.model.min_size)
    return figures | ({"advice": advice} if advice else {})


def _provenance(problem: TrainingProblem, held_out: dict[str, Any] | None) -> dict[str, Any]:
    """Its keys are in every saved model, and so stay as they are."""
    training_set = problem.training_set
    given = {name: value for name, value in asdict(problem.settings).items() if value is not None}
    del given["serves_grey"]
    chosen = {
        "components": int(problem.grouping.groups.max()) + 1,
        "c": float(f"{problem.c:.3g}"),
        "colour": problem.features is Features.COLOUR,
        "turns": problem.turns != [0],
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
