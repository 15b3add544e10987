import csv
import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from lowrank_dpm import Detector, load_dataset
from tests.clips import write_clip
from tests.command import files_under
from tests.synthetic import random_image, random_model

DETECT = "detect -m thing.npz"


@pytest.fixture
def found():
    return Detector("thing.npz").detect("photos/a.png")


def test_a_terminal_gets_a_table_without_control_characters(command, found, monkeypatch):
    shutil.copy("photos/a.png", "[red]\x1b[2J.png")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    header, *rows = (line.split() for line in command(DETECT, "[red]\x1b[2J.png").out.splitlines())
    assert header == ["label", "score", "x1", "y1", "x2", "y2", "file"]
    assert {(row[0], row[6]) for row in rows} == {("thing", r"[red]\x1b[2J.png")}
    np.testing.assert_allclose(np.array(rows)[:, 2:6].astype(float), found.boxes, atol=0.51)


def test_jsonl_has_each_components_own_parts(command):
    random_model(parts=(3, 1), operating_point=-1.5, overlap=1).save("thing.npz")
    found = Detector("thing.npz").detect("photos/a.png")
    (record,) = command(f"{DETECT} photos/a.png --parts").records
    assert {len(each["parts"]) for each in record["detections"]} == {1, 3}
    for each, parts in zip(record["detections"], found.parts, strict=True):
        np.testing.assert_allclose(each["parts"], parts[: len(each["parts"])], atol=0.0051)


def test_csv_is_a_header_and_a_row_for_each_detection(command, found):
    assert command(f"{DETECT} photos/a.png -o out/a.csv --draw out").out == ""
    text = Path("out/a.csv").read_text()
    assert text == command(f"{DETECT} photos/a.png --format csv").out
    rows = list(csv.DictReader(io.StringIO(text)))
    boxes = [[float(row[edge]) for edge in ("x1", "y1", "x2", "y2")] for row in rows]
    np.testing.assert_allclose(boxes, found.boxes, atol=0.0051)
    np.testing.assert_allclose([float(row["score"]) for row in rows], found.scores, atol=5.1e-6)
    assert {(row["file"], row["frame"], row["label"]) for row in rows} == {
        ("photos/a.png", "", "thing")
    }


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", 'é;=1,"\n=2'])
def test_csv_text_stays_text(command, text):
    random_model(label=text, operating_point=-0.9).save("thing.npz")
    shutil.copy("photos/a.png", f"{text}.png")
    out = command(f"{DETECT} --format csv --", f"{text}.png").out
    row = next(csv.DictReader(io.StringIO(out, newline="")))
    assert Path(row["file"]).samefile(f"{text}.png") and row["label"].endswith(text)
    assert row["file"][0] in ".é" and row["label"][0] in "'é"
    assert out.partition("\n")[2].startswith('"')


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("format", ["table", "jsonl", "csv", "coco"])
def test_a_name_that_is_not_utf8_is_written(command, format):
    shutil.copy("photos/a.png", os.fsdecode(b"photos/caf\xe9.png"))
    assert command(f"{DETECT} photos --format {format} -o results").status == 0
    assert b"photos/caf" in Path("results").read_bytes()


def test_nothing_found_is_well_formed(command):
    line = f"{DETECT} photos/a.png --threshold 9 --format"
    assert json.loads(command(f"{line} coco").out) == []
    assert command(f"{line} csv").out.count("\n") == 1
    assert command(f"{line} jsonl").records[0]["detections"] == []
    assert command(f"{line} yolo") == (0, "", "")
    assert command(f"{line} table") == (0, "", "0 detections in 1 image.\n")


def test_coco_ids_are_numeric_names_or_counts(command):
    shutil.copy("photos/a.png", "000042.png")
    for inputs, ids in [("000042.png", {42}), ("000042.png photos", {1, 2, 3, 4})]:
        results = json.loads(command(f"{DETECT} {inputs} --format coco").out)
        assert {each["image_id"] for each in results} == ids
        assert {each["category_id"] for each in results} == {1}


def write_annotations(names, category="thing"):
    images = [{"id": 70 + index, "file_name": name} for index, name in enumerate(names)]
    categories = [{"id": 1, "name": "cat"}, {"id": 9, "name": category}]
    document = {"info": {}, "images": images, "categories": categories, "annotations": []}
    Path("truth.json").write_text(json.dumps(document))


def test_pycocotools_reads_results_with_the_ids_of_the_annotations(command, found):
    write_annotations(["b.jpg", "other/a.png", "photos\\a.png", "more/c.png"])
    assert command(f"{DETECT} photos -o results.json --annotations truth.json").status == 0
    results = COCO("truth.json").loadRes("results.json")
    boxes = [each["bbox"] for each in results.loadAnns(results.getAnnIds(72, 9))]
    sides = found.boxes[:, 2:] - found.boxes[:, :2]
    np.testing.assert_allclose(boxes, np.hstack([found.boxes[:, :2], sides]), atol=0.0051)


def test_annotations_that_do_not_fit_are_refused(command):
    line = f"{DETECT} photos/a.png --format coco --annotations truth.json"
    write_annotations(["b.jpg"])
    command(line).assert_refused("no image", "a.png")
    write_annotations(["x/a.png", "y/a.png"])
    command(line).assert_refused("several images")
    write_annotations(["a.png"], "dog")
    command(line).assert_refused("no category 'thing'", "dog")
    write_annotations(["a.png"])
    command(f"{line} -o truth.json").assert_refused("overwrite an input")
    for text, cause in [
        ("{", "broken JSON"),
        ("[" * 200_000, "JSON"),
        ("9" * 5000, "JSON"),
        ("[]", "expected COCO annotations"),
        ('{"categories": [], "images": [{"id": [], "file_name": ""}]}', "expected COCO"),
    ]:
        Path("truth.json").write_text(text)
        command(line).assert_refused("truth.json", cause)


def test_yolo_labels_load_as_a_data_set(command, found):
    shutil.rmtree("photos/more")
    Path("photos").rename("images")
    assert command(f"{DETECT} images --format yolo -o labels") == (0, "", "")
    assert files_under("labels") == [".sources", "a.txt", "b.txt", "classes.txt"]
    sample = load_dataset(".")[0]
    np.testing.assert_allclose(sample.boxes, found.boxes, atol=1e-3)
    assert set(sample.labels) == {"thing"}
    assert command(f"{DETECT} images/a.png --format yolo").out == Path("labels/a.txt").read_text()


def test_each_frame_has_its_own_labels_and_id(command):
    write_clip("clip.mp4", [random_image(70, 90, seed) for seed in range(2)])
    assert command(f"{DETECT} clip.mp4 --format yolo -o out --draw out").status == 0
    frames = ["clip.frames/000000.txt", "clip.frames/000001.txt"]
    assert files_under("out") == [".sources", "classes.txt", *frames, "clip.mp4"]
    results = json.loads(command(f"{DETECT} clip.mp4 --format coco").out)
    assert {(each["image_id"], each["frame"]) for each in results} == {(1, 0), (2, 1)}
