"""The upright box around each kind of shape that labelling tools draw."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from lowrank_dpm.datasets.catalog import Box
from lowrank_dpm.datasets.records import numbers
from lowrank_dpm.support.errors import InputError

_MAX_RELATIVE = 1.5  # No file of pixels has only values under this.
_DECIMALS = 9  # Removes the 1e-16 that the cosine of a right angle leaves.


def are_relative(boxes: Iterable[Sequence[float] | None]) -> bool:
    """Whether all the boxes of a file are in shares of their image's size."""
    return all(abs(value) < _MAX_RELATIVE for box in boxes for value in box or ())


def flat_points(values: Sequence[Any], where: object) -> list[float]:
    """x, y, x, y and so on, from such a list or from lists of points or of pieces."""
    while values and all(isinstance(value, list) for value in values):
        values = [value for inner in values for value in inner]
    if len(values) < 4 or len(values) % 2:
        raise InputError(f"{where}: expected x and y of several points, not {len(values)} values")
    return numbers(values, where)


def polygon_box(values: Sequence[Any], where: object) -> Box:
    flat = flat_points(values, where)
    return min(flat[::2]), min(flat[1::2]), max(flat[::2]), max(flat[1::2])


def voc_box(values: Sequence[Any], where: object) -> Box:
    """As `polygon_box`, for pixels that count from 1 and of which the last belongs to the box."""
    x1, y1, x2, y2 = polygon_box(values, where)
    return x1 - 1, y1 - 1, x2, y2


def sized_box(x: float, y: float, width: float, height: float) -> Box:
    return x, y, x + width, y + height


def stated_box(values: Any, where: object) -> Box:
    """From a JSON value that should be COCO's [x, y, width, height]."""
    if not isinstance(values, list) or len(values) != 4:
        raise InputError(f'{where}: "bbox" is not the four numbers [x, y, width, height]')
    return sized_box(*numbers(values, where))


def centred_box(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotated_box(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """Around a box that is turned clockwise about a point, or else about its centre."""
    if degrees == 0:
        return box
    x, y = pivot or ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
    cos, sin = _cos_and_sin(degrees)
    offsets = [(right - x, down - y) for right in box[::2] for down in box[1::2]]
    xs, ys = zip(*((x + a * cos - b * sin, y + a * sin + b * cos) for a, b in offsets), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def ellipse_box(x: float, y: float, rx: float, ry: float, *, degrees: float = 0) -> Box:
    cos, sin = _cos_and_sin(degrees)
    return centred_box(x, y, 2 * math.hypot(rx * cos, ry * sin), 2 * math.hypot(rx * sin, ry * cos))


def _cos_and_sin(degrees: float) -> tuple[float, float]:
    angle = math.radians(degrees)
    return round(math.cos(angle), _DECIMALS), round(math.sin(angle), _DECIMALS)
