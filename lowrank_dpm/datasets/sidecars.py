"""Formats with one annotation file per image: where those files are, and whose each is."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lowrank_dpm.datasets.catalog import Annotations, Catalog, Entry
from lowrank_dpm.datasets.folders import (
    annotation_folders,
    files_at,
    files_below,
    files_in,
    folders_in,
    is_annotation_folder,
    is_file,
    is_image_folder,
)
from lowrank_dpm.datasets.locating import FileFinder, is_image_name, portable
from lowrank_dpm.datasets.parsing import mentioning, read_head, read_lines, some, warn_of
from lowrank_dpm.datasets.splits import WHOLE, split_kind
from lowrank_dpm.images import IMAGE_SUFFIXES


@dataclass(frozen=True)
class SidecarFormat:
    """A format with a file per image.

    Attributes:
        name: The format's name.
        suffix: Of its files.
        pattern: What the start of such a file has.
        read: Given a file, and a function from the paths that it states to its image, the entry;
            None for a file of another kind.
    """

    name: str
    suffix: str
    pattern: str
    read: Callable[[Path, Callable[..., Path]], Entry | None]

    def find(self, path: Path) -> Catalog | None:
        """The data at `path`: its root, its folder of annotation files, or one such file."""
        if is_file(path):
            if not self._holds(files_at(path, (self.suffix,))):
                return None
            return Catalog(self.name, {WHOLE: partial(self._read, [path], _top(path.parent))})
        inner = [path] if is_annotation_folder(path) else annotation_folders(path)
        groups = {at: list(files_below(at, (self.suffix,))) for at in inner}
        groups = {at: files for at, files in groups.items() if self._holds(files)}
        if not groups and self._holds(files_in(path, (self.suffix,))):
            groups = {path: self._beside_images(path)}
        if not groups:
            return None
        folder = next(iter(groups))
        if lists := _split_lists(path if folder != path else path.parent, path):
            splits = {file.stem: partial(self._read_listed, file, folder) for file in lists}
        else:
            splits = {
                name: partial(self._read_all, files, _top(at), name)
                for name, (at, files) in _by_split(groups, path).items()
            }
        return Catalog(self.name, splits)

    def _holds(self, files: Sequence[Path]) -> bool:
        return any(mentioning([file], self.pattern) for file in files)

    def _beside_images(self, folder: Path) -> list[Path]:
        """The files in a folder, and those further down that lie beside their images, if any do.

        A subfolder of a split is passed over: scripts fill those with copies.
        """
        files = files_in(folder, (self.suffix,))
        has_images = any(files_below(folder, IMAGE_SUFFIXES))
        for below in (at for at in folders_in(folder) if not split_kind(at.name)):
            stems = {image.with_suffix("") for image in files_below(below, IMAGE_SUFFIXES)}
            files += [
                at
                for at in files_below(below, (self.suffix,))
                if at.with_suffix("") in stems or not has_images
            ]
        return files

    def _read(self, files: Sequence[Path], folder: Path, split: str = "") -> Annotations:
        images = FileFinder(folder, split, first=[folder])
        found = (self.read(file, partial(_image_of, file, folder, images)) for file in files)
        return Annotations([entry for entry in found if entry is not None])

    def _read_all(self, files: Sequence[Path], folder: Path, split: str) -> Annotations:
        annotations = self._read(files, folder, split)
        annotated = {entry.sample.image for entry in annotations.entries}
        homes = {image.parent for image in annotated}
        self._leave_out(
            sorted({image for at in homes for image in files_in(at, IMAGE_SUFFIXES)} - annotated)
        )
        return annotations

    def _read_listed(self, listing: Path, folder: Path) -> Annotations:
        sidecars = FileFinder(folder, listing.stem, [folder], (self.suffix,))
        images = FileFinder(folder, listing.stem)
        files, bare, missing = [], [], []
        for _, line in read_lines(listing):
            # A line may go on with its annotation file's path, or with a mark.
            stems = [self._stem(name) for name in (line, line.split()[0])]
            if is_file(file := sidecars.find(*(stem + self.suffix for stem in stems))):
                files.append(file)
            elif is_file(image := images.find(*stems)):
                bare.append(image)
            else:
                missing.append(stems[0] + self.suffix)
        if missing:
            raise FileNotFoundError(f"{listing} lists files that {folder} lacks: {some(missing)}")
        self._leave_out(bare)
        return self._read(list(dict.fromkeys(files)), folder, listing.stem)

    def _stem(self, listed: str) -> str:
        """A listed path without its suffix, and without the folder of images that it starts in."""
        path = portable(listed)
        if is_image_name(listed) or path.suffix.lower() == self.suffix:
            path = path.with_suffix("")
        starts = [at + 1 for at, part in enumerate(path.parts[:-1]) if is_image_folder(Path(part))]
        return "/".join(path.parts[max(starts) :]) if starts else str(path)

    def _leave_out(self, images: Sequence[Path]) -> None:
        """Nothing tells an image without objects from one that nobody has labelled yet."""
        kind = self.suffix[1:].upper()
        warn_of([image.name for image in images], "image", f"Left out {{}} with no {kind} file")


def _top(folder: Path) -> Path:
    """The annotation folder whose tree mirrors that of the images."""
    return folder.parent if is_annotation_folder(folder.parent) else folder


def _by_split(groups: dict[Path, list[Path]], root: Path) -> dict[str, tuple[Path, list[Path]]]:
    """The files of `train_labels` or `Annotations/train` by split; or the first folder's."""
    if named := {at.name: (at, groups[at]) for at in groups if at != root and split_kind(at.name)}:
        return named
    folder, files = next(iter(groups.items()))
    by_subfolder = defaultdict(list)
    for file in files:
        subfolder, *rest = file.relative_to(folder).parts
        by_subfolder[subfolder if rest else folder.name].append(file)
    if not any(split_kind(name) for name in by_subfolder if name != folder.name):
        return {WHOLE: (folder, files)}
    return {name: (folder, own) for name, own in by_subfolder.items()}


