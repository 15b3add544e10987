"""The two layouts of annotations: a file per split, and a file per image.

A format's reader only turns a file into entries. Its layout finds the files, sorts them into
splits, and leads each entry to its image.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Entry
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
from lowrank_dpm.datasets.locating import FileFinder, is_image_name, namesakes, portable
from lowrank_dpm.datasets.parsing import mentions, read_head, read_lines, some, warn_of
from lowrank_dpm.datasets.splits import WHOLE, split_kind
from lowrank_dpm.images import IMAGE_SUFFIXES

_UNNAMED_SPLIT = "default"


@dataclass(frozen=True)
class FilePerSplit:
    """A format whose files each annotate many images.

    Attributes:
        name: The format's name.
        suffixes: Of its files.
        pattern: What the start of such a file has.
        read: Gives a file's entries. An image may have several.
        split_of: A file's split, where the format has a rule for that; else its stem is.
        has_splits: Whether a file's entries may state their splits.
        is_exact: Whether the format says that paths start from the file's own folder.
    """

    name: str
    suffixes: tuple[str, ...]
    pattern: str
    read: Callable[[Path], Iterable[Entry]]
    split_of: Callable[[Path], str] | None = None
    has_splits: bool = False
    is_exact: bool = False

    def find(self, path: Path) -> Catalog | None:
        """The data at `path`: such a file, or a folder with some."""
        return self.catalog(self.files(path))

    def files(self, path: Path) -> list[Path]:
        return [file for file in files_at(path, self.suffixes) if mentions(file, self.pattern)]

    def catalog(self, files: Sequence[Path]) -> Catalog | None:
        names = [self.split_of(file) if self.split_of else file.stem for file in files]
        if len(set(names)) < len(files):
            names = [f"{file.parent.name}/{file.name}" for file in files]
        if len(files) == 1 and not (self.split_of or split_kind(names[0])):
            names = [WHOLE]
        splits = {name: partial(self.entries, [at]) for name, at in zip(names, files, strict=True)}
        if len(files) == 1 and self.has_splits:
            stated = defaultdict(list)
            for entry in self.read(files[0]):
                stated[entry.split or _UNNAMED_SPLIT].append(entry)
            if stated.keys() <= {_UNNAMED_SPLIT}:
                stated[names[0]] = stated.pop(_UNNAMED_SPLIT, [])
            splits = {name: partial(self._locate, files[0], own) for name, own in stated.items()}
        return Catalog(self.name, splits) if splits else None

    def entries(self, files: Sequence[Path], given: Path) -> list[Entry]:
        return [entry for file in files for entry in self._locate(file, self.read(file), given)]

    def _locate(self, file: Path, entries: Iterable[Entry], given: Path) -> list[Entry]:
        """One entry for each image, which goes by the first of its names."""
        first = [file.parent] if self.is_exact else []
        finder = cache(lambda split: FileFinder(file.parent, split, first, given=given))
        find = cache(lambda split, *paths: finder(split).find(*paths))
        located: dict[Path, Entry] = {}
        for entry in entries:
            if (image := find(entry.split or file.stem, *entry.paths)) not in located:
                name = entry.name or entry.paths[0]
                located[image] = replace(entry, shapes=[], name=name, image=image, origin=file)
            located[image].shapes += entry.shapes
            located[image].size = located[image].size or entry.size
        return list(located.values())


@dataclass(frozen=True)
class FilePerImage:
    """A format with a file for each image. The attributes are as those of `FilePerSplit`."""

    name: str
    suffix: str
    pattern: str
    read: Callable[[Path], Iterable[Entry]]

    def find(self, path: Path) -> Catalog | None:
        """The data at `path`: its root, its folder of annotation files, or one such file."""
        if is_file(path):
            if not self._holds(files_at(path, (self.suffix,))):
                return None
            return Catalog(self.name, {WHOLE: partial(self._read, [path], _top(path.parent), "")})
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
        return any(mentions(file, self.pattern) for file in files)

    def _beside_images(self, folder: Path) -> list[Path]:
        """The files in a folder, and those further down that lie beside images, if any do.

        A subfolder of a split is passed over: scripts fill those with copies.
        """
        files = list(files_in(folder, (self.suffix,)))
        has_images = any(files_below(folder, IMAGE_SUFFIXES))
        for below in (at for at in folders_in(folder) if not split_kind(at.name)):
            inner = files_below(below, (self.suffix,))
            files += [at for at in inner if files_in(at.parent, IMAGE_SUFFIXES) or not has_images]
        return files

    def _read(self, files: Sequence[Path], folder: Path, split: str, given: Path) -> list[Entry]:
        """Files such as notes, which have neither the pattern nor an image, are passed over."""
        images, entries = FileFinder(folder, split, [folder], given=given), []
        for file in files:
            inside = file.relative_to(folder) if file.is_relative_to(folder) else Path(file.name)
            if self._holds([file]) or is_file(_image_of(file, inside, images, ())):
                for entry in self.read(file):
                    image = _image_of(file, inside, images, entry.paths)
                    entries.append(replace(entry, name=file.stem, image=image, origin=file))
        return entries

    def _read_all(self, files: list[Path], folder: Path, split: str, given: Path) -> list[Entry]:
        entries = self._read(files, folder, split, given)
        annotated = {entry.image for entry in entries}
        images = (files_in(at, IMAGE_SUFFIXES) for at in {image.parent for image in annotated})
        self._leave_out(sorted(set().union(*images) - annotated))
        return entries

    def _read_listed(self, listing: Path, folder: Path, given: Path) -> list[Entry]:
        own_files = FileFinder(folder, listing.stem, [folder], (self.suffix,))
        images = FileFinder(folder, listing.stem, given=given)
        files, bare, missing = [], [], []
        for _, line in read_lines(listing):
            # A line may go on with its annotation file's path, or with a mark.
            stems = [self._stem(name) for name in (line, line.split()[0])]
            if is_file(file := own_files.find(*(stem + self.suffix for stem in stems))):
                files.append(file)
            elif is_file(image := images.find(*stems)):
                bare.append(image)
            else:
                missing.append(stems[0] + self.suffix)
        if missing:
            raise FileNotFoundError(f"{listing} lists files that {folder} lacks: {some(missing)}")
        self._leave_out(bare)
        return self._read(list(dict.fromkeys(files)), folder, listing.stem, given)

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


def _image_of(file: Path, inside: Path, images: FileFinder, stated: Sequence[str]) -> Path:
    """The image named like the file comes first: renaming both leaves the stated name stale."""
    paths = [path for path in stated if path]
    # A path that leads to that image in another folder is surer than a search for its name.
    for path in map(portable, paths):
        if "\ufffd" in path.stem:  # XML cannot hold a name that is not valid text.
            path = path.with_stem(file.stem)
        is_namesake = ".." in path.parts and file.stem in (path.stem, path.name)
        if is_namesake and is_file(file.parent / path):
            return Path(os.path.realpath((file.parent / path).parent), path.name)
    if found := namesakes((at / inside.parent for at in images.folders), file.stem, IMAGE_SUFFIXES):
        names = {portable(path).name for path in paths}
        return next((image for image in found if image.name in names), found[0])
    nearby = [str(inside.parent / portable(path)) for path in paths]
    return images.find(*nearby, f"{inside.with_suffix('')}.jpg", str(inside.with_suffix("")))


def _split_lists(root: Path, folder: Path) -> list[Path]:
    """The lists of images, without the lists per class, such as car_train.txt."""
    for sets in folders_in(root, "imagesets"):
        files = files_in(next(iter(folders_in(sets, "main")), sets), (".txt",))
        names = {file.stem for file in files}
        per_class = [at for at in files if any(at.stem.endswith(f"_{name}") for name in names)]
        return [file for file in files if not (file in per_class and _is_marked(file))]
    if root.name == "training" and folders_in(root.parent, "imagesets"):
        # KITTI's lists lie above, and test.txt has the same names for the images in `testing`.
        return [file for file in _split_lists(root.parent, root) if split_kind(file.stem) != "test"]
    loose = [file for file in files_in(folder, (".txt",)) if split_kind(file.stem)]
    return [file for file in loose if _is_list(file)] if len(loose) > 1 else []


def _is_marked(file: Path) -> bool:
    """Whether the lines of a list end in the -1, 0 or 1 of a list per class."""
    return all(line.split()[1:][-1:] in (["-1"], ["0"], ["1"]) for _, line in read_lines(file))


def _is_list(file: Path) -> bool:
    """Whether the first line is one name, as opposed to notes or the boxes of test_1.jpg."""
    words = read_head(file).strip().partition("\n")[0].split()
    return len(words) == 1 or any(map(is_image_name, words))
