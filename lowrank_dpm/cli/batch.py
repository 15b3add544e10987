"""Running a detector over images and videos, past the ones that cannot be read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from lowrank_dpm.cli.drawn import DrawFrame, DrawnFiles
from lowrank_dpm.cli.formats import Result
from lowrank_dpm.cli.inputs import Source
from lowrank_dpm.cli.messages import complain
from lowrank_dpm.cli.progress import Progress
from lowrank_dpm.detector import Detector
from lowrank_dpm.images import Frame, ImageError, image_size, read_frames
from lowrank_dpm.parallel.threads import noting
from lowrank_dpm.support.errors import MissingExtraError
from lowrank_dpm.support.words import counted
from lowrank_dpm.video import Video, VideoError

_TASK = "Detecting"
_UNREADABLE = (ImageError, MissingExtraError, OSError, VideoError)


@dataclass
class Batch:
    """One run of `detect`. A file that cannot be read is named at once, and counted in `failures`.

    A failure to write is another matter: it would happen again, so it ends the run.
    """

    detector: Detector
    write: Callable[[Result], None]
    drawn: DrawnFiles | None
    progress: Progress
    executor: Executor | None
    threads: int

    files: int = 0
    images: int = 0
    frames: int = 0
    detections: int = 0
    failures: int = 0

    def run(self, sources: Sequence[Source]) -> None:
        def count_files(done: int) -> None:
            self.files += done
            if len(sources) > 1 or not sources[0].has_frames:
                self.progress(_TASK, self.files, len(sources))

        count_files(0)
        for are_images, group in groupby(sources, _is_image_file):
            if are_images:
                # The detector's threads decode the files.
                steps = self._images((source, source.path) for source in group)
            else:
                steps = map(self._sequence, group)
            for _ in steps:
                count_files(1)

    def summary(self) -> str:
        searched = [counted(self.images, "image")] if self.images or not self.frames else []
        searched += [counted(self.frames, "frame")] if self.frames else []
        failed = f"; {counted(self.failures, 'file')} could not be read" if self.failures else ""
        return f"{counted(self.detections, 'detection')} in {' and '.join(searched)}{failed}."

    def _images(self, images: Iterable[tuple[Source, Path | np.ndarray]]) -> Iterator[None]:
        """Takes a step for each image."""
        waiting: deque[tuple[Source, Path | np.ndarray]] = deque()
        errors: list[Exception] = []
        for found in self.detector.detect_many(
            (image for _, image in noting(images, waiting)),
            executor=self.executor,
            on_error=errors.append,
        ):
            source, image = waiting.popleft()
            if errors:
                self._fail(errors.pop())
            else:
                self.images += 1
                self._report(Result(source, image_size(image), found))
                if self.drawn is not None:
                    self.drawn.add_image(source, image, found)
            yield

    def _sequence(self, source: Source) -> None:
        (self._video if source.is_video_file else self._pages)(source)

    def _pages(self, source: Source) -> None:
        """A document or an animation; or a pipe, which can be read only once and may hold one."""
        frames = self._readable(read_frames(source.path))
        first = list(islice(frames, 2))
        if len(first) == source.pages == 1:
            deque(self._images([(source, first[0].pixels)]), maxlen=0)
        elif first:
            with nullcontext() if self.drawn is None else self.drawn.pages(source) as draw:
                self._frames(source, chain(first, frames), source.pages, draw)

    def _video(self, source: Source) -> None:
        try:
            video = Video(source.path, self.threads)
        except _UNREADABLE as error:
            self._fail(error)
            return
        with (
            video,
            nullcontext() if self.drawn is None else self.drawn.video(source, video) as draw,
        ):
            self._frames(source, self._readable(video), video.length, draw)

    def _frames(
        self, source: Source, frames: Iterable[Frame], length: int, draw: DrawFrame | None
    ) -> None:
        waiting, task = deque[Frame](), str(source.name)
        images = (frame.pixels for frame in noting(frames, waiting))
        try:
            for found in self.detector.detect_many(images, executor=self.executor):
                frame = waiting.popleft()
                self.frames += 1
                time = None if frame.time is None else round(frame.time, 6)
                self._report(Result(source, frame.pixels.shape, found, frame.number, time))
                if draw is not None:
                    draw(frame, found)
                self.progress(task, frame.number + 1, max(length, frame.number + 2))
        except ImageError as error:  # The detector does not know whose frame is too large.
            self._fail(ImageError(f"{source.path}: {error}"))
        self.progress(task, 1, 1)

    def _readable(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """The frames up to any damage."""
        try:
            yield from frames
        except _UNREADABLE as error:
            self._fail(error)

    def _report(self, result: Result) -> None:
        self.detections += len(result.found)
        self.write(result)

    def _fail(self, error: Exception) -> None:
        self.failures += 1
        complain(error)


def _is_image_file(source: Source) -> bool:
    return not source.has_frames and source.path.is_file()
