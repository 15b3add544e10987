"""Standard input, and streams that these tests serve on the loopback interface."""

import io
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from lowrank_dpm import Detector, detect_files
from lowrank_dpm.jobs.piped import Pipe
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.video import Video, VideoError
from lowrank_dpm.video.streams import PipedVideo
from tests.clips import write_clip, write_unseekable
from tests.command import files_under, start_heeding
from tests.servers import FRAMES, at_once, camera, encoded, private_key, serving  # noqa: F401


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


@pytest.mark.parametrize(
    ("content", "words"), [(b"", "is empty"), (b"hello", "standard input: not an")]
)
def test_standard_input_that_is_no_image_is_named(command, monkeypatch, content, words):
    pipe(monkeypatch, content)
    command("detect -m thing.npz -").assert_refused(words)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "PPM", "BMP"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_every_image_in_a_pipe_is_searched(command, monkeypatch, format, count):
    pipe(monkeypatch, b"".join(encoded(frame, format) for frame in FRAMES[:count]))
    ended = command("detect -m thing.npz -")
    assert (ended.status, ended.err) == (0, "")
    numbers = list(range(count)) if count > 1 else [None]
    assert [record.get("frame") for record in ended.records] == numbers


def test_piped_photos_keep_their_own_size_and_orientation(command, monkeypatch):
    turned = Image.Exif()
    turned[274] = 6
    photos = encoded(FRAMES[0]), encoded(FRAMES[1], exif=turned), encoded(FRAMES[2][:50])
    pipe(monkeypatch, b"".join(photos))
    assert [each["height"] for each in command("detect -m thing.npz -").records] == [70, 90, 50]
    with PipedVideo(io.BytesIO(b"".join(photos)), "photos") as video:
        shown, upright = list(video)[1].pixels, np.rot90(FRAMES[1], -1).astype(int)
    assert np.abs(shown - upright).mean() < np.abs(shown - upright[::-1, ::-1]).mean() / 2


@pytest.mark.parametrize("kind", ["preview", "thumbnails"])
def test_the_parts_of_one_piped_photo_are_no_video(command, monkeypatch, kind):
    small = FRAMES[1][:16, :16]
    if kind == "preview":
        photo = encoded(FRAMES[0], "MPO", save_all=True, append_images=[Image.fromarray(small)])
    else:
        photo = encoded(FRAMES[0], icc_profile=encoded(small) * 2)
    pipe(monkeypatch, photo)
    assert command("detect -m thing.npz - --draw out").records[0]["width"] == 90
    assert not files_under("out")[0].endswith(".mp4")


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("avi", "mpeg4", {}),
        ("asf", "wmv2", {}),
        ("ivf", "libvpx", {}),
        ("mxf", "mpeg2video", {}),
        ("vob", "mpeg2video", {}),
        ("mpeg2video", "mpeg2video", {}),
        ("hevc", "libx265", {}),
        ("mpjpeg", "mjpeg", {}),
        ("mpegts", "libx264", {"mpegts_m2ts_mode": "1"}),
        ("mp4", "libx264", {"movflags": "empty_moov+frag_keyframe"}),
    ],
)
def test_a_video_that_was_written_to_a_pipe_is_whole(command, monkeypatch, format, codec, options):
    pipe(monkeypatch, write_unseekable(FRAMES * 2, format, codec, options))
    ended = command("detect -m thing.npz -")
    assert (ended.status, ended.err, len(ended.records)) == (0, "", 10)


def test_a_served_recording_loses_no_frame_and_no_secret(command):
    with serving(at_once(write_unseekable(FRAMES * 20, "mpegts", "libx264"))) as address:
        ended = command("detect -m thing.npz --draw out --crops crops", address)
    assert (ended.status, ended.err) == (0, "")
    assert [record["frame"] for record in ended.records] == list(range(100))
    assert "secret" not in ended.out + "".join(files_under("."))
    assert not any(b"secret" in Path("out", name).read_bytes() for name in files_under("out"))


@pytest.mark.parametrize(
    "address",
    [
        "rstp://me:secret@127.0.0.1/door",
        "rtsp:/me:secret@127.0.0.1/door",
        "me:secret@127.0.0.1/door",
        "127.0.0.1/door?pwd=secret",
        "rtsp://me:secret/secret@127.0.0.1/door",
        "ftp://127.0.0.1/" + "secret" * 60,
    ],
)
def test_a_mistyped_address_is_refused_without_its_secret(command, address):
    ended = command("detect -m thing.npz", address)
    ended.assert_refused()
    assert "secret" not in ended.err


def test_cameras_and_files_are_read_side_by_side(command, monkeypatch):
    """The cameras go on until each source has given a result."""
    seen, done, dumps = set(), threading.Event(), json.dumps

    def noted(record, **options):
        if isinstance(record, dict) and "file" in record:
            seen.add(record["file"])
        if len(seen) == 5:
            done.set()
        return dumps(record, **options)

    monkeypatch.setattr(json, "dumps", noted)
    with serving(camera(until=done)) as address:
        ended = command(
            "detect -m thing.npz --draw out", f"{address}&n=1", f"{address}&n=2", "photos"
        )
    assert ended.status == 0 and done.is_set() and len(files_under("out")) == 5
    assert [record["file"] for record in ended.records][-1].startswith("http://127.0.0.1")


