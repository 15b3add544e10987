"""A detector that follows its objects through one video."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.boxes import Detections
from lowrank_dpm.detector import Detector
from lowrank_dpm.images import Frame, ImageError, ImageSource, image_size
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.tracking.places import ALL, places_of
from lowrank_dpm.tracking.tracks import Tracks


class Total(NamedTuple):
    """How many objects of a label went in and out at "all", "line 1", "zone 1" and so on."""

    label: str
    place: str
    entered: int
    exited: int


class Tracker:
    """Gives the objects of one video their identities, and counts them by their boxes' centres.

    An object is given, with its `track_ids`, once it has been found in three frames and for a fifth
    of a second. It keeps its identity while it is hidden for up to two seconds.

    Args:
        detector: What to search with; its `for_tracking` is used.
        lines: Each is x1, y1, x2, y2 in pixels. Across a line that runs down, in is to the right;
            across one that runs to the right, in is up. Swapping the ends swaps in and out.
        zones: Each is x1, y1, x2, y2, x3, y3 and so on, around a polygon. An object also goes in
            by appearing there, and out by vanishing.
    """

    def __init__(
        self, detector: Detector, lines: Iterable[ArrayLike] = (), zones: Iterable[ArrayLike] = ()
    ) -> None:
        self.places, self._labels = places_of(lines, zones), detector.labels
        self._thresholds = np.array(list(map(detector.options.threshold_for, detector.models)))
        self._detector, self._size = lru_cache(1)(detector.for_tracking), (0, 0)
        self._tracks = Tracks(self.places)
        self._time: float | None = None

    @property
    def totals(self) -> list[Total]:
        """So far, for each label and place. At "all", `entered` counts the distinct objects."""
        counts, names = self._tracks.counts, [ALL, *(place.name for place in self.places)]
        return [
            Total(label, name, counts[label, name, True], counts[label, name, False])
            for label in self._labels
            for name in names
        ]

    def detect(self, image: ImageSource, time: float | None) -> Detections:
        """The objects in the next frame, whose time is in seconds and never decreases."""
        return self._identified(self._detector_for(image_size(image)).detect(image), time)

    def detect_frames(
        self, frames: Iterable[Frame], *, executor: Executor | None = None, at_once: bool = False
    ) -> Iterator[tuple[Frame, Detections]]:
        """Each frame with its objects, as from `Detector.detect_frames`."""
        for size, run in groupby(frames, lambda frame: image_size(frame.pixels)):
            detect = self._detector_for(size).detect_frames
            for frame, found in detect(run, executor=executor, at_once=at_once):
                yield frame, self._identified(found, frame.time)

    def _detector_for(self, size: tuple[int, int]) -> Detector:
        if size != self._size:
            for place in self.places:
                place.check_in_view(size)
        self._size = size
        return self._detector(size[0])

    def _identified(self, found: Detections, time: float | None) -> Detections:
        if time is None:
            raise ImageError("pages have no times, so nothing can be tracked through them")
        check_number("a frame's time", time, self._time or 0, 1e18)
        seconds, self._time = 0 if self._time is None else time - self._time, time
        is_strong = found.scores > self._thresholds[found.class_ids]
        identities = self._tracks.update(found, is_strong, seconds, self._size)
        return replace(found, track_ids=identities)[identities > 0]
