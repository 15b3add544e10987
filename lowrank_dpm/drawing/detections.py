"""Drawing detections on their image."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from lowrank_dpm.boxes import Detections
from lowrank_dpm.drawing.style import colour, font, one_line
from lowrank_dpm.images import ImageSource, read_as_shown

_PART_COLOUR = "#2f8bff"
_PIXELS_PER_STROKE = 250
"""Lines and letters grow with the image, so that they look the same once it fits a screen."""
_CROWD, _MOST_COVERED, _LETTER_AREA = 20, 0.15, 35
"""So many boxes get no captions if those would hide this share of the image. A letter takes about
so many square strokes."""


class LabelledBox(NamedTuple):
    box: Iterable[float]
    caption: str
    ink: str


def draw_detections(image: ImageSource, found: Detections, *, parts: bool = False) -> Image.Image:
    """A new, upright image with each detection's box, label and confidence; a colour a model.

    It is in sRGB, and is RGBA if any of the image is transparent, and otherwise RGB.

    Args:
        image: The image that was searched.
        found: Its detections.
        parts: Whether to outline the parts too.
    """
    boxes = [
        LabelledBox(
            found.boxes[row],
            f"{found.labels[row]} {found.confidence[row]:.0%}",
            colour(found.class_ids[row]),
        )
        for row in np.argsort(found.scores, kind="stable")
    ]
    outlines = found.parts[np.isfinite(found.parts).all(axis=2)] if parts else ()
    return draw_boxes(image, boxes, outlines)


def draw_boxes(
    image: ImageSource, boxes: Sequence[LabelledBox], parts: Iterable[np.ndarray] = ()
) -> Image.Image:
    """Later boxes are drawn over earlier ones, and captions over all."""
    drawn = read_as_shown(image)
    canvas = ImageDraw.Draw(drawn)
    stroke = max(2, round(math.sqrt(drawn.width * drawn.height) / _PIXELS_PER_STROKE))
    for part in parts:
        canvas.rectangle(_inclusive(part), outline=_PART_COLOUR, width=stroke // 2)
    for box, _, ink in boxes:
        canvas.rectangle(_inclusive(box), outline=ink, width=stroke)
    captioned = [each for each in boxes if each.caption]
    covered = sum(len(each.caption) for each in captioned) * _LETTER_AREA * stroke**2
    if len(captioned) < _CROWD or covered < _MOST_COVERED * drawn.width * drawn.height:
        for box, caption, ink in captioned:
            _caption(drawn, one_line(caption), _inclusive(box)[:2], ink, stroke)
    return drawn


def _inclusive(box: Iterable[float]) -> tuple[int, int, int, int]:
    """Pillow's rectangles include their last row and column."""
    left, top, right, bottom = (round(float(edge)) for edge in box)
    return left, top, max(right - 1, left), max(bottom - 1, top)


def _caption(image: Image.Image, text: str, corner: tuple[int, int], ink: str, stroke: int) -> None:
    """Write above the corner, or as near to that as keeps the text in the image."""
    canvas, letters = ImageDraw.Draw(image), font(7 * stroke)
    width, height = math.ceil(letters.getlength(text)) + 2 * stroke, 9 * stroke
    left, top = max(min(corner[0], image.width - width), 0), max(corner[1] - height, 0)
    canvas.rectangle((left, top, left + width - 1, top + height - 1), fill=ink)
    canvas.text((left + stroke, top), text, fill="black", font=letters)
