"""Small videos, written without the code under test."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np


def write_clip(
    path, frames, milliseconds=None, codec="libx264rgb", layout="rgb24", setup=None, options=None
):
    """Lossless by default. `setup` is given the container and the stream before the first frame."""
    tick = Fraction(1, 1000)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 10, {"qp": "0"} if "264" in codec else {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        (
            stream.codec_context.pix_fmt,
            stream.codec_context.time_base,
            stream.codec_context.thread_count,
        ) = layout, tick, 1
        if setup:
            setup(container, stream)
        packets = []
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = milliseconds[index] if milliseconds else 100 * index, tick
            packets += stream.encode(frame)
        for packet in [*packets, *stream.encode(None)]:
            packet.duration = 100
            container.mux(packet)
    return path


def write_reordered(path, frames, codec="libx264", b_frames=2, first=0, **muxing):
    """25 frames a second with B-frames, the first with the stamp `first`."""
    options = {"x264-params": "b-adapt=0:scenecut=0"} if codec == "libx264" else {}
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, 25, options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        (
            stream.codec_context.pix_fmt,
            stream.codec_context.max_b_frames,
            stream.codec_context.thread_count,
        ) = "yuv420p", b_frames, 1
        for stamp, pixels in enumerate(frames, first):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def join_clips(path, *clips):
    """As `cat` does."""
    path.write_bytes(b"".join(clip.read_bytes() for clip in clips))
    return path


def write_with_sound(path, frames, codec, beep_from):
    """10 frames a second, and a sound as long that is silent and then a beep."""
    times = np.arange(4410 * len(frames)) / 44100
    samples = (16000 * np.sin(times * 2000) * (times >= beep_from)).astype(np.int16)
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 10)
        audio = container.add_stream(codec, 44100, layout="mono")
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            sound = av.AudioFrame.from_ndarray(
                samples[None, 4410 * number :][:, :4410], layout="mono"
            )
            frame.pts, sound.pts, sound.rate = number, 4410 * number, 44100
            sound.time_base = Fraction(1, 44100)
            container.mux([*video.encode(frame), *audio.encode(sound)])
        container.mux([*video.encode(None), *audio.encode(None)])


def write_unseekable(frames, format, codec, options=None):
    """The bytes of 25 frames a second, as FFmpeg writes them to a pipe."""
    pieces = []
    with av.open(SimpleNamespace(write=pieces.append), "w", format, options) as container:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, 25, quiet)
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt, context.thread_count = "yuvj420p" if codec == "mjpeg" else "yuv420p", 1
        for stamp, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return b"".join(pieces)


def write_tracks(path, *tracks, cover=None):
    """A video track for each list of frames, and perhaps cover art."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("libx264rgb", 10, {"qp": "0"}) for _ in tracks]
        if cover is not None:
            tracks, streams = [*tracks, [cover]], [*streams, container.add_stream("png", 10)]
            streams[-1].disposition = av.stream.Disposition.attached_pic
        packets = []
        for stream, frames in zip(streams, tracks, strict=True):
            context = stream.codec_context
            context.height, context.width, context.pix_fmt = *frames[0].shape[:2], "rgb24"
            for stamp, pixels in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                frame.pts = stamp
                packets += stream.encode(frame)
            packets += stream.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts))
    return path
