"""Telling a data set's format from its folder or file."""

from functools import partial
from importlib import import_module
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog
from lowrank_dpm.datasets.folders import files_at, folders_in, is_file, is_folder
from lowrank_dpm.datasets.parsing import read_json, read_xml, read_yaml
from lowrank_dpm.datasets.splits import WHOLE, are_parts, split_kind
from lowrank_dpm.support.errors import InputError

_FORMAT_NAMES = (
    "VOC, COCO, YOLO, CVAT, LabelMe, Label Studio, VIA, CreateML, Edge Impulse, Hugging Face, "
    "KITTI, CSV, Keras YOLO, OpenCV, imglab, FDDB, WIDER, AFW, Caltech or PASCAL 1.00"
)

# The modules in `formats`, each with a function `find`. The first that finds anything is read.
_ORIGINAL = (
    "voc imglab face_lists coco pascal_text caltech yolo cvat labelme label_studio via afw kitti "
    "json_lists"
)
# Scripts derive these from annotations in another format, and lose the splits and flags.
_DERIVED = "csv_boxes image_lines"
_PARSERS = {".json": read_json, ".xml": read_xml, ".yaml": read_yaml, ".yml": read_yaml}
# A project may keep samples far down, so those count only if no data set lies near its top.
_DEPTHS = 3, 8


def find_catalog(path: Path) -> Catalog:
    """The data set at `path` or in the folders below it."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not (is_file(path) or is_folder(path)):
        raise InputError(f"{path} is a pipe or a device; give the data set's folder or file")
    if (catalog := recognise(path)) is None:
        raise InputError(
            f"{path}: found no annotations in {_FORMAT_NAMES} format; "
            "give the data set's folder or its annotation file"
        )
    return catalog


def recognise(path: Path, look_below: bool = True) -> Catalog | None:
    found = (_search(path, depth) for depth in (_DEPTHS if look_below else [0]))
    if (catalog := next(filter(None, found), None)) is None:
        _name_broken_files(path)
    return catalog


def _search(path: Path, depth: int) -> Catalog | None:
    if original := _find(path, _ORIGINAL):
        return original
    derived = _find(path, _DERIVED)
    inner = {}
    for folder in folders_in(path) if depth else ():
        # Links may lead in circles.
        below = min(depth, *_DEPTHS) - 1 if folder.is_symlink() else depth - 1
        if found := _find(folder, _ORIGINAL) if derived else _search(folder, below):
            inner[folder.name] = found
        elif not derived and split_kind(folder.name):
            _name_broken_files(folder)
    joined = _joined(inner) if inner else None
    if inner and not (joined or derived):
        raise InputError(f"{path} holds several data sets; give one of: {', '.join(inner)}")
    return joined or derived


def _find(path: Path, modules: str) -> Catalog | None:
    readers = (import_module(f"{__package__}.formats.{name}") for name in modules.split())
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
    for file in files_at(path, tuple(_PARSERS)):
        _PARSERS[file.suffix.lower()](file)
