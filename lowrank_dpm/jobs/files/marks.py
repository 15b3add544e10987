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
from lowrank_dpm.video import VIDEO_SUFFIXES, Video

# A folder is judged by a sample, so that adding to a large one stays quick.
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
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        comment = read_comment(path)
    elif path.is_file():
        with suppress(ImportError, InputError, OSError), Video(path) as video:
            comment = video.comment
    found = _COMMENT.fullmatch(str(comment))
    return found and Mark(Kind(found[1]), found[2] or "", int(found[3] or 0))


def check_apart(blurred: Path | None, revealing: Iterable[Path]) -> None:
    """A folder of blurred copies is passed on whole, so it must hold nothing that shows a face.

    Args:
        blurred: The folder that is to get blurred copies, if any.
        revealing: Each folder that is to get a drawing or a crop.
    """
    folders = {
        each for folder in map(Path.resolve, revealing) for each in [folder, *folder.parents]
    }
    # Nobody passes on a home folder, and the search would lead through other people's.
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises where there is none.)
    shared = [
        folder
        for folder in sorted(folders)
        if (blurred and folder == blurred.resolve())
        or (not home.is_relative_to(folder) and _is_for_blurred_copies(folder))
    ]
    for files in _samples(blurred) if blurred else ():
        marks = filter(None, map(read_mark, files))
        shared += [files[0].parent for mark in marks if mark.kind != Kind.BLURRED_COPIES]
    if shared:
        raise InputError(
            f"{shared[0]} would put blurred copies with drawings or crops, which show what they "
            "hide; give --blur a folder of its own"
        )


def _is_for_blurred_copies(folder: Path) -> bool:
    """By most of its first images, since a copy that was dropped among photos does not count."""
    files = (file for files in islice(_samples(folder), _SAMPLED_FOLDERS) for file in files)
    votes = [
        (mark := read_mark(file)) is not None
        and mark.kind == Kind.BLURRED_COPIES
        and len(file.relative_to(folder).parts) <= mark.depth + 1
        for file in islice(files, _SAMPLED_FILES)
    ]
    return any(votes) and 2 * sum(votes) >= len(votes)


def _samples(top: Path) -> Iterator[list[Path]]:
    """The first images and videos of each visible folder in and below this one."""
    for folder, below, names in os.walk(top):
        below[:] = sorted(name for name in below if not name.startswith("."))
        media = (name for name in sorted(names) if Path(name).suffix.lower() in MEDIA_SUFFIXES)
        yield [Path(folder, name) for name in islice(media, _SAMPLED_FILES)]