def _image_of(file: Path, folder: Path, images: FileFinder, *stated: str) -> Path:
    """The image named like the file comes first: renaming both leaves the stated name stale."""
    paths = [path for path in stated if path]
    # A path that leads to that image in another folder is surer than a search for its name.
    for path in map(portable, paths):
        if (
            ".." in path.parts
            and file.stem in (path.stem, path.name)
            and is_file(file.parent / path)
        ):
            return Path(os.path.realpath((file.parent / path).parent), path.name)
    inside = file.relative_to(folder) if file.is_relative_to(folder) else Path(file.name)
    if namesakes := images.namesakes(inside.with_suffix("")):
        names = {portable(path).name for path in paths}
        return next((image for image in namesakes if image.name in names), namesakes[0])
    nearby = [str(inside.parent / portable(path)) for path in paths]
    return images.find(*nearby, f"{inside.with_suffix('')}.jpg", str(inside.with_suffix("")))


def _split_lists(root: Path, given: Path) -> list[Path]:
    """The lists of images, without the lists per class, such as car_train.txt."""
    for sets in folders_in(root, "imagesets"):
        files = files_in(next(iter(folders_in(sets, "main")), sets), (".txt",))
        names = {file.stem for file in files}
        return [
            file
            for file in files
            if not any(file.stem.endswith(f"_{name}") for name in names) or not _is_marked(file)
        ]
    loose = [file for file in files_in(given, (".txt",)) if split_kind(file.stem)]
    return [file for file in loose if _is_list(file)] if len(loose) > 1 else []


def _is_marked(file: Path) -> bool:
    """Whether the lines of a list end in the -1, 0 or 1 of a list per class."""
    return all(line.split()[1:][-1:] in (["-1"], ["0"], ["1"]) for _, line in read_lines(file))


def _is_list(file: Path) -> bool:
    """Whether the first line is one name, as opposed to notes or the boxes of test_1.jpg."""
    words = read_head(file).strip().partition("\n")[0].split()
    return len(words) == 1 or any(map(is_image_name, words))
