"""The folders of `--draw`, `--blur` and `--crops`. Making one checks it, and writes nothing."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from lowrank_dpm.drawing import draw_detections
from lowrank_dpm.engine import Detections
from lowrank_dpm.images import Frame
from lowrank_dpm.jobs.crops import crop_detections
from lowrank_dpm.jobs.files.checks import make_folder, with_folder
from lowrank_dpm.jobs.files.marks import BLURRED, CROPPED, DRAWN, Mark
from lowrank_dpm.jobs.files.names import output_names
from lowrank_dpm.jobs.hiding import AddFrame, FoundInFrame, blur_detections, blurring_frames
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.video import Video, write_video

_IMAGE_SUFFIXES, _PAGES_SUFFIXES = (".jpg", ".jpeg", ".png"), (".tif", ".tiff")
# What some system refuses or obeys in a name, and the names of Windows's devices.
_UNSAFE = re.compile(
    r'(?i)[\0-\x1f\x7f/\\:*?"<>|%]|^[. ~-]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).'
)
_LONGEST_LABEL = 60


class ImageOutput(Protocol):
    def add_image(self, source: Source, image: Path | np.ndarray, found: Detections) -> None: ...

    def frames(self, source: Source, video: Video | None) -> AbstractContextManager[FoundInFrame]:
        """For a video, or with None for the pages of a document."""


class _ChangedCopies(ABC):
    """A changed copy of each source."""

    mark: Mark
    keeps_sound = False

    def __init__(self, folder: Path, sources: Sequence[Source], threads: int, force: bool) -> None:
        self._threads, inputs = threads, [source.path for source in sources]
        self._check = partial(self.mark.check_places, inputs=inputs, force=force)
        paths = [folder / name for name in output_names(sources, _suffix)]
        self._paths = dict(zip(sources, paths, strict=True))
        self._check(paths)
        make_folder(folder)

    @abstractmethod
    def _changed(self, image: Path | np.ndarray, found: Detections) -> Image.Image: ...

    def _changing(self, add: AddFrame) -> AbstractContextManager[FoundInFrame]:
        return nullcontext(lambda at, found: add(self._changed(at.pixels, found), at.time or 0.0))

    def add_image(self, source: Source, image: Path | np.ndarray, found: Detections) -> None:
        self.mark.save(self._changed(image, found), with_folder(self._paths[source]))

    @contextmanager
    def frames(self, source: Source, video: Video | None) -> Iterator[FoundInFrame]:
        """With no frame, an earlier copy stays."""
        path = self._paths[source]
        start: Callable[[Path], AbstractContextManager[AddFrame]]
        if video is not None:
            sound = video.keep_sound() if self.keeps_sound else None
            comment, threads = self.mark.comment, self._threads
            start = partial(
                write_video, rate=video.rate, comment=comment, threads=threads, sound=sound
            )
        else:
            start = partial(self.mark.write_pages, pages=source.pages)
            if source.pages == 1:  # A pipe, which was taken for one image until it was read.
                self._check([path := path.with_name(path.name + _PAGES_SUFFIXES[0])])
        with ExitStack() as stack:
            started = cache(lambda: stack.enter_context(start(with_folder(path))))
            with self._changing(lambda image, time: started()(image, time)) as change:
                yield change


class DrawnCopies(_ChangedCopies):
    mark = DRAWN

    def __init__(
        self, folder: Path, sources: Sequence[Source], threads: int, force: bool, parts: bool
    ) -> None:
        super().__init__(folder, sources, threads, force)
        self._parts = parts

    def _changed(self, image: Path | np.ndarray, found: Detections) -> Image.Image:
        return draw_detections(image, found, parts=self._parts)


class BlurredCopies(_ChangedCopies):
    mark, keeps_sound = BLURRED, True

    def _changed(self, image: Path | np.ndarray, found: Detections) -> Image.Image:
        return blur_detections(image, found)

    def _changing(self, add: AddFrame) -> AbstractContextManager[FoundInFrame]:
        return blurring_frames(add)


class Crops:
    """`LABEL/NAME-1.jpg` for the best detection in an image, and `LABEL/NAME/FRAME-1.jpg`."""

    def __init__(
        self, folder: Path, sources: Sequence[Source], labels: Sequence[str], force: bool
    ) -> None:
        self._folders = {label: folder / folder_name(label) for label in labels}
        names = output_names(sources, lambda source: ".frames" if source.has_frames else ".jpg")
        self._names = dict(zip(sources, names, strict=True))
        # How many crops will come is not known yet, so every file of such a name is in the way.
        stems = {name.with_suffix("") for name in names} | set(names)
        in_the_way = [
            path
            for own in self._folders.values()
            for path in own.rglob("*-[0-9]*.jpg")
            if {(inner := path.relative_to(own)).parent, _stem(inner)} & stems
        ]
        CROPPED.check_places(in_the_way, [source.path for source in sources], force)
        make_folder(folder)

    def add_image(self, source: Source, image: Path | np.ndarray, found: Detections) -> None:
        self._save(self._names[source].with_suffix(""), image, found)

    def frames(self, source: Source, video: Video | None) -> AbstractContextManager[FoundInFrame]:
        def add(frame: Frame, found: Detections) -> None:
            self._save(self._names[source] / f"{frame.number:06}", frame.pixels, found)

        return nullcontext(add)

    def _save(self, stem: Path, image: Path | np.ndarray, found: Detections) -> None:
        crops = crop_detections(image, found) if len(found) else []
        for number, (crop, label) in enumerate(zip(crops, found.labels, strict=True), 1):
            CROPPED.save(crop, with_folder(self._folders[label] / f"{stem}-{number}.jpg"))


def folder_name(label: str) -> str:
    """The label as the name of one folder, with what would mean something else written as %2F."""
    return _UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]):02X}", label[:_LONGEST_LABEL]) or "%"


def _stem(crop: Path) -> Path:
    return crop.parent / crop.name.rpartition("-")[0]


def _suffix(source: Source) -> str:
    if source.is_video:
        return ".mp4"
    kept = _PAGES_SUFFIXES if source.pages > 1 else _IMAGE_SUFFIXES
    return source.name.suffix if source.name.suffix.lower() in kept else kept[0]
