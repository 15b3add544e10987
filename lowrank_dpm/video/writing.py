"""Encoding frames as an MP4 file that ordinary players open."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from lowrank_dpm.images import ImageSource, read_image
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.extras import import_extra
from lowrank_dpm.support.files import atomic_path
from lowrank_dpm.video.sound import Sound, SoundEncoder

_TICK = Fraction(1, 90_000)
_QUALITY = {"preset": "ultrafast", "crf": "22", "x264-params": "cabac=1:deblock=1"}
"""Any other preset takes longer than the search. These two tools cost little, and save a third."""
_BT709, _LIMITED_RANGE = 1, 1
_FRAGMENTS = {
    "movflags": "empty_moov+delay_moov+default_base_moof",
    "frag_duration": "1000000",
    "flush_packets": "1",
    "max_interleave_delta": "500000",  # Frames would wait ten seconds for a sound that has paused.
}


@contextmanager
def write_video(
    path: str | PathLike[str],
    rate: Fraction | int,
    *,
    comment: str = "",
    threads: int = 1,
    sound: Sound | None = None,
    tracks: int = 1,
    recording: bool = False,
) -> Iterator[Callable[..., None]]:
    """Yield `add(image, seconds)`, which writes a frame of an H.264 video in MP4.

    The file appears only if the block succeeds.

    Later frames are fitted into the size of the first, between black bars if their shape differs.
    Players need even sides, so an odd side grows by a pixel.

    Args:
        path: The file to write.
        rate: The nominal frames a second; each frame is shown at its own time.
        comment: Is stored in the file.
        threads: For the encoder.
        sound: That of the video whose frames are being copied, from `Video.keep_sound`.
        tracks: The number of video tracks. `add` takes a track, from 0, as its third argument.
        recording: For frames that cannot be had again. The file must not exist. It has its name
            from the start and grows every second, so it plays even after a kill or a full disk.
    """
    av = import_extra("av", "video", f"writing {path}")
    with (_new_path if recording else atomic_path)(path) as place:
        container = av.open(
            str(place.absolute()), "w", "mp4", None, _FRAGMENTS if recording else {}
        )
        try:
            container.metadata["comment"] = comment
            quality = _QUALITY | ({"tune": "zerolatency"} if recording else {})
            streams = [container.add_stream("libx264", rate, quality) for _ in range(tracks)]
            encoders = [_Encoder(av, stream, rate, threads) for stream in streams]
            sound_encoder = SoundEncoder(av, container, sound or Sound([], 0))
            packets: list[Any] = []

            def add(image: ImageSource, seconds: float, track: int = 0) -> None:
                packets.extend(encoders[track].add(image, seconds))
                # The header is written with the first packet, and states each track's size.
                if all(encoder.last_tick >= 0 for encoder in encoders):
                    container.mux(packets)
                    packets.clear()
                    sound_encoder.catch_up()

            yield add
            if any(encoder.last_tick < 0 for encoder in encoders):
                raise InputError(f"{path}: a video needs at least one frame")
            container.mux([packet for encoder in encoders for packet in encoder.encode(None)])
            sound_encoder.finish()
            container.close()
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror, str(path)) from error
        finally:
            with suppress(av.FFmpegError):
                container.close()


@contextmanager
def _new_path(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a new file, which stays whatever happens unless it is left empty."""
    (path := Path(path)).touch(exist_ok=False)
    try:
        yield path
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()


class _Encoder:
    def __init__(self, av: Any, stream: Any, rate: Fraction | int, threads: int) -> None:
        self._av, self._stream, codec = av, stream, stream.codec_context
        self._converter = av.video.reformatter.VideoReformatter()
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", _BT709, _LIMITED_RANGE
        stream.time_base = codec.time_base = _TICK
        # With reordered frames and a varying rate, MP4 states a wrong duration.
        codec.max_b_frames, codec.thread_count = 0, threads
        self._nominal_ticks = max(round(1 / (rate * _TICK)), 1)
        self.last_tick = -1

    def add(self, image: ImageSource, seconds: float) -> list[Any]:
        frame, codec = self._fitted(image), self._stream.codec_context
        frame = self._converter.reformat(
            frame, format=codec.pix_fmt, dst_colorspace="ITU709", dst_color_range="MPEG", threads=1
        )
        # Times repeat or run backwards in some recordings, and MP4 allows neither.
        self.last_tick = max(round(seconds / _TICK), self.last_tick + 1)
        frame.pts, frame.time_base = self.last_tick, _TICK
        return self.encode(frame)

    def _fitted(self, image: ImageSource) -> Any:
        codec, is_first = self._stream.codec_context, self.last_tick < 0
        size = (0, 0) if is_first else (codec.width, codec.height)
        # With any `info` an image may be stored on its side, or have a transparent colour.
        if type(image) is Image.Image and (image.mode, image.size, image.info) == ("RGB", size, {}):
            # A drawing goes as Pillow holds it, with four bytes a pixel.
            padded = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
            return self._av.VideoFrame.from_numpy_buffer(padded.reshape(*size[::-1], 4), "rgba")
        pixels = read_image(image)
        rows, columns = pixels.shape[:2]
        if rows % 2 or columns % 2:
            pixels = np.pad(pixels, ((0, rows % 2), (0, columns % 2), (0, 0)), "edge")
        if is_first:
            codec.height, codec.width = pixels.shape[:2]
        elif pixels.shape[1::-1] != size:
            pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels), size))
        return self._av.VideoFrame.from_numpy_buffer(pixels, format="rgb24")

    def encode(self, frame: Any) -> list[Any]:
        packets = self._stream.encode(frame)
        for packet in packets:
            # Only the last frame's duration counts; without one, players drop that frame.
            packet.duration = self._nominal_ticks
        return packets
