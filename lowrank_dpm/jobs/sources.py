"""From the paths on a command line to a list of files."""

import errno
import os
import re
import sys
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from lowrank_dpm.images import IMAGE_SUFFIXES, ImageError, count_frames, list_images
from lowrank_dpm.jobs.piped import STANDARD_INPUT, standard_input
from lowrank_dpm.model.loading import BUNDLED
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import name_key
from lowrank_dpm.video import VIDEO_SUFFIXES, Stream, Video
from lowrank_dpm.video.streams import PipedVideo, is_stream, public_name

SAMPLE = BUNDLED / "astronaut.jpg"
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES

_LONGEST_STREAM_NAME = 50


class Source(NamedTuple):
    """An image or a video, and its name: the part of its path below the folder that was given."""

    path: Path
    name: Path
    pages: int = 1
    """Of a document or an animation. A pipe's are not known before it is read."""
    given_as: str = ""
    """The address of a camera or a stream, or "-". Its `path` is then no file of the user's."""

    def __str__(self) -> str:
        return public_name(self.given_as) or str(self.path)

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    @property
    def is_endless(self) -> bool:
        """Whether it may go on until it is stopped."""
        return bool(self.given_as) and not self.path.is_file()

    @property
    def has_frames(self) -> bool:
        """Whether its results are frames: those of a video, or pages."""
        return self.is_video or self.pages > 1

    def open_video(self, threads: int) -> Video:
        if not self.is_endless:
            return Video(self.path, threads)
        if self.given_as == STANDARD_INPUT:
            return PipedVideo(sys.stdin.buffer, "standard input", threads)
        return Stream(self.given_as, threads)


def find_sources(
    arguments: Sequence[str | Path], skip: Callable[[Path], bool] = lambda _: False
) -> list[Source]:
    """Each file once, in the order given. `skip` is asked about the files found in folders."""
    found: dict[str | Path, Source] = {}
    for argument in arguments:
        for source in _expand(argument, skip):
            found.setdefault(source.given_as or source.path.absolute(), source)
    sources = [source._replace(pages=_count_pages(source)) for source in found.values()]
    if len({name_key(source.name) for source in sources}) == len(sources):
        return sources
    paths = [_normal(source.path) for source in sources]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = list(takewhile(lambda folders: len(set(folders)) == 1, levels))
    return [
        source._replace(name=Path(*path.parts[max(len(shared), 1) :]))
        for source, path in zip(sources, paths, strict=True)
    ]


def _expand(given: str | Path, skip: Callable[[Path], bool]) -> list[Source]:
    if given == STANDARD_INPUT:
        path = standard_input()
        return [Source(path, Path(path.name), given_as=STANDARD_INPUT)]
    if isinstance(given, str) and is_stream(given):
        name = re.sub(r"\W+", "-", public_name(given))[:_LONGEST_STREAM_NAME].strip("-") + ".mp4"
        return [Source(Path(os.devnull, name), Path(name), given_as=given)]
    if not (argument := Path(given)).exists():
        raise FileNotFoundError(errno.ENOENT, "no such file or folder", str(argument))
    if not argument.is_dir():
        return [Source(argument, Path(argument.name))]
    paths = [path for path in list_images(argument, MEDIA_SUFFIXES) if not skip(path)]
    if not paths:
        raise InputError(f"{argument}: there are no images or videos in this folder")
    return [Source(path, path.relative_to(argument)) for path in paths]


def _count_pages(source: Source) -> int:
    if source.is_video or not source.path.is_file():
        return 1
    try:
        return count_frames(source.path)
    except (ImageError, ImportError, OSError):
        return 1  # It is named when its turn comes.


def _normal(path: Path) -> Path:
    """Absolute and without "..", but through the links that the user named."""
    return Path(os.path.normpath(path.absolute()))
