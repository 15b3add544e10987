"""Decoding a video, and telling whether all of it could be read."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, Self

from lowrank_dpm.images import MAX_PIXELS, Frame
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.extras import import_extra
from lowrank_dpm.support.words import counted
from lowrank_dpm.video.addresses import public_name
from lowrank_dpm.video.damage import ANOTHER_STREAM, PacketAudit, ends_in_zeros
from lowrank_dpm.video.showing import TICK, shown
from lowrank_dpm.video.sound import Sound
from lowrank_dpm.video.times import VideoClock, with_rising_stamps

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv"}
    | {".h264", ".h265", ".hevc", ".ivf", ".m1v", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg"}
    | {".mjpg", ".mkv", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".obu"}
    | {".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".tod", ".ts", ".vob", ".vro", ".webm", ".wmv"}
    | {".wtv", ".y4m"}
)
PLAYLISTS = ("hls", "dash")
"""Their video streams are one video in several qualities."""

_USUAL_RATE = Fraction(25)
_UNKNOWN_LENGTH = 1 << 30
"""The frames that a header claims if it was written to a pipe, and so could not be corrected."""
_log = logging.getLogger(__name__)


class VideoError(InputError):
    """A file that cannot be read, or not all of it, as a video."""


class Video:
    """An open video file, to be used in a `with` statement and iterated once for its frames.

    Frames are as a player shows them on an ordinary screen: upright, with square pixels, free of
    interlacing, and in standard colours. Their times never decrease. A damaged file yields every
    frame that can be decoded, and then raises `VideoError`.

    An interlaced frame shows its first field, with the other lines filled in; combing that the file
    does not state is found too, except in a live stream. Pixels that are not square are stretched
    in width. HDR and wide gamuts are converted, with highlights squeezed in below white. Where
    recordings are joined end to end, the times go on from the frame before.

    Args:
        path: The file.
        threads: For the decoder.
        track: The video track to read. By default it is 0, the main one, with a warning if there
            are more.

    Attributes:
        rate: The nominal frames a second. `Frame.time` is right where the rate varies too.
        length: The number of frames, estimated if the file does not say; 0 if unknown.
        comment: The file's comment, if any.
        tracks: The number of video tracks. Cover art and thumbnails are none.
    """

    _NOT_OPENED = "truncated, or not a video"
    is_live = False

    def __init__(
        self, path: str | PathLike[str], threads: int = 1, track: int | None = None
    ) -> None:
        self._path, self._name = str(path), public_name(str(path))
        self._av = av = import_extra("av", "video", f"reading {self._name}")
        try:
            self._container = container = self._open()
        except av.FFmpegError as error:  # It holds the whole address, so no traceback may show it.
            if isinstance(error, FileNotFoundError | PermissionError):
                raise OSError(error.errno, error.strerror, self._name) from None
            raise VideoError(f"{self._name}: {self._NOT_OPENED} ({error.strerror})") from None
        streams = self._video_streams()
        self.tracks = len(streams)
        if (track or 0) not in range(self.tracks):
            container.close()
            which = f" track {track}" if track else ""
            raise VideoError(f"{self._name}: there is no video{which} in it that can be decoded")
        if track is None and self.tracks > 1:
            _log.warning("%s: only the first of %d video tracks is read", self._name, self.tracks)
        self._stream = stream = streams[track or 0]
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
        self._format, self._tick = container.format, stream.time_base
        self._can_be_joined = bool(self._format.flags & av.format.Flags.ts_discont.value)
        self._sound = Sound(container.streams.audio, (container.start_time or 0) / av.time_base)
        has_length = stream.frames < _UNKNOWN_LENGTH
        self._duration = (container.duration or 0) / av.time_base if has_length else 0
        self._damage: str | None = None
        self._keeps_sound = False
        self._packets = self._read_packets()
        rate = stream.guessed_rate or stream.average_rate or _USUAL_RATE
        self.rate = Fraction(rate.numerator, rate.denominator)
        self.length: int = (stream.frames or round(self._duration * self.rate)) if has_length else 0
        self.comment: str = container.metadata.get("comment", "")

    def _open(self) -> Any:
        # FFmpeg would take the start of a relative name such as 12:30.mp4 for a protocol.
        return self._open_container(str(Path(self._path).absolute()))

    def _open_container(self, file: Any, **settings: Any) -> Any:
        if self._av.__version__.startswith("18."):  # It refuses metadata that is not UTF-8.
            settings["metadata_errors"] = "replace"
        return self._av.open(file, "r", **settings)

    def _video_streams(self) -> list[Any]:
        kinds, main = self._av.stream.Disposition, self._container.streams.best("video")
        no_track = kinds.attached_pic | kinds.timed_thumbnails | kinds.still_image | kinds.dependent
        streams = sorted(self._container.streams.video, key=lambda each: each is not main)
        streams = [
            each for each in streams if each.codec_context and not each.disposition & no_track
        ]
        others = [] if self._container.format.name in PLAYLISTS else streams[1:]
        return streams[:1] + [each for each in others if each.frames != 1]

    def keep_sound(self) -> Sound:
        """Keep the sound as the frames are read, for `write_video` to copy. Call this first."""
        self._keeps_sound = True
        return self._sound

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        # A broadcast changes the shape of its pixels as it goes. Elsewhere the container states it.
        stretch = "sar" if self._can_be_joined else str(self._stream.sample_aspect_ratio or 1)
        count = 0
        try:
            for pixels, time in shown(self._av, self._timed(), stretch, not self.is_live):
                yield Frame(pixels, count, time)
                count += 1
        except self._av.FFmpegError as error:
            cause = f"its colours cannot be converted to RGB ({error.strerror})"
            raise VideoError(f"{self._name}: {cause}") from None
        if fault := self._fault(count):
            raise VideoError(
                f"{self._name}: the video is truncated or damaged ({fault}); "
                f"{counted(count, 'frame')} could be read"
            )

    def _fault(self, count: int) -> str | None:
        return self._damage or (None if count else "it is empty")

    def _check_size(self, stored: Any) -> None:
        columns = round(stored.width * float(self._stream.sample_aspect_ratio or 1))
        if stored.height * columns > MAX_PIXELS:
            raise VideoError(
                f"{self._name}: {columns}x{stored.height} pixels is over the limit of "
                f"{MAX_PIXELS // 10**6} megapixels; shrink or crop the video"
            )

    def _timed(self) -> Iterator[Any]:
        """The decoded frames, stamped with the `TICK`s since the start of the video."""
        self._check_size(self._stream.codec_context)
        if not self._keeps_sound:  # Until now it was kept, since opening a stream reads a little.
            self._sound.streams = []
        # AVI states no times, and FFmpeg's guesses are late by the decoder's delay.
        clock = VideoClock(None if self._format.name == "avi" else self._sound.start)
        decoded = ((packet.pts, self._decode(packet)) for packet in self._packets)
        as_stamped = (frame for _, frames in decoded for frame in frames)
        # Formats that can be joined state true times, and sorting would mix the two sides.
        for frame in as_stamped if self._can_be_joined else with_rising_stamps(decoded):
            self._check_size(frame)
            stamp = None if frame.pts is None else float(frame.pts * self._tick)
            stated = stamp is not None and frame.duration > 0
            step = float(frame.duration * self._tick if stated else 1 / self.rate)
            frame.pts = round(clock.time(stamp, step) / TICK)
            yield frame

    def _decode(self, packet: Any) -> list[Any]:
        frames = []
        try:
            if self._starts_another_size(packet):
                frames = self._stream.decode(None)
                self._stream.codec_context.flush_buffers()
            frames += self._stream.decode(packet)
        except self._av.FFmpegError as error:
            self._damage = error.strerror
        if any(frame.is_corrupt for frame in frames):
            self._damage = "a frame has errors"
        return frames

    def _starts_another_size(self, packet: Any) -> bool:
        """MPEG-2's decoder would then forget the frame that it holds back."""
        codec, start = self._stream.codec_context, bytes(memoryview(packet)[:7])
        size = divmod(int.from_bytes(start[4:]), 1 << 12)
        is_header = codec.name in ("mpeg1video", "mpeg2video") and start[:4] == b"\0\0\1\xb3"
        return is_header and size != (codec.width, codec.height)

    def _demux(self) -> Iterator[Any]:
        try:
            yield from self._container.demux()
        except self._av.InvalidDataError:  # FFmpeg takes MJPEG's last boundary for a broken part.
            if self._format.name != "mpjpeg" or next(self._container.demux()).size:
                raise

    def _read_packets(self) -> Iterator[Any]:
        """The video's packets, and then an empty one that drains the decoder."""
        audit = PacketAudit(self._stream, self._can_be_joined)
        try:
            for packet in self._demux():
                audit.note(packet)
                if packet.size and packet.stream is self._stream:
                    yield packet
                elif packet.size and packet.stream in self._sound.streams:
                    self._sound.packets.append(packet)
        except self._av.FFmpegError as error:
            self._damage = error.strerror
        # PyAV skips a stream that it did not find when it opened the file. Version 18 then fails
        # at the end, and later ones show that the file's programs have lost our stream.
        except IndexError:
            self._damage = ANOTHER_STREAM
        programs = getattr(self._container, "programs", ())
        if programs and not any(self._stream in program.streams for program in programs):
            self._damage = ANOTHER_STREAM
        self._damage = audit.fault(self._duration, 1 / float(self.rate)) or self._damage
        if self._format.name == "mpegts" and ends_in_zeros(Path(self._name)):
            self._damage = "its end is zero bytes"
        yield self._av.Packet()
