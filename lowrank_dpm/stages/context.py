"""Context rescoring: a horse is likelier beside a person, and a sofa is unlikely in the sky."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.scores import BACKGROUND_SCORE, MAX_SCORE, rescaled_score
from lowrank_dpm.stages.base import Stage
from lowrank_dpm.support.arrays import Array
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.frozen import Frozen
from lowrank_dpm.support.regression import logistic_regression

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.model import Model
    from lowrank_dpm.training.held_out.results import HeldOut

_BOX_INPUTS = 8
FEWEST_IMAGES = 500
"""In fewer, what occurs together is an accident of the collection."""
_GAIN_LIMITS = 0.6, 1.25
"""Context must not overrule a clear detection, and a higher limit would slow the search."""
_LEAST_HEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Context(Frozen):
    """The context rescoring of Felzenszwalb et al., for one label of a file.

    It multiplies a score's height over -1.1 by a gain. The logarithm of the gain is linear in the
    best score of each label in the image, and in the features of the box.

    Attributes:
        labels: All that were learned together. It applies only in a detector that has them all.
        weights: (labels + 9,), of each label's evidence, of the box features, and of a constant.
        baseline: A score of this label is evidence as far as it exceeds this one.
        least_gain: The lower limit on the gain.
        most_gain: The upper limit, which says how far under its threshold a detector must search.
    """

    labels: tuple[str, ...]
    weights: np.ndarray
    baseline: float
    least_gain: float
    most_gain: float

    def __post_init__(self) -> None:
        self._set("labels", tuple(map(str, self.labels)))
        if len(set(self.labels)) < max(len(self.labels), 2):
            raise InputError(f"a context has the labels {self.labels}, expected two or more")
        self._freeze("weights", np.float32, (len(self.labels) + _BOX_INPUTS + 1,))
        self._bound("baseline", float, -1.09, MAX_SCORE)
        self._bound("least_gain", float, 0.01, 1)
        self._bound("most_gain", float, 1, 100)

    def rescored(self, scores: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        limits = np.log([self.least_gain, self.most_gain])
        gains = np.exp(np.clip(np.vecdot(inputs, self.weights), *limits))
        return scores + (gains - 1) * np.maximum(scores - BACKGROUND_SCORE, 0)


class ContextRescoring(Stage[Context]):
    """Raises or lowers each score by what else is in the image, and by where its box lies."""

    name, record_type = "context", Context | None
    order, joins_labels, least_gain = 20, True, 1.5

    def __init__(self, models: Sequence["Model"], backend: "Backend") -> None:
        super().__init__(models, backend)
        present = {(own.labels, models[index].label) for index, own in self.records.items()}
        self.records = {
            index: own
            for index, own in self.records.items()
            if all((own.labels, label) in present for label in own.labels)
        }

    def lowest_score(self, model: int, threshold: float) -> float:
        """Lower scores may be raised over the threshold, or be evidence for another label."""
        own = self.records[model]
        return min(threshold, rescaled_score(threshold, 1 / own.most_gain), own.baseline)

    def apply(self, found: Detections, pixels: Array) -> Detections:
        scores, rows = found.scores.copy(), {i: found.class_ids == i for i in self.records}
        evidence = {
            (own.labels, self.models[index].label): _evidence(scores[rows[index]], own.baseline)
            for index, own in self.records.items()
        }
        for index, own in self.records.items():
            if rows[index].any():
                around = [evidence[own.labels, label] for label in own.labels]
                inputs = context_inputs(around, found.boxes[rows[index]], pixels.shape)
                scores[rows[index]] = own.rescored(scores[rows[index]], inputs)
        return replace(found, scores=scores).sorted()

    @classmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[Context, "HeldOut"]]:
        images = sorted(set.intersection(*(set(each.found) for each in held_out)))
        if len(held_out) < 2 or len(images) < FEWEST_IMAGES:
            return []
        labels, threshold = tuple(own.label for own in held_out), held_out[0].model.operating_point
        baseline = rescaled_score(threshold, 1 / _GAIN_LIMITS[1])
        blank = Context(labels, np.zeros(len(labels) + _BOX_INPUTS + 1), baseline, *_GAIN_LIMITS)
        evidence = {
            i: [_evidence(own.found[i].scores, baseline) for own in held_out] for i in images
        }
        return [_fit_label(own, blank, evidence) for own in held_out]


def _evidence(scores: np.ndarray, baseline: float) -> float:
    """From 0 to 1, how surely one label's scores in an image show it to be there."""
    best = max(float(scores.max(initial=-np.inf)), baseline)
    return float(np.tanh(np.log((best - BACKGROUND_SCORE) / (baseline - BACKGROUND_SCORE))))


def context_inputs(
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


def _fit_label(
    own: "HeldOut", blank: Context, evidence: dict[int, list[float]]
) -> tuple[Context, "HeldOut"]:
    inputs = {
        image: context_inputs(around, own.found[image].boxes, own.data[image].image_size[::-1])
        for image, around in evidence.items()
    }

    def fitted(scores: np.ndarray, seen: np.ndarray, hits: np.ndarray) -> Context:
        return replace(blank, weights=_weights(scores, seen, hits, own.model.operating_point))

    return own.rescored_by_folds(inputs, fitted)


def _weights(
    scores: np.ndarray, inputs: np.ndarray, hits: np.ndarray, threshold: float
) -> np.ndarray:
    """Gains after which a detection at the threshold is as likely to be right as it was before."""
    heights = np.maximum(scores - BACKGROUND_SCORE, _LEAST_HEIGHT)
    columns = np.column_stack([np.log(heights / (threshold - BACKGROUND_SCORE)), inputs])
    slope, *weights = logistic_regression(columns, hits)
    _, plain_log_odds = logistic_regression(columns[:, [0, -1]], hits)
    weights[-1] -= plain_log_odds
    # Where higher scores are hardly likelier to be right, there is nothing to adjust.
    return np.array(weights) / slope if slope > 1 else np.zeros(len(weights))
