import logging
import os
import shutil
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lowrank_dpm import Detector
from lowrank_dpm.video import Video
from tests.clips import write_clip
from tests.command import files_under
from tests.synthetic import random_image, random_model

PHOTOS = ["photos/a.png", "photos/b.jpg", "photos/more/c.png"]
FRAMES = [random_image(61, 75, seed) for seed in range(4)]


def assert_matches(record, found):
    detections = record["detections"]
    assert len(found) > 0
    assert [each["label"] for each in detections] == found.labels.tolist()
    assert [each["component"] for each in detections] == found.components.tolist()
    np.testing.assert_allclose([each["box"] for each in detections], found.boxes, atol=0.0051)
    np.testing.assert_allclose([each["score"] for each in detections], found.scores, atol=5.1e-6)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_folder_with_two_models_gives_the_librarys_results(command, threads):
    random_model(1, label="other", operating_point=-0.9).save("other.npz")
    ended = command(f"detect -m thing.npz --model other.npz photos --threads {threads}")
    assert (ended.status, ended.err) == (0, "")
    assert [record["file"] for record in ended.records] == PHOTOS
    assert [record["width"] for record in ended.records] == [90, 91, 92]
    detector = Detector(["thing.npz", "other.npz"])
    for record in ended.records:
        assert_matches(record, detector.detect(record["file"]))


def test_options_mean_what_the_python_arguments_mean(command):
    options = {"threshold": -1.2, "min_size": 24, "max_size": 40, "overlap": 0.3, "search": "exact"}
    line = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    (record,) = command(f"detect -m thing.npz photos/a.png --components 1 {line}").records
    assert_matches(record, Detector("thing.npz", components=[1], **options).detect(PHOTOS[0]))


def test_a_file_given_twice_is_searched_once(command):
    records = command("detect -m thing.npz photos/b.jpg photos").records
    assert [record["file"] for record in records] == [PHOTOS[1], PHOTOS[0], PHOTOS[2]]


@pytest.mark.parametrize("threads", [1, 2])
def test_bad_files_are_named_and_the_rest_are_processed(command, threads):
    good = command("detect -m thing.npz photos").out
    Path("photos/aa.jpg").write_bytes(Path("photos/b.jpg").read_bytes()[:900])
    Path("photos/ab.mp4").write_text("not a video")
    Path("photos/ac.png").symlink_to("gone.png")
    ended = command(f"detect -m thing.npz photos --draw out --threads {threads}")
    assert (ended.status, ended.out) == (1, good)
    first, second, third, summary = ended.err.splitlines()
    assert "photos/aa.jpg" in first and "truncated" in first
    assert "photos/ab.mp4" in second and "photos/ac.png" in third
    assert "in 3 images; 3 files could not be read" in summary
    assert files_under("out") == ["a.png", "b.jpg", "more/c.png"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_an_image_can_come_through_a_pipe(command):
    os.mkfifo("pipe")
    image = Path(PHOTOS[0]).read_bytes()
    threading.Thread(target=Path("pipe").write_bytes, args=[image], daemon=True).start()
    (record,) = command("detect -m thing.npz pipe --draw out").records
    assert_matches(record, Detector("thing.npz").detect(PHOTOS[0]))
    assert Image.open("out/pipe.png").size == (90, 70)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_turned_video_among_images(command, threads):
    def turn(_, stream):
        stream.set_display_rotation(90)

    write_clip("photos/ab.MOV", FRAMES, [0, 30, 400, 450], setup=turn)
    ended = command(f"detect -m thing.npz photos --draw out --threads {threads}")
    assert ended.status == 0
    assert [record.get("frame") for record in ended.records] == [None, 0, 1, 2, 3, None, None]
    assert [record["time"] for record in ended.records[1:5]] == [0, 0.03, 0.4, 0.45]
    for record, frame in zip(ended.records[1:5], FRAMES, strict=True):
        assert_matches(record, Detector("thing.npz").detect(np.rot90(frame)))
    with Video("out/ab.mp4") as drawn:
        frames = [(frame.pixels.shape, round(frame.time, 6)) for frame in drawn]
    assert frames == [((76, 62, 3), time) for time in (0, 0.03, 0.4, 0.45)]


def test_a_truncated_video_gives_what_it_has(command):
    clip = write_clip(Path("cut.mkv"), [random_image(48, 48, seed) for seed in range(40)])
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 3])
    ended = command("detect -m thing.npz cut.mkv photos/a.png --draw out")
    assert ended.status == 1 and "cut.mkv: the video is truncated" in ended.err
    *frames, last = ended.records
    assert last["file"] == PHOTOS[0]
    with Video("out/cut.mp4") as drawn:
        assert len(list(drawn)) == len(frames) > 5


def test_few_frames_are_alive_at_a_time(command, monkeypatch):
    write_clip("long.mkv", FRAMES * 15)
    decode, seen, alive = Video.__iter__, [], []

    def watched(video):
        for frame in decode(video):
            seen.append(weakref.ref(frame.pixels))
            alive.append(sum(each() is not None for each in seen))
            yield frame

    monkeypatch.setattr(Video, "__iter__", watched)
    assert len(command("detect -m thing.npz long.mkv --draw out --threads 2").records) == 60
    assert max(alive) <= 6


def test_video_without_its_extra_names_it_and_spares_the_images(command, monkeypatch):
    write_clip("photos/clip.mp4", FRAMES)
    monkeypatch.setitem(sys.modules, "av", None)
    command("detect -m thing.npz photos/clip.mp4").assert_refused('pip install ".[video]"')
    ended = command("detect -m thing.npz photos")
    assert (ended.status, len(ended.records)) == (1, 3)


def test_too_much_enlargement_names_the_file_and_the_mend(command):
    write_clip("big.mp4", [np.zeros((300, 400, 3), np.uint8)])
    command("detect -m thing.npz big.mp4 --min-size 1").assert_refused("big.mp4", "min_size")


def test_the_librarys_notices_reach_standard_error_only(command, monkeypatch):
    detect_many = Detector.detect_many

    def with_notice(*arguments, **settings):
        logging.getLogger("lowrank_dpm").info("A notice.")
        return detect_many(*arguments, **settings)

    monkeypatch.setattr(Detector, "detect_many", with_notice)
    ended = command("detect -m thing.npz photos")
    assert (ended.err, len(ended.records)) == ("A notice.\n", 3)


def test_the_first_command_finds_the_face_in_the_sample(command):
    ended = command("detect --model face --draw out")
    assert ended.status == 0 and "sample image" in ended.err
    (record,) = ended.records
    (face,) = record["detections"]
    left, top, right, bottom = np.array(face["box"]) / record["width"]
    assert 0.3 < left < 0.4 and 0.1 < top < 0.2 and 0.5 < right < 0.6 and 0.3 < bottom < 0.4
    assert files_under("out") == ["astronaut.jpg"]


def test_a_person_is_found_in_a_real_photograph(command, shared):
    shutil.copy(shared / "data/VOC2007/JPEGImages/000001.jpg", "photo.jpg")
    (record,) = command("detect photo.jpg -m", shared / "models/release5/person_final.mat").records
    (person,) = record["detections"]
    assert person["label"] == "person"
    np.testing.assert_allclose(person["box"], [7, 11, 352, 498], atol=50)
