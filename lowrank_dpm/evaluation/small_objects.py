"""The misses that are smaller than a detector looks for."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.detector import Detector
from lowrank_dpm.engine.geometry import Scanner
from lowrank_dpm.evaluation.mistakes import ImageMistakes
from lowrank_dpm.images import MAX_PIXELS
from lowrank_dpm.model import Model

_STILL_FOUND = 0.9
"""An object of this share of the smallest window's height is found about as well as any."""
_TINIEST_SHARE = 0.05
"""A few specks are not worth an enlargement that would slow every image down."""


class SmallMisses(NamedTuple):
    """Of one label's `misses`, how many are `too_small`, and the `min_size` that reaches them."""

    too_small: int
    misses: int
    min_size: int


def small_misses(
    detector: Detector, labels: Mapping[str, str], images: Sequence[ImageMistakes], most_pixels: int
) -> dict[str, SmallMisses]:
    """For each of the data's labels that has any. `labels` has its name for each model's label."""
    found = {}
    missed = [each for image in images for each in image.mistakes if each.score is None]
    for model in (model for model in detector.models if model.label in labels):
        boxes = [each.box for each in missed if each.label == labels[model.label]]
        sides = np.maximum(np.diff(np.reshape(boxes, (-1, 2, 2)), axis=1)[:, 0, ::-1], 1)
        smallest = detector.options.min_size or _smallest_heights(model, sides)
        heights = sides[sides[:, 0] < _STILL_FOUND * smallest, 0]
        if len(heights):
            wanted = np.quantile(heights, _TINIEST_SHARE, method="lower")
            # Over the model's own, a `min_size` would lose what its lower components find.
            wanted = min(wanted, detector.options.min_size or model.min_size)
            fitting = Scanner(model).min_size_for(math.sqrt(MAX_PIXELS / most_pixels))
            min_size = max(math.floor(wanted), fitting)
            found[labels[model.label]] = SmallMisses(len(heights), len(boxes), min_size)
    return found


def _smallest_heights(model: Model, sides: np.ndarray) -> np.ndarray:
    """For objects of these heights and widths, that of the component which has their shape."""
    windows = np.array([component.window for component in model.components])
    nearest = np.abs(np.diff(np.log(sides)) - np.diff(np.log(windows)).T).argmin(axis=1)
    return model.min_size * windows[nearest, 0] / windows[:, 0].min()
