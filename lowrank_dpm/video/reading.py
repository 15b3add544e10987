"""Decoding a video as a player would show it."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from lowrank_dpm.images import MAX_PIXELS, Frame
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.extras import import_extra
from lowrank_dpm.support.words import counted
from lowrank_dpm.video.damage import ANOTHER_STREAM, PacketAudit, ends_in_zeros
from lowrank_dpm.video.sound import Sound
from lowrank_dpm.video.times import StampSorter, VideoClock

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".h264", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".ogv", ".ts", ".webm", ".wmv", ".y4m"}
)
_USUAL_RATE = Fraction(25)


class VideoError(InputError):
    """A file that cannot be read, or not all of it, as a video."""


class Video:
    """An open video file, to be used in a `with` statement and iterated once for its frames.

    Frames are turned and mirrored as the file says, and stretched if its pixels are not square.
    Their times never decrease. A damaged file yields every frame that can be decoded, and then
    raises `VideoError`.

    Attributes:
        rate: The nominal frames a second. `Frame.time` is right where the rate varies too.
        length: The number of frames, estimated if the file does not say; 0 if unknown.
        comment: The file's comment, if any.
    """

    _NOT_OPENED = "truncated, or not a video"

    def __init__(self, path: str | PathLike[str], threads: int = 1) -> None:
        self._path = path
        self._av = av = import_extra("av", "video", f"reading {path}")
        try:
            self._container = self._open()
        except av.FFmpegError as error:
            if isinstance(error, FileNotFoundError | PermissionError):
                raise OSError(error.errno, error.strerror, str(path)) from error
            raise VideoError(f"{path}: {self._NOT_OPENED} ({error.strerror})") from error
        self._stream = stream = self._container.streams.best("video")
        if stream is None or stream.codec_context is None:
            self._container.close()
            raise VideoError(f"{path}: there is no video in it that can be decoded")
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
        self._format = self._container.format
        self._can_be_joined = bool(self._format.flags & av.format.Flags.ts_discont.value)
        # AVI states no times, and FFmpeg's guesses are late by the decoder's delay.
        start = (self._container.start_time or 0) / av.time_base
        self._start = None if self._format.name == "avi" else start
        self._duration = (self._container.duration or 0) / av.time_base
        self._damage: str | None = None
        self._read_failure: Exception | None = None
        self._sound = Sound([], start)
        rate = stream.guessed_rate or stream.average_rate or _USUAL_RATE
        self.rate = Fraction(rate.numerator, rate.denominator)
        self.length: int = stream.frames or round(self._duration * self.rate)
        self.comment: str = self._container.metadata.get("comment", "")

    def _open(self) -> Any:
        # FFmpeg would take the start of a relative name such as 12:30.mp4 for a protocol.
        return self._open_container(str(Path(self._path).absolute()))

    def _open_container(self, file: Any, **settings: Any) -> Any:
        if self._av.__version__.startswith("18."):  # It refuses metadata that is not UTF-8.
            settings["metadata_errors"] = "replace"
        return self._av.open(file, "r", **settings)

    def keep_sound(self) -> Sound:
        """Keep the sound as the frames are read, for `write_video` to copy. Call this first."""
        tracks = self._container.streams.audio
        self._sound.streams = [
            track for track in tracks if track.codec_context and track.codec_context.channels
        ]
        return self._sound

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Frame]:
        converter = self._av.video.reformatter.VideoReformatter()
        stretch = self._stream.sample_aspect_ratio or 1
        count, matrix, clock = 0, np.eye(2), VideoClock(self._start)
        self._check_size(
            self._stream.codec_context.width * stretch, self._stream.codec_context.height
        )
        for frame in self._in_order():
            if count == 0:
                matrix = _display_matrix(frame)
            width = max(round(frame.width * stretch), 1)
            self._check_size(width, frame.height)
            try:
                rgb = converter.reformat(frame, width, format="rgb24", threads=1).to_ndarray()
            except self._av.FFmpegError as error:
                raise VideoError(
                    f"{self._path}: its colours cannot be converted to RGB ({error.strerror})"
                ) from error
            stated = frame.pts is not None and frame.duration > 0
            step = float(frame.duration * frame.time_base if stated else 1 / self.rate)
            yield Frame(_upright(rgb, matrix), count, clock.time(frame.time, step))
            count += 1
        if fault := self._fault(count):
            raise VideoError(
                f"{self._path}: the video is truncated or damaged ({fault}); "
                f"{counted(count, 'frame')} could be read"
            )

    def _fault(self, count: int) -> str | None:
        return self._damage or (None if count else "it is empty")

    def _check_size(self, columns: float, rows: int) -> None:
        if rows * columns > MAX_PIXELS:
            raise VideoError(
                f"{self._path}: {round(columns)}x{rows} pixels is over the limit of "
                f"{MAX_PIXELS // 10**6} megapixels; shrink or crop the video"
            )

    def _in_order(self) -> Iterator[Any]:
        # Formats that can be joined state true times, and sorting would mix the two sides.
        if self._can_be_joined:
            return self._decode(lambda _: None)
        sorter = StampSorter()
        return sorter.sort(self._decode(sorter.expect))

    def _decode(self, note_stamp: Callable[[int | None], None]) -> Iterator[Any]:
        for packet in self._packets():
            note_stamp(packet.pts)
            try:
                frames = self._stream.decode(packet)
            except self._av.FFmpegError as error:
                self._damage = error.strerror
                continue
            if any(frame.is_corrupt for frame in frames):
                self._damage = "a frame has errors"
            yield from frames

    def _packets(self) -> Iterator[Any]:
        """The video's packets, and then an empty one that drains the decoder."""
        audit = PacketAudit(self._stream, self._can_be_joined)
        try:
            for packet in self._container.demux():
                audit.note(packet)
                if packet.size and packet.stream is self._stream:
                    yield packet
                elif packet.size and packet.stream in self._sound.streams:
                    self._sound.packets.append(packet)
        except self._av.FFmpegError as error:
            self._damage, self._read_failure = error.strerror, error
        # PyAV skips a stream that it did not find when it opened the file. Version 18 then fails
        # at the end, and later ones show that the file's programs have lost our stream.
        except IndexError:
            self._damage = ANOTHER_STREAM
        programs = getattr(self._container, "programs", ())
        if programs and not any(self._stream in program.streams for program in programs):
            self._damage = ANOTHER_STREAM
        self._damage = audit.fault(self._duration, 1 / float(self.rate)) or self._damage
        if self._format.name == "mpegts" and ends_in_zeros(Path(self._path)):
            self._damage = "its end is zero bytes"
        last = self._av.Packet()
        last.time_base = self._stream.time_base
        yield last


def _display_matrix(frame: Any) -> np.ndarray:
    """The matrix by which a stored (x, y) is multiplied to show it."""
    stated = frame.side_data.get("DISPLAYMATRIX")
    if stated is None:
        return np.eye(2)
    return np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    across, down = np.where(matrix.diagonal() < 0, -1, 1)
    return np.ascontiguousarray(pixels[::down, ::across])
