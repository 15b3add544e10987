"""What is left of a piped video when it comes twice, when the disk fills, and after a kill."""

import csv
import io
import json
import signal
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import pytest

from lowrank_dpm.video import Video
from tests.clips import write_clip
from tests.command import contents, files_under, start
from tests.synthetic import random_image

DETECT = "detect -m thing.npz --min-size 32 --threshold -0.9 -"
TEXTS = ["table", "jsonl", "csv", "counts", "coco"]


def recording(name="a.mkv", frames=3):
    images = [random_image(70, 90, seed % 5) for seed in range(frames)]
    return write_clip(Path(name), images, codec="libx264", layout="yuv420p").read_bytes()


def pipe(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))


def frames_in(format, path):
    """Parsed strictly, so that half a row fails."""
    text = Path(path).read_text()
    assert text.endswith("\n")
    if format == "table":
        return {int(row.split()[6]) for row in text.splitlines()[1:]}
    rows = {
        "jsonl": lambda: map(json.loads, text.splitlines()),
        "coco": lambda: json.loads(text),
    }.get(format, lambda: csv.DictReader(io.StringIO(text), strict=True))
    return {int(row["frame"]) for row in rows()}


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
@pytest.mark.parametrize("results", ["counts -o out/counts.csv", "yolo -o out/labels"])
def test_a_second_recording_replaces_nothing(command, monkeypatch, name, results):
    line = f"{DETECT} --blur out/safe --draw out/drawn --crops out/crops --format {results} --force"
    kept, counts = {}, []
    for _ in range(3):
        pipe(monkeypatch, recording(name))
        assert command(line).status == 0
        now = {name: content for name, content in contents("out").items() if "/." not in name}
        assert kept.items() < now.items()
        kept = now
        counts.append(len(now.keys() - {"labels/classes.txt"}))
    assert counts == [counts[0], 2 * counts[0], 3 * counts[0]]


def test_a_run_on_files_keeps_the_counts_of_a_recording(command, monkeypatch):
    pipe(monkeypatch, recording())
    command(f"{DETECT} --format counts -o counts.csv")
    first = Path("counts.csv").read_bytes()
    command("detect -m thing.npz photos --format counts -o counts.csv --force")
    assert first in contents(".").values()


@pytest.mark.parametrize("format", TEXTS)
def test_a_full_disk_leaves_the_results_so_far(command, monkeypatch, format):
    resource = pytest.importorskip("resource", reason="needs a Unix")
    content = recording(frames=12)
    pipe(monkeypatch, content)
    command(f"{DETECT} --format {format} -o whole")
    pipe(monkeypatch, content)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("whole").stat().st_size // 2, limits[1]))
    try:
        ended = command(f"{DETECT} --format {format} -o part")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (ended.status, ended.err) == (1, "Error: part: File too large\n")
    frames = frames_in(format, "part")
    assert frames == set(range(len(frames))) and 3 < len(frames) < 8


def test_a_full_disk_leaves_a_copy_that_plays(command, monkeypatch):
    resource = pytest.importorskip("resource", reason="needs a Unix")
    content = recording(frames=100)
    pipe(monkeypatch, content)
    command(f"{DETECT} --draw whole")
    pipe(monkeypatch, content)
    limits, size = resource.getrlimit(resource.RLIMIT_FSIZE), Path("whole/stdin.mp4").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size * 2 // 3, limits[1]))
    try:
        ended = command(f"{DETECT} --draw part --format counts -o counts.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (ended.status, ended.err) == (1, "Error: part/stdin.mp4: File too large\n")
    assert len(frames_in("counts", "counts.csv")) > 50
    with Video("part/stdin.mp4") as video:
        assert len(list(islice(video, 40))) == 40


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_kill_leaves_the_results_and_the_copies_so_far():
    content = recording("a.ts", 250)
    line = f"{DETECT} -o found.json --blur safe --draw drawn"
    with start(line, stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(content)
        process.stdin.flush()
        while not (
            Path("found.json").exists() and '"frame": 100}' in Path("found.json").read_text()
        ):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    assert frames_in("coco", "found.json") >= set(range(100))
    for folder in ("safe", "drawn"):
        assert files_under(folder) == ["stdin.mp4"]
        with Video(f"{folder}/stdin.mp4") as video:
            assert len(list(islice(video, 50))) == 50
