"""Encoding frames as an MP4 file that ordinary players open."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from os import PathLike
from typing import Any

import numpy as np

from lowrank_dpm.images import ImageSource, read_image
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.extras import import_extra
from lowrank_dpm.support.files import atomic_path
from lowrank_dpm.video.sound import Sound, SoundEncoder

_TICK = Fraction(1, 90_000)
_QUALITY = {"preset": "veryfast", "crf": "20"}
_BT709, _LIMITED_RANGE = 1, 1


@contextmanager
def write_video(
    path: str | PathLike[str],
    rate: Fraction | int,
    *,
    comment: str = "",
    threads: int = 1,
    sound: Sound | None = None,
) -> Iterator[Callable[[ImageSource, float], None]]:
    """Yield `add(image, seconds)`. The file, H.264 in MP4, appears only if the block succeeds.

    All frames take the size of the first. Players need even sides, so an odd side grows by a pixel.

    Args:
        path: The file to write.
        rate: The nominal frames a second; each frame is shown at its own time.
        comment: Is stored in the file.
        threads: For the encoder.
        sound: That of the video whose frames are being copied, from `Video.keep_sound`.
    """
    av = import_extra("av", "video", f"writing {path}")
    with atomic_path(path) as temporary:
        container = av.open(str(temporary), "w", format="mp4")
        try:
            container.metadata["comment"] = comment
            encoder = _Encoder(av, container, rate, threads)
            tracks = SoundEncoder(av, container, sound or Sound([], 0))

            def add(image: ImageSource, seconds: float) -> None:
                encoder.add(image, seconds)
                tracks.catch_up()

            yield add
            if encoder.last_tick < 0:
                raise InputError(f"{path}: a video needs at least one frame")
            encoder.encode(None)
            tracks.finish()
            container.close()
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror, str(path)) from error
        finally:
            with suppress(av.FFmpegError):
                container.close()


class _Encoder:
    def __init__(self, av: Any, container: Any, rate: Fraction | int, threads: int) -> None:
        self._av, self._container = av, container
        self._converter = av.video.reformatter.VideoReformatter()
        self._stream = stream = container.add_stream("libx264", rate, _QUALITY)
        codec = stream.codec_context
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", _BT709, _LIMITED_RANGE
        stream.time_base = codec.time_base = _TICK
        # With reordered frames and a varying rate, MP4 states a wrong duration.
        codec.max_b_frames, codec.thread_count = 0, threads
        self._nominal_ticks = max(round(1 / (rate * _TICK)), 1)
        self.last_tick = -1

    def add(self, image: ImageSource, seconds: float) -> None:
        pixels, codec = read_image(image), self._stream.codec_context
        rows, columns = pixels.shape[:2]
        if rows % 2 or columns % 2:
            pixels = np.pad(pixels, ((0, rows % 2), (0, columns % 2), (0, 0)), "edge")
        if self.last_tick < 0:
            codec.height, codec.width = pixels.shape[:2]
        frame = self._converter.reformat(
            self._av.VideoFrame.from_ndarray(pixels, format="rgb24"),
            codec.width,
            codec.height,
            codec.pix_fmt,
            dst_colorspace="ITU709",
            dst_color_range="MPEG",
            threads=1,
        )
        # Times repeat or run backwards in some recordings, and MP4 allows neither.
        self.last_tick = max(round(seconds / _TICK), self.last_tick + 1)
        frame.pts, frame.time_base = self.last_tick, _TICK
        self.encode(frame)

    def encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            # Only the last frame's duration counts; without one, players drop that frame.
            packet.duration = self._nominal_ticks
            self._container.mux(packet)
