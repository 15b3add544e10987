"""The lines of YOLO label files: a class and a box or an outline, and perhaps more numbers.

Nothing in a line says what its numbers are, so all the lines of a split are judged together.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lowrank_dpm.datasets.catalog import Box, Entry, Shape
from lowrank_dpm.datasets.formats.geometry import centred_box, polygon_box
from lowrank_dpm.datasets.parsing import read_lines
from lowrank_dpm.datasets.records import is_number, numbers
from lowrank_dpm.support.errors import InputError

# A box may overhang the image, but a value beyond this is in pixels.
_MAX_RELATIVE = 2
_DOTA_HEADERS = ("imagesource:", "gsd:")
# How far a keypoint may stray from its box, and a box from its image, in shares of the image.
_SLACK = 0.02
_MOST_STRAYING = 0.1


class LabelLine(NamedTuple):
    """A line's place in a message, its class number and the numbers after that."""

    where: str
    category: int
    values: list[float]


def read_label_files(files: Iterable[Path], has_keypoints: bool) -> dict[Path, Entry]:
    """An entry for each file of a split, with class numbers for labels."""
    contents = {file: _read(file) for file in files}
    form = _form([line.values for own, _ in contents.values() for line in own], has_keypoints)
    entries = {}
    for file, (lines, in_pixels) in contents.items():
        shapes = [Shape(_box(line, *form), str(line.category), where=line.where) for line in lines]
        entries[file] = Entry([], shapes or in_pixels, None, "upright" if in_pixels else "relative")
    return entries


def _read(file: Path) -> tuple[list[LabelLine], list[Shape]]:
    """The YOLO lines of a file; and the objects of its DOTA lines, which are in pixels."""
    lines, in_pixels = [], []
    for where, line in read_lines(file):
        if line.startswith(_DOTA_HEADERS):
            continue
        words = _words(line)
        is_dota_folder = file.parent.name.lower() == "labeltxt" and len(words) == 10
        if is_dota_folder or (len(words) > 8 and not is_number(words[8])):
            in_pixels.append(_dota_shape(words, where))
            continue
        first, *values = numbers(words or [line], where)
        if first < 0 or not first.is_integer():
            raise InputError(f"{where}: the class {first:g} is not among 0, 1, 2 and so on")
        if len(values) < 4:
            raise _miscounted(where, values)
        lines.append(LabelLine(where, int(first), values))
    if lines and in_pixels:
        raise InputError(f"{file} mixes lines that start with a class and lines that end in one")
    return lines, in_pixels


def _words(line: str) -> list[str]:
    """Commas are decimal marks between spaced numbers, and otherwise separators."""
    words = line.replace(";", " ").split()
    if len(words) >= 5 and all(map(is_number, words)) and not words[0].endswith(","):
        return [word.replace(",", ".") for word in words]
    return re.findall(r"[^\s,;]+", line)


def _dota_shape(words: Sequence[str], where: str) -> Shape:
    """Four corners, a name, and perhaps whether the object is difficult."""
    has_flag = len(words) > 9 and is_number(words[-1])
    label = " ".join(words[8 : len(words) - has_flag])
    return Shape(polygon_box(words[:8], where), label, has_flag and any(numbers(words[-1:], where)))


def _form(rows: Sequence[Sequence[float]], has_keypoints: bool) -> tuple[int, int | None]:
    """Where the rows' boxes start; and, if the long rows are outlines, how many values follow."""
    if all(len(row) == 5 and row[0].is_integer() for row in rows):
        return 1, None  # JDE's trackers put a track's number first.
    long = [row for row in rows if len(row) > 5]
    if has_keypoints or not long or _are_tracks(long) or _are_poses(long):
        return 0, None
    # Detectors put a confidence after an outline, and trackers then a whole number.
    if all(len(row) % 2 for row in long):
        return 0, 1
    ends = [row[-1] for row in long]
    are_tracked = all(end.is_integer() and end >= 1 for end in ends) and max(ends) > 1
    return 0, 2 * are_tracked


def _are_tracks(rows: Sequence[Sequence[float]]) -> bool:
    """Whether each row is a box, a confidence and a track's number, in either order."""
    return all(len(row) == 6 for row in rows) and any(
        all(row[at].is_integer() for row in rows) for at in (4, 5)
    )


def _are_poses(rows: Sequence[Sequence[float]]) -> bool:
    """Whether each row is a box and keypoints: x, y and perhaps a visibility or a confidence."""
    if all(len(row) % 3 == 1 and {*row[6::3]} <= {0, 1, 2} and all(row[2:4]) for row in rows):
        return True
    if len({len(row) for row in rows}) > 1:
        return False
    table = np.array(rows)
    boxes, rest = table[:, :4], table[:, 4:]
    if table.shape[1] in (8, 9, 10):  # Oriented boxes are parallelograms.
        first, second, third, fourth = np.hsplit(table[:, :8], 4)
        if np.allclose(first + third, second + fourth, atol=1e-3):
            return False
    # A confidence and a track's number may follow the keypoints.
    tails = [rest[:, : rest.shape[1] - extras] for extras in (0, 1, 2)]
    return any(
        _lie_in_boxes(tail.reshape(len(tail), -1, step)[..., :2], boxes)
        for tail in tails
        for step in (3, 2)
        if tail.size and tail.shape[1] % step == 0
    )


def _lie_in_boxes(points: np.ndarray, boxes: np.ndarray) -> bool:
    """Whether (n, k, 2) points are keypoints of (n, 4) boxes, and not the rest of n outlines.

    An outline's first two points may pass for a box around its others. But then the second point,
    which passes for the width and height, lies in that box as well.
    """
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    is_unmarked = (points == 0).all(axis=2)
    is_inside = (abs(points - centres[:, None]) <= halves[:, None] + _SLACK).all(axis=2)
    in_image = (abs(centres - 0.5) + halves <= 0.5 + _SLACK).all(axis=1)
    fits = in_image & (is_inside | is_unmarked).all(axis=1)
    second_is_outside = (abs(boxes[:, 2:] - centres) > halves + _SLACK).any(axis=1)
    return bool((~fits).mean() <= _MOST_STRAYING and (fits & second_is_outside).any())


def _box(line: LabelLine, start: int, extras: int | None) -> Box:
    is_outline = extras is not None and len(line.values) > 5
    values = line.values[start : len(line.values) - (extras or 0) if is_outline else start + 4]
    if len(values) % 2:
        raise _miscounted(line.where, line.values)
    if max(map(abs, values)) > _MAX_RELATIVE:
        raise InputError(
            f"{line.where}: the values should be shares of the image's size, not pixels"
        )
    return polygon_box(values, line.where) if is_outline else centred_box(*values)


def _miscounted(where: str, values: Sequence[float]) -> InputError:
    count = len(values) + 1
    return InputError(f"{where}: expected class, x, y, width and height, not {count} values")
