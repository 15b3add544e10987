"""Running a detector over pictures and videos, past the ones that cannot be read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import numpy as np

from lowrank_dpm.cli.drawn import DrawnFiles
from lowrank_dpm.cli.formats import Result
from lowrank_dpm.cli.inputs import Source
from lowrank_dpm.cli.messages import complain, counted
from lowrank_dpm.cli.progress import Progress
from lowrank_dpm.detector import Detector
from lowrank_dpm.images import ImageError, image_size, read_image
from lowrank_dpm.video import Frame, Video, VideoError

Item = TypeVar("Item")

_TASK = "Detecting"
_UNREADABLE = (ImageError, ImportError, OSError, VideoError)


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
    pictures: int = 0
    frames: int = 0
    detections: int = 0
    failures: int = 0

    def run(self, sources: Sequence[Source]) -> None:
        def count_files(done: int) -> None:
            self.files += done
            if len(sources) > 1 or not sources[0].is_video:
                self.progress(_TASK, self.files, len(sources))

        count_files(0)
        for is_video, group in groupby(sources, lambda source: source.is_video):
            for _ in map(self._video, group) if is_video else self._pictures(group):
                count_files(1)

    def summary(self) -> str:
        searched = [counted(self.pictures, "picture")] if self.pictures or not self.frames else []
        searched += [counted(self.frames, "frame")] if self.frames else []
        failed = f"; {counted(self.failures, 'file')} could not be read" if self.failures else ""
        return f"{counted(self.detections, 'detection')} in {' and '.join(searched)}{failed}."

    def _pictures(self, sources: Iterable[Source]) -> Iterator[None]:
        """Takes a step for each file."""
        waiting: deque[tuple[Source, Path | np.ndarray]] = deque()
        errors: list[Exception] = []
        images = (image for _, image in _noting(self._opened(sources), waiting))
        for found in self.detector.detect_many(
            images, executor=self.executor, on_error=errors.append
        ):
            source, image = waiting.popleft()
            if errors:
                self._fail(errors.pop())
            else:
                self.pictures += 1
                self._report(Result(source, image_size(image), found))
                if self.drawn is not None:
                    self.drawn.add_picture(source, image, found)
            yield

    def _opened(self, sources: Iterable[Source]) -> Iterator[tuple[Source, Path | np.ndarray]]:
        """Files are left for the detector's threads to decode; a pipe can be read only once."""
        for source in sources:
            try:
                yield source, source.path if source.path.is_file() else read_image(source.path)
            except _UNREADABLE as error:
                self.files += 1
                self._fail(error)

    def _video(self, source: Source) -> None:
        try:
            video = Video(source.path, self.threads)
        except _UNREADABLE as error:
            self._fail(error)
            return
        drawing = nullcontext() if self.drawn is None else self.drawn.video(source, video)
        with video, drawing as draw:
            waiting, task = deque[Frame](), str(source.name)
            images = (frame.pixels for frame in _noting(video, waiting))
            try:
                for found in self.detector.detect_many(images, executor=self.executor):
                    frame = waiting.popleft()
                    self.frames += 1
                    time = round(frame.time, 6)
                    self._report(Result(source, frame.pixels.shape, found, frame.number, time))
                    if draw is not None:
                        draw(frame, found)
                    self.progress(task, frame.number + 1, max(video.length, frame.number + 2))
            except VideoError as error:
                self._fail(error)
            except ImageError as error:
                self._fail(VideoError(f"{source.path}: {error}"))
        self.progress(task, 1, 1)

    def _report(self, result: Result) -> None:
        self.detections += len(result.found)
        self.write(result)

    def _fail(self, error: Exception) -> None:
        self.failures += 1
        complain(error)


def _noting(items: Iterable[Item], waiting: deque[Item]) -> Iterator[Item]:
    """Keeps each item until its result comes. `tee` would keep dozens of frames longer."""
    for item in items:
        waiting.append(item)
        yield item