def frames_in(folder):
    """Of the one video in it, which may be growing."""
    count = 0
    with suppress(VideoError, ValueError):
        [name] = files_under(folder)
        with Video(Path(folder, name)) as video:
            for _ in video:
                count += 1
    return count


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
    assert frames_in("out") == len(records) > 0 and process.returncode == -signal.SIGINT


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_does_not_wait_for_a_silent_pipe():
    line = "detect -m thing.npz - --draw out"
    with start_heeding(signal.SIGINT, line, stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(write_unseekable(FRAMES * 20, "mpegts", "libx264"))
        process.stdin.flush()
        first = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        lines = [first, *process.stdout]
        assert process.wait(60) == -signal.SIGINT and frames_in("out") == len(lines)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("source", ["-", "clip.ts"])
def test_ctrl_c_does_not_wait_for_a_reader_that_has_stopped_reading(source):
    Path("clip.ts").write_bytes(write_unseekable(FRAMES * 4, "mpegts", "libx264"))
    line = f"detect -m thing.npz {source} --draw out --threshold -9 --overlap 1 --parts"
    unread, output = os.pipe()
    with (
        subprocess.Popen(["cat", "clip.ts"], stdout=subprocess.PIPE) as sender,
        start_heeding(signal.SIGINT, line, stdin=sender.stdout, stdout=output) as process,
        open(unread),  # noqa: PTH123
        open(output, "w"),  # noqa: PTH123
    ):
        while process.poll() is None and select.select([], [output], [], 0)[1]:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert frames_in("out") > 0 if source == "-" else files_under("out") == []


@pytest.mark.slow
def test_an_error_ends_the_run_although_the_pipe_stays_open():
    program = (
        "import lowrank_dpm as dpm\nfrom lowrank_dpm.jobs.detecting import detect_files\n"
        "def stop(task, done, _):\n    if task == 'Detecting' and done: raise SystemExit(7)\n"
        "detect_files(dpm.Detector('thing.npz'), ['-', 'photos'], progress=stop)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        process.stdin.write(write_unseekable(FRAMES, "mpegts", "libx264"))
        process.stdin.flush()
        assert process.wait(120) == 7


def named_pipe(content):
    if not hasattr(os, "mkfifo"):
        pytest.skip("needs named pipes")
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()


def test_the_copy_of_an_image_from_a_named_pipe_is_that_of_the_file(command, shared):
    with Image.open(shared / "inputs/media/p3.jpg") as wide:
        pixels = np.dstack([FRAMES[0], FRAMES[1][..., 0]])
        Image.fromarray(pixels).save("wide.png", icc_profile=wide.info["icc_profile"])
    named_pipe(Path("wide.png").read_bytes())
    assert command("detect -m thing.npz pipe wide.png --draw out").status == 0
    np.testing.assert_array_equal(Image.open("out/pipe.png"), Image.open("out/wide.png"))
    assert Image.open("out/pipe.png").mode == "RGBA"


@pytest.mark.parametrize("kind", ["images", "video"])
def test_every_frame_in_a_named_pipe_is_searched(command, kind):
    images = b"".join(map(encoded, FRAMES))
    named_pipe(images if kind == "images" else write_unseekable(FRAMES, "mpegts", "libx264"))
    ended = command("detect -m thing.npz pipe --draw out")
    assert (ended.status, len(ended.records), files_under("out")) == (0, 5, ["pipe.mp4"])


@pytest.mark.parametrize(
    "line",
    [
        *(f"detect -m thing.npz {name} @" for name in ["-o", "-m", "--draw", "--blur", "--crops"]),
        *(f"detect -m thing.npz {name} @" for name in ["--format", "--label", "--threads"]),
        *["detect -m thing.npz --output=@", "detect -m thing.npz -o@", "@", "info @"],
        *["info thing.npz @", "show thing.npz @", "evaluate -m thing.npz @", "train @ -o a.npz"],
        "evaluate -m thing.npz photos --scheduler @",
    ],
)
def test_an_address_in_the_wrong_place_shows_no_password(command, line):
    before = sorted(Path().iterdir())
    ended = command(line.replace("@", "rtsp://me:secret@127.0.0.1/door?key=secret"))
    ended.assert_refused("cannot be the address rtsp://127.0.0.1/door#")
    assert "secret" not in ended.err and sorted(Path().iterdir()) == before


def test_python_makes_no_folder_of_an_address():
    with pytest.raises(InputError, match="blur cannot be the address"):
        detect_files(Detector("thing.npz"), "photos", blur="rtsp://me:secret@127.0.0.1/door")


@pytest.mark.parametrize("format", ["bare JPEG", "JPEG", "PNG", "PPM", "BMP"])
def test_piped_images_are_searched_without_waiting_for_many(format):
    is_bare = format == "bare JPEG"
    one = write_unseekable(FRAMES[:1], "mjpeg", "mjpeg") if is_bare else encoded(FRAMES[0], format)
    content = io.BytesIO(one * 100)
    pipe = Pipe(SimpleNamespace(read=lambda size: content.read(min(size, 500))))
    with Source(Path("stdin.mp4"), Path("stdin.mp4"), pipe=pipe).open_video(1) as video:
        next(frames := iter(video))
        assert content.tell() < 8 * len(one) and len(list(frames)) == 99
