"""Copies and crops from annotations in place of a model, and the files that hide nothing."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import lowrank_dpm as dpm
from lowrank_dpm.images import read_image
from tests.clips import write_clip
from tests.command import contents, files_under
from tests.synthetic import random_image, random_model

SOLID = "--blur safe --blur-style solid --blur-margin 0"
FIRST, SECOND = (10, 20, 30, 50), (40, 5, 70, 25)


def white(name, size=(90, 60), shade=255):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (shade,) * 3).save(name)


def coco(name, boxes, size=(90, 60)):
    """With a face in each of these images, unless its box is None."""
    images = [
        {"id": n, "file_name": file, "width": size[0], "height": size[1]}
        for n, file in enumerate(boxes)
    ]
    annotations = [
        {"id": n, "image_id": n, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for n, box in enumerate(boxes.values())
        for x1, y1, x2, y2 in filter(None, [box])
    ]
    document = {"images": images, "annotations": annotations}
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps(document | {"categories": [{"id": 1, "name": "face"}]}))


def hidden():
    """For each copy, the box around what is black in it."""
    black = {name: read_image(f"safe/{name}").max(axis=2) < 9 for name in files_under("safe")}
    return {name: Image.fromarray(mask).getbbox() for name, mask in black.items()}


@pytest.mark.parametrize(
    ("format", "output", "inputs"),
    [
        ("labelme", "photos", ""),
        ("labelme", "labels", "photos"),
        ("voc", "far/away", ""),
        ("coco-dataset", "all.json", ""),
        ("yolo", "photos", ""),
        ("yolo", "labels", "photos"),
    ],
)
def test_labels_made_in_advance_give_the_boxes_of_blur(command, format, output, inputs):
    for orientation in (3, 6):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(random_image(60, 80)).save(f"photos/{orientation}.jpg", exif=exif)
    Image.fromarray(random_image(70, 90, 9)).save("photos/more/a.png")
    expected = command("detect -m thing.npz photos --blur safe").records
    copies = files_under("safe")
    command(f"detect -m thing.npz photos --thorough --format {format} -o {output}")
    ended = command(f"detect --boxes {output} {inputs} --blur safe --draw out --crops cut")
    assert ended.status == 0 and files_under("safe") == files_under("out") == copies
    taken = {Path(each["file"]).resolve(): each["detections"] for each in ended.records}
    for record in expected:
        own = taken[Path(record["file"]).resolve()]
        found, given = ({tuple(one["box"]) for one in each} for each in (record["detections"], own))
        apart = np.abs(np.array([*found])[:, None] - [*given]).max(axis=2)
        assert max(apart.min(axis=0).max(), apart.min(axis=1).max()) < 0.51
    assert len(files_under("cut/thing")) == sum(map(len, taken.values()))


def test_a_corrected_copy_replaces_the_first_however_its_photo_is_reached(command):
    shutil.rmtree("photos")
    white("trip/a.png"), white("trip/day/b.png", shade=250)
    coco("export.json", {"a.png": FIRST, "day/b.png": None})
    ended = command(f"detect --boxes export.json trip {SOLID}")
    assert ended.status == 0 and ended.err == "Nothing was hidden in 1 file:\n  trip/day/b.png\n"
    coco("export.json", {"a.png": FIRST, "day/b.png": SECOND})
    for inputs in ("trip/day/b.png", "trip", ""):
        assert command(f"detect --boxes export.json {inputs} {SOLID}")[::2] == (0, "")
        assert hidden() == {"a.png": FIRST, "day/b.png": SECOND}


@pytest.mark.parametrize("place", ["trip/all.json", "downloads/export/all.json"])
@pytest.mark.parametrize("start", ["", "C:\\Users\\me\\"])
def test_namesakes_get_their_own_boxes_or_no_copy(command, place, start):
    for shade, name in enumerate(["one/a.png", "two/a.png", "three/a.png", "two/b.png", "c.png"]):
        white(f"trip/{name}", shade=250 + shade)
    boxes = {"one/a.png": FIRST, "two/a.png": SECOND, "one/b.png": FIRST}
    coco(place, {start + name: box for name, box in boxes.items()})
    ended = command(f"detect --boxes {place} trip {SOLID}")
    assert hidden() == {"one/a.png": FIRST, "two/a.png": SECOND} and ended.status == 1
    for name in ("three/a.png", "two/b.png", "c.png"):
        assert f"Error: trip/{name} is left out" in ended.err
    assert "3 files could not be used" in ended.err


def test_a_copy_of_an_annotated_file_is_that_image_and_a_namesake_is_not(command):
    white("set/a.png"), white("other/a.png", shade=250)
    shutil.copytree("set", "backup")
    coco("set/all.json", {"a.png": FIRST})
    command(f"detect --boxes set other {SOLID}").assert_refused("other/a.png is left out")
    assert command(f"detect --boxes set backup {SOLID}").status == 0
    assert hidden() == {"a.png": FIRST}


def test_a_name_that_fits_two_inputs_fits_neither(command):
    white("one/a.png"), white("two/a.png")
    coco("far/away/all.json", {"a.png": FIRST})
    command(f"detect --boxes far/away one two {SOLID}").assert_refused("all the other inputs")
    command(f"detect --boxes far/away {SOLID}").assert_refused("a.png", "as inputs")


def test_all_splits_count(command):
    white("set/a.png"), white("set/b.png")
    coco("set/train.json", {"a.png": FIRST})
    coco("set/trainval.json", {"a.png": FIRST})
    coco("set/test.json", {"a.png": SECOND, "b.png": SECOND})
    assert command(f"detect --boxes set {SOLID}")[::2] == (0, "")
    assert hidden() == {"a.png": (10, 5, 70, 50), "b.png": SECOND}


def test_polygons_and_difficult_boxes_are_hidden_and_a_label_selects(command):
    white("set/a.png")
    shapes = [
        {"label": "face", "points": [[10, 20], [30, 25], [15, 50]], "flags": {"difficult": True}},
        {"label": "plate", "points": [[99, 25], [40, 5]], "shape_type": "rectangle"},
    ]
    Path("set/a.json").write_text(json.dumps({"imagePath": "a.png", "shapes": shapes}))
    for label, box in [("", (10, 5, 90, 50)), ("--label face", FIRST)]:
        assert command(f"detect --boxes set {label} {SOLID}").status == 0
        assert hidden() == {"a.png": box}
    command(f"detect --boxes set --label fac {SOLID}").assert_refused("face; plate")


def test_boxes_of_another_size_are_scaled_unless_the_shape_differs(command):
    white("set/a.png", (180, 120)), white("set/b.png", (90, 90))
    coco("set/all.json", {"a.png": FIRST, "b.png": FIRST})
    ended = command(f"detect --boxes set {SOLID}")
    assert hidden() == {"a.png": (20, 40, 60, 100)} and ended.status == 1
    assert (
        "Scaled the boxes of 1 image" in ended.err and "b.png is left out: it is 90x90" in ended.err
    )


@pytest.mark.parametrize("given", ["export", "export/obj.data"])
def test_yolo_labels_that_were_exported_without_their_images(command, given):
    white("trip/a.png"), white("trip/b.png"), white("trip/c.png")
    files = {
        "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\n",
        "obj.names": "face\n",
        "train.txt": "data/obj_train_data/a.png\ndata/obj_train_data/b.png\n",
        "obj_train_data/a.txt": "0 0.25 0.5 0.5 0.5\n",
        "obj_train_data/b.txt": "",
    }
    Path("export/obj_train_data").mkdir(parents=True)
    for name, text in files.items():
        Path("export", name).write_text(text)
    ended = command(f"detect --boxes {given} trip --label face {SOLID}")
    assert hidden() == {"a.png": (0, 15, 45, 45), "b.png": None} and "c.png is left" in ended.err


def test_videos_pages_and_damaged_files_get_no_copy(command):
    white("set/a.png")
    page = Image.fromarray(random_image(60, 90))
    page.save("set/pages.tif", save_all=True, append_images=[page])
    page.save("set/cut.png")
    Path("set/cut.png").write_bytes(Path("set/cut.png").read_bytes()[:999])
    write_clip("set/clip.mp4", [random_image(60, 90)])
    coco("set/all.json", dict.fromkeys(["a.png", "pages.tif", "cut.png"], FIRST))
    ended = command(f"detect --boxes set set {SOLID}")
    assert hidden() == {"a.png": FIRST} and ended.status == 1
    assert ended.err.count("not of videos") == 2 and "cut.png" in ended.err


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--boxes all.csv -m face", "either"),
        ("--boxes all.csv --threshold 0", "--threshold"),
        ("--boxes all.csv --search exact", "--search"),
        ("--boxes all.csv --thorough", "--thorough"),
        ("--boxes all.csv --format yolo -o labels", "--format yolo"),
        ("--boxes all.csv -o all.csv --force", "overwrite an input"),
        ("--boxes all.csv --blur safe --blur-margin -1", "margin"),
        ("--boxes photos --blur safe", "no annotations"),
        ("-m thing.npz --blur-margin 0", "needs --blur"),
        ("-m thing.npz --blur-style mosaic", "needs --blur"),
    ],
)
def test_options_that_make_no_sense_are_refused(command, options, named):
    Path("all.csv").write_text("filename,class,xmin,ymin,xmax,ymax\nphotos/a.png,x,1,2,30,40\n")
    before = contents(".")
    command(f"detect {options}").assert_refused(named)
    assert contents(".") == before


def test_the_python_form(command):
    white("set/a.png"), white("set/b.png")
    coco("set/all.json", {"a.png": FIRST, "b.png": None})
    done = dpm.detect_files(dpm.AnnotatedBoxes("set"), blur="python", blur_style="mosaic")
    command("detect --boxes set --blur safe --blur-style mosaic")
    assert contents("python") == contents("safe")
    assert [Path(name).name for name in done.without_detections] == ["b.png"]


def test_a_run_ends_by_naming_every_file_in_which_nothing_was_hidden(command):
    random_model(operating_point=50).save("never.npz")
    write_clip("clip.mp4", [random_image(70, 90)] * 2)
    Path("bad.png").write_text("damaged")
    ended = command("detect -m never.npz --threshold 50 clip.mp4 bad.png photos/a.png --blur safe")
    assert ended.err.endswith("Nothing was hidden in 2 files:\n  clip.mp4\n  photos/a.png\n")
    assert "Nothing" not in command("detect -m thing.npz clip.mp4 photos --blur safe").err
    assert "Nothing" not in command("detect -m never.npz photos --draw out").err


def test_a_terminal_gets_a_screenful_of_those_names_and_a_file_of_all(command, monkeypatch, folder):
    names = [f"{number:02}.png" for number in range(30)]
    for name in names:
        white(f"set/{name}")
    coco("set/all.json", dict.fromkeys(names))
    assert command("detect --boxes set set --blur safe").err.count("\n  set/") == 30
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    err = command("detect --boxes set set --blur safe").err
    assert err.count("\n  set/") == 20
    listing = Path(err.rpartition("listed in ")[2].strip())
    assert listing.read_text().split() == [f"set/{name}" for name in names]
