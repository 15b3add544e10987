"""The formats with a file for each image, for a person to correct and for `train` to read."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from lowrank_dpm.datasets.parsing import some
from lowrank_dpm.jobs.files.checks import with_folder
from lowrank_dpm.jobs.files.folders import FRAMES, OutputFolder, Owner, Run
from lowrank_dpm.jobs.results.annotations import named_image, relative_name, save_annotation
from lowrank_dpm.jobs.results.formats import Result, WriteResult, text_format
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.support.files import naming_errors, short_digest, write_whole
from lowrank_dpm.support.words import counted

logger = logging.getLogger(__name__)

_CLASSES, _RECORD = "classes.txt", ".sources"


class _LabelFolder(OutputFolder):
    def _spare_names(self, source: Source, name: Path) -> Iterator[Path]:
        """Tools pair a label with its image by name, so it goes into a folder like the image's."""
        if not source.given_as:
            yield Path(source.path.parent.resolve().name, name.name)
            yield Path(self.digest(source), name)
        yield from super()._spare_names(source, name)


class AnnotationFolder(_LabelFolder):
    """VOC or LabelMe files. An image that has one keeps it, since it may have been corrected."""

    plural = "annotations"

    def __init__(self, folder: Path, run: Run, suffix: str) -> None:
        self._own_suffix = suffix
        super().__init__(folder, run)

    @contextmanager
    def writing(self) -> Iterator[WriteResult]:
        kept = []

        def write(result: Result) -> None:
            if os.path.lexists(path := self.folder / self.names[result.source]):
                kept.append(path)
            else:
                save_annotation(result.source.path, result.found, with_folder(path))

        yield write
        if kept:
            logger.info("Kept %s from before: %s.", counted(len(kept), "annotation"), some(kept, 3))

    def _suffix(self, source: Source) -> str:
        return self._own_suffix

    def _owner(self, path: Path, source: Source) -> Owner:
        """A name that leads nowhere may be stale, unless it is a relative path, such as ours."""
        name, image = named_image(path), source.path
        if name == relative_name(image, path):
            return Owner.THIS_SOURCE
        if name and os.path.isfile(path.parent / name):  # noqa: PTH113 (It never raises.)
            is_other = not (image.exists() and image.samefile(path.parent / name))
        else:
            is_beside = image.parent.resolve() == path.parent.resolve()
            is_other = "/" in name and not PureWindowsPath(name).root and not is_beside
        return Owner.OTHER_SOURCE if is_other else Owner.THIS_SOURCE


class YoloFolder(_LabelFolder):
    """A label has no room for a mark, so a hidden file has digests of its name, source and text.

    A label that is not as it was written may be somebody's correction, and needs force.
    """

    plural, reserved = "labels, as it was written", (_CLASSES,)

    def __init__(self, folder: Path, run: Run) -> None:
        text = (folder / _RECORD).read_text("latin-1") if (folder / _RECORD).is_file() else ""
        self._record = {name: rest for name, *rest in re.findall(r"(\w+) (\w*) (\w+);", text)}
        self._format = text_format("yolo", run)
        super().__init__(folder, run)
        lines = "".join(" ".join(label.split()) + "\n" for label in run.labels)
        self._classes = classes = lines.encode(errors="replace")
        run.guard.check_replaceable(
            folder / _CLASSES, "the list of these labels", lambda at: at.read_bytes() == classes
        )

    def write(self, result: Result) -> None:
        if self._classes:
            write_whole(self.folder / _CLASSES, self._classes)
            self._classes = b""
        path = self.folder / self.names[result.source]
        path /= "" if result.frame is None else f"{result.frame:06}.txt"
        text = self._format.text(result).encode()
        with naming_errors(path), (self.folder / _RECORD).open("a") as record:
            record.write(f" {self._key(path)} {self.digest(result.source)} {short_digest(text)};\n")
        write_whole(with_folder(path), text)

    def _suffix(self, source: Source) -> str:
        return FRAMES if source.has_frames else ".txt"

    def _files(self, name: Path) -> list[Path]:
        frames = sorted((self.folder / name).glob("*.txt")) if name.suffix == FRAMES else None
        return super()._files(name) if frames is None else frames

    def _owner(self, path: Path, source: Source) -> Owner:
        if self._key(path) not in self._record or not path.is_file():
            return Owner.NOT_OURS
        digest, text = self._record[self._key(path)]
        owner = self._by_digest(digest, source)
        is_changed = short_digest(path.read_bytes()) != text
        return Owner.NOT_OURS if owner == Owner.THIS_SOURCE and is_changed else owner

    def _key(self, path: Path) -> str:
        return short_digest(os.fsencode(path.relative_to(self.folder).as_posix()), 20)
