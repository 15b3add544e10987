"""From the paths on a command line to a list of files."""

import errno
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from lowrank_dpm.images import IMAGE_SUFFIXES, count_frames, list_images
from lowrank_dpm.jobs.piped import STANDARD_INPUT, Pipe, read_pipe
from lowrank_dpm.model.loading import BUNDLED
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import name_key
from lowrank_dpm.video import VIDEO_SUFFIXES, Stream, Video
from lowrank_dpm.video.addresses import SCHEMES, is_stream, public_name
from lowrank_dpm.video.streams import PipedVideo

SAMPLE = BUNDLED / "astronaut.jpg"
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES

_LONGEST_STREAM_NAME = 100


class Source(NamedTuple):
    """An image or a video, and its name: the part of its path below the folder that was given."""

    path: Path
    name: Path
    pages: int = 1
    """Of a document or an animation."""
    given_as: str = ""
    """A camera, a stream or a pipe as it was named. Its `path` is then no file of the user's."""
    track: int = 0
    """Each video track of a file is a source."""
    pipe: Pipe | None = None

    def __repr__(self) -> str:
        """What results and messages call it, which holds no secret."""
        whole = public_name(self.given_as) or str(self.path)
        return f"{whole}#track{self.track + 1}" if self.track else whole

    @property
    def in_words(self) -> str:
        return "standard input" if self.given_as == STANDARD_INPUT else str(self)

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
        if self.pipe:
            return PipedVideo(self.pipe, self.in_words, threads, self.pipe.image_format)
        if self.is_endless:
            return Stream(self.given_as, threads)
        return Video(self.path, threads, self.track if self.path.is_file() else None)


def find_sources(
    arguments: Sequence[str | Path], held: ExitStack, skip: Callable[[Path], bool] = lambda _: False
) -> list[Source]:
    """Each file once, in the order given. `skip` is asked about the files found in folders.

    The sources that are pipes can be read until `held` is closed.
    """
    found: dict[str | Path, Source] = {}
    for argument in dict.fromkeys(arguments):
        for source in _expand(argument, held, skip):
            found.setdefault(source.given_as or source.path.absolute(), source)
    names = _distinct_names([source for source in found.values() if not source.given_as])
    named = (source._replace(name=names.get(source, source.name)) for source in found.values())
    return [part for source in named for part in _looked_into(source)]


def listed_sources(files: Sequence[Path]) -> list[Source]:
    """As if the folder that they have in common had been given, and held nothing else."""
    named = map(Source, files, below_common_folder(files))
    return [part for source in named for part in _looked_into(source)]


def _distinct_names(files: Sequence[Source]) -> dict[Source, Path]:
    """If two names would meet, each file's path below the folder that they have in common."""
    if len({name_key(file.name) for file in files}) == len(files):
        return {}
    return dict(zip(files, below_common_folder([file.path for file in files]), strict=True))


def below_common_folder(files: Sequence[Path]) -> list[Path]:
    # Absolute and without "..", but through the links that the user named.
    paths = [Path(os.path.normpath(file.absolute())) for file in files]
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = list(takewhile(lambda folders: len(set(folders)) == 1, levels))
    return [Path(*path.parts[max(len(shared), 1) :]) for path in paths]


def _expand(given: str | Path, held: ExitStack, skip: Callable[[Path], bool]) -> list[Source]:
    if isinstance(given, str) and is_stream(given):
        name = re.sub(r"\W+", "-", public_name(given))[-_LONGEST_STREAM_NAME:].strip("-") + ".mp4"
        return [Source(Path(os.devnull, name), Path(name), given_as=given)]
    if (name := public_name(str(given))) != str(given):
        raise InputError(f"{name}: no such file, nor an address of a known kind ({SCHEMES})")
    # A pipe with the suffix of a video is left to FFmpeg, which knows more formats by their names.
    is_pipe = (argument := Path(given)).is_fifo() and argument.suffix.lower() not in VIDEO_SUFFIXES
    if is_pipe or given == STANDARD_INPUT:
        path, pipe = read_pipe(str(given), held)
        return [Source(path, Path(path.name), given_as=str(given), pipe=pipe)]
    if not argument.exists():
        raise FileNotFoundError(errno.ENOENT, "no such file or folder", str(argument))
    if not argument.is_dir():
        return [Source(argument, Path(argument.name))]
    paths = [path for path in list_images(argument, MEDIA_SUFFIXES) if not skip(path)]
    if not paths:
        raise InputError(f"{argument}: there are no images or videos in this folder")
    return [Source(path, path.relative_to(argument)) for path in paths]


def _looked_into(source: Source) -> list[Source]:
    """With its pages counted, or a source for each video track. Faults are named in their turn."""
    with suppress(InputError, ImportError, OSError):
        if source.path.is_file() and not source.is_video:
            return [source._replace(pages=count_frames(source.path))]
        if source.path.is_file():
            with Video(source.path, track=0) as video:
                names = {n: f"{source.name.stem}-track{n + 1}" for n in range(1, video.tracks)}
            later = (source._replace(track=n, name=source.name.with_stem(names[n])) for n in names)
            return [source, *later]
    return [source]
