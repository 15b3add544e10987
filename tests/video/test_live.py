"""Streams that these tests serve on the loopback interface, and a mock of a Mac's camera."""

import errno
import logging
import threading
import traceback
from itertools import islice
from types import SimpleNamespace

import av
import numpy as np
import pytest

from lowrank_dpm.video import Stream, VideoError, streams
from tests.clips import write_clip, write_unseekable, write_with_sound
from tests.servers import (
    FRAMES,
    at_once,
    camera,
    encoded,
    private_key,  # noqa: F401
    serving,
    serving_rtsp,
)


@pytest.mark.parametrize("stored", [0, 100])
def test_a_slow_reader_gets_the_newest_frame(stored):
    with serving(camera(done := threading.Event(), stored)) as address, Stream(address) as stream:
        frames = iter(stream)
        first = next(frames)
        done.set()
        stream._reader.join(60)
        [last] = frames
    assert stream.is_live and last.number > first.number + 1
    assert last.time == pytest.approx(last.number / 50)


@pytest.mark.parametrize("length", ["stated", "chunked", None])
@pytest.mark.parametrize(
    ("format", "codec", "count"),
    [
        ("mpegts", "libx264", 100),
        ("mpegts", "mpeg2video", 1000),
        ("matroska", "libx264", 100),
        ("mpjpeg", "mjpeg", 100),
        ("mjpeg", "mjpeg", 100),
        ("h264", "libx264", 5),
    ],
)
def test_a_served_recording_keeps_every_frame_and_its_time(format, codec, count, length):
    content = write_unseekable([FRAMES[0][:32, :32]] * count, format, codec)
    with serving(at_once(content, length)) as address, Stream(address) as stream:
        assert not stream.is_live
        assert [frame.time for frame in stream] == pytest.approx(np.arange(count) / 25)


def test_a_served_recording_keeps_its_sound_from_the_start(tmp_path):
    write_with_sound(tmp_path / "a.ts", FRAMES * 2, "mp2", 0)
    with av.open(str(tmp_path / "a.ts")) as container:
        sizes = [packet.size for packet in container.demux(audio=0) if packet.size]
    with serving(at_once((tmp_path / "a.ts").read_bytes())) as address, Stream(address) as stream:
        sound = stream.keep_sound()
        assert len(list(stream)) == 10 and [packet.size for packet in sound.packets] == sizes


@pytest.mark.parametrize("length", ["stated", "chunked"])
def test_a_download_that_breaks_off_is_named(length):
    content = write_unseekable(FRAMES * 20, "mpegts", "libx264")

    def send(handler):
        write = handler.wfile.write
        handler.wfile.write = lambda data: write(data[: len(content) // 2])
        at_once(content, length)(handler)

    with (
        serving(send) as address,
        Stream(address) as stream,
        pytest.raises(VideoError, match="trunc"),
    ):
        list(stream)


class Clock:
    """Stands in for the time. Each frame of a stream takes `step` to arrive."""

    def __init__(self, monkeypatch, step):
        self.now, demux = 0.0, Stream._demux

        def slowly(stream):
            for packet in demux(stream):
                self.now += step
                yield packet

        monkeypatch.setattr(Stream, "_demux", slowly)
        monkeypatch.setattr(streams, "monotonic", lambda: self.now)


@pytest.mark.parametrize("rate", [1, 5, 60])
@pytest.mark.parametrize("part", [b"--x\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n", b"%b"])
def test_mjpeg_is_timed_by_its_arrival(monkeypatch, rate, part):
    Clock(monkeypatch, 1 / rate)
    with serving(at_once(part % encoded(FRAMES[0]) * 90)) as address, Stream(address) as stream:
        frames = list(stream)
    assert stream.is_live and stream.rate == rate and frames[-1].number > 80
    assert [each.time for each in frames] == pytest.approx([each.number / rate for each in frames])


@pytest.mark.parametrize(("speed", "is_live"), [(0.5, True), (1, True), (3, False)])
def test_a_stream_that_comes_faster_than_it_plays_is_a_recording(monkeypatch, speed, is_live):
    Clock(monkeypatch, 1 / 25 / speed)
    content = write_unseekable(FRAMES * 30, "mpegts", "libx264")
    with serving(at_once(content)) as address, Stream(address) as stream:
        assert stream.is_live == is_live


@pytest.mark.parametrize("has_ended", [False, True])
def test_hls_is_live_until_its_playlist_ends(has_ended):
    segment = write_unseekable(FRAMES * 5, "mpegts", "libx264")
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n0.ts\n#EXTINF:1,\n1.ts\n"
    playlist += b"#EXT-X-ENDLIST\n" * has_ended

    def send(handler):
        at_once(playlist if ".m3u8" in handler.path else segment, "stated")(handler)

    with serving(send, "live.m3u8") as address, Stream(address) as stream:
        assert stream.is_live != has_ended
        assert len(list(stream)) == 50 if has_ended else next(iter(stream)).pixels.any()


def test_rtsp_asks_for_tcp():
    with serving_rtsp(asked := []) as address, Stream(address) as stream:
        frames = list(islice(stream, 3))
    assert stream.is_live and len(asked) == 1 and asked[0].startswith("RTP/AVP/TCP")
    np.testing.assert_allclose(
        [each.pixels for each in frames], np.full((3, 64, 64, 3), 128), atol=2
    )


def test_no_traceback_or_log_holds_the_password(caplog):
    caplog.set_level(logging.DEBUG)
    av.logging.set_level(av.logging.DEBUG)
    try:
        with serving(at_once(b"")) as address, pytest.raises(VideoError, match="opened") as caught:
            Stream(address)
    finally:
        av.logging.set_level(None)
    assert "secret" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_mac_camera_gets_a_rate_that_it_has_and_is_waited_for(tmp_path, monkeypatch):
    real = av.open(str(write_clip(tmp_path / "a.mkv", FRAMES)))
    packets = (packet for packet in real.demux() if packet.size)

    def demux():
        if packet := next(packets, None):
            yield packet
        raise av.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    def open_camera(name, mode, format, options, **_):
        assert (name, format) == ("0", "avfoundation")
        if options.get("framerate") != "15":
            raise av.error.OSError(errno.EIO, "Input/output error")
        kept = {each: getattr(real, each) for each in ("streams", "format", "metadata", "close")}
        return SimpleNamespace(**kept, demux=demux, start_time=0, duration=None)

    monkeypatch.setattr(av, "open", open_camera)
    monkeypatch.setattr(streams, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(streams, "_PATIENCE_SECONDS", 0.5)
    with (
        Stream("camera:0") as stream,
        pytest.raises(VideoError, match=r"stopped sending.*5 frames"),
    ):
        list(stream)
