"""Making detections unrecognisable, in images and in videos."""

import heapq
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import repeat
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from lowrank_dpm.boxes import Detections, as_detections, best_overlaps
from lowrank_dpm.detector import Detector
from lowrank_dpm.images import Frame, ImageSource
from lowrank_dpm.jobs.blur import MARGIN, Blur
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.video import Video, write_video

HOLD_SECONDS, _MOST_HELD_FRAMES = 0.5, 30

_SAME_OBJECT = 0.3
"""The IoU of one object's boxes in consecutive frames."""

AddFrame = Callable[[Image.Image, float], None]
FoundInFrame = Callable[[Frame, Detections], None]


def blur_detections(
    image: ImageSource,
    found: Detections | ArrayLike,
    margin: float = MARGIN,
    *,
    style: str = "ellipse",
) -> Image.Image:
    """A new, upright image in which each box is blurred beyond recognition. It has no EXIF.

    It is in sRGB, and is RGBA if any of the image is transparent, and otherwise RGB. All that is
    left of what is hidden is the mean colour of cells about as large as a quarter of the box.

    Args:
        image: The image that was searched.
        found: Its detections, best those of `Detector.for_hiding`; or (n, 4) boxes x1, y1, x2, y2
            in the upright image.
        margin: The share of a box's side that is blurred on either side of it too.
        style: "ellipse" is a blurred one, which holds the box's corners at any margin and then
            fades out. The others are rectangles: a blurred "box", a "mosaic", or "solid" black.
    """
    return Blur(style, margin)(image, as_detections(found).boxes)


def blur_video(
    path: str | PathLike[str],
    output: str | PathLike[str],
    detector: Detector,
    *,
    margin: float = MARGIN,
    style: str = "ellipse",
) -> None:
    """Write an MP4 copy of a video, with its sound, in which what the detector finds is blurred.

    Each video track is searched, and is a track of the copy.

    Args:
        path: The video.
        output: The file to write, which must not be the video itself.
        detector: Best one from `Detector.for_hiding`.
        margin: As for `blur_detections`.
        style: As for `blur_detections`.
    """
    blur = Blur(style, margin)
    if Path(output).exists() and os.path.lexists(path) and Path(output).samefile(path):
        raise InputError(f"writing {output} would overwrite the video; choose another name")
    with ExitStack() as stack:
        main = stack.enter_context(Video(path, track=0))
        tracks = [main, *(stack.enter_context(Video(path, track=n)) for n in range(1, main.tracks))]
        writing = write_video(output, main.rate, sound=main.keep_sound(), tracks=len(tracks))
        add = stack.enter_context(writing)
        blurring = (blurring_frames(partial(add, track=n), blur) for n in range(len(tracks)))
        add_to_track = list(map(stack.enter_context, blurring))
        searched = (zip(repeat(n), detector.detect_frames(track)) for n, track in enumerate(tracks))
        for track, (frame, found) in heapq.merge(*searched, key=lambda each: each[1][0].time or 0):
            add_to_track[track](frame, found)


@contextmanager
def blurring_frames(add: AddFrame, blur: Blur) -> Iterator[FoundInFrame]:
    """Yield a function that takes each frame, and passes it on blurred a little later.

    A box is held for a while after its object was last found, and before it is found again.
    """
    past: deque[tuple[float, np.ndarray]] = deque(maxlen=_MOST_HELD_FRAMES)
    coming: deque[tuple[float, np.ndarray, ImageSource]] = deque()

    def pass_on() -> None:
        time, boxes, pixels = coming.popleft()
        earlier = (own for at, own in reversed(past) if time - at <= HOLD_SECONDS)
        later = (own for at, own, _ in coming if at - time <= HOLD_SECONDS)
        every = np.vstack([boxes, _lost(boxes, earlier), _lost(boxes, later)])
        add(blur(pixels, every), time)
        past.append((time, boxes))

    def take(frame: Frame, found: Detections) -> None:
        # The pages of a document have no time, and nothing to do with each other.
        time = frame.number if frame.time is None else frame.time
        coming.append((time, found.boxes, frame.original))
        while len(coming) > _MOST_HELD_FRAMES or time - coming[0][0] > HOLD_SECONDS:
            pass_on()

    yield take
    while coming:
        pass_on()


def _lost(boxes: np.ndarray, frames: Iterable[np.ndarray]) -> np.ndarray:
    """The nearest box of each object that is found in these frames, but is not among `boxes`.

    Objects are followed from frame to frame, so that one that moves leaves no trail.
    """
    followed, lost = boxes, [boxes[:0]]
    for own in frames:
        lost.append(own[best_overlaps(own, followed)[1] < _SAME_OBJECT])
        followed = np.vstack([own, followed[best_overlaps(followed, own)[1] < _SAME_OBJECT]])
    return np.vstack(lost)
