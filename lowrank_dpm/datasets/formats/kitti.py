"""KITTI: a text file per image, with a line for each object.

A line is the label, the truncation, the occlusion, an angle, x1 y1 x2 y2, and then the 3D box.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.catalog import Entry, Shape
from lowrank_dpm.datasets.formats.geometry import polygon_box
from lowrank_dpm.datasets.layouts import FilePerImage
from lowrank_dpm.datasets.parsing import read_lines
from lowrank_dpm.datasets.records import numbers
from lowrank_dpm.support.errors import InputError

_VALUE = r"(?:[^\S\n]++[-+]?\.?\d[-+\d.eE]*+)"
_LABEL = r"\S+|[^\d\s].{0,80}?"
_FIELDS = re.compile(rf"({_LABEL})({_VALUE}{{7}})(?:{_VALUE}{{7,8}})?")

LINE = (
    rf"(?m)^ *(?:{_LABEL})[^\S\n]+-?[01](\.\d*)?[^\S\n]+-?\d(\.0*)?{_VALUE}{{3}}"
    rf"(?![^\S\n]+[01]?\.|[^\S\n]+[01]\b){_VALUE}{{2}}({_VALUE}{{7,8}})?[^\S\n]*$"
)
"""What tells such a line from YOLO's: a share, a small whole number, and an x2 in pixels."""


def _read(file: Path) -> Iterator[Entry]:
    yield Entry([], [_shape(line, where) for where, line in read_lines(file)])


def _shape(line: str, where: str) -> Shape:
    if not (fields := _FIELDS.fullmatch(line)):
        raise InputError(f"{where}: expected a label and 14 numbers, not {line[:80]!r}")
    truncation, _, _, *corners = numbers(fields[2].split(), where)
    if fields[1].lower() == "dontcare":  # A region with objects that nobody marked.
        return Shape(polygon_box(corners, where), ignore=True, crowd=True)
    return Shape(polygon_box(corners, where), fields[1], truncated=truncation > 0)


find = FilePerImage("KITTI", ".txt", LINE, _read).find
