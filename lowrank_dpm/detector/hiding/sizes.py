"""The octaves of sizes into which the search of a video is divided."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import Detections, side_lengths
from lowrank_dpm.detector.hiding.changes import BLOCK
from lowrank_dpm.detector.hiding.crops import Crops, mirrored_crop, strips
from lowrank_dpm.detector.hiding.thorough import Detect
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.model import Model

VERIFIED_TOWARDS_FLOOR = 0.4
"""The threshold for new objects, if a verifier scores them. Going lower would double the time, and
an object need be this clear in only one frame to be followed through the others."""
_CONTEXT = 0.65
"""What is searched around a block, in the largest objects of its octave."""
_STRIP_BLOCKS = 2
_FOLLOWED_HEIGHT, _FOLLOWED_SIDE = 1.15, 2
"""The height to which a followed object is resized, and the side of its crop, in windows."""


class Sizes:
    """Searches parts of a frame for objects of some sizes. A frame is a list of halved `copies`.

    Args:
        for_new: Compiles a detector for a smallest height, or None for the usual, and a largest.
        for_followed: The same, for objects that have been found.

    Attributes:
        finest_grey: The copy in which the smallest objects are about a block high. Each octave's
            blocks are those of the next copy.
    """

    def __init__(
        self,
        for_new: Callable[[float | None, float], Detect],
        for_followed: Callable[[float | None, float], Detect],
        models: Sequence[Model],
        options: SearchOptions,
    ) -> None:
        windows = [m.cell_size * np.array([c.window for c in m.components]) for m in models]
        tallest = (own[:, 0].max() / m.enlargement for own, m in zip(windows, models, strict=True))
        heights, widths = np.concat(windows).T
        self._for_new, self._for_followed = cache(for_new), cache(for_followed)
        self._min_size = options.min_size
        self._smallest = options.min_size or min(model.min_size for model in models)
        self._first, self._largest = options.min_size or max(tallest), options.max_size or math.inf
        self._window, self._aspect = heights.max(), max((widths / heights).max(), 1)
        self.finest_grey = max(round(math.log2(self._first / BLOCK)), 0)

    def octave_of(self, size: np.ndarray | float) -> np.ndarray:
        """From 0 for the smallest objects."""
        return np.log2(np.maximum(np.minimum(size, self._largest) / self._first, 1)).astype(int)

    def in_blocks(
        self, copies: Sequence[np.ndarray], octave: int, mask: np.ndarray, turn: int
    ) -> Detections:
        """The objects of an octave whose centre is in a marked block, after some quarter turns."""
        low = self._first * 2**octave
        halvings = min(int(math.log2(max(low / self._window, 1))), self.finest_grey + octave)
        copy, block = copies[halvings], BLOCK * 2 ** (self.finest_grey + octave - halvings)
        lowest = low / 2**halvings if octave or self._min_size else None
        highest = min(1.9 * low, self._largest) / 2**halvings
        margin = math.ceil(_CONTEXT * 2 * self._aspect * low / 2**halvings)
        cores = strips(mask, _STRIP_BLOCKS) * block
        pixels = (side_lengths(cores)[:, :2] + 2 * margin).prod(axis=1).sum()
        if pixels > math.prod(side + 2 * margin for side in copy.shape[:2]):
            cores = np.array([[0, 0, *copy.shape[1::-1]]])
        areas = cores + margin * np.array([-1, -1, 1, 1])
        crops = Crops([mirrored_crop(copy, a) for a in areas], areas * 2**halvings, 0.6 * margin)
        return crops.search(self._for_new(lowest, highest), turn)

    def near(self, copies: Sequence[np.ndarray], expected: Detections, turn: int) -> Detections:
        """The objects at about these places and sizes."""
        if not len(expected):
            return expected
        side, images, areas = round(_FOLLOWED_SIDE * self._window * self._aspect), [], []
        for box in expected.boxes:
            shrinking = (box[2:] - box[:2])[1 - turn % 2] / (_FOLLOWED_HEIGHT * self._window)
            halvings = min(max(math.floor(math.log2(shrinking)), 0), len(copies) - 1)
            centre = np.rint((box[:2] + box[2:]) / 2 / 2**halvings).astype(int)
            half = math.ceil(side * shrinking / 2 / 2**halvings)
            area = np.concat([centre - half, centre + half])
            crop = Image.fromarray(mirrored_crop(copies[halvings], area))
            images.append(np.asarray(crop.resize((side, side), Image.Resampling.BILINEAR)))
            areas.append(area * 2**halvings)
        detect = self._for_followed(self._window, _FOLLOWED_HEIGHT**2 * self._window)
        found = Crops(images, np.array(areas), side / 4).search(detect, turn)
        heights = side_lengths(found.boxes)[:, 1 - turn % 2]
        return found[(heights > 0.75 * self._smallest) & (heights < 1.25 * self._largest)]
