"""Lists such as classes.txt, which name the classes of the formats that number them."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from lowrank_dpm.datasets.catalog import Entry, Shape
from lowrank_dpm.datasets.folders import (
    files_in,
    folder_split,
    folders_in,
    remembered,
    split_folders,
)
from lowrank_dpm.datasets.parsing import read_text
from lowrank_dpm.support.errors import InputError

logger = logging.getLogger(__name__)

_USUAL_FOLDERS = ("data", "cfg", "images", "model_data")
# The surest first: darknet and Keras come with the names of public data sets.
_FILE_NAMES = (
    r"classes\.txt",
    r"(_classes|class|class_?names|class_list)\.txt",
    r"(labels|names)\.txt",
    r"predefined_classes\.txt",
    r"(classes|obj)\.(names|labels)",
    r"(?!bounding_boxes|info\.).*\.(names|labels)",
    r"(?!coco_|voc_).*_classes\.txt",
)


def names_rank(file: Path) -> int:
    """From 1 for the surest name of such a list; 0 for other files."""
    name = file.name.lower()
    return next((at for at, known in enumerate(_FILE_NAMES, 1) if re.fullmatch(known, name)), 0)


def name_classes(
    entries: list[Entry], given: Path, stated: Mapping[int, str] | Path | None = None
) -> list[Entry]:
    """Turn numbers into the `stated` names, or those of the list nearest to each entry's file."""
    by_list = defaultdict(list)
    for entry in entries:
        nearest = None if stated else _nearest_list(entry.origin.parent, given)
        by_list[stated if isinstance(stated, Path) else nearest].append(entry)
    for file, own in by_list.items():
        used = {shape.label for entry in own for shape in entry.shapes}
        if not all(re.fullmatch(r"\d{1,9}", label) for label in used):
            continue
        listed = file and _read(file, list(map(int, used)))
        if names := stated if isinstance(stated, Mapping) else listed:
            declared = frozenset(names.values())
            for entry in own:
                entry.shapes, entry.declared = [_named(at, names) for at in entry.shapes], declared
    return entries


@remembered
def _nearest_list(folder: Path, given: Path) -> Path | None:
    """Each folder may have a list in an order of its own, or only the first split may have one."""
    named = given if given.is_dir() else given.parent
    way = [at for at in (folder, *folder.parents) if at == folder or at.is_relative_to(named)]
    inner = [one for at in (*way, named) for one in folders_in(at, *_USUAL_FOLDERS)]
    splits = filter(folder_split, way)
    others = [one / folder.relative_to(at) for at in splits for one in split_folders(at.parent)]
    for home in (*way, named, named.parent, *inner, *others):
        if lists := list(filter(names_rank, files_in(home, (".txt", ".names", ".labels")))):
            return min(lists, key=names_rank)
    return None


def _read(file: Path, used: Collection[int]) -> Mapping[int, str]:
    """The label of each class number.

    YOLO's tools count a blank line as a class. It is taken for mere spacing if a box has its
    number or every other line is blank, provided that the boxes' numbers then all have names.
    """
    lines = [line.strip() for line in read_text(file).rstrip().splitlines()]
    names = list(filter(None, lines))
    if len(names) < len(lines):
        looks_spaced = not any(lines[1::2]) or not all(lines[at] for at in used if at < len(lines))
        is_spacing = looks_spaced and max(used, default=0) < len(names)
        verdict = "are passed over" if is_spacing else "count as classes"
        logger.warning("%s: its blank lines %s", file, verdict)
        lines = names if is_spacing else lines
    return {index: name or str(index) for index, name in enumerate(lines)}


def _named(shape: Shape, names: Mapping[int, str]) -> Shape:
    if (name := names.get(int(shape.label))) is None:
        cause = f"the class {shape.label} is not among the {len(names)} names"
        raise InputError(f"{shape.where}: {cause}")
    return shape._replace(label=name)
