"""Pages, animations and videos of disorderly times in `detect`, and pipes."""

import os
import threading
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from lowrank_dpm import Detector, blur_video, draw_detections
from lowrank_dpm.video import Video
from tests.clips import join_clips, write_reordered, write_tracks, write_unseekable
from tests.command import files_under
from tests.synthetic import random_image

PAGES = [random_image(70, 90, seed) // 64 * 64 for seed in range(3)]
needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


def write_pages(name, pages=PAGES, **options):
    first, *later = map(Image.fromarray, pages)
    first.save(name, save_all=True, append_images=later, **options)


def assert_searched_and_drawn(records, drawing, pages):
    assert [record["frame"] for record in records] == list(range(len(pages)))
    detector = Detector("thing.npz")
    with Image.open(drawing) as drawn:
        for record, copy, page in zip(records, ImageSequence.Iterator(drawn), pages, strict=True):
            found = detector.detect(page)
            assert len(record["detections"]) == len(found) > 0
            np.testing.assert_array_equal(copy.convert("RGB"), draw_detections(page, found))


def test_pages_of_any_size_are_frames_and_all_are_drawn(command):
    pages = [PAGES[0], PAGES[0], random_image(101, 75)]
    write_pages("scan.tiff", pages)
    ended = command("detect -m thing.npz scan.tiff --draw out")
    assert (ended.status, ended.err) == (0, "")
    assert [record["time"] for record in ended.records] == [None] * 3
    assert_searched_and_drawn(ended.records, "out/scan.tiff", pages)


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", ["large.jpg", "large.tif"])
def test_pillows_lower_limit_is_not_mentioned(command, monkeypatch, name):
    Image.fromarray(PAGES[0]).save(name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", int(0.89 * 70 * 90))
    ended = command(f"detect -m thing.npz {name}")
    assert (ended.status, ended.err, len(ended.records)) == (0, "", 1)


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_an_animation_is_frames_with_times(command, suffix):
    write_pages(f"clip{suffix}", duration=200, lossless=True)
    records = command(f"detect -m thing.npz clip{suffix} --draw out").records
    assert [record["time"] for record in records] == [0, 0.2, 0.4]
    with Image.open(f"out/clip{suffix}") as drawn, Image.open(f"clip{suffix}") as original:
        assert (drawn.format, drawn.n_frames) == (original.format, 3)
    if suffix != ".gif":  # Its palette cannot hold every colour.
        assert_searched_and_drawn(records, f"out/clip{suffix}", PAGES)


def test_the_other_formats_tell_pages_apart(command):
    write_pages("7.tif")
    line = "detect -m thing.npz 7.tif --format"
    assert command(f"{line} yolo -o labels").status == 0
    assert files_under("labels")[1:] == [
        *(f"7.frames/00000{n}.txt" for n in range(3)),
        "classes.txt",
    ]
    table = command(f"{line} table")
    assert {row.split()[-2] for row in table.out.splitlines()} == {"frame", "0", "1", "2"}
    assert "in 3 frames" in table.err
    assert all(f'"image_id": {n},' in command(f"{line} coco").out for n in (1, 2, 3))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_document_gives_its_first_pages_and_is_named(command):
    write_pages("scan.tif")
    os.truncate("scan.tif", Path("scan.tif").stat().st_size * 5 // 6)
    ended = command("detect -m thing.npz scan.tif --draw out")
    assert ended.status == 1 and "scan.tif: the image is truncated" in ended.err
    assert_searched_and_drawn(ended.records, "out/scan.tif", PAGES[:2])


@needs_pipes
def test_pages_can_come_through_a_pipe(command):
    write_pages("scan.tif")
    os.mkfifo("pipe")
    content = Path("scan.tif").read_bytes()
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
    records = command("detect -m thing.npz pipe --draw out").records
    assert_searched_and_drawn(records, "out/pipe.tif", PAGES)


@needs_pipes
def test_a_pipe_in_a_folder_is_never_opened(command):
    Path("out").mkdir()
    for name in ("photos/pipe.jpg", "photos/pipe.mp4", "out/a.png"):
        os.mkfifo(name)
    ended = command("detect -m thing.npz photos")
    assert (ended.status, len(ended.records)) == (0, 3)
    command("detect -m thing.npz photos --draw out --force").assert_refused("a.png is in the way")


@pytest.mark.parametrize("name", ["reordered.avi", "joined.ts"])
def test_a_drawn_video_shows_every_frame_for_its_time(command, name):
    frames = [random_image(48, 64, seed) for seed in range(12)]
    write_reordered("reordered.avi", frames)
    join_clips(Path("joined.ts"), *[write_reordered(Path("half.ts"), frames[:6])] * 2)
    ended = command(f"detect -m thing.npz {name} --draw out")
    times = pytest.approx(np.arange(12) / 25)
    assert ended.status == 0 and [record["time"] for record in ended.records] == times
    with av.open(str(Path("out", name).with_suffix(".mp4"))) as drawn:
        assert [frame.time for frame in drawn.decode()] == times


@pytest.mark.parametrize(
    ("format", "codec", "suffixes"),
    [
        ("asf", "wmv2", [".asf"]),
        ("vob", "mpeg2video", [".VOB", ".vro"]),
        ("mxf", "mpeg2video", [".mxf"]),
        ("hevc", "libx265", [".h265", ".265", ".hevc"]),
        ("h264", "libx264", [".264"]),
        ("mjpeg", "mjpeg", [".mjpeg", ".mjpg"]),
        ("mpeg2video", "mpeg2video", [".m2v"]),
        ("mpegts", "mpeg2video", [".m2t", ".tod"]),
        ("ivf", "libvpx", [".ivf"]),
    ],
)
def test_rarer_videos_in_a_folder_are_read(command, format, codec, suffixes):
    Path("clips").mkdir()
    for suffix in suffixes:
        Path(f"clips/a{suffix}").write_bytes(write_unseekable(PAGES * 2, format, codec))
    ended = command("detect -m thing.npz clips")
    assert (ended.status, ended.err, len(ended.records)) == (0, "", 6 * len(suffixes))


def test_each_video_track_is_searched_and_copied_but_cover_art_is_not(command):
    name = "two.mp4"
    write_tracks(name, PAGES, [page[:50] for page in PAGES[:2]], cover=PAGES[0])
    ended = command(f"detect -m thing.npz {name} --blur out")
    assert (ended.status, ended.err) == (0, "")
    searched = [(record["file"], record["height"]) for record in ended.records]
    assert searched == [(name, 70)] * 3 + [(f"{name}#track2", 50)] * 2
    assert files_under("out") == ["two-track2.mp4", "two.mp4"]


def test_reading_one_of_several_tracks_is_said(caplog):
    write_tracks("two.mp4", PAGES, PAGES[::-1])
    with Video("two.mp4", track=1) as video:
        np.testing.assert_array_equal([frame.pixels for frame in video], PAGES[::-1])
    assert video.tracks == 2 and not caplog.text
    with Video("two.mp4"):
        assert "first of 2 video tracks" in caplog.text


def faces_in(path, track=0, threshold=None):
    detector = Detector("face", min_size=24, threshold=threshold)
    with Video(path, track=track) as video:
        return [len(detector.detect(frame.pixels)) for frame in video]


@pytest.mark.slow
def test_blur_video_hides_a_face_in_any_track(shared):
    original = shared / "inputs/media/twocam.mp4"
    blur_video(original, "safe.mp4", Detector("face").for_hiding())
    assert faces_in(original, 1) == [1] * 6
    assert faces_in("safe.mp4", 0) == faces_in("safe.mp4", 1) == [0] * 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"), [("pan.mts", 10), ("hlg.mov", 6), ("cam.asf", 6), ("turn.ts", 12)]
)
def test_the_face_in_a_devices_video_is_hidden_in_every_frame(command, shared, name, count):
    ended = command("detect -m face --blur out", shared / "inputs/media" / name)
    assert ended.status == 0 and all(record["detections"] for record in ended.records)
    # The original has one plain face. The copy may not have even a faint one.
    assert faces_in(shared / "inputs/media" / name, threshold=0) == [1] * count
    assert faces_in(Path("out", name).with_suffix(".mp4")) == [0] * count
