"""Context rescoring: a horse is likelier beside a person, and a sofa is unlikely in the sky."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.scores import BACKGROUND_SCORE, MAX_SCORE, rescaled_score
from lowrank_dpm.stages.base import Stage
from lowrank_dpm.stages.classifier import INPUTS, learn_classifiers, opinions
from lowrank_dpm.support.arrays import Array, to_host
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.frozen import Frozen
from lowrank_dpm.support.network import Network
from lowrank_dpm.support.regression import logistic_regression

if TYPE_CHECKING:
    from lowrank_dpm.backend import Backend
    from lowrank_dpm.datasets import Sample
    from lowrank_dpm.model import Model
    from lowrank_dpm.training.held_out.results import HeldOut, ScoredBoxes

_BOX_INPUTS = 8
FEWEST_IMAGES = 500
"""In fewer, what occurs together is an accident of the collection."""
_GAIN_LIMITS = 0.6, 1.25
"""Context must not overrule a clear detection, and a higher limit would slow the search."""
_CLASSIFIED = 0.4
"""Boxes with less than this share of the baseline's height are too many to classify."""
_FEWEST_UNSEEN = 500
"""A classifier is learned only if so many images are not held out."""


@dataclass(frozen=True, eq=False)
class Context(Frozen):
    """The context rescoring of Felzenszwalb et al., for one label of a file.

    It multiplies a score's height over -1.1 by a gain. The logarithm of the gain is linear in the
    best score of each label in the image, in the features of the box, and in how much a classifier
    thinks that the box looks like the label.

    Attributes:
        labels: All that were learned together. It applies only in a detector that has them all.
        weights: (labels + 9,), of each label's evidence, of the box features, and of a constant.
        baseline: A score of this label is evidence as far as it exceeds this one.
        least_gain: The lower limit on the gain.
        most_gain: The upper limit, which says how far under its threshold a detector must search.
        opinion_weight: The weight of the classifier's opinion.
        classifier: Has an output for each of the labels. The first label's record holds it for all.
    """

    labels: tuple[str, ...]
    weights: np.ndarray
    baseline: float
    least_gain: float
    most_gain: float
    opinion_weight: float = 0.0
    classifier: Network | None = None

    def __post_init__(self) -> None:
        self._set("labels", tuple(map(str, self.labels)))
        if len(set(self.labels)) < max(len(self.labels), 2):
            raise InputError(f"a context has the labels {self.labels}, expected two or more")
        self._freeze("weights", np.float32, (len(self.labels) + _BOX_INPUTS + 1,))
        self._bound("baseline", float, -1.09, MAX_SCORE)
        self._bound("least_gain", float, 0.01, 1)
        self._bound("most_gain", float, 1, 100)
        self._bound("opinion_weight", float, -100, 100)
        if self.classifier is not None:
            self.classifier.check_sizes("a classifier", INPUTS, len(self.labels))

    def is_classified(self, scores: np.ndarray) -> np.ndarray:
        return scores > rescaled_score(self.baseline, _CLASSIFIED)

    def rescored(self, scores: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The inputs are the classifier's opinion, and then the `context_inputs`."""
        logs = self.opinion_weight * inputs[:, 0] + np.vecdot(inputs[:, 1:], self.weights)
        gains = np.exp(np.clip(logs, *np.log([self.least_gain, self.most_gain])))
        return scores + (gains - 1) * np.maximum(scores - BACKGROUND_SCORE, 0)


class ContextRescoring(Stage[Context]):
    """Raises or lowers each score by what else is in the image, and by its box's place and look."""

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
        opinion = self._opinions(found, pixels)
        for index, own in self.records.items():
            if (mine := rows[index]).any():
                around = [evidence[own.labels, label] for label in own.labels]
                inputs = context_inputs(around, found.boxes[mine], pixels.shape)
                scores[mine] = own.rescored(scores[mine], np.column_stack([opinion[mine], inputs]))
        return replace(found, scores=scores).sorted()

    def _opinions(self, found: Detections, pixels: Array) -> np.ndarray:
        opinion = np.zeros(len(found))
        for holder in self.records.values():
            if holder.classifier is not None:
                outputs = np.full(len(self.models), -1)
                for index, own in self.records.items():
                    if own.labels == holder.labels:
                        outputs[index] = own.labels.index(self.models[index].label)
                boxes = found.boxes, found.scores, outputs[found.class_ids]
                opinion += _own_opinions(holder, self.backend, pixels, *boxes)
        return opinion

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
        classifier, trial = None, None
        if len(held_out[0].data) - len(images) >= _FEWEST_UNSEEN:
            classifier, trial = learn_classifiers(held_out, set(images))
        shared, data = (replace(blank, classifier=trial), held_out[0].backend), held_out[0].data
        jobs = [(data[image], [own.found[image] for own in held_out]) for image in images]
        by_image = held_out[0].workers.gather("Classifying boxes", _opinions_by_label, shared, jobs)
        (first, after), *others = (
            _fit_label(own, blank, evidence, by_label)
            for own, by_label in zip(held_out, zip(*by_image, strict=True), strict=True)
        )
        return [(replace(first, classifier=classifier), after), *others]


def _own_opinions(
    holder: Context,
    backend: "Backend",
    pixels: Array,
    boxes: np.ndarray,
    scores: np.ndarray,
    outputs: np.ndarray,
) -> np.ndarray:
    """Each box's entry of those that the classifier gives. It is 0 for an output of -1."""
    opinion = np.zeros(len(boxes))
    rows = np.flatnonzero(holder.is_classified(scores) & (outputs >= 0))
    if holder.classifier is not None and len(rows):
        of_all = opinions(holder.classifier, backend, to_host(pixels), boxes[rows])
        opinion[rows] = of_all[np.arange(len(rows)), outputs[rows]]
    return opinion


def _opinions_by_label(
    shared: tuple[Context, "Backend"], job: tuple["Sample", list["ScoredBoxes"]]
) -> list[np.ndarray]:
    sample, found = job
    counts = [len(each.scores) for each in found]
    boxes, scores = map(np.concatenate, zip(*found, strict=True))
    outputs = np.arange(len(found)).repeat(counts)
    opinion = _own_opinions(*shared, sample.read(), boxes, scores, outputs)
    return np.split(opinion, np.cumsum(counts)[:-1])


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
    own: "HeldOut", blank: Context, evidence: dict[int, list[float]], opinion: Sequence[np.ndarray]
) -> tuple[Context, "HeldOut"]:
    inputs = {}
    for (image, around), own_opinion in zip(evidence.items(), opinion, strict=True):
        others = context_inputs(around, own.found[image].boxes, own.data[image].image_size[::-1])
        inputs[image] = np.column_stack([own_opinion, others])

    def fitted(scores: np.ndarray, seen: np.ndarray, hits: np.ndarray) -> Context:
        rows = blank.is_classified(scores)
        first, *rest = _weights(scores[rows], seen[rows], hits[rows], own.model.operating_point)
        return replace(blank, opinion_weight=first, weights=np.array(rest))

    return own.rescored_by_folds(inputs, fitted)


def _weights(
    scores: np.ndarray, inputs: np.ndarray, hits: np.ndarray, threshold: float
) -> np.ndarray:
    """Gains after which a detection at the threshold is as likely to be right as it was before."""
    heights = (scores - BACKGROUND_SCORE) / (threshold - BACKGROUND_SCORE)
    columns = np.column_stack([np.log(heights), inputs])
    slope, *weights = logistic_regression(columns, hits)
    _, plain_log_odds = logistic_regression(columns[:, [0, -1]], hits)
    weights[-1] -= plain_log_odds
    # Where higher scores are hardly likelier to be right, there is nothing to adjust.
    return np.array(weights) / slope if slope > 1 else np.zeros(len(weights))
