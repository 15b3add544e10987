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
from PIL import Image

from lowrank_dpm.boxes import Detections, best_overlaps, side_lengths
from lowrank_dpm.detector import Detector
from lowrank_dpm.images import Frame, ImageSource, read_as_shown
from lowrank_dpm.jobs.crops import covered_pixels
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.video import Video, write_video

MARGIN = 0.35
"""Of a box's side, on either side of it. Around a face's box, that takes in the hair and ears."""
HOLD_SECONDS, _MOST_HELD_FRAMES = 0.5, 30

_COLOURS_ACROSS = 2
"""All that is left of a box is the mean colour of each quarter, so no method can restore it."""
_FAINTEST_ALPHA = 8
"""Under a fainter one a face is not seen or found, but it would show once the alpha is removed."""
_SAME_OBJECT = 0.3
"""The IoU of one object's boxes in consecutive frames."""

AddFrame = Callable[[Image.Image, float], None]
FoundInFrame = Callable[[Frame, Detections], None]


def blur_detections(image: ImageSource, found: Detections, margin: float = MARGIN) -> Image.Image:
    """A new, upright image in which each box is blurred beyond recognition. It has no EXIF.

    It is in sRGB, and is RGBA if any of the image is transparent, and otherwise RGB.

    Args:
        image: The image that was searched.
        found: Its detections, best those of `Detector.for_hiding`.
        margin: The share of a box's side that is blurred on either side of it too.
    """
    check_number("margin", margin, 0, 10)
    return _blurred(image, found.boxes, margin)


def blur_video(path: str | PathLike[str], output: str | PathLike[str], detector: Detector) -> None:
    """Write an MP4 copy of a video, with its sound, in which what the detector finds is blurred.

    Each video track is searched, and is a track of the copy.

    Args:
        path: The video.
        output: The file to write, which must not be the video itself.
        detector: Best one from `Detector.for_hiding`.
    """
    if Path(output).exists() and os.path.lexists(path) and Path(output).samefile(path):
        raise InputError(f"writing {output} would overwrite the video; choose another name")
    with ExitStack() as stack:
        main = stack.enter_context(Video(path, track=0))
        tracks = [main, *(stack.enter_context(Video(path, track=n)) for n in range(1, main.tracks))]
        writing = write_video(output, main.rate, sound=main.keep_sound(), tracks=len(tracks))
        add = stack.enter_context(writing)
        blur = [
            stack.enter_context(blurring_frames(partial(add, track=n))) for n in range(len(tracks))
        ]
        searched = (zip(repeat(n), detector.detect_frames(track)) for n, track in enumerate(tracks))
        for track, (frame, found) in heapq.merge(*searched, key=lambda each: each[1][0].time or 0):
            blur[track](frame, found)


@contextmanager
def blurring_frames(add: AddFrame) -> Iterator[FoundInFrame]:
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
        add(_blurred(pixels, every, MARGIN), time)
        past.append((time, boxes))

    def blur(frame: Frame, found: Detections) -> None:
        # The pages of a document have no time, and nothing to do with each other.
        time = frame.number if frame.time is None else frame.time
        coming.append((time, found.boxes, frame.original))
        while len(coming) > _MOST_HELD_FRAMES or time - coming[0][0] > HOLD_SECONDS:
            pass_on()

    yield blur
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


def _blurred(image: ImageSource, boxes: np.ndarray, margin: float) -> Image.Image:
    copy = read_as_shown(image)
    if copy.mode == "RGBA":
        alpha = copy.getchannel("A")
        copy.paste("grey", mask=Image.fromarray(np.asarray(alpha) < _FAINTEST_ALPHA))
        copy.putalpha(alpha)
    for corners in covered_pixels(boxes + margin * side_lengths(boxes) * (-1, -1, 1, 1), copy):
        if 0 not in (region := copy.crop(corners)).size:
            means = region.resize((_COLOURS_ACROSS,) * 2, Image.Resampling.BOX, reducing_gap=8)
            copy.paste(means.resize(region.size, Image.Resampling.BILINEAR), corners)
    return copy
