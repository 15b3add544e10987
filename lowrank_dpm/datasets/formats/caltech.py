"""Caltech Pedestrians: a `.vbb` file for each video, or a "bbGt" text file for each frame."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from lowrank_dpm.datasets.catalog import Annotations, Catalog, Entry, Instance, entry_of
from lowrank_dpm.datasets.folders import files_at, folders_in
from lowrank_dpm.datasets.locating import FileFinder
from lowrank_dpm.datasets.parsing import number, read_lines, read_mat, reading_mat
from lowrank_dpm.datasets.shapes import sized_box
from lowrank_dpm.datasets.sidecars import SidecarFormat
from lowrank_dpm.support.errors import InputError

FRAME_STEP = 30
"""The benchmark has every 30th frame, starting with the 30th."""

_SET = re.compile(r"set(\d\d)")
_FIRST_TEST_SET = 6
_HEADER = r"\A\s*% *bbGt version"
_FIELDS = 12


def frame_name(video: Path, frame: int) -> str:
    """The name that the benchmark's own tools give a frame of `set06/V000.seq`, counted from 0."""
    return f"{video.parent.name}_{video.stem}_I{frame:05}.jpg"


def find(path: Path) -> Catalog | None:
    """The data at `path`: its root, its folder of annotations, or one set's folder or file."""
    sets = [
        folder
        for root in (*folders_in(path, "annotations"), path)
        for folder in folders_in(root)
        if _SET.fullmatch(folder.name)
    ]
    by_split = defaultdict(list)
    for file in files_at(path, (".vbb",), sets):
        if numbered := _SET.fullmatch(file.parent.name):
            by_split["train" if int(numbered[1]) < _FIRST_TEST_SET else "test"].append(file)
    splits = {name: partial(_read_videos, files) for name, files in by_split.items()}
    return Catalog("Caltech", splits) if splits else _FRAMES.find(path)


def _read_videos(files: Sequence[Path]) -> Annotations:
    finder, entries = FileFinder(files[0].parent.parent), []
    for file in files:
        with reading_mat(file, "Caltech"):
            video = read_mat(file, "A").item()
            labels = ["".join(label.ravel()) for label in video.objLbl.ravel()]
            for frame in range(FRAME_STEP - 1, video.objLists.size, FRAME_STEP):
                people = [
                    _person(
                        labels[int(each.id.item()) - 1],
                        each.pos.ravel().tolist(),
                        each.posv.ravel().tolist() if each.occl.item() else [0] * 4,
                    )
                    for each in video.objLists.flat[frame].ravel()
                ]
                name = frame_name(file, frame)
                entries.append(entry_of(finder.find(name), name, people, file))
    return Annotations(entries)


def _read_frame(file: Path, image_of: Callable[..., Path]) -> Entry | None:
    lines, people = read_lines(file), []
    if not re.match(_HEADER, next(lines, ("", ""))[1]):
        return None
    for where, line in lines:
        if len(words := line.split()) != _FIELDS:
            raise InputError(f"{where}: expected a label and {_FIELDS - 1} numbers, not {line!r}")
        values = [number(word, "a value", where) for word in words[1:]]
        people.append(_person(words[0], values[:4], values[5:9] if values[4] else [0] * 4))
        people[-1]["ignore"] |= bool(values[9])
    return entry_of(image_of(), file.stem, people, file)


def _person(label: str, box: list[float], visible: list[float]) -> Instance:
    """Groups and doubtful people are ignored. If all of a hidden person "shows", none does."""
    x, y, width, height = box
    share = 0 if visible == box else visible[2] * visible[3] / max(width * height, 1)
    return {
        "boxes": sized_box(x - 1, y - 1, width, height),
        "labels": "person",
        "ignore": label != "person",
        "visible": min(share, 1) if any(visible) else 1,
    }


_FRAMES = SidecarFormat("Caltech", ".txt", _HEADER, _read_frame)
