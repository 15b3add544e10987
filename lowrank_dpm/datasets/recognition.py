"""Telling a data set's format from its folder or file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

from lowrank_dpm.datasets.catalog import Catalog
from lowrank_dpm.datasets.folders import annotation_files, folders_in
from lowrank_dpm.datasets.formats import (
    afw,
    caltech,
    coco,
    csv_boxes,
    cvat,
    fddb,
    imglab,
    label_studio,
    labelme,
    opencv,
    pascal_text,
    via,
    voc,
    yolo,
)
from lowrank_dpm.datasets.parsing import read_json, read_xml, read_yaml
from lowrank_dpm.datasets.splits import WHOLE, are_parts, split_kind
from lowrank_dpm.support.errors import InputError

FORMAT_NAMES = (
    "VOC, COCO, YOLO, CVAT, LabelMe, Label Studio, VIA, CSV, OpenCV, imglab, FDDB, AFW, Caltech "
    "or PASCAL 1.00"
)

_ORIGINAL = (
    voc,
    imglab,
    fddb,
    coco,
    pascal_text,
    caltech,
    yolo,
    cvat,
    labelme,
    label_studio,
    via,
    afw,
)
# Scripts derive these from annotations in another format, and lose the splits and flags.
_DERIVED = (csv_boxes, opencv)
_PARSERS = {".json": read_json, ".xml": read_xml, ".yaml": read_yaml, ".yml": read_yaml}
_MOST_WRAPPERS = 3


def recognise(path: Path, look_below: bool = True) -> Catalog | None:
    """The data set at `path` or in the folders below it."""
    catalog = _search(path, _MOST_WRAPPERS if look_below else 0)
    if catalog is None:
        _name_broken_files(path)
    return catalog


def _search(path: Path, depth: int) -> Catalog | None:
    if original := _find(path, _ORIGINAL):
        return original
    derived = _find(path, _DERIVED)
    inner = {}
    for folder in folders_in(path) if depth else ():
        if found := _find(folder, _ORIGINAL) if derived else _search(folder, depth - 1):
            inner[folder.name] = found
        elif not derived and split_kind(folder.name):
            _name_broken_files(folder)
    joined = _joined(inner) if inner else None
    if inner and not (joined or derived):
        raise InputError(f"{path} holds several data sets; give one of: {', '.join(inner)}")
    return joined or derived


def _find(path: Path, readers: Sequence[ModuleType]) -> Catalog | None:
    return next(filter(None, (reader.find(path) for reader in readers)), None)


def _joined(inner: dict[str, Catalog]) -> Catalog | None:
    """One data set from those in subfolders: a wrapper such as VOCdevkit, or one per split."""
    (name, first), *others = inner.items()
    if not others and WHOLE not in first.splits and not (split_kind(name) and _is_one(first)):
        return first
    if not all(one.format == first.format and _is_one(one) for one in inner.values()):
        return None
    splits = {name: partial(one.read, list(one.splits)) for name, one in inner.items()}
    return Catalog(first.format, splits, by_folder=True)


def _is_one(catalog: Catalog) -> bool:
    """Whether all of a catalog may serve as one split."""
    return len(catalog.splits) == 1 or (catalog.by_folder and are_parts(list(catalog.splits)))


def _name_broken_files(path: Path) -> None:
    """A file may be too broken to show its format."""
    for file in annotation_files(path, tuple(_PARSERS)):
        _PARSERS[file.suffix.lower()](file)
