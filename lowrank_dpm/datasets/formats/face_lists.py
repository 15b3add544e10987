"""FDDB and WIDER FACE: a line with an image's path, a line with a count, and a line for each face.

RetinaFace's label.txt for WIDER has a # before the path, and no count. SCRFD's labelv2.txt also has
the image's size after the path, and corners in place of x y width height.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Entry, Shape
from lowrank_dpm.datasets.folders import files_at
from lowrank_dpm.datasets.formats.geometry import centred_box, polygon_box, sized_box
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.locating import IMAGE_SUFFIX, is_image_name
from lowrank_dpm.datasets.parsing import read_lines
from lowrank_dpm.datasets.records import Record, is_number, numbers
from lowrank_dpm.datasets.splits import split_kind
from lowrank_dpm.support.errors import InputError

_FOLD = re.compile(r"FDDB-fold-0*(\d+)-ellipseList\.txt", re.IGNORECASE)
# An ellipse runs from the crown to the chin. In units of its long radius, these are the side of
# the square from brow to chin, and how far its centre lies from the ellipse's towards the chin.
# They give the style of box that dlib's face data has.
_SIDE = 1.34
_DROP = 0.27

_MARKED = rf"# *(?P<path>.*{IMAGE_SUFFIX})(?:\s+(?P<width>\d+)\s+(?P<height>\d+))?"
_BOX = r"-?[\d.]+(?:[^\S\n]+-?[\d.]+){3}"
# Just one more number after a counted box is a detector's score.
_WIDER_SIGN = rf"(?m){IMAGE_SUFFIX}\s+^ *\d+\s+^ *{_BOX}(?![\d.]|\s[\d.]+\s*$)|^{_MARKED}\s+^{_BOX}"
_INVALID = 7
"""The column of WIDER's that marks a face as one to ignore."""


def find(path: Path) -> Catalog | None:
    """The data at `path`: its root, its folder of lists, or one list."""
    folds = [file for file in files_at(path, (".txt",)) if _FOLD.fullmatch(file.name)]
    return _FDDB.catalog(sorted(folds, key=lambda file: int(_split(file)))) or _WIDER.find(path)


def _split(file: Path) -> str:
    return fold[1] if (fold := _FOLD.fullmatch(file.name)) else split_kind(file.stem) or file.stem


def _images(file: Path) -> Iterator[tuple[Record, list[tuple[str, list[str]]]]]:
    """Each image's line, and the words of its faces' lines after those that locate them."""
    images: list[tuple[Record, list[tuple[str, list[str]]]]] = []
    for where, line in read_lines(file, keep_comments=True):
        if marked := re.fullmatch(_MARKED, line):
            images.append((Record(marked.groupdict(), where), []))
        elif images and is_number(line.split()[0]) and not is_image_name(line):
            images[-1][1].append((where, line.split()))
        elif not line.startswith("#"):
            images.append((Record({"path": line, "is_counted": True}, where), []))
    for image, lines in images:
        if image.get("is_counted"):
            if not lines or len(count := lines.pop(0)[1]) > 1:
                raise image.error("expected an image's name, then a line with a face count")
            # WIDER gives an image without faces a line of zeros.
            lines = [line for line in lines if count != ["0"] or set(line[1]) != {"0"}]
            if len(lines) != numbers(count, image.where)[0]:
                raise image.error(f"the list ends after {len(lines)} of {count[0]} faces")
        yield image, lines


def _read_fddb(file: Path) -> Iterator[Entry]:
    for image, lines in _images(file):
        path = name if is_image_name(name := image.text("path")) else f"{name}.jpg"
        yield Entry([path], [_ellipse(*line) for line in lines], coordinates="stored", name=name)


def _ellipse(where: str, words: list[str]) -> Shape:
    if len(words) not in (5, 6):
        raise InputError(f"{where}: expected a face's two radii, angle, x and y")
    radius, _, angle, x, y = numbers(words[:5], where)
    # The angle runs clockwise from the x axis to either end of the long axis. The chin is below.
    roll = angle % math.pi - math.pi / 2
    x, y = x - _DROP * radius * math.sin(roll), y + _DROP * radius * math.cos(roll)
    box = centred_box(x, y, _SIDE * radius, _SIDE * radius)
    return Shape(box, "face", angle=math.degrees(roll))


def _read_wider(file: Path) -> Iterator[Entry]:
    for image, lines in _images(file):
        faces = [_rectangle(*line, image) for line in lines]
        yield Entry([image.text("path")], faces, image.size(), "stored")


def _rectangle(where: str, words: list[str], image: Record) -> Shape:
    if len(words) < 4:
        raise InputError(f"{where}: expected a face's x, y, width and height")
    box, marks = numbers(words[:4], where), numbers(filter(is_number, words[4:]), where)
    if image.size():
        return Shape(polygon_box(box, where), "face", ignore=marks == [1])
    label = " ".join(word for word in words[4:] if not is_number(word))  # As CVAT adds.
    is_invalid = image.flag("is_counted") and any(marks[_INVALID - 4 :][:1])
    return Shape(sized_box(*box), label or "face", is_invalid)


_FDDB = FilePerSplit("FDDB", (".txt",), "", _read_fddb, _split)
_WIDER = FilePerSplit("WIDER", (".txt",), _WIDER_SIGN, _read_wider, _split)
