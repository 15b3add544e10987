"""What is painted over a box that is to be hidden."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import side_lengths
from lowrank_dpm.images import ImageSource, read_as_shown
from lowrank_dpm.jobs.crops import Corners, covered_pixels
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError

STYLES = ("ellipse", "box", "mosaic", "solid")
MARGIN = 0.35
"""Of a box's side, on either side of it. Around a face's box, that takes in the hair and ears."""

_CELLS_ACROSS = 2
"""Of a box. Only each cell's mean colour is left, so no method can restore what was in it."""
_TILES_ACROSS_CELL = 3
"""A mosaic's tiles blend the cells' colours. With colours of their own, they would show a face."""
_GROWTH = 1.12
"""An ellipse is so many times as wide as the rectangle, so that it has almost the same area."""
_FADE = 0.08
"""The share of its radius in which it fades out. That lies beyond the margin."""
_MASK_SIDE = 1024
_FAINTEST_ALPHA = 8
"""Under a fainter one a face is not seen or found, but it would show once the alpha is removed."""


@dataclass(frozen=True)
class Blur:
    """A way to hide boxes, with the options of `blur_detections`."""

    style: str = STYLES[0]
    margin: float = MARGIN

    def __post_init__(self) -> None:
        check_number("margin", self.margin, 0, 10)
        if self.style not in STYLES:
            raise InputError(f"style must be one of {', '.join(STYLES)}, not {self.style!r}")

    def __call__(self, image: ImageSource, boxes: np.ndarray) -> Image.Image:
        copy = read_as_shown(image)
        if copy.mode == "RGBA":
            alpha = copy.getchannel("A")
            copy.paste("grey", mask=Image.fromarray(np.asarray(alpha) < _FAINTEST_ALPHA))
            copy.putalpha(alpha)
        boxes = boxes.astype(float)
        grown = boxes + self._reach * side_lengths(boxes) * (-1, -1, 1, 1)
        pixels = covered_pixels(boxes, copy), covered_pixels(grown, copy)
        for box, whole, inner, outer in zip(boxes, grown, *pixels, strict=True):
            if 0 not in (region := copy.crop(outer)).size:
                mask = _ellipse(whole, inner, outer) if self.style == "ellipse" else None
                copy.paste(self._paint(region, box[2:] - box[:2]), outer, mask)
        return copy

    @property
    def _reach(self) -> float:
        """How far anything changes beyond a box, as a share of its side."""
        if self.style != "ellipse":
            return self.margin
        return _GROWTH * max(0.5 + self.margin, math.sqrt(0.5)) - 0.5

    def _paint(self, region: Image.Image, box_size: np.ndarray) -> Image.Image | str:
        if self.style == "solid":
            return "black"
        cells = (_CELLS_ACROSS * np.divide(region.size, np.maximum(box_size, 1))).round().clip(1)
        means = region.reduce(tuple(np.ceil(region.size / cells).astype(int).tolist()))
        if self.style != "mosaic":
            return means.resize(region.size, Image.Resampling.BICUBIC)
        tiles = means.resize((_TILES_ACROSS_CELL * means.width, _TILES_ACROSS_CELL * means.height))
        return tiles.resize(region.size, Image.Resampling.NEAREST)


def _ellipse(box: np.ndarray, inner: Corners, outer: Corners) -> Image.Image:
    """The opacity, in the outer pixels, of the ellipse in a box. The inner ones are all opaque."""
    left, top, right, bottom = outer
    part = (outer - box[[0, 1, 0, 1]]) / np.maximum(side_lengths(box), 1) * _MASK_SIDE
    mask = _disc().transform((right - left, bottom - top), Image.Transform.EXTENT, part.tolist())
    mask.paste(255, (inner[0] - left, inner[1] - top, inner[2] - left, inner[3] - top))
    return mask


@cache
def _disc() -> Image.Image:
    steps = np.linspace(-1, 1, _MASK_SIDE, dtype=np.float32)
    depth = np.clip((1 - np.hypot(steps, steps[:, None])) / _FADE, 0, 1)
    return Image.fromarray(np.ceil(255 * depth**2 * (3 - 2 * depth)).astype(np.uint8))
