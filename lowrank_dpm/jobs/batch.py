"""Running a detector over images and videos, past the ones that cannot be read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import attrgetter
from queue import SimpleQueue
from threading import RLock, Thread

from lowrank_dpm.boxes import Detections
from lowrank_dpm.detector import Detector
from lowrank_dpm.images import Frame, ImageError, image_size, read_frames
from lowrank_dpm.jobs.annotated.boxes import MatchedBoxes
from lowrank_dpm.jobs.copies import ImageOutput
from lowrank_dpm.jobs.results.formats import Result
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.parallel.threads import in_order, noting
from lowrank_dpm.support.errors import MissingExtraError
from lowrank_dpm.support.words import counted
from lowrank_dpm.tracking import Total, Tracker
from lowrank_dpm.video import Video, VideoError

_TASK = "Detecting"
_MOST_COPYING_THREADS = 4
"""Each holds several copies of a photo."""
_UNREADABLE = (ImageError, MissingExtraError, OSError, VideoError)


@dataclass
class Batch:
    """One run of `detect`. A file that cannot be read goes to `on_error`, and is counted.

    A failure to write is another matter: it would happen again, so it ends the run. Each endless
    source has a thread, and the files are searched meanwhile. Ctrl-C is the usual end of such a
    run, so its outputs are then completed.
    """

    detector: Detector | MatchedBoxes
    write: Callable[[Result], None]
    outputs: Sequence[ImageOutput]
    progress: Callable[[str, int, int], None]
    executor: Executor | None
    threads: int
    on_error: Callable[[Exception], None]
    on_stop: Callable[[], None] = lambda: None
    """Called when Ctrl-C has ended an endless source, before its files are completed."""
    trackers: dict[Source, Tracker] = field(default_factory=dict)

    files: int = 0
    images: int = 0
    frames: int = 0
    detections: int = 0
    failures: int = 0
    totals: dict[str, Sequence[Total]] = field(default_factory=dict)
    _has_detections: dict[Source, bool] = field(default_factory=dict)
    _is_over: bool = False
    _writing: RLock = field(default_factory=RLock)
    _unfinished: ExitStack = field(default_factory=ExitStack)
    """What other threads may still be writing at the end: copies, and endless sources' outputs."""

    def run(self, sources: Sequence[Source]) -> None:
        if isinstance(self.detector, MatchedBoxes):
            for source, reason in self.detector.left_out.items():
                self._fail(source, reason)
            sources = [source for source in sources if source not in self.detector.left_out]
        endless = [source for source in sources if source.is_endless]
        endings = SimpleQueue[BaseException | None]()

        def count_files(done: int) -> None:
            with self._writing:
                self.files += done
                if len(sources) > 1 or not sources[0].has_frames:
                    self.progress(_TASK, self.files, len(sources))

        def watch(source: Source) -> None:
            try:
                self._video_or_pages(source)
                endings.put(None)
            except BaseException as error:
                endings.put(error)

        try:
            count_files(0)
            for source in endless:
                Thread(target=watch, args=[source], daemon=True).start()
            for _ in self._files(source for source in sources if not source.is_endless):
                count_files(1)
            for _ in endless:
                if error := endings.get():
                    raise error
                count_files(1)
        except KeyboardInterrupt:
            if not endless:
                raise
            self.on_stop()
        finally:
            with self._writing:
                self._is_over = True
                self._unfinished.close()

    @property
    def without_detections(self) -> list[str]:
        """The names of the inputs in which nothing was found, on any page or in any frame."""
        return [str(source) for source, has_any in self._has_detections.items() if not has_any]

    def summary(self) -> str:
        searched = [counted(self.images, "image")] if self.images or not self.frames else []
        searched += [counted(self.frames, "frame")] if self.frames else []
        verb = "used" if isinstance(self.detector, MatchedBoxes) else "read"
        failed = f"; {counted(self.failures, 'file')} could not be {verb}" if self.failures else ""
        return f"{counted(self.detections, 'detection')} in {' and '.join(searched)}{failed}."

    def _files(self, sources: Iterable[Source]) -> Iterator[None]:
        """Takes a step for each file."""
        for have_frames, group in groupby(sources, attrgetter("has_frames")):
            if have_frames:
                yield from map(self._video_or_pages, group)
            else:
                yield from self._images(group)

    def _images(self, sources: Iterable[Source]) -> Iterator[None]:
        """Takes a step for each image. Threads decode the files, and others write the copies."""
        waiting, errors = deque[Source](), list[Exception]()
        paths = (source.path for source in noting(sources, waiting))
        detected = self.detector.detect_many(paths, executor=self.executor, on_error=errors.append)

        def reported(found: Detections) -> tuple[Source, Detections] | None:
            source = waiting.popleft()
            if errors:
                self._fail(source, errors.pop())
                return None
            with self._writing:
                self.images += 1
                self._report(Result(source, image_size(source.path), found))
            return source, found

        def copy(image: tuple[Source, Detections] | None) -> None:
            if image is not None:
                for output in self.outputs:
                    output.add_image(*image)

        searched = map(reported, detected)
        if (threads := min(self.threads, _MOST_COPYING_THREADS)) == 1 or not self.outputs:
            yield from map(copy, searched)
            return
        # The run waits for this pool however it ends, so that no file is left half written.
        with self._unfinished.enter_context(ThreadPoolExecutor(threads)) as pool:
            yield from in_order(lambda one: pool.submit(copy, one), searched, lambda: threads + 1)

    def _video_or_pages(self, source: Source) -> None:
        if not source.is_video:
            self._frames(source, read_frames(source.path), None)
            return
        try:
            video = source.open_video(self.threads)
        except _UNREADABLE as error:
            self._fail(source, error)
            return
        with video:
            self._frames(source, video, video)

    def _frames(self, source: Source, frames: Iterable[Frame], video: Video | None) -> None:
        task, length = str(source.name), source.pages if video is None else video.length
        with ExitStack() as stack:
            with self._writing:
                outputs = [stack.enter_context(each.frames(source, video)) for each in self.outputs]
                if source.is_endless:
                    self._unfinished.push(stack)
            tracker = self.trackers.get(source)
            try:
                for frame, found, to_hide in self._searched(source, frames, tracker):
                    with self._writing:
                        if self._is_over:
                            return
                        self.frames += 1
                        time = None if frame.time is None else round(frame.time, 6)
                        totals = tracker.totals if tracker else ()
                        shape = frame.pixels.shape
                        self._report(Result(source, shape, found, frame.number, time, totals))
                        self._has_detections[source] |= len(to_hide) > 0
                        for output, add in zip(self.outputs, outputs, strict=True):
                            add(frame, to_hide if output.is_published else found)
                        self.progress(task, frame.number + 1, max(length, frame.number + 2))
            except ImageError as error:  # The detector does not know whose frame is too large.
                self._fail(source, ImageError(f"{source}: {error}"))
            with self._writing:
                stack.close()
                self.trackers.pop(source, None)  # It holds a compiled detector.
                self.progress(task, 1, 1)

    def _searched(
        self, source: Source, frames: Iterable[Frame], tracker: Tracker | None
    ) -> Iterator[tuple[Frame, Detections, Detections]]:
        """Each frame, the objects to report, and those to hide.

        Hiding cannot wait for an object to prove itself, and its false alarms must not be counted.
        So a run that does both searches each frame twice.
        """
        assert isinstance(self.detector, Detector), "annotations are of single images"
        hides = any(output.is_published for output in self.outputs)
        first = tracker if tracker and not hides else self.detector
        detect = partial(first.detect_frames, executor=self.executor, at_once=source.is_endless)
        for frame, found in detect(self._readable(source, frames)):
            reported = tracker.detect(frame.pixels, frame.time) if tracker and hides else found
            yield frame, reported, found

    def _readable(self, source: Source, frames: Iterable[Frame]) -> Iterator[Frame]:
        """The frames up to any damage."""
        try:
            yield from frames
        except _UNREADABLE as error:
            self._fail(source, error)

    def _report(self, result: Result) -> None:
        self.detections += len(result.found)
        had_any = self._has_detections.get(result.source, False)
        self._has_detections[result.source] = had_any or len(result.found) > 0
        if result.totals:
            self.totals[str(result.source)] = result.totals
        self.write(result)

    def _fail(self, source: Source, error: Exception) -> None:
        if source.given_as and isinstance(error, ImageError | VideoError):  # It may name a copy.
            error = type(error)(str(error).replace(str(source.path), source.in_words))
        with self._writing:
            self.failures += 1
            self.on_error(error)
