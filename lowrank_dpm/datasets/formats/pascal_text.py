"""PASCAL Annotation Version 1.00 (INRIA Person, Penn-Fudan): a text file per image."""

import re
from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Entry, Shape
from lowrank_dpm.datasets.folders import files_in, folders_in
from lowrank_dpm.datasets.formats.geometry import voc_box
from lowrank_dpm.datasets.layouts import FilePerImage
from lowrank_dpm.datasets.parsing import read_text
from lowrank_dpm.datasets.records import Record
from lowrank_dpm.images import IMAGE_SUFFIXES
from lowrank_dpm.support.errors import InputError

_FILENAME = r'(?m)^[ \t]*Image\s+filename\s*:\s*"(.+)"'
_SIZE = r"(?m)^\s*Image\s+size.*:\s*(?P<width>[^\sx]+)\s*x\s*(?P<height>[^\sx]+)"
_COUNT = r"(?m)^\s*Objects\s+with\s+ground\s+truth\s*:\s*(\d{1,9})"
_BOX = re.compile(r'"(.*)".*:\s*\(([^,]*),([^,]*)\)\s*-\s*\(([^,]*),([^,]*)\)')
_CLASS = re.compile(r"PAS([a-z]+)(.*)")


def find(path: Path) -> Catalog | None:
    """The data at `path`. INRIA keeps its images without people in `neg`, unannotated."""
    if catalog := FilePerImage("PASCAL 1.00", ".txt", _FILENAME, _read).find(path):
        images = [one for at in folders_in(path, "neg") for one in files_in(at, IMAGE_SUFFIXES)]
        empty = [Entry([], [], name=f"neg/{one.stem}", image=one, origin=one) for one in images]
        return catalog.then(lambda entries, given: entries + empty)
    return None


def _read(file: Path) -> Iterator[Entry]:
    if file.stem.lower() == "readme":  # It shows an example.
        return
    # INRIA's files spell their institute's region in Latin-1, in a line that is not needed.
    text = read_text(file, errors="replace")
    if not (filename := re.search(_FILENAME, text)):
        raise InputError(f'{file}: the line Image filename : "..." is missing')
    shapes = [
        _shape(line, f"{file}, line {count}")
        for count, line in enumerate(text.splitlines(), 1)
        if line.split()[:2] == ["Bounding", "box"]
    ]
    if (promised := re.search(_COUNT, text)) and int(promised[1]) != len(shapes):
        raise InputError(f"{file}: lists {promised[1]} objects, but has {len(shapes)} boxes")
    sides = re.search(_SIZE, text)
    yield Entry([filename[1]], shapes, Record(sides and sides.groupdict(), file).size(), "stored")


def _shape(line: str, where: str) -> Shape:
    if not (box := _BOX.search(line)):
        raise InputError(f'{where}: expected "label" (Xmin, Ymin) - (Xmax, Ymax) : (1, 2) - (3, 4)')
    # PASpersonWalking is the class and the pose.
    label, pose = named.groups() if (named := _CLASS.fullmatch(box[1])) else (box[1], "")
    return Shape(voc_box(box.groups()[1:], where), label, pose=pose)
