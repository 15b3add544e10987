"""The comparison's arithmetic, with scripted times in place of a clock."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from asv_bench import compare, floors
from asv_bench.comparison import ours, peers, report, yunet
from asv_bench.comparison.timing import US, Photograph, Row, measure, timed
from tests.synthetic import random_image, random_model, with_open_cascade

OURS, THEIRS = Row("one class", US, "exact"), Row("one class", "Peer")


def test_contenders_take_turns_and_the_warm_up_is_not_counted():
    calls = []

    def scripted(name, row, times):
        def run(image):
            calls.append(name + image)
            return {row: times.pop(0)}

        return run

    contenders = [
        scripted("a", OURS, [999, 10, 20]),
        scripted("b", OURS, [999, 30, 40]),
        scripted("p", THEIRS, [999, 50, 100]),
    ]
    assert measure(contenders, ["1", "2"], 1) == {OURS: [20, 30], THEIRS: [50, 100]}
    assert " ".join(calls) == "a1 b1 p1 a1 b1 p1 a2 b2 p2"
    assert measure([scripted("a", OURS, [999, 5, 90, 7])], ["1"], 3) == {OURS: [7]}


def test_ratios_stay_within_a_task():
    times = {OURS: [20, 30], Row("features", US, "a|b"): [4, 6], THEIRS: [50, 100]}
    assert report.markdown(report.summarize(times)).splitlines() == [
        "| Task | Detector | ms per image | Speed-up on Peer |",
        "| --- | --- | --: | --: |",
        "| one class | Peer | 75.0 | 1.00x |",
        "| one class | lowrank-dpm: exact | 25.0 | 3.00x |",
        r"| features | lowrank-dpm: a\|b | 5.0 |  |",
    ]


def test_two_threads_are_compared_with_one():
    lines = report.markdown(report.summarize({OURS: [30], OURS._replace(threads=2): [20]}))
    assert lines.splitlines()[0].endswith("| Speed-up on one thread |")
    assert lines.splitlines()[3] == "| one class | lowrank-dpm: exact, 2 threads | 20.0 | 1.50x |"


def test_one_run_gives_every_row(tmp_path, monkeypatch, capsys):
    shapes = []
    face_peer = timed(
        Row("faces from 80 pixels", "Peer"), lambda pixels: shapes.append(pixels.shape)
    )
    monkeypatch.setattr(compare, "_face_peers", lambda *_: [face_peer])
    Image.fromarray(random_image(60, 70)).save(tmp_path / "a.jpg")
    random_model().save(model := str(tmp_path / "model.npz"))
    output = tmp_path / "run.json"
    compare.main([str(tmp_path), "--model", model, model, "--faces", model, "--json", str(output)])
    rows = json.loads(output.read_text())["rows"]
    assert [(row["task"], row["setting"], row["threads"]) for row in rows] == [
        ("feature pyramid", "", 1),
        ("one class", "exact", 1),
        ("one class", "exact", 2),
        ("2 classes", "exact", 1),
        ("2 classes", "exact", 2),
        ("faces, by default", "", 1),
        ("faces, by default", "", 2),
        ("faces from 80 pixels", "", 1),
        ("faces from 80 pixels", "exact", 1),
        ("faces from 80 pixels", "exact", 2),
    ]
    assert set(shapes) == {(480, 640, 3)}
    assert "Models of lowrank-dpm: thing, thing." in capsys.readouterr().out


@pytest.fixture
def fake_ffld2(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "BUILD", tmp_path)

    def run(script):
        (program := tmp_path / "test").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        return peers.ffld2(program, Path("car.txt"), classes=3)(Photograph(Path("a.jpg"), None))

    return run


def test_ffld2_is_not_charged_for_its_preparation(fake_ffld2):
    times = fake_ffld2(
        "echo 'Computed HOG features in 70 ms\nInitialized FFTW in 4000 ms\n"
        "Transformed the filters in 100 ms\n"
        "Computed the convolutions and distance transforms in 200 ms'"
    )
    by_task = {row.task: milliseconds for row, milliseconds in times.items()}
    assert by_task == {"one class": 270, "feature pyramid": 70, "3 classes": 670}


def test_a_failing_peer_is_an_error_not_a_time(fake_ffld2):
    with pytest.raises(OSError, match=r"a\.jpg.*Invalid image"):
        fake_ffld2("echo Invalid image >&2; exit 1")


def test_cascades_are_timed_only_for_calibrated_models(monkeypatch):
    class Idle:
        def __init__(self, *_, **__):
            self.detect = self.pyramid = str

    monkeypatch.setattr(ours, "dpm", type("Library", (), {"Detector": Idle}))
    models = [random_model(), with_open_cascade(random_model())]
    rows = measure(
        list(ours.object_contenders(models, ["exact", "flex3d"])), [Photograph(None, None)], 1
    )
    assert {row.setting for row in rows if row.task == "2 classes"} == {"exact"}
    assert Row("one class", US, "flex3d (1 of 2 models)") in rows
    assert Row("feature pyramid", US) in rows


def test_a_peer_without_a_model_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        compare.main([str(tmp_path), "--model", "car.npz", "--ffld2", str(tmp_path)])
    assert "go together" in capsys.readouterr().err


def test_a_cell_of_yunet_gives_a_box_around_its_offset_centre():
    is_face, offsets = np.full(8, 0.1), np.zeros((8, 4))
    is_face[6], offsets[6] = 0.81, (0.5, 0.25, np.log(2), np.log(4))
    faces = yunet.decode(is_face, np.ones(8), offsets, stride=8, width=32, threshold=0.6)
    assert faces.boxes.tolist() == [pytest.approx([12, -6, 28, 26])]
    assert faces.scores == pytest.approx([0.9])


def test_each_stage_has_a_floor(tmp_path, capsys):
    Image.fromarray(random_image(90, 120)).save(tmp_path / "a.jpg")
    floors.main([str(tmp_path), "--model", "face"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if "| " in line]
    assert len(rows) == 8 and all(row[3] in ("arithmetic |", "memory |") for row in rows[2:])
