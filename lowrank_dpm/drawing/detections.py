"""Drawing detections on their image."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from lowrank_dpm.boxes import Detections, as_detections
from lowrank_dpm.drawing.style import colour, font, one_line, stroke_for
from lowrank_dpm.images import ImageSource, read_as_shown

_PART_COLOUR = "#2f8bff"
_CROWD, _MOST_COVERED, _LETTER_AREA = 20, 0.15, 35
"""So many boxes get no captions if those would hide this share of the image. A letter takes about
so many square strokes."""
_MOST_LINES = 3
"""A caption that lay further from its box's top would seem to be another's."""


class LabelledBox(NamedTuple):
    box: Iterable[float]
    caption: str
    ink: str


def draw_detections(
    image: ImageSource, found: Detections | ArrayLike, *, parts: bool = False
) -> Image.Image:
    """A new, upright image with each detection's box, label and confidence; a colour a model.

    It is in sRGB, and is RGBA if any of the image is transparent, and otherwise RGB. No caption
    covers another: the better detection has the first choice of place.

    Args:
        image: The image that was searched.
        found: Its detections, or (n, 4) boxes x1, y1, x2, y2 in the upright image.
            Tracked ones show their identities, and have a colour each.
        parts: Whether to outline the parts too.
    """
    found = as_detections(found)
    inks = found.class_ids if found.track_ids is None else found.track_ids
    boxes = [
        LabelledBox(found.boxes[row], _caption(found, row), colour(inks[row]))
        for row in np.argsort(found.scores, kind="stable")
    ]
    outlines = found.parts[np.isfinite(found.parts).all(axis=2)] if parts else ()
    return draw_boxes(image, boxes, outlines)


def _caption(found: Detections, row: int) -> str:
    confidence = f"{found.confidence[row]:.0%}" if found.components[row] >= 0 else ""
    identity = "" if found.track_ids is None else f"#{found.track_ids[row]}"
    return one_line(f"{found.labels[row]} {identity} {confidence}")


def draw_boxes(
    image: ImageSource, boxes: Sequence[LabelledBox], parts: Iterable[np.ndarray] = ()
) -> Image.Image:
    """Later boxes are drawn over earlier ones, and their captions are placed first."""
    drawn = read_as_shown(image)
    canvas = ImageDraw.Draw(drawn)
    stroke = stroke_for(drawn.size)
    for part in parts:
        canvas.rectangle(_inclusive(part), outline=_PART_COLOUR, width=stroke // 2)
    for box, _, ink in boxes:
        canvas.rectangle(_inclusive(box), outline=ink, width=stroke)
    captioned = [each for each in boxes if each.caption]
    covered = sum(len(each.caption) for each in captioned) * _LETTER_AREA * stroke**2
    if len(captioned) < _CROWD or covered < _MOST_COVERED * drawn.width * drawn.height:
        _write_captions(drawn, captioned[::-1], stroke)
    return drawn


def _inclusive(box: Iterable[float]) -> tuple[int, int, int, int]:
    """Pillow's rectangles include their last row and column."""
    left, top, right, bottom = (round(float(edge)) for edge in box)
    return left, top, max(right - 1, left), max(bottom - 1, top)


def _write_captions(image: Image.Image, boxes: Sequence[LabelledBox], stroke: int) -> None:
    """Each takes the first of its places that is free. One that has none is left out."""
    canvas, letters = ImageDraw.Draw(image), font(7 * stroke)
    taken = np.zeros((len(boxes), 4), int)
    for count, (box, caption, ink) in enumerate(boxes):
        text = one_line(caption)
        size = math.ceil(letters.getlength(text)) + 2 * stroke, 9 * stroke
        for left, top, right, bottom in _places(_inclusive(box), size, image.size):
            lefts, tops, rights, bottoms = taken[:count].T
            if not ((lefts < right) & (left < rights) & (tops < bottom) & (top < bottoms)).any():
                taken[count] = left, top, right, bottom
                canvas.rectangle((left, top, right - 1, bottom - 1), fill=ink)
                canvas.text((left + stroke, top), text, fill="black", font=letters)
                break


def _places(
    box: Sequence[int], size: tuple[int, int], image_size: tuple[int, int]
) -> Iterator[tuple[int, int, int, int]]:
    """Where a caption may lie in the image: above or below its box, inside it, or further above."""
    (left, top, right, bottom), (width, height) = box, size
    inside = range(top, bottom, height)[:_MOST_LINES]
    above = range(top - 2 * height, -height, -height)[:_MOST_LINES]
    for y, x in product([top - height, bottom + 1, *inside, *above], [left, right + 1 - width]):
        x, y = max(min(x, image_size[0] - width), 0), max(min(y, image_size[1] - height), 0)
        yield x, y, x + width, y + height
