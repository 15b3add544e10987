"""Context rescoring: a horse is likelier beside a person, and a sofa is unlikely in the sky."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lowrank_dpm.engine.detections import Detections
from lowrank_dpm.model import Context, Model
from lowrank_dpm.model.scores import DEFAULT_FLOOR, stretched_score


def with_usable_contexts(models: Sequence[Model]) -> tuple[Model, ...]:
    """The models, without a context unless those of all its labels are among them."""
    present = {(model.context.labels, model.label) for model in models if model.context}

    def is_usable(context: Context) -> bool:
        return all((context.labels, label) in present for label in context.labels)

    return tuple(
        replace(model, context=None) if model.context and not is_usable(model.context) else model
        for model in models
    )


def lowest_needed(context: Context, threshold: float) -> float:
    """The lowest score that can be raised over the threshold, or be evidence for another."""
    raised = stretched_score(threshold, 1 / context.most_gain)
    return min(threshold, raised, context.baseline)


def evidence_of(scores: np.ndarray, baseline: float) -> float:
    """From 0 to 1, how surely one label's scores in an image show it to be there."""
    best = max(float(scores.max(initial=-np.inf)), baseline)
    return float(np.tanh(np.log((best - DEFAULT_FLOOR) / (baseline - DEFAULT_FLOOR))))


def context_features(
    evidence: Sequence[float], boxes: np.ndarray, image_shape: Sequence[int]
) -> np.ndarray:
    """What `Context.weights` weigh, for each box. They are the same in a mirrored image."""
    left, top, right, bottom = (boxes / np.tile(image_shape[1::-1], 2)).T
    size = np.sqrt((right - left) * (bottom - top))
    places = np.column_stack(
        [top + bottom - 1, 2 * bottom - 1, abs(left + right - 1), 2 * size - 1]
    )
    ones = np.ones((len(boxes), 1))
    return np.hstack([ones * evidence, places, places**2, ones])


def scores_in_context(scores: np.ndarray, features: np.ndarray, context: Context) -> np.ndarray:
    limits = np.log([context.least_gain, context.most_gain])
    gains = np.exp(np.clip(np.vecdot(features, context.weights), *limits))
    return scores + (gains - 1) * np.maximum(scores - DEFAULT_FLOOR, 0)


def rescored(found: Detections, models: Sequence[Model], image_shape: Sequence[int]) -> Detections:
    """The detections with their scores in context, best first."""
    scores = found.scores.copy()
    own = [
        (model.label, model.context, found.class_ids == index)
        for index, model in enumerate(models)
        if model.context
    ]
    evidence = {
        (context.labels, label): evidence_of(scores[rows], context.baseline)
        for label, context, rows in own
    }
    for _, context, rows in own:
        if rows.any():
            around = [evidence[context.labels, label] for label in context.labels]
            features = context_features(around, found.boxes[rows], image_shape)
            scores[rows] = scores_in_context(scores[rows], features, context)
    return replace(found, scores=scores)[np.argsort(-scores, kind="stable")]
