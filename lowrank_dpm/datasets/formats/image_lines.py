"""Lists with a line for each image: its path, and then its boxes.

OpenCV's info.dat has a count and x y width height for each. Keras YOLO's has x1,y1,x2,y2,class.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Entry, Shape
from lowrank_dpm.datasets.folders import files_in
from lowrank_dpm.datasets.formats.class_names import name_classes
from lowrank_dpm.datasets.formats.geometry import polygon_box, sized_box
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.locating import IMAGE_SUFFIX, is_image_name
from lowrank_dpm.datasets.parsing import read_lines
from lowrank_dpm.datasets.records import numbers
from lowrank_dpm.datasets.splits import words_of
from lowrank_dpm.support.errors import InputError

_SUFFIXES = (".dat", ".txt", ".info", ".lst", ".idx")
_OPENCV_SIGN = rf"{IMAGE_SUFFIX}[ \t,;]+\d+(?:[ \t,;]+-?[\d.]+){{3}}"
_KERAS_SIGN = rf"{IMAGE_SUFFIX}[^\S\n]+(?:-?[\d.]+, ?){{3,4}}[^\s,]+(?!\S)"
_BACKGROUND_WORDS = {"bg", "background", "backgrounds", "neg", "negative", "negatives"}


def find(path: Path) -> Catalog | None:
    """The data at `path`: such a file, or a folder with some and perhaps a list of negatives."""
    if keras := _KERAS.find(path):
        return keras.then(name_classes)
    files = _OPENCV.files(path)
    backgrounds = [
        file
        for file in (files_in(path, _SUFFIXES) if len(files) == 1 else ())
        if file not in files and _BACKGROUND_WORDS.intersection(words_of(file.stem))
    ]
    catalog = _OPENCV.catalog(files)
    return catalog and catalog.then(lambda own, given: own + _OPENCV.entries(backgrounds, given))


def _lines(file: Path) -> Iterator[tuple[str, str, str]]:
    """The words that locate each line, its image, and the rest of it."""
    is_title = True
    for where, line in read_lines(file):
        parts = re.fullmatch(rf"(.*{IMAGE_SUFFIX})([\s,;].*|)", line)
        is_title = is_title and not parts and not re.search(r"\s\d+[\s,]+\d+[\s,]+\d+", line)
        if parts and is_image_name(parts[1]):
            yield where, parts[1], parts[2]
        elif not is_title:
            raise InputError(f"{where}: expected an image's name and its boxes")


def _read_opencv(file: Path) -> Iterator[Entry]:
    for where, name, rest in _lines(file):
        count, *values = numbers(re.findall(r"[^\s,;]+", rest) or ["0"], where)
        if len(values) != 4 * count:
            raise InputError(
                f"{where}: {count:g} objects need {4 * count:g} values (x, y, width and height "
                f"of each), not {len(values)}"
            )
        boxes = (values[at : at + 4] for at in range(0, len(values), 4))
        yield Entry([name], [Shape(sized_box(*box)) for box in boxes])


def _read_keras(file: Path) -> Iterator[Entry]:
    for where, name, rest in _lines(file):
        yield Entry([name], [_keras_shape(word, where) for word in rest.replace(", ", ",").split()])


def _keras_shape(word: str, where: str) -> Shape:
    if len(values := word.split(",")) not in (4, 5):
        raise InputError(f"{where}: expected x1,y1,x2,y2,class for each box, not {word[:40]!r}")
    return Shape(
        polygon_box(values[:4], where), "".join(values[4:]).removesuffix(".0"), where=where
    )


_OPENCV = FilePerSplit("OpenCV", _SUFFIXES, _OPENCV_SIGN, _read_opencv, is_exact=True)
_KERAS = FilePerSplit("Keras YOLO", _SUFFIXES, _KERAS_SIGN, _read_keras, is_exact=True)
