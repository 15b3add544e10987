"""`detect --track`, `--line`, `--zone` and `--format totals`."""

import csv
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lowrank_dpm import Detector, detect_files
from lowrank_dpm.jobs.sources import SAMPLE
from lowrank_dpm.video import Video
from tests.clips import write_clip, write_unseekable
from tests.command import files_under, start_heeding

PLACES = "--line 160,0,160,128 --zone 0,0,130,0,130,128,0,128"
HEADER = "file,label,place,in,out\n"


def rows(file, line="1,0", zone="1,1"):
    counts = {"all": "1,0", "line 1": line, "zone 1": zone}
    return "".join(f'"{file}","face","{place}",{own}\n' for place, own in counts.items())


@pytest.fixture(scope="module")
def frames():
    """A face goes from left to right."""
    with Image.open(SAMPLE) as photo:
        head = np.array(photo.crop((140, 30, 310, 220)).resize((112, 128)))
    sides = (((0, 0), (x, 208 - x), (0, 0)) for x in range(16, 200, 10))
    return [np.pad(head, each, constant_values=128) for each in sides]


@pytest.fixture(autouse=True)
def door(folder, frames):
    write_clip("door.mp4", frames)


def test_each_video_has_its_own_totals_and_an_earlier_file_is_ours_to_replace(command, frames):
    write_clip("back.mp4", frames[::-1])
    expected = HEADER + rows("door.mp4") + rows("back.mp4", "0,1", "1,0")
    line = f"detect -m face door.mp4 back.mp4 {PLACES} --format totals"
    assert command(line) == (0, expected, "")
    for _ in range(2):
        assert command(f"{line} -o totals.csv") == (0, "", "")
    assert [path.read_text() for path in Path().glob("*.csv")] == [expected]


def test_every_format_that_has_room_holds_the_identity(command):
    def run(options):
        for _ in range(2):  # The second run knows the file of the first.
            assert command(f"detect -m face door.mp4 --track {options}").status == 0
        return Path(options.split()[-1])

    lines = run("-o a.jsonl").read_text().splitlines()
    found = [one["track_id"] for line in lines for one in json.loads(line)["detections"]]
    assert found == [1] * 17
    assert [one["track_id"] for one in json.loads(run("-o a.json").read_text())] == found
    table = csv.DictReader(run("-o a.csv").read_text().splitlines())
    assert [int(row["track_id"]) for row in table] == found
    header, first, *_ = run("--format table -o a.txt").read_text().splitlines()
    assert dict(zip(header.split(), first.split(), strict=True))["id"] == "1"
    label = run("--format yolo -o labels") / "door.frames/000009.txt"
    assert label.read_text().split()[5:] == ["1"]
    for format in ("csv", "jsonl", "coco"):
        assert "track_id" not in command(f"detect -m face door.mp4 --format {format}").out


def test_a_table_ends_with_the_totals(command):
    assert (
        "face, line 1: 1 in, 0 out"
        in command(f"detect -m face door.mp4 {PLACES} --format table").err
    )


def test_blurring_hides_from_the_first_frame_and_leaves_the_totals_alone(command):
    assert command("detect -m face door.mp4 --blur plain").status == 0
    ended = command(f"detect -m face door.mp4 {PLACES} --format totals --blur safe --draw drawn")
    assert ended == (0, HEADER + rows("door.mp4"), "")
    plain, safe, drawn = map(first_frame, ("plain", "safe", "drawn"))
    assert (plain == safe).all() and np.ptp(drawn[120, 160]) > 80 > np.ptp(safe[120, 160])


def first_frame(folder):
    with Video(f"{folder}/door.mp4") as video:
        return next(iter(video)).pixels


def test_crops_are_numbered_by_identity(frames):
    write_clip("two.mp4", frames[:4] + frames[-4:])
    batch = detect_files(Detector("face"), "two.mp4", track=True, crops="crops")
    assert batch.totals == {"two.mp4": [("face", "all", 2, 0)]}
    assert [Path(name).stem for name in files_under("crops")] == [
        "000002-1",
        "000003-1",
        "000006-2",
        "000007-2",
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("photos --track", "still images such as"),
        ("door.mp4 photos/a.png --format totals", "a.png"),
        ("door.mp4 --line 1,2,3", "four numbers"),
        ("door.mp4 --zone a,b", "numbers and commas"),
        ("door.mp4 --zone 0,0,90,90", "three or more corners"),
        ("door.mp4 --line 600,0,600,432", "door.mp4: line 1 is not inside the frame of 320x128"),
        ("pages.tif --track", "pages.tif: pages have no times"),
    ],
)
def test_what_cannot_be_counted_is_refused(command, frames, options, words):
    (page := Image.fromarray(frames[0])).save("pages.tif", save_all=True, append_images=[page])
    command(f"detect -m face {options} -o out.csv --draw out").assert_refused(words)
    assert not Path("out.csv").exists() and not files_under("out")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("output", ["", "-o live.csv"])
def test_a_live_source_gives_totals_as_it_goes_and_keeps_them(frames, output):
    line, expected = f"detect -m face - {PLACES} --format totals {output}", HEADER + rows("./-")
    with start_heeding(signal.SIGINT, line, stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(write_unseekable(frames + frames[-1:] * 20, "mpegts", "libx264"))
        process.stdin.flush()
        latest, file = {}, Path("live.csv")
        (guard := threading.Timer(120, process.kill)).start()  # A failure must not hang.
        while process.poll() is None and "".join(latest.values()) != expected:
            time.sleep(0.01)
            text = (
                (file.read_text() if file.exists() else "") if output else process.stdout.readline()
            )
            latest |= {row.rsplit(",", 2)[0]: row for row in text.splitlines(keepends=True)}
        guard.cancel()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
        assert file.read_text() == expected if output else process.stdout.read() == ""


@pytest.mark.slow
def test_six_people_pass_in_the_shared_clip(command, shared):
    clip = shared / "data/video/one-by-one-person-detection.mp4"
    [row] = csv.DictReader(command("detect -m pedestrian --format totals", clip).out.splitlines())
    assert (row["place"], row["in"], row["out"]) == ("all", "6", "6")
