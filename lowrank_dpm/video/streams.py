"""Videos that are no files: cameras, network streams and pipes."""

import re
import sys
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO

from lowrank_dpm.images import Frame
from lowrank_dpm.video.reading import Video

_CAMERA = re.compile(r"camera:(.+)|(/dev/video\d+)")
_ADDRESS = re.compile(r"(rtsps?|rtmps?|rtp|srt|tcp|udp|https?)://", re.IGNORECASE)
_CAMERA_FORMATS = {"darwin": ("avfoundation", "{}"), "win32": ("dshow", "video={}")}
_PATIENCE_SECONDS = 10
_PROBING = {"analyzeduration": "500000"}
"""FFmpeg would listen for five seconds before the first frame."""


def is_stream(source: str) -> bool:
    """Whether this names a camera or a network stream."""
    return bool(_CAMERA.fullmatch(source) or _ADDRESS.match(source))


def public_name(source: str) -> str:
    """The name of a stream without the user, the password and the query, which may be secret."""
    if not _ADDRESS.match(source):
        return source
    scheme, _, rest = source.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


class Stream(Video):
    """A camera or a network stream, used as a `Video` is.

    A live one is read on a thread of its own, and each step of the loop gets its newest frame.
    `Frame.number` counts the dropped frames too.

    Args:
        source: `camera:0`, `/dev/video0`, or an address such as `rtsp://host/path`. On Windows,
            `camera:` is followed by the camera's name.
        threads: For the decoder.

    Attributes:
        is_live: False for a recording that is served by HTTP, of which no frame is dropped.
    """

    _NOT_OPENED = "cannot be opened as a camera or a stream"

    def __init__(self, source: str, threads: int = 1) -> None:
        self._source = source
        super().__init__(public_name(source), threads)
        self.is_live = not (
            source.lower().startswith("http")
            and (self._duration or (self._container.size or 0) > 0)
        )
        self._arrived, self._closing = threading.Condition(), threading.Event()
        self._newest: Frame | None = None
        self._ending: BaseException | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)

    def _open(self) -> Any:
        source, format = self._source, None
        if camera := _CAMERA.fullmatch(source):
            format, pattern = _CAMERA_FORMATS.get(sys.platform, ("v4l2", "/dev/video{}"))
            source = camera[2] or pattern.format(camera[1])
        return self._open_container(
            source, format=format, options=_PROBING, timeout=_PATIENCE_SECONDS
        )

    def __exit__(self, *_: object) -> None:
        """A reader that waits for the source closes it when it wakes."""
        with self._arrived:
            self._closing.set()
            if self._reader.ident is None or self._ending is not None:
                self._container.close()
        if self._reader.ident is not None:
            self._reader.join(1)

    def __iter__(self) -> Iterator[Frame]:
        if not self.is_live:
            yield from super().__iter__()
            return
        self._reader.start()
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._newest or self._ending)
                frame, self._newest = self._newest, None
            if frame is not None:
                yield frame
            elif isinstance(self._ending, StopIteration):
                return
            elif self._ending is not None:
                raise self._ending

    def _read(self) -> None:
        frames = super().__iter__()
        try:
            while not self._closing.is_set():
                frame = next(frames)
                with self._arrived:
                    self._newest = frame
                    self._arrived.notify()
            raise StopIteration
        except Exception as ending:
            with self._arrived:
                self._ending = ending
                self._arrived.notify()
                if self._closing.is_set():
                    self._container.close()

    def _fault(self, count: int) -> str | None:
        """A live source is joined in mid-frame, loses packets, and ends by hanging up."""
        if not (self.is_live and count):
            return super()._fault(count)
        timeouts = self._av.error.ExitError, TimeoutError
        is_lost = isinstance(self._read_failure, timeouts) or _CAMERA.fullmatch(self._source)
        return "it has stopped sending" if is_lost else None


class PipedVideo(Video):
    """A video in a format that can be read as it comes, from a pipe. No frame is dropped."""

    def __init__(self, pipe: BinaryIO, name: str, threads: int = 1) -> None:
        self._pipe = pipe
        super().__init__(name, threads)

    def _open(self) -> Any:
        return self._open_container(self._pipe, options=_PROBING)
