"""Times that never decrease, from stamps that may be out of order or start again."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

_MOST_REORDERED = 16
"""The frames by which H.264 and HEVC may decode ahead of what they show."""
_HALF_A_TURN = 2**32 / 90_000
"""MPEG's clock turns over after twice these seconds, so a longer step forward is one back."""


def with_rising_stamps(decoded: Iterable[tuple[int | None, list[Any]]]) -> Iterator[Any]:
    """Given each packet's stamp and the frames that it released, deals the stamps out in order.

    A decoder gives frames in the order of showing, but AVI, and whatever was copied from it, stamps
    them in the order of decoding. A frame waits only while an earlier stamp is in the decoder.
    """
    in_decoder, waiting, stamps = set[int](), deque[Any](), list[int]()

    def first() -> Any:
        if (frame := waiting.popleft()).pts is not None:
            frame.pts = heapq.heappop(stamps)
            # The decoder has dropped the frames of any earlier stamps.
            in_decoder.difference_update([stamp for stamp in in_decoder if stamp < frame.pts])
        return frame

    for stamp, frames in decoded:
        if stamp is not None:
            in_decoder.add(stamp)
        for frame in frames:
            waiting.append(frame)
            if frame.pts is not None:
                in_decoder.discard(frame.pts)
                heapq.heappush(stamps, frame.pts)
            while waiting and (
                len(waiting) > _MOST_REORDERED
                or min(in_decoder, default=math.inf) >= min(stamps, default=-math.inf)
            ):
                yield first()
    while waiting:
        yield first()


class VideoClock:
    """Where the stamps start again, as in recordings joined end to end, time goes on by a step."""

    def __init__(self, start: float | None) -> None:
        """With no `start`, the first stamp is time 0."""
        self._start = start
        self._last: float | None = None

    def time(self, stamp: float | None, step: float) -> float:
        """The next frame's seconds from the start of the video. `step` is a frame's duration."""
        time = 0.0 if self._last is None else self._last + step
        if stamp is not None:
            last = self._last or 0.0
            # A small step back is jitter, which must not shift all that follows.
            if self._start is not None and -step / 2 < stamp - self._start - last < _HALF_A_TURN:
                time = max(stamp - self._start, last)
            else:
                self._start = stamp - time
        self._last = time
        return time
