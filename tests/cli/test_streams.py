"""Standard input, and streams that these tests serve on the loopback interface."""

import io
import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice
from pathlib import Path

import av
import pytest

from lowrank_dpm.video import Stream, Video, VideoError
from lowrank_dpm.video.streams import is_stream, public_name
from tests.clips import write_clip
from tests.command import files_under, start_heeding
from tests.synthetic import random_image

FRAMES = [random_image(70, 90, seed) for seed in range(5)]


@contextmanager
def serving(send):
    """Yield the address of a server whose answer is what `send` writes to the file it is given."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            with suppress(OSError, av.FFmpegError):
                send(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://me:secret@127.0.0.1:{server.server_port}/live?key=secret"
        server.shutdown()


def camera(frames=None, sent=lambda number: None):
    """A live transport stream, of 50 frames a second."""

    def send(handler):
        handler.end_headers()
        with av.open(handler.wfile, "w", "mpegts", {"flush_packets": "1"}) as container:
            stream = container.add_stream("libx264", 50, {"tune": "zerolatency", "g": "10"})
            stream.codec_context.height, stream.codec_context.width = FRAMES[0].shape[:2]
            for number in islice(count(), frames):
                frame = av.VideoFrame.from_ndarray(FRAMES[number % 5], format="rgb24")
                frame.pts = number
                container.mux(stream.encode(frame))
                sent(number)
                time.sleep(0.02)

    return send


def pipe(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))


@pytest.mark.parametrize(
    "name", ["photos/a.png", "photos/b.jpg", "a.mp4", "a.mkv", "a.ts", "a.avi"]
)
def test_standard_input_gives_what_the_file_gives(command, monkeypatch, name):
    if not Path(name).exists():
        write_clip(name, FRAMES, codec="libx264", layout="yuv420p")
    expected = [record | {"file": "-"} for record in command(f"detect -m thing.npz {name}").records]
    pipe(monkeypatch, Path(name).read_bytes())
    assert command("detect -m thing.npz - --blur out --min-size 32 --threshold -0.9").status == 0
    assert [Path(copy).stem for copy in files_under("out")] == ["stdin"]
    pipe(monkeypatch, Path(name).read_bytes())
    assert command("detect -m thing.npz -").records == expected


@pytest.mark.parametrize(("content", "words"), [(b"", "is empty"), (b"hello", "stdin")])
def test_standard_input_that_is_no_image_is_named(command, monkeypatch, content, words):
    pipe(monkeypatch, content)
    command("detect -m thing.npz -").assert_refused(words)


def test_a_slow_reader_gets_the_newest_frame():
    ended = threading.Event()
    with serving(camera(60, lambda number: number == 59 and ended.set())) as address:
        with Stream(address) as stream:
            frames = iter(stream)
            first = next(frames)
            assert ended.wait(60)
            stream._reader.join(60)
            rest = [frame.number for frame in frames]
        assert stream.is_live and first.number < 59 and rest == [59]


def test_a_served_recording_loses_no_frame(command):
    content = write_clip(Path("a.mkv"), FRAMES).read_bytes()

    def send(handler):
        handler.send_header("Content-Length", len(content))
        handler.end_headers()
        handler.wfile.write(content)

    with serving(send) as address:
        ended = command("detect -m thing.npz", address)
    assert [record["frame"] for record in ended.records] == [0, 1, 2, 3, 4]
    assert "secret" not in ended.out + ended.err


def test_a_source_that_is_no_video_is_named_without_its_password():
    with (
        serving(lambda handler: handler.end_headers()) as address,
        pytest.raises(VideoError, match="cannot be opened") as caught,
    ):
        Stream(address)
    assert "secret" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_ends_a_live_source_and_keeps_the_results():
    with serving(camera()) as address:
        line = f"detect -m thing.npz {address} -o found.jsonl --blur out"
        with start_heeding(signal.SIGINT, line, stdin=subprocess.DEVNULL) as process:
            while process.poll() is None and not files_under("out"):
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
    records = [json.loads(line) for line in Path("found.jsonl").read_text().splitlines()]
    [copy] = files_under("out")
    with Video(f"out/{copy}") as video:
        assert len(list(video)) == len(records) > 0
    assert "secret" not in copy + records[0]["file"] and process.returncode == -signal.SIGINT


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("rtsp://me:p@ss@example.invalid:554/door?token=1", "rtsp://example.invalid:554/door"),
        ("camera:0", "camera:0"),
        ("/dev/video1", "/dev/video1"),
        ("12:30.mp4", None),
        ("concat:a.mp4|b.mp4", None),
        ("file:///a.mp4", None),
    ],
)
def test_which_names_are_streams(source, name):
    assert (public_name(source) if is_stream(source) else None) == name
