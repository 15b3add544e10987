"""The verifier's record, and how it changes the boxes and their scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lowrank_dpm.boxes import best_overlaps
from lowrank_dpm.channels import Features
from lowrank_dpm.scores import BACKGROUND_SCORE, MAX_SCORE, rescaled_score
from lowrank_dpm.stages.crops import CropStage, moved
from lowrank_dpm.stages.verifier.examples import CROP, FIRST_OVERLAP
from lowrank_dpm.stages.verifier.learning import OUTPUTS, learn_network
from lowrank_dpm.support.convnet import ConvNet
from lowrank_dpm.support.frozen import Frozen
from lowrank_dpm.support.regression import logistic_regression

if TYPE_CHECKING:
    from lowrank_dpm.datasets import Sample
    from lowrank_dpm.training.held_out.results import HeldOut

FEWEST_OBJECTS = 10_000
_LIFT = 0.5
"""The filters' scores are raised by this, so that faint objects reach the floor and are seen."""
_EVEN_SCORE, _LOG_ODDS_PER_SCORE = -0.6, 12
"""A box with the first score is as likely right as wrong."""
_HEIGHTS = 0, 0.4, 0.55, 1.2, 1.5, MAX_SCORE
_CEILINGS = (0.22, 0.3, 0.44, 0.49, 1.5, MAX_SCORE)
"""A box that had one of the first ends with no more height than the second. So a search for the
boxes that are likelier right than wrong can prune as hard as one without a verifier."""


@dataclass(frozen=True, eq=False)
class Verifier(Frozen):
    """The network, and how its opinion is joined to the filters'.

    Attributes:
        network: Sees a box and its surroundings in 40x40 pixels. It gives the logarithm of the
            odds of an object, and moves of x1, y1, x2 and y2.
        weights: (3,), of its first output, of a score's height and of a constant. Their sum is the
            logarithm of the odds that the box is right.
        gain: The factor on the heights of the model's scores since those were fitted.
    """

    network: ConvNet
    weights: np.ndarray
    gain: float = 1.0

    def __post_init__(self) -> None:
        self._freeze("weights", np.float32, (3,))
        self._bound("gain", float, 1 / MAX_SCORE, MAX_SCORE)
        self.network.check_sizes("a verifier", CROP.side, OUTPUTS)

    def rescored(self, scores: np.ndarray, opinions: np.ndarray) -> np.ndarray:
        heights = (scores - BACKGROUND_SCORE) / self.gain
        log_odds = np.vecdot(_columns(opinions, heights), self.weights)
        ceilings = np.interp(heights, _HEIGHTS, _CEILINGS)
        joined = _EVEN_SCORE + log_odds / _LOG_ODDS_PER_SCORE
        return rescaled_score(np.minimum(joined, BACKGROUND_SCORE + ceilings), self.gain)

    def lowest_score(self, threshold: float) -> float:
        """The lowest that can end over the threshold, of those that are over the background's."""
        height = np.interp((threshold - BACKGROUND_SCORE) / self.gain, _CEILINGS, _HEIGHTS)
        return BACKGROUND_SCORE + self.gain * float(height)


class Verification(CropStage[Verifier]):
    """Scores and moves each box, and drops those that then fall on a better one."""

    name, record_type, crop = "verifier", Verifier | None, CROP
    order, joins_labels, least_gain, is_last = 8, False, 1.5, True
    least_overlap = FIRST_OVERLAP

    @staticmethod
    def rescaled(record: Verifier, gain: float) -> Verifier:
        return replace(record, gain=record.gain * gain)

    def lowest_score(self, model: int, threshold: float) -> float:
        return self.records[model].lowest_score(threshold)

    def inputs(self, crops: Iterator[np.ndarray], features: Features) -> Iterator[np.ndarray]:
        return crops

    @staticmethod
    def judge(record: Verifier, inputs: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        outputs = record.network(inputs)
        return outputs[:, 1:], record.rescored(scores, outputs[:, 0])

    @classmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[Verifier, "HeldOut"]]:
        """The network never sees the held-out images. Only its three weights are fitted to them."""
        [own] = held_out
        objects = int(np.isin(own.problem.objects.images, list(own.found), invert=True).sum())
        if (objects := objects // len(own.problem.turns)) < FEWEST_OBJECTS:
            return []
        own = _lifted(own)
        network = learn_network(own, objects)
        jobs = [(sample, found.boxes) for sample, found in own]
        by_image = own.workers.gather("Verifying boxes", _outputs, network, jobs)
        found, opinions = {}, {}
        for (image, each), outputs in zip(own.found.items(), by_image, strict=True):
            boxes = moved(each.boxes, outputs[:, 1:], own.data[image].image_size[::-1])
            found[image], opinions[image] = each._replace(boxes=boxes), outputs[:, 0]
        record = Verifier(network, _joining_weights(own.with_found(found), opinions))
        for image, each in found.items():
            scores = record.rescored(each.scores, opinions[image])
            found[image] = each._replace(scores=scores).where(np.argsort(-scores))
        return [(record, own.with_found(found).after_nms(own.model.overlap))]


def _lifted(own: "HeldOut") -> "HeldOut":
    found = {image: each._replace(scores=each.scores + _LIFT) for image, each in own.found.items()}
    components = [replace(each, bias=each.bias + _LIFT) for each in own.model.components]
    return own.with_found(found).with_fields(components=components)


def _joining_weights(own: "HeldOut", opinions: dict[int, np.ndarray]) -> np.ndarray:
    """A miss that touches an object is left out: the network may be right, and the box poor."""
    columns, hits = [], []
    for (sample, found), image in zip(own, own.found, strict=True):
        is_hit = own.hits(image)[1]
        is_clear = is_hit | (best_overlaps(found.boxes, sample.boxes)[1] == 0)
        columns.append(_columns(opinions[image], found.scores - BACKGROUND_SCORE)[is_clear])
        hits.append(is_hit[is_clear])
    return logistic_regression(np.concatenate(columns), np.concatenate(hits))


def _columns(opinions: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.column_stack([opinions, heights, np.ones(len(heights))])


def _outputs(network: ConvNet, job: tuple["Sample", np.ndarray]) -> np.ndarray:
    pixels = job[0].read()
    return network(np.array([CROP.around(pixels, box) for box in job[1].astype(float)]))
