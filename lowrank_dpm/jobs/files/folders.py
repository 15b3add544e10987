"""Naming the output of each source, so that a file is replaced only by one of the same source."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from itertools import chain, count, islice
from pathlib import Path

from lowrank_dpm.jobs.blur import Blur
from lowrank_dpm.jobs.files.checks import Guard, check_folders
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.support.files import DATE_IN_NAMES, fitted, name_key
from lowrank_dpm.tracking import Tracker

FRAMES = ".frames"
"""The suffix of a folder with a file for each frame."""


class Owner(Enum):
    """What an existing file was made from."""

    THIS_SOURCE = auto()
    OTHER_SOURCE = auto()
    NOT_OURS = auto()


@dataclass
class Run:
    """What all the outputs of one run of `detect` need to know."""

    sources: Sequence[Source]
    labels: Sequence[str]
    guard: Guard
    parts: bool = False
    threads: int = 1
    blur: Blur = field(default_factory=Blur)
    trackers: dict[Source, Tracker] = field(default_factory=dict)
    """If the run tracks, one for each source that has not ended."""


class OutputFolder:
    """A folder with an output for each source. Making one checks it, and writes nothing.

    A source keeps the name that it had in an earlier run. Otherwise it gets its usual name, or a
    spare one if another source has that. A subclass says whose an existing file is.

    Attributes:
        names: For each source, a path below the folder. They differ on any file system.
    """

    plural: str
    reserved: Sequence[str] = ()
    room = 0
    """The bytes that are to be added to a name."""
    is_published = False

    def __init__(self, folder: Path, run: Run) -> None:
        self.folder, self.run, self.names = folder, run, dict[Source, Path]()
        self.digest = cache(self._digest)
        self._has_files = folder.is_dir() and any(folder.iterdir())
        wishes = [source.name.with_suffix(self._suffix(source)) for source in run.sources]
        folders = (folder for wish in wishes for folder in wish.parents)
        self._taken = set(map(name_key, [*folders, *map(Path, self.reserved)]))
        demand = Counter([*map(name_key, wishes), *self._taken])
        for source, wish in zip(run.sources, wishes, strict=True):
            self._claim(source, wish.suffix, demand[name_key(wish)] > 1 and wish != source.name)

    def _claim(self, source: Source, suffix: str, is_shared: bool) -> None:
        """Choose the source's name. If others want the same one, a.png becomes a.png.txt."""
        short = fitted(source.name.with_suffix(suffix), room=self.room)
        long = fitted(source.name.with_name(source.name.name + suffix), room=self.room)
        usual = long if is_shared else short
        owners = cache(lambda name: self._owners(name, source))
        spare = islice(self._spare_names(source, short), 2)
        earlier = chain([usual, short, long], spare, self._names_elsewhere(source, short))
        names = chain(
            (name for name in earlier if Owner.THIS_SOURCE in owners(name).values())
            if self._has_files
            else (),
            [usual],
            self._spare_names(source, short),
        )
        self.names[source] = name = next(
            name
            for name in names
            if name_key(name) not in self._taken and Owner.OTHER_SOURCE not in owners(name).values()
        )
        self._taken.add(name_key(name))
        for path in owners(usual) | owners(name):
            self.run.guard.check_not_input(path)
        for path, owner in owners(name).items():
            if owner == Owner.NOT_OURS:
                self.run.guard.check_replaceable(path, f"one of our {self.plural}")
        check_folders(self.folder / name)

    def _suffix(self, source: Source) -> str:
        raise NotImplementedError

    def _owner(self, path: Path, source: Source) -> Owner:
        raise NotImplementedError

    def _names_elsewhere(self, source: Source, name: Path) -> Iterator[Path]:
        """Where a run that was given another of the source's folders may have put the output."""
        return iter(())

    def _files(self, name: Path) -> list[Path]:
        """The existing files that an output of this name may replace."""
        return [self.folder / name] if os.path.lexists(self.folder / name) else []

    def _owners(self, name: Path, source: Source) -> dict[Path, Owner]:
        owners = {}
        for path in self._files(name):
            # A recording is written in place, so it takes no name that is in use.
            owners[path] = Owner.OTHER_SOURCE if source.is_endless else self._owner(path, source)
            if owners[path] == Owner.OTHER_SOURCE:
                break
        return owners

    def _by_digest(self, digest: str, source: Source) -> Owner:
        return Owner.THIS_SOURCE if digest and digest == self.digest(source) else Owner.OTHER_SOURCE

    def _spare_names(self, source: Source, name: Path) -> Iterator[Path]:
        ending = self.digest(source) or time.strftime(DATE_IN_NAMES)
        for number in count(1):
            yield fitted(name, f"-{ending}" if number == 1 else f"-{ending}-{number}", self.room)

    def _digest(self, source: Source) -> str:
        """Of a file's content, wherever it lies. A stream or a pipe never comes twice, so has none.

        A guess at what a published copy hides could be tested against a digest of the content
        alone. So that one also covers the file's exact time, which only its owner knows.
        """
        if not source.given_as and source.path.is_file():
            with suppress(OSError), source.path.open("rb") as file:
                secret = str(source.path.stat().st_mtime_ns if self.is_published else "").encode()
                return hashlib.file_digest(file, lambda: hashlib.sha256(secret)).hexdigest()[:8]
        return ""
