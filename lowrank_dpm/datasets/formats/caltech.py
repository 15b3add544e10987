"""Caltech Pedestrians: a `.vbb` file for each video, or a "bbGt" text file for each frame."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Entry, Shape
from lowrank_dpm.datasets.folders import files_at, folders_in
from lowrank_dpm.datasets.formats.geometry import sized_box
from lowrank_dpm.datasets.layouts import FilePerImage
from lowrank_dpm.datasets.locating import FileFinder
from lowrank_dpm.datasets.parsing import mentions, read_lines, read_mat, reading_mat
from lowrank_dpm.datasets.records import numbers
from lowrank_dpm.support.errors import InputError

FRAME_STEP = 30
"""The benchmark has every 30th frame, starting with the 30th."""

_SET = re.compile(r"set(\d\d)")
_FIRST_TEST_SET = 6
_HEADER = r"\A\s*% *bbGt version"
_FIELDS = 12
# As in the benchmark's dbEval.m, groups and doubtful people are ignored, and false alarms dropped.
_IGNORED, _FALSE_ALARM = ("people", "person?", "ignore"), "person-fa"


def frame_name(video: Path, frame: int) -> str:
    """The name that the benchmark's own tools give a frame of `set06/V000.seq`, counted from 0."""
    return f"{video.parent.name}_{video.stem}_I{frame:05}.jpg"


def find(path: Path) -> Catalog | None:
    """The data at `path`: its root, its folder of annotations, or one set's folder or file."""
    sets = [at for top in (*folders_in(path, "annotations"), path) for at in folders_in(top)]
    by_split = defaultdict(list)
    for file in files_at(path, (".vbb",), sets):
        if numbered := _SET.fullmatch(file.parent.name):
            by_split["train" if int(numbered[1]) < _FIRST_TEST_SET else "test"].append(file)
    splits = {name: partial(_read_videos, files) for name, files in by_split.items()}
    return Catalog("Caltech", splits) if splits else _FRAMES.find(path)


def _read_videos(files: list[Path], given: Path) -> list[Entry]:
    finder, entries = FileFinder(files[0].parent.parent, given=given), []
    for file in files:
        with reading_mat(file, "Caltech"):
            video = read_mat(file, "A").item()
            labels = ["".join(label.ravel()) for label in video.objLbl.ravel()]
            for frame in range(FRAME_STEP - 1, video.objLists.size, FRAME_STEP):
                shapes: list[Shape] = []
                for one in video.objLists.flat[frame].ravel():
                    values = [*one.pos.ravel(), one.occl.item(), *one.posv.ravel(), 0]
                    shapes += _shapes(labels[int(one.id.item()) - 1], numbers(values, file))
                name = frame_name(file, frame)
                entries.append(Entry([], shapes, name=name, image=finder.find(name), origin=file))
    return entries


def _read_frame(file: Path) -> Iterator[Entry]:
    if mentions(file, _HEADER):
        shapes: list[Shape] = []
        for where, line in list(read_lines(file))[1:]:
            if len(words := line.split()) != _FIELDS:
                raise InputError(f"{where}: expected a label and {_FIELDS - 1} numbers: {line!r}")
            shapes += _shapes(words[0], numbers(words[1:], where))
        yield Entry([], shapes)


def _shapes(label: str, values: list[float]) -> Iterator[Shape]:
    """From the box, whether a part is hidden, the visible part, and whether to ignore it."""
    (x, y, width, height), is_hidden, part, ignore = values[:4], values[4], values[5:9], values[9]
    # If all of a hidden person "shows", none does.
    share = 0 if part == values[:4] else min(part[2] * part[3] / max(width * height, 1), 1)
    if label != _FALSE_ALARM:
        yield Shape(
            sized_box(x - 1, y - 1, width, height),
            "person" if label in _IGNORED else label,
            ignore=bool(ignore) or label in _IGNORED,
            visible=share if is_hidden and any(part) else 1,
        )


_FRAMES = FilePerImage("Caltech", ".txt", _HEADER, _read_frame)
