"""Looking through a data set's folders. Pipes and devices are never listed: reading would hang."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from lowrank_dpm.datasets.splits import SPLIT_WORDS, split_kind, words_of

_IMAGE_WORDS = {"image", "img", "jpegimage", "pngimage", "jpg", "photo", "pic", "picture", "frame"}
_ANNOTATION_WORDS = {"annotation", "anotation", "annot", "anno", "ann", "label", "gt"}
_FILE_TYPES = {"xml", "json", "csv", "txt", "labeltxt", "labelme"}
_OTHER_WORDS = {*SPLIT_WORDS, "folder", "dir", "file", "all", "data", "object"}
_SET_WORDS = {"dataset", "set", "obj"}
_FORMAT_WORDS = {"voc", "yolo", "coco", "kitti"}
_BENCHMARK_ANNOTATIONS = ("fddb-folds", "wider_face_split")
_OF_PROGRAMS = ("__", "node_modules", "site-packages")

Suffixes = tuple[str, ...] | frozenset[str]
_Result = TypeVar("_Result")

# The methods of `Path` raise for a name that is too long.
exists, is_file, is_folder = os.path.exists, os.path.isfile, os.path.isdir

_caches: list[Any] = []


def remembered(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Cache what a function finds on disk, within `listing_once`. Do not change its results."""
    _caches.append(cached := cache(function))
    return cached


@contextmanager
def listing_once() -> Iterator[None]:
    """Each format, and each of a thousand subfolders, looks for things in the same folders."""
    _forget()
    try:
        yield
    finally:
        _forget()


def _forget() -> None:
    for cached in _caches:
        cached.cache_clear()


@remembered
def files_in(folder: Path, suffixes: Suffixes) -> list[Path]:
    """The visible files of a folder that have one of `suffixes`, in any case, sorted."""
    return [
        folder / entry.name
        for entry in _visible(folder)
        if entry.name[entry.name.rfind(".") :].lower() in suffixes
        and (is_file(entry) or not exists(entry))  # A broken link is reported as missing.
    ]


def files_at(path: Path, suffixes: Suffixes, inner: Sequence[Path] = ()) -> list[Path]:
    """`path` itself, or the files in it, its annotation folders and its `inner` folders."""
    if is_file(path):
        return [path] if path.suffix.lower() in suffixes else []
    folders = (*inner, *annotation_folders(path), path)
    return [file for folder in folders for file in files_in(folder, suffixes)]


@remembered
def folders_in(folder: Path, *names: str) -> list[Path]:
    """The visible subfolders; or just those with one of the lower-case `names`, in any case."""
    return [
        folder / entry.name
        for entry in (_visible(folder) if os.access(folder, os.R_OK) else ())
        if (entry.name.lower() in names if names else not entry.name.startswith(_OF_PROGRAMS))
        and entry.is_dir()
        and os.access(entry, os.R_OK | os.X_OK)
    ]


def files_below(top: Path | Sequence[Path], suffixes: Suffixes) -> Iterator[Path]:
    """`files_in` folders and all below them. Of links that lead to one folder, one is followed."""
    seen, waiting = set(), [top] if isinstance(top, Path) else list(top)
    while waiting:
        if (real := (current := waiting.pop()).resolve()) not in seen:
            seen.add(real)
            yield from files_in(current, suffixes)
            waiting += reversed(folders_in(current))


def is_image_folder(folder: Path) -> bool:
    """Whether the name is like `images`, `JPEGImages` or `train_imgs`."""
    return _is_named(folder, _IMAGE_WORDS) or folder.name.lower() == "originalpics"


def is_annotation_folder(folder: Path) -> bool:
    """Whether the name is like `Annotations`, `annots`, `xmls` or `val_labels`."""
    is_benchmarks = folder.name.lower() in _BENCHMARK_ANNOTATIONS
    return is_benchmarks or _is_named(folder, _ANNOTATION_WORDS | _FILE_TYPES)


def folder_split(folder: Path) -> str | None:
    """The split of a folder like `val` or `train_images`, but not of one like `first_test`."""
    is_plain = _telling_words(folder) <= _IMAGE_WORDS | _ANNOTATION_WORDS | _SET_WORDS
    return split_kind(folder.name) if is_plain else None


@remembered
def _folders_like(test: Callable[[Path], object], folder: Path) -> list[Path]:
    return list(filter(test, folders_in(folder)))


image_folders = partial(_folders_like, is_image_folder)
annotation_folders = partial(_folders_like, is_annotation_folder)
split_folders = partial(_folders_like, folder_split)


def _is_named(folder: Path, vocabulary: set[str]) -> bool:
    return set() < _telling_words(folder) <= vocabulary


def _telling_words(folder: Path) -> set[str]:
    return {word.removesuffix("s") for word in words_of(folder.name)} - _OTHER_WORDS - _FORMAT_WORDS


@remembered
def _visible(folder: Path) -> list[os.DirEntry[str]]:
    if not is_folder(folder):
        return []
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".")]
    return sorted(visible, key=lambda entry: entry.name)
