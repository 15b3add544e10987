"""The comment in each image and video that this program writes, and what is known from it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lowrank_dpm.images.writing import read_comment
from lowrank_dpm.jobs.sources import MEDIA_SUFFIXES
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.video import Video

# The folders above an output may be huge, so they are judged by a sample.
_SAMPLED_FILES, _SAMPLED_FOLDERS = 20, 50


class Kind(Enum):
    """How the comment starts."""

    DRAWINGS = "Drawn"
    BLURRED_COPIES = "Blurred"
    CROPS = "Cut out"
    DRAWINGS_OF_MISTAKES = "Mistakes drawn"


_COMMENT = re.compile(
    rf"({'|'.join(kind.value for kind in Kind)}) by lowrank-dpm(?:; source (\w*); depth (\d\d?))?"
)


class Mark(NamedTuple):
    """A file's kind, its source's digest, and the number of folders up to the one named for it."""

    kind: Kind
    source: str = ""
    depth: int = 0

    def __str__(self) -> str:
        return f"{self.kind.value} by lowrank-dpm; source {self.source}; depth {self.depth}"


def read_mark(path: Path) -> Mark | None:
    comment = None
    if path.suffix.lower() != ".mp4":
        comment = read_comment(path)
    elif path.is_file():
        with suppress(ImportError, InputError, OSError), Video(path, track=0) as video:
            comment = video.comment
    found = _COMMENT.fullmatch(str(comment))
    return found and Mark(Kind(found[1]), found[2] or "", int(found[3] or 0))


def check_apart(blurred: Path | None, revealing: Iterable[Path]) -> None:
    """A folder of blurred copies is passed on whole, so it must hold nothing that shows a face.

    Args:
        blurred: The folder that is to get blurred copies, if any.
        revealing: Each folder that is to get a drawing or a crop.
    """
    folders = set(map(Path.resolve, revealing))
    above = {each for folder in folders for each in [folder, *folder.parents]}
    # Nobody passes on a home folder, and the search would lead through other people's.
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises where there is none.)
    shared = [at for at in above if not home.is_relative_to(at) and _is_for_blurred_copies(at)]
    shared += [at for at in folders if Kind.BLURRED_COPIES in _kinds(at, 1)]
    if blurred and (blurred.resolve() in above or _kinds(blurred) - {Kind.BLURRED_COPIES}):
        shared.append(blurred)
    if shared:
        raise InputError(
            f"{min(shared)} would hold blurred copies and drawings or crops, which show what they "
            "hide; give --blur a folder of its own"
        )


def _is_for_blurred_copies(folder: Path) -> bool:
    """By most of its first images, since a copy that was dropped among photos does not count."""
    votes = [
        (mark := read_mark(file)) is not None
        and mark.kind == Kind.BLURRED_COPIES
        and len(file.relative_to(folder).parts) <= mark.depth + 1
        for file in islice(_media(folder, _SAMPLED_FOLDERS), _SAMPLED_FILES)
    ]
    return any(votes) and 2 * sum(votes) >= len(votes)


def copies_by_source(folder: Path) -> dict[str, list[Path]]:
    """The marked files in and below a folder, by the digest of their source."""
    copies: dict[str, list[Path]] = {}
    for path in _media(folder, None):
        if mark := read_mark(path):
            copies.setdefault(mark.source, []).append(path)
    return copies


def _kinds(top: Path, most_folders: int | None = None) -> set[Kind]:
    return {mark.kind for mark in map(read_mark, _media(top, most_folders)) if mark}


def _media(top: Path, most_folders: int | None) -> Iterator[Path]:
    """The images and videos in a folder, and then in the visible ones below it."""
    for folder, below, names in islice(os.walk(top), most_folders):
        below[:] = sorted(name for name in below if not name.startswith("."))
        files = (Path(folder, name) for name in sorted(names))
        yield from (file for file in files if file.suffix.lower() in MEDIA_SUFFIXES)
