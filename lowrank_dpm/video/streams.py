"""Videos that are no files: cameras, network streams and pipes."""

import errno
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, count
from time import monotonic, sleep
from typing import Any

from lowrank_dpm.images import Frame
from lowrank_dpm.video.addresses import CAMERA, has_host
from lowrank_dpm.video.reading import PLAYLISTS, Video, VideoError
from lowrank_dpm.video.showing import TICK

_CAMERA_FORMATS = {"darwin": ("avfoundation", "{}"), "win32": ("dshow", "video={}")}
_MAC_RATES = ("30", "25", "60", "24", "20", "15", "10", "5")
"""avfoundation opens a camera only at a rate that it has, and its default, 29.97, is rare."""
_PROBING = {"analyzeduration": "500000"}
"""FFmpeg would listen for five seconds before the first frame."""
_BRIEF_PROBING, _ONE_FRAME = {"formatprobesize": "2048"}, {"probesize": "32"}
_PATIENCE_SECONDS, _POLL_SECONDS = 10, 0.005
_BURST_SECONDS, _TIMED_SECONDS = 0.25, 0.75
"""A live server first sends at once what it has stored. Its pace is timed after that."""
_LONGEST_BURST = 30
"""In seconds of video."""
_FASTEST_LIVE, _FASTEST_CAMERA = 1.5, 60
"""As a multiple of the stated rate, and the rate where none is stated."""


