"""A second scorer, for what no filter sees: a box's size, and how it ranks in its image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.boxes.overlap import areas
from lowrank_dpm.scores import BACKGROUND_SCORE
from lowrank_dpm.stages.base import Stage
from lowrank_dpm.support.arrays import Array
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.frozen import Frozen
from lowrank_dpm.support.regression import logistic_regression

if TYPE_CHECKING:
    from lowrank_dpm.training.held_out.results import HeldOut

LEAST_GAIN = 0.6
"""A clear detection is kept whatever its size, as a new camera may be nearer or further away."""
_FEWEST_IMAGES = 8
"""The sizes in fewer images with objects say little about those in the next one."""
_USUAL = 0.1, 0.9
_FAR = 0.5
"""A box is as odd as can be if the logarithm of its size is this far from the usual ones."""
_LEAST_HEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Rescorer(Frozen):
    """Lowers a score's height over -1.1 by a gain of exp(-weights . doubts), of at least 0.6.

    The three doubts are from 0 to 1: how unusual the box's size is in pixels, how unusual it is as
    a share of the image, and how far the score falls short of the label's best in the image.

    Attributes:
        usual_sizes: (2, 2), the lowest and the highest usual logarithm of those two sizes.
        weights: (3,), none of them negative.
    """

    usual_sizes: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        self._freeze("usual_sizes", np.float32, (2, 2))
        self._freeze("weights", np.float32, (3,))
        if (self.weights < 0).any():
            raise InputError(f"a rescorer's weights are {self.weights}, expected none under 0")

    def doubts(self, boxes: np.ndarray, scores: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """(boxes, 3), for all of one label's detections in an image of this shape."""
        sizes, (low, high), heights = _sizes(boxes, shape), self.usual_sizes, _heights(scores)
        oddness = np.clip(np.maximum(low - sizes, sizes - high) / _FAR, 0, 1)
        return np.column_stack([oddness, 1 - heights / heights.max(initial=_LEAST_HEIGHT)])

    def rescored(self, scores: np.ndarray, doubts: np.ndarray) -> np.ndarray:
        gains = np.maximum(np.exp(-np.vecdot(doubts, self.weights)), LEAST_GAIN)
        return scores + (gains - 1) * np.maximum(scores - BACKGROUND_SCORE, 0)


class Rescoring(Stage[Rescorer]):
    """It only lowers scores, so the search need go no further down than the threshold."""

    name, record_type = "rescorer", Rescorer | None
    order, joins_labels, least_gain = 15, False, 0.25

    def apply(self, found: Detections, pixels: Array) -> Detections:
        scores = found.scores.copy()
        for index, own in self.records.items():
            rows = found.class_ids == index
            doubts = own.doubts(found.boxes[rows], scores[rows], pixels.shape)
            scores[rows] = own.rescored(scores[rows], doubts)
        return replace(found, scores=scores).sorted()

    @classmethod
    def fit(cls, held_out: Sequence["HeldOut"]) -> list[tuple[Rescorer, "HeldOut"]]:
        [own] = held_out
        samples = (sample.only(own.label) for sample in own.data)
        sizes = [_sizes(each.boxes[~each.ignore], each.image_size) for each in samples]
        if sum(map(bool, map(len, sizes))) < _FEWEST_IMAGES or not own.curve.hits.any():
            return []
        blank = Rescorer(np.quantile(np.vstack(sizes), _USUAL, axis=0), np.zeros(3))
        doubts = {i: blank.doubts(*each, own.data[i].image_size) for i, each in own.found.items()}

        def fitted(scores: np.ndarray, seen: np.ndarray, hits: np.ndarray) -> Rescorer:
            columns = np.column_stack([np.log(_heights(scores)), -seen, np.ones(len(seen))])
            slope, *weights, _ = logistic_regression(columns, hits)
            # Where higher scores are hardly likelier to be right, there is nothing to adjust.
            return replace(blank, weights=np.maximum(weights, 0) / slope) if slope > 1 else blank

        return [own.rescored_by_folds(doubts, fitted)]


def _heights(scores: np.ndarray) -> np.ndarray:
    return np.maximum(scores - BACKGROUND_SCORE, _LEAST_HEIGHT)


def _sizes(boxes: np.ndarray, image_sides: Sequence[int]) -> np.ndarray:
    """(boxes, 2) logarithms of the root of each area: in pixels, and as a share of the image."""
    wholes = 1, image_sides[0] * image_sides[1]
    return np.log(np.maximum(areas(boxes), 1)[:, None] / wholes) / 2
