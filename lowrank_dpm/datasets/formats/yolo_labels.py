"""Pairing the images of a YOLO data set with their label files and class names."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from lowrank_dpm.datasets.catalog import Annotations, Instance, entry_of
from lowrank_dpm.datasets.folders import (
    annotation_folders,
    files_in,
    folder_split,
    folders_in,
    is_annotation_folder,
    is_image_folder,
    split_folders,
)
from lowrank_dpm.datasets.formats.yolo_config import (
    YoloConfig,
    configs_at,
    is_names_file,
    names_file_in,
    read_names,
)
from lowrank_dpm.datasets.formats.yolo_lines import LabelLine, box_reader, read_label_file
from lowrank_dpm.datasets.locating import folded
from lowrank_dpm.datasets.parsing import warn_of
from lowrank_dpm.datasets.splits import SPLIT_WORDS, split_kind
from lowrank_dpm.support.errors import InputError

logger = logging.getLogger(__name__)


class LabelFiles:
    """Finds the label file of an image, and lists each folder once."""

    def __init__(self) -> None:
        self.for_folder = cache(self._list)

    def of(self, image: Path) -> Path | None:
        """a.png.txt comes before a.txt, which may be that of a.jpg."""
        files = self.for_folder(image.parent)
        keys = (image.name, image.stem, folded(image.name), folded(image.stem))
        return next((files[key] for key in keys if key in files), None)

    def _list(self, images: Path) -> dict[str, Path]:
        """The label files for a folder of images, by stem: in a folder of labels, or in it."""
        listings = (files_in(folder, (".txt",)) for folder in self._label_folders(images))
        mirrored = next((files for files in listings if not all(map(is_names_file, files))), [])
        files = [*files_in(images, (".txt",)), *mirrored]
        return {folded(file.stem): file for file in files} | {file.stem: file for file in files}

    def _label_folders(self, images: Path) -> Iterator[Path]:
        top = next(filter(is_image_folder, (images, *images.parents)), None)
        if top is not None:
            for labels in self._beside(top):
                yield labels / images.relative_to(top)
        yield from annotation_folders(images)
        for labels in self._beside(images):
            yield labels / images.name
        if top is not None and top != images:
            yield from self._beside(top)

    def _beside(self, images: Path) -> list[Path]:
        """The folders of labels beside a folder, except another split's; `labels` first."""
        kinds = None, split_kind(images.name)
        found = [at for at in annotation_folders(images.parent) if split_kind(at.name) in kinds]
        return sorted(
            found, key=lambda at: (split_kind(at.name) is None, at.name.lower() != "labels")
        )


def read_labels(
    images: Sequence[Path], root: Path, config: YoloConfig | None, are_all: bool
) -> Annotations:
    """The annotations of `images`. `are_all` says that they are all those of their folders."""
    label_files = LabelFiles()
    files = list(map(label_files.of, images))
    if images and not any(files):
        logger.warning(
            "%s: no image has a label file, beside it or in a folder `labels` that mirrors "
            "`images`, so none has objects",
            root,
        )
    if are_all:
        folders = {image.parent for image in images}
        _name_orphans(
            {one for at in folders for one in label_files.for_folder(at).values()} - {*files}
        )
    config = config or _config_above(root)
    contents = {file: read_label_file(file) for file in files if file}
    lines = {file: own for file, (own, _) in contents.items()}
    box_of = box_reader(
        [one for own in lines.values() for one in own], bool(config and config.has_keypoints)
    )
    names = _names_by_folder(lines, root, config)
    entries = []
    for image, file in zip(images, files, strict=True):
        if file is None or not lines[file]:
            in_pixels = contents[file][1] if file else []
            entries.append(entry_of(image, image.name, in_pixels, file or root))
            continue
        instances: list[Instance] = [
            {"boxes": box_of(line), "labels": _label(line, names[file.parent])}
            for line in lines[file]
        ]
        entries.append(entry_of(image, image.name, instances, file, None, "relative"))
    declared = [config.names] if config and config.names else names.values()
    return Annotations(entries, [name for own in declared for name in own.values()])


def _config_above(root: Path) -> YoloConfig | None:
    """One split's folder or list was given, and the whole set's config lies beside or above it."""
    is_split = folder_split(root) or annotation_folders(root)
    configs = configs_at(root) or (configs_at(root.parent) if is_split else [])
    return configs[0] if configs else None


def _names_by_folder(
    lines: Mapping[Path, Sequence[LabelLine]], root: Path, config: YoloConfig | None
) -> dict[Path, Mapping[int, str]]:
    """Each folder of labels may have a list of its own, in an order of its own."""
    folders = {file.parent for file in lines}
    if config and config.names:
        return dict.fromkeys(folders, config.names)
    listed = cache(names_file_in)
    sources = {
        folder: (config and config.names_file)
        or next(filter(None, map(listed, _homes(folder, root))), None)
        for folder in folders
    }
    used: dict[Path | None, set[int]] = defaultdict(set)
    for file, own in lines.items():
        used[sources[file.parent]].update(line.category for line in own)
    names = {file: read_names(file, numbers) if file else {} for file, numbers in used.items()}
    return {folder: names[file] for folder, file in sources.items()}


def _homes(labels: Path, root: Path) -> Iterator[Path]:
    """Where the class names for a folder of labels may be, nearest first."""
    yield from (at for at in (labels, *labels.parents) if at == labels or at.is_relative_to(root))
    yield from (root, root.parent, *folders_in(root, "data", "cfg", "images"))
    # Only the split that was labelled first may have them.
    if is_annotation_folder(labels.parent):
        yield from split_folders(labels.parent)
    elif folder_split(root) and labels.is_relative_to(root):
        yield from (at / labels.relative_to(root) for at in split_folders(root.parent))


def _label(line: LabelLine, names: Mapping[int, str]) -> str:
    if names and line.category not in names:
        raise InputError(
            f"{line.where}: the class {line.category} is not among the {len(names)} names"
        )
    return names.get(line.category, str(line.category))


def _name_orphans(texts: set[Path]) -> None:
    """Published sets have a few of these, so they are no error."""
    others = ("readme", *SPLIT_WORDS)
    labels = (file for file in texts if file.stem.lower().partition(".")[0] not in others)
    orphans = sorted(file for file in labels if not is_names_file(file))
    warn_of(orphans, "file", "Found no image for {} of labels")
