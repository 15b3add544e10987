"""Finding a file from the path that an annotation states, which may be another machine's."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import filterfalse
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from lowrank_dpm.datasets.folders import (
    Suffixes,
    files_below,
    files_in,
    folder_split,
    folders_in,
    image_folders,
    is_annotation_folder,
    is_file,
    remembered,
    split_folders,
)
from lowrank_dpm.datasets.parsing import some
from lowrank_dpm.datasets.splits import split_kind
from lowrank_dpm.images import IMAGE_SUFFIXES
from lowrank_dpm.support.errors import InputError

Ending = tuple[str, ...]
"""The last parts of a path, each as its `plain_name`."""

_LONGEST_ENDING = 12
# Label Studio puts this before the name of an uploaded file.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")

IMAGE_SUFFIX = rf"""(?i:{"|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"?"""
"""The pattern of the end of an image's path in a line of text."""

_passed_over = ContextVar[Callable[[Path], object]]("passed_over", default=lambda _: False)


@contextmanager
def passing_over(is_copy: Callable[[Path], object]) -> Iterator[None]:
    """Within the block, a search for a name finds no file that passes this test."""
    token = _passed_over.set(is_copy)
    try:
        yield
    finally:
        _passed_over.reset(token)


def portable(stated: str) -> PurePosixPath:
    """A path that was written on any system, or the path in a URL."""
    stated = stated.strip().strip('"').replace("\\", "/")
    if "/?d=" in stated:  # Label Studio's address for a local file.
        stated = unquote(stated.partition("/?d=")[2])
    elif "://" in stated:
        stated = unquote(stated.partition("://")[2].partition("?")[0])
    return PurePosixPath(stated)


def is_image_name(stated: str) -> bool:
    return portable(stated).suffix.lower() in IMAGE_SUFFIXES


def plain_name(name: str) -> str:
    """One spelling for a name, whose case, accents and spaces systems and uploads may change."""
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")


def endings(path: PurePath) -> Iterator[tuple[str, ...]]:
    """Ever shorter ends of a path."""
    parts = [part for part in path.parts[-_LONGEST_ENDING:] if part not in ("..", path.anchor)]
    return (tuple(parts[start:]) for start in range(len(parts)))


def namesakes(folders: Iterable[Path], name: str, suffixes: Suffixes) -> list[Path]:
    """The files with a name, with their suffix or without, in the first folder that has any."""
    found = (_by_name(folder, suffixes).get(plain_name(name)) for folder in folders)
    files = next(filter(None, found), [])
    return [file for file in files if name in (file.stem, file.name)] or files


@remembered
def _by_name(folder: Path, suffixes: Suffixes) -> dict[str, list[Path]]:
    listing = defaultdict(list)
    for file in files_in(folder, suffixes):
        listing[plain_name(file.stem)].append(file)
        listing[plain_name(file.name)].append(file)
    return listing


class FileFinder:
    """Finds the images, or other files, that the annotations in one folder name.

    A path is tried as it stands from the usual folders. Failing that, it means the file in the
    data set whose path has the longest ending in common with it.

    Args:
        folder: Where the annotations are.
        split: What they are called. A folder of that split is preferred.
        first: Folders to try before the usual ones.
        suffixes: Of the files to find.
        given: The path that the user named. Any folder in it may have the files.
    """

    def __init__(
        self,
        folder: Path,
        split: str = "",
        first: Sequence[Path] = (),
        suffixes: Suffixes = IMAGE_SUFFIXES,
        given: Path | None = None,
    ) -> None:
        self._folder, self._suffixes, self._given = folder, suffixes, given or folder
        self._kind = split_kind(split) or folder_split(folder)
        self._root = folder.parent if is_annotation_folder(folder) else folder
        bases = [
            base
            for root in dict.fromkeys([folder, self._root])
            for base in (*image_folders(root), *folders_in(root, "data"), root)
        ]
        own = [at for base in bases for at in _folders_of_split(base, split, self._kind)]
        own += [inner for at in own for inner in image_folders(at)]
        general = [base for base in bases if base == folder or not self._is_other_split(base)]
        self.folders = list(
            dict.fromkeys([*first, *own, *(general if own and self._kind else bases)])
        )
        self._has_own_folder = bool(own and self._kind)
        self._claims: dict[Path, Ending] = {}

    def find(self, *stated: str) -> Path:
        """The file that the first usable path means, or else where the first should have led."""
        for path in map(portable, stated):
            if found := self._as_stated(path, self.folders) or self._by_ending(path):
                self._claim(found, path)
                return found
        path = portable(stated[0])
        return self._as_stated(path, [self._folder.parent]) or self.folders[0] / path

    @staticmethod
    def _as_stated(path: PurePath, folders: Sequence[Path]) -> Path | None:
        found = next(filter(is_file, (folder / path for folder in folders)), None)
        return Path(os.path.realpath(found)) if found and ".." in path.parts else found

    def _by_ending(self, path: PurePath) -> Path | None:
        files, folders = self._index
        for parts in endings(path):
            *above, name = map(plain_name, parts)
            for spelling in spellings(name):
                found = files.get((*above, spelling), ())
                if candidates := list(filterfalse(_passed_over.get(), found)):
                    return self._choose(candidates, len(parts), path)
            if tuple(above) in folders:
                break  # Its folder is here, so a namesake elsewhere is another image.
        return None

    @cached_property
    def _index(self) -> tuple[dict[Ending, list[Path]], set[Ending]]:
        """The data set's files by each ending, with and without the suffix; and their folders."""
        files, folders = defaultdict(list), set()
        listings = (list(files_below(places, self._suffixes)) for places in self._places())
        for file in next(filter(None, listings), []):
            for parts in endings(Path(os.path.relpath(file, self._root.parent))):
                *above, name = map(plain_name, parts)
                files[(*above, name)].append(file)
                files[(*above, name.rpartition(".")[0])].append(file)
                folders.add(tuple(above))
        return files, folders - {()}

    def _places(self) -> Iterator[list[Path]]:
        """Where the files may be, nearest first. Other splits and data sets lend none."""
        yield [self._root]
        own = [at for at in split_folders(self._root.parent) if folder_split(at) == self._kind]
        yield [*own, *image_folders(self._root.parent)]
        for above in (at for at in self._root.parents if at.is_relative_to(self._given)):
            kinds = None, self._kind, *map(split_kind, self._root.relative_to(above).parts)
            beside = [at for at in folders_in(above) if split_kind(at.name) in kinds]
            yield [at for at in beside if not any(files_below(at, (".xml", ".json", ".csv")))]

    def _choose(self, candidates: Sequence[Path], length: int, path: PurePath) -> Path | None:
        """Among files with the same ending, the one in a usual folder or in the split's."""

        def rank(file: Path) -> tuple[int, bool, bool]:
            base = file.parents[length - 1]
            place = self.folders.index(base) if base in self.folders else len(self.folders)
            return place, self._kind not in self._kinds(file), file.name != path.name

        if length == 1 and self._has_own_folder:
            candidates = [file for file in candidates if not self._is_other_split(file.parent)]
        least = min(map(rank, candidates), default=None)
        best = [file for file in candidates if rank(file) == least]
        if len(best) > 1:
            raise InputError(
                f"{self._folder}: {path} could be any of {some(best, 3)}; "
                "state more of its path in the annotations"
            )
        return best[0] if best else None

    def _kinds(self, path: Path) -> set[str | None]:
        """The splits that the folders on the way to `path` are named for."""
        below = path.parts[len(self._root.parts) - (not path.is_relative_to(self._root)) :]
        return set(map(split_kind, below)) - {None}

    def _is_other_split(self, folder: Path) -> bool:
        return bool(kinds := self._kinds(folder)) and self._kind not in kinds

    def _claim(self, file: Path, path: PurePath) -> None:
        """Refuse to put the boxes of day1/a.jpg and day2/a.jpg on one image."""
        ending = tuple(map(plain_name, next(endings(path))))
        other = self._claims.setdefault(file, ending)
        shared = min(len(ending), len(other))
        if ending[-shared:-1] != other[-shared:-1] or (
            ending[-1] != other[-1] and all(_UPLOAD_PREFIX.match(x[-1]) for x in (ending, other))
        ):
            raise InputError(
                f"{self._folder}: {'/'.join(other)} and {path} both lead to {file}; "
                "restore the folders that told them apart, or give both the same path"
            )


def spellings(name: str) -> tuple[str, ...]:
    """A name as stated; out of a URL; before an upload; and cut off after its dot."""
    return name, plain_name(unquote(name)), _UPLOAD_PREFIX.sub("", name), name.rstrip(".")


def _folders_of_split(folder: Path, split: str, kind: str | None) -> list[Path]:
    """The subfolders called `split` or its last word, then those of its kind."""
    names = split.lower(), split.lower().rpartition("_")[2]
    alike = [at for at in folders_in(folder) if kind and split_kind(at.name) == kind]
    return [*folders_in(folder, *names), *(at for at in alike if not is_annotation_folder(at))]