class Stream(Video):
    """A camera or a network stream, used as a `Video` is.

    A live one is read on a thread of its own, and each step of the loop gets its newest frame.
    `Frame.number` counts the dropped frames too. Frames that bear no time, as in MJPEG, get that
    of their arrival. Call `detect` on each, because `detect_many` reads ahead.

    A source that sends nothing for 10 seconds counts as lost. Of several video tracks, only the
    main one is read. RTSP asks for TCP first, so it works where UDP is blocked.

    Results, file names and messages show an address's scheme and host, and its path only if that is
    one short word. A code stands for the rest, as in `rtsp://host/door#5f3a09c1`. It is made with a
    random key, so it is of no use for guessing a password. The key is the file `address-key` in
    `~/.local/state/lowrank-dpm`, or in the like folder of macOS or Windows: keep that between the
    runs of a container to keep the names.

    Args:
        source: `camera:0`, `/dev/video0`, or an address such as `rtsp://host/path`. On Windows,
            `camera:` is followed by the camera's name. The other schemes are rtmp, rtp, srt, tcp,
            udp, http and https. In a password, write / ? and # as %2F, %3F and %23.
        threads: For the decoder.

    Attributes:
        is_live: False for a recording that is served by HTTP or TCP, of which no frame is dropped.
            It is known by a stated length, by the end of its HLS playlist, or by coming at over
            1.5 times the speed at which it plays.
    """

    _NOT_OPENED = "cannot be opened as a camera or a stream"

    def __init__(self, source: str, threads: int = 1) -> None:
        self._is_lost, asked = False, monotonic()
        super().__init__(source, threads)
        if self._format.name in PLAYLISTS:
            self.is_live = not self._duration
        elif not source.lower().startswith(("http", "tcp")):
            self.is_live = True
        elif (self._container.size or 0) <= 0 or self._format.name == "mpjpeg":
            self.is_live = self._listen(asked)
        self._changed, self._is_closing = threading.Condition(), False
        self._newest: Frame | None = None
        self._ending: BaseException | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)

    def _open(self) -> Any:
        source, format, options = self._path, None, _PROBING | {"rtsp_flags": "prefer_tcp"}
        if camera := CAMERA.fullmatch(source):
            format, pattern = _CAMERA_FORMATS.get(sys.platform, ("v4l2", "/dev/video{}"))
            source = camera[2] or pattern.format(camera[1])
        elif not has_host(source):
            raise VideoError(
                f"{self._name}: it has no valid host; in a password, write / ? # as %2F %3F %23"
            )
        settings = {"format": format, "timeout": _PATIENCE_SECONDS}
        with self._av.logging.Capture():  # FFmpeg's log repeats the address.
            for rate in _MAC_RATES if format == "avfoundation" else ():
                with suppress(OSError):
                    at_rate = options | {"framerate": rate}
                    return self._open_container(source, options=at_rate, **settings)
            try:
                return self._open_container(source, options=options, **settings)
            except OSError as error:  # A short recording of no stated length ends amid the probing.
                if error.errno != errno.EIO:
                    raise
                return self._open_container(source, options=options | _BRIEF_PROBING, **settings)

    def _demux(self) -> Iterator[Any]:
        packets, heard = super()._demux(), monotonic()
        while True:
            try:
                with self._av.logging.Capture():
                    packet = next(packets)
            except BlockingIOError:  # A camera on macOS has no frame yet.
                self._is_lost = monotonic() - heard > _PATIENCE_SECONDS
                if self._is_lost:
                    return
                sleep(_POLL_SECONDS)
                packets = super()._demux()
            except (self._av.error.ExitError, TimeoutError):
                self._is_lost = True
                return
            except StopIteration:
                return
            except OSError as error:  # With no length stated, FFmpeg takes the end for an error.
                if error.errno != errno.EIO or (self._container.size or 0) > 0:
                    raise
                return
            else:
                yield packet
                heard = monotonic()

    def _listen(self, asked: float) -> bool:
        """Whether the stream is live, to judge by its first second, which is kept for reading."""
        early, frames, arrivals, began, has_ended = [], 0, [], monotonic(), False
        for packet in self._packets:
            early.append(packet)
            frames += bool(packet.size)
            if packet.size and (now := monotonic()) > began + _BURST_SECONDS:
                arrivals.append(now)
                if now > arrivals[0] + _TIMED_SECONDS:
                    break
            if frames > _LONGEST_BURST * self.rate:
                break
        else:
            has_ended = True
        if len(arrivals) > 1:
            step = (arrivals[-1] - arrivals[0]) / (len(arrivals) - 1)
        else:  # Opening it took all that there was.
            taken = monotonic() - asked
            step = taken / max(frames, 1) if taken > _BURST_SECONDS else 0
        no_times = self._av.format.Flags.no_timestamps.value
        has_times = not (self._format.flags & no_times or self._format.name.endswith("_pipe"))
        is_paced = step * (self.rate if has_times else _FASTEST_CAMERA) * _FASTEST_LIVE > 1
        self._packets = chain(early, self._packets)
        if is_paced and not has_times:
            self.rate, self._tick = Fraction(1 / step).limit_denominator(100), TICK
            start = monotonic() - (frames - 1) * step
            times = (n * step if n < frames else monotonic() - start for n in count())
            self._packets = map(_stamped, self._packets, times)
        return is_paced and not has_ended and self._duration < frames / self.rate + 1

    def __exit__(self, *_: object) -> None:
        """A reader that waits for the source closes it when it wakes."""
        with self._changed:
            self._is_closing = True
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
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._ending)
                frame, self._newest = self._newest, None
                self._changed.notify()
            if frame is not None:
                yield frame
            elif isinstance(self._ending, StopIteration):
                return
            elif self._ending is not None:
                raise self._ending

    def _read(self) -> None:
        frames, expiry = super().__iter__(), 0.0
        try:
            while not self._is_closing:
                frame = next(frames)
                with self._changed:
                    # Frames that come in a burst, as those of HLS do, each get a chance.
                    self._changed.wait_for(lambda: not self._newest, expiry - monotonic())
                    self._newest, expiry = frame, monotonic() + 0.5 / self.rate
                    self._changed.notify()
            raise StopIteration
        except Exception as ending:
            with self._changed:
                self._ending = ending
                self._changed.notify()
                if self._is_closing:
                    self._container.close()

    def _fault(self, count: int) -> str | None:
        """A live source is joined in mid-frame, loses packets, and ends by hanging up."""
        if self._is_lost or CAMERA.fullmatch(self._path):
            return "it has stopped sending"
        return None if self.is_live and count else super()._fault(count)


def _stamped(packet: Any, seconds: float) -> Any:
    packet.pts, packet.duration = round(seconds / TICK), 0
    return packet


class PipedVideo(Video):
    """A video in a format that can be read as it comes, from a pipe. No frame is dropped.

    For a run of images, `images` names their format, as "jpeg" does. FFmpeg would otherwise wait
    for a dozen frames or a megabyte before it gave the first.
    """

    def __init__(self, pipe: Any, name: str, threads: int = 1, images: str = "") -> None:
        self._pipe, self._images = pipe, images
        super().__init__(name, threads)

    def _open(self) -> Any:
        if not self._images:
            return self._open_container(self._pipe, options=_PROBING)
        return self._open_container(self._pipe, format=f"{self._images}_pipe", options=_ONE_FRAME)
