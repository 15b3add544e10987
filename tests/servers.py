"""Cameras and recordings that the tests serve on the loopback interface."""

import io
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest
from PIL import Image

from lowrank_dpm.video import addresses
from tests.synthetic import random_image

FRAMES = [random_image(70, 90, seed) for seed in range(5)]
_MOST_FRAMES = 3000


@pytest.fixture(autouse=True)
def private_key(tmp_path_factory, monkeypatch):
    """The key for the names of addresses is kept out of the user's home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
    monkeypatch.setattr(addresses, "user_state_path", lambda name: folder / name)
    addresses._private_key.cache_clear()
    return folder / "lowrank-dpm" / "address-key"


def encoded(pixels, format="JPEG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@contextmanager
def _running(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def serving(send, path="live"):
    """Yield the address of a server whose answer is what `send` writes to the handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            with suppress(OSError, av.FFmpegError):
                send(self)

        def log_message(self, *_):
            pass

    with _running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as port:
        yield f"http://me:secret@127.0.0.1:{port}/{path}?key=secret"


def at_once(content, length=None):
    """`length` is "stated", "chunked", or None for a connection that just closes."""

    def send(handler):
        if length == "stated":
            handler.send_header("Content-Length", len(content))
        if length == "chunked":
            handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)
        handler.wfile.write(chunks if length == "chunked" else content)

    return send


def camera(until=None, stored=0):
    """A live transport stream of 50 frames a second, after `stored` that come at once."""

    def send(handler):
        handler.end_headers()
        with av.open(handler.wfile, "w", "mpegts", {"flush_packets": "1"}) as container:
            stream = container.add_stream("libx264", 50, {"tune": "zerolatency", "g": "10"})
            stream.codec_context.height, stream.codec_context.width = FRAMES[0].shape[:2]
            for number in range(_MOST_FRAMES):
                frame = av.VideoFrame.from_ndarray(FRAMES[number % 5], format="rgb24")
                frame.pts = number
                container.mux(stream.encode(frame))
                time.sleep(0.02 * (number >= stored))
                if until and until.is_set():
                    break

    return send


@contextmanager
def serving_rtsp(asked):
    """A camera that sends grey JPEG frames over TCP. Each transport asked for goes into `asked`."""
    jpeg = encoded(FRAMES[0][:64, :64] * 0 + 128, subsampling=2)
    scan = jpeg[jpeg.index(b"\xff\xda") + 14 : -2]
    description = "v=0\r\ns=door\r\nt=0 0\r\nm=video 0 RTP/AVP 26\r\na=control:track1\r\n"

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while (method := self.answer()) not in ("PLAY", None):
                    pass
                for number in range(_MOST_FRAMES if method else 0):
                    packet = struct.pack(">BBHII", 0x80, 0x80 | 26, number, number * 3600, 1)
                    packet += bytes([0, 0, 0, 0, 1, 75, 8, 8]) + scan
                    self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
                    time.sleep(0.04)

        def answer(self):
            if not (lines := list(iter(lambda: self.rfile.readline().decode().strip(), ""))):
                return None
            method, headers = lines[0].split()[0], dict(line.split(": ", 1) for line in lines[1:])
            body = description if method == "DESCRIBE" else ""
            reply = ["RTSP/1.0 200 OK", f"CSeq: {headers['CSeq']}", f"Content-Length: {len(body)}"]
            if method == "SETUP":
                asked.append(headers["Transport"])
                reply += ["Session: 1", "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"]
            self.wfile.write("\r\n".join([*reply, "", body]).encode())
            return method

    with _running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as port:
        yield f"rtsp://127.0.0.1:{port}/door"
