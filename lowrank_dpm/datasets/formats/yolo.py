"""YOLO and darknet: a text file of relative boxes per image."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Entry
from lowrank_dpm.datasets.folders import (
    annotation_folders,
    files_at,
    files_below,
    files_in,
    folder_split,
    folders_in,
    image_folders,
    is_file,
    is_folder,
    is_image_folder,
    remembered,
)
from lowrank_dpm.datasets.formats import kitti
from lowrank_dpm.datasets.formats.class_names import name_classes, names_rank
from lowrank_dpm.datasets.formats.yolo_config import Places, YoloConfig, configs_at
from lowrank_dpm.datasets.formats.yolo_lines import read_label_files
from lowrank_dpm.datasets.locating import FileFinder, is_image_name, namesakes
from lowrank_dpm.datasets.parsing import mentions, read_head, read_lines, some, warn_of
from lowrank_dpm.datasets.splits import WHOLE, split_kind
from lowrank_dpm.images import IMAGE_SUFFIXES
from lowrank_dpm.support.errors import InputError

logger = logging.getLogger(__name__)

_LABEL_LINE = r"\A\s*\d+([ ,;\t]+[-\d.]+){4}"


def find(path: Path) -> Catalog | None:
    """The YOLO data at `path`: a config, a list of images, or a folder with those or the labels."""
    if len(configs := configs_at(path)) > 1:
        files = some([config.file for config in configs])
        raise InputError(f"{path} has several YOLO files; give one of: {files}")
    config, root = next(iter(configs), None), path if is_folder(path) else path.parent
    if is_file(path) and not config:
        return _catalog(_lists([path], root), root, None)
    if config and (stated := config.places()):
        # darknet's obj.data has no key for a test set.
        lists = _split_lists(root) if config.file.suffix.lower() == ".data" else {}
        kinds = set(map(split_kind, stated))
        others = {name: own for name, own in lists.items() if split_kind(name) not in kinds}
        return _catalog(stated | others, root, config)
    has_splits = any(map(split_kind, folders := _folders(root)))
    if not has_splits and (lists := _split_lists(root)):
        return _catalog(lists, root, config)
    if config and config.splits and not has_splits:
        raise InputError(f"{config.file}: the images of no split exist: {config.absent({})}")
    return _catalog(folders, root, config, by_folder=True)


def without_images(path: Path) -> list[Entry]:
    """The label files at `path`, whose images lie apart. Each `image` is the file, less `.txt`."""
    config = next(iter(configs_at(path)), None)
    top = config.file.parent if config and is_file(path) else path
    texts = files_below(top, (".txt",)) if is_folder(top) else files_at(top, (".txt",))
    files = [at for at in texts if mentions(at, _LABEL_LINE) or not mentions(at, r"\S")]
    if not any(mentions(at, _LABEL_LINE) for at in files):
        return []
    read = read_label_files(files, bool(config and config.has_keypoints))
    entries = [replace(read[at], name=at.stem, image=at.with_suffix(""), origin=at) for at in files]
    return name_classes(entries, path, config.names if config else None)


def _catalog(
    places: Places, root: Path, config: YoloConfig | None, by_folder: bool = False
) -> Catalog | None:
    splits = {name: partial(_read, name, own, root, config) for name, own in places.items()}
    return Catalog("YOLO", splits, by_folder) if splits else None


def _split_lists(root: Path) -> Places:
    return _lists([file for file in files_in(root, (".txt",)) if split_kind(file.stem)], root)


def _lists(files: Iterable[Path], root: Path) -> Places:
    """Those text files that list images which have label files."""
    places = {}
    for file in (file for file in files if file.suffix.lower() == ".txt"):
        lines = [line for line in read_head(file).splitlines() if is_image_name(line)]
        if lines and _are_labelled(map(FileFinder(root, file.stem, [root]).find, lines)):
            places[file.stem] = [file]
    return places


def _folders(root: Path) -> Places:
    """Folders `images` and `labels`, perhaps with one per split in them; or all side by side."""
    if annotation_folders(root):
        tops = [at for at in image_folders(root) if _are_labelled(files_below(at, IMAGE_SUFFIXES))]
        if any(split_kind(top.name) for top in tops):
            return {top.name: [top] for top in tops}
        for top in tops:
            parts = folders_in(top)
            if files_in(top, IMAGE_SUFFIXES) and not any(split_kind(at.name) for at in parts):
                return {WHOLE: [top]}
            return {part.name: [part] for part in parts}
    elif not files_in(root, (".txt",)):
        return {}
    return {WHOLE: [root]} if _are_labelled(files_in(root, IMAGE_SUFFIXES)) else {}


def _are_labelled(images: Iterable[Path]) -> bool:
    """KITTI's files lie where YOLO's do. The first that is not empty tells which these are."""
    files = list(filter(None, map(_label_file, images)))
    telling = next((file for file in files if mentions(file, r"\S")), None)
    return bool(files) and not (telling and mentions(telling, kitti.LINE))


def _read(
    split: str, places: Sequence[Path], root: Path, config: YoloConfig | None, given: Path
) -> list[Entry]:
    images: list[Path] = []
    for place in places:
        if is_folder(place):
            images += sorted(files_below(place, IMAGE_SUFFIXES))
        elif is_image_name(place.name):
            images.append(place)
        elif is_file(place):
            top = root if place.is_relative_to(root) else place.parent
            finder = FileFinder(top, split, first=[place.parent, root])
            images += [finder.find(line) for _, line in read_lines(place)]
        else:
            raise FileNotFoundError(f"{place}: no such folder or list, for the split {split}")
    files = list(map(_label_file, images))
    if images and not any(files):
        logger.warning(
            "%s: no image has a label file, beside it or in a folder `labels` that mirrors "
            "`images`, so none has objects",
            root,
        )
    if all(map(is_folder, places)):
        _name_orphans({image.parent for image in images}, set(files))
    # One split's folder or list may be given, with the whole set's config beside or above it.
    homes = [root, root.parent] if folder_split(root) or annotation_folders(root) else [root]
    config = config or next((one for at in homes for one in configs_at(at)), None)
    read = read_label_files(filter(None, files), bool(config and config.has_keypoints))
    entries = [
        replace(read[file] if file else Entry([], []), name=at.name, image=at, origin=file or root)
        for at, file in zip(images, files, strict=True)
    ]
    numbered = [entry for entry in entries if entry.coordinates == "relative"]
    name_classes(numbered, given, config.names if config else None)
    return entries


def _label_file(image: Path) -> Path | None:
    """a.png.txt comes before a.txt, which may be that of a.jpg."""
    folders = _label_folders(image.parent)
    found = (namesakes(folders, name, (".txt",)) for name in (image.name, image.stem))
    return next((file for files in found for file in files), None)


@remembered
def _label_folders(images: Path) -> list[Path]:
    """The folder of labels that goes with a folder of images, if any does; and the latter."""
    top = next(filter(is_image_folder, (images, *images.parents)), None)
    beside_top = _beside(top) if top else []
    candidates = [
        *(labels / images.relative_to(top or images) for labels in beside_top),
        *annotation_folders(images),
        *(labels / images.name for labels in _beside(images)),
        *beside_top,
    ]
    filled = (at for at in candidates if not all(map(names_rank, files_in(at, (".txt",)))))
    return [*islice(filled, 1), images]


def _beside(images: Path) -> list[Path]:
    """The folders of labels beside a folder, except another split's; `labels` first."""
    kinds = None, split_kind(images.name)
    found = [at for at in annotation_folders(images.parent) if split_kind(at.name) in kinds]
    return sorted(found, key=lambda at: (split_kind(at.name) is None, at.name.lower() != "labels"))


def _name_orphans(folders: set[Path], paired: set[Path | None]) -> None:
    """Published sets have a few label files without an image, so they are no error."""
    homes = {home for folder in folders for home in _label_folders(folder)}
    others = {file for home in homes for file in files_in(home, (".txt",))} - paired
    orphans = sorted(file for file in others if mentions(file, _LABEL_LINE))
    warn_of(orphans, "file", "Found no image for {} of labels")
