"""The same scene, written in each format as different tools and editors would save it."""

import json
import math
import shutil
import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from lowrank_dpm.datasets import EVALUATION_SPLITS, TRAINING_SPLITS, is_dataset, load_dataset
from lowrank_dpm.support.errors import InputError

WIDTH, HEIGHT = 80, 40
BOX = (10, 5, 30, 20)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_image(path, orientation=1, size=(WIDTH, HEIGHT)):
    """White in `BOX`, as stored."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image, exif = Image.new("RGB", size), Image.Exif()
    image.paste("white", BOX)
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif, **({} if path.suffix == ".tif" else {"quality": 95}))


def voc_xml(box=BOX, size=(WIDTH, HEIGHT), label="car", head="", fields=""):
    x1, y1, x2, y2 = box
    return f"""<annotation>{head}
<size><width>{size[0]}</width><height>{size[1]}</height></size>
<object><name>{label}</name>{fields}
<bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>
</object></annotation>"""


def voc(root, **scene):
    put(root / "ImageSets/Main/train.txt", "a\n")
    return root / "JPEGImages/a.jpg", put(root / "Annotations/a.xml", voc_xml(**scene))


def labelimg(root, **scene):
    head = r"<filename>old.jpg</filename><path>C:\Users\me\old.jpg</path>"
    return root / "a.JPG", put(root / "a.xml", voc_xml(head=head, **scene))


def coco(root, box=BOX, size=(WIDTH, HEIGHT), **fields):
    x1, y1, x2, y2 = box
    document = {
        "images": [{"id": 7, "file_name": "day\\a.jpg", "width": size[0], "height": size[1]}],
        "categories": [{"id": 3, "name": "car"}, {"id": 4, "name": "bus"}],
        "annotations": [
            {"image_id": "7", "category_id": 3, "bbox": [x1, y1, x2 - x1, y2 - y1]} | fields
        ],
    }
    file = put(root / "annotations/instances_val2017.json", json.dumps(document, indent=1))
    return root / "val2017/day/a.jpg", file


def yolo(root, box=BOX, size=(WIDTH, HEIGHT)):
    x1, y1, x2, y2 = np.divide(box, 2 * size)
    put(root / "data.yaml", "path: D:\\sets\\cars\ntrain: images\\train\ntest:\nnames: [no, car]\n")
    line = f"1 {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n"
    return root / "images/train/a.jpg", put(root / "labels/train/a.txt", line)


def imglab(root, box=BOX, size=(WIDTH, HEIGHT)):
    x1, y1, x2, y2 = box
    text = f"""<dataset><images>
<image file='images\\a.jpg' width='{size[0]}' height='{size[1]}'>
<box top='{y1}' left='{x1}' width='{x2 - x1}' height='{y2 - y1}'><label>car</label></box>
</image></images></dataset>"""
    return root / "images/a.jpg", put(root / "training.xml", text)


def pascal(root, box=BOX, size=(WIDTH, HEIGHT)):
    x1, y1, x2, y2 = box
    corners = f"({x1 + 1}, {y1 + 1}) - ({x2}, {y2})"
    text = f"""Image filename : "Renamed/pos/a.jpg"
Image size (X x Y x C) : {size[0]} x {size[1]} x 3
Objects with ground truth : 1 {{ "PAScarSide" }}
Bounding box for object 1 "PAScarSide" (Xmin, Ymin) - (Xmax, Ymax) : {corners}
"""
    return root / "pos/a.jpg", put(root / "annotations/a.txt", text)


def fddb(root, angle=math.pi / 2, fold=1):
    text = f"2002/{fold}\n1\n10 7 {angle} 40 20  1\n"
    file = put(root / f"FDDB-folds/FDDB-fold-{fold:02}-ellipseList.txt", text)
    return root / f"originalPics/2002/{fold}.jpg", file


def build(write, root, orientation=1, **scene):
    image, annotation = write(root, **scene)
    write_image(image, orientation)
    return image, annotation


WITH_SIZES = [voc, labelimg, coco, imglab, pascal]
WITH_BOXES = [*WITH_SIZES, yolo]
ALL = [*WITH_BOXES, fddb]


@pytest.mark.parametrize("write", WITH_BOXES)
@pytest.mark.parametrize("box", [BOX, (10.5, 5.25, 30.5, 20.75), (70, -4, 95, 30)])
def test_boxes_are_zero_based_half_open_and_unclipped(write, box, tmp_path, monkeypatch):
    image, _ = build(write, tmp_path / "mes données", box=box)
    monkeypatch.chdir(tmp_path)
    (sample,) = load_dataset("mes données")
    monkeypatch.chdir(tmp_path.parent)
    assert_allclose(sample.boxes, [box])
    assert (sample.image, sample.labels.tolist(), sample.ignore[0]) == (image, ["car"], False)
    assert sample.read().shape == (HEIGHT, WIDTH, 3)


@pytest.mark.parametrize("write", WITH_BOXES)
def test_swapped_corners_are_mended(write, tmp_path):
    one_based = write in (voc, labelimg, pascal)
    build(write, tmp_path, box=(29, 19, 11, 6) if one_based else (30, 20, 10, 5))
    assert_allclose(load_dataset(tmp_path)[0].boxes, [BOX])


@pytest.mark.parametrize("write", ALL)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(write, encoding, tmp_path):
    build(write, tmp_path)
    (clean,) = load_dataset(tmp_path)
    for file in tmp_path.rglob("*.*"):
        if file.suffix.lower() != ".jpg":
            file.write_bytes(f"{file.read_text()}\n\n".replace("\n", " \r\n").encode(encoding))
    (saved,) = load_dataset(tmp_path)
    assert len(clean.boxes) == 1
    assert_array_equal(saved.boxes, clean.boxes)
    assert_array_equal(saved.labels, clean.labels)


def test_labels_that_look_the_same_are_one(tmp_path):
    spellings = ["vélo rouge", "ve\u0301lo rouge", "vélo\u00a0rouge", " vélo\n  rouge "]
    for index, label in enumerate(spellings):
        put(tmp_path / f"{index}.xml", voc_xml(label=label))
        write_image(tmp_path / f"{index}.jpg")
    data = load_dataset(tmp_path)
    assert data.labels == ("vélo rouge",)
    for label in spellings:
        assert data.resolve_label(label) == "vélo rouge"
        assert [len(sample.only(label).boxes) for sample in data] == [1] * 4


@pytest.mark.parametrize("write", WITH_BOXES)
@pytest.mark.parametrize(("on_disk", "written"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_in_file_names_may_be_composed_or_not(write, on_disk, written, tmp_path):
    image, annotation = build(write, tmp_path)
    image = image.rename(image.with_stem(unicodedata.normalize(on_disk, "été")))
    stem = unicodedata.normalize(written, "été")
    put(annotation, annotation.read_text().replace("a.jpg", f"{stem}.jpg"))
    if annotation.stem == "a":
        annotation.rename(annotation.with_stem(stem))
    if write is voc:
        put(tmp_path / "ImageSets/Main/train.txt", f"{stem}\n{image.stem}\n")
    (sample,) = load_dataset(tmp_path)
    assert sample.image.samefile(image)
    assert_allclose(sample.boxes, [BOX])


def test_a_yolo_label_file_without_its_image_is_named(tmp_path, caplog):
    _, file = build(yolo, tmp_path)
    put(file.with_name("classes.txt"), "no\ncar\n")
    assert len(load_dataset(tmp_path)) == 1 and not caplog.text
    shutil.copy(file, file.with_name("lost.txt"))
    assert len(load_dataset(tmp_path)) == 1
    assert "no image for 1 file of labels" in caplog.text and "lost.txt" in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_land_on_a_turned_tiff(orientation, tmp_path):
    _, file = imglab(tmp_path)
    put(file, file.read_text().replace("a.jpg", "a.tif"))
    write_image(tmp_path / "images/a.tif", orientation)
    (sample,) = load_dataset(tmp_path)
    x1, y1, x2, y2 = sample.boxes[0].astype(int)
    assert (x2 - x1) * (y2 - y1) == 300 and sample.read()[y1:y2, x1:x2].all()


@pytest.mark.parametrize(("encoding", "label"), [("windows-1252", "vélo"), ("GBK", "汽车")])
def test_declared_encodings(encoding, label, tmp_path):
    _, file = build(voc, tmp_path)
    declaration = f'<?xml version="1.0" encoding="{encoding}"?>'
    file.write_bytes((declaration + voc_xml(label=label)).encode(encoding))
    assert load_dataset(tmp_path).labels == (label,)


@pytest.mark.parametrize("write", ALL)
def test_a_missing_or_unreadable_image_is_named(write, tmp_path):
    image, _ = build(write, tmp_path)
    image.write_text("not an image")
    with pytest.raises(InputError, match=image.name):
        load_dataset(tmp_path)
    if write is not yolo:  # Its images are whatever a folder holds.
        image.unlink()
        with pytest.raises(FileNotFoundError, match=r"missing 1 of 1 image: .*\.jpg"):
            load_dataset(tmp_path)


@pytest.mark.parametrize("write", ALL)
def test_a_file_cut_short_is_named_and_is_no_plain_folder(write, tmp_path):
    _, file = build(write, tmp_path)
    file.write_bytes(file.read_bytes()[:-12])
    assert is_dataset(tmp_path)
    with pytest.raises(InputError, match=file.name):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("write", "old", "new", "cause"),
    [
        (voc, ">30<", ">30,5<", "line 3: <xmax> is '30,5', not a number"),
        (voc, ">30<", ">nan<", "not a number"),
        (voc, "<xmax>30</xmax>", "", "<xmax> is missing"),
        (coco, '"bbox"', '"box"', r'annotations\[0\] has no "bbox"'),
        (coco, '"7"', '"8"', "image ids .*: 8"),
        (coco, '"category_id": 3', '"category_id": 9', "9 is not among"),
        (coco, '"id": 4', '"id": 3', "two categories have the id 3"),
        (coco, '"annotations"', '"notes"', '"annotations" is missing'),
        (yolo, "1 0.25", "2 0.25", "line 1: the class 2 is not among the 2 names"),
        (yolo, "1 0.25", "1 20", "not pixels"),
        (imglab, "top='5'", "", "line 3: top is missing"),
        (pascal, "truth : 1", "truth : 2", "lists 2 objects, but has 1"),
        (fddb, "\n1\n", "\n2\n", "ends after 1 of 2 faces"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(write, old, new, cause, tmp_path):
    _, file = build(write, tmp_path)
    put(file, file.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{file.name}.*{cause}"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("write", WITH_SIZES)
def test_a_contradicting_size_is_an_error_and_a_zero_size_is_not(write, tmp_path):
    _, file = build(write, tmp_path, size=(HEIGHT, WIDTH))
    with pytest.raises(InputError, match=f"{file.name} gives 40x80 for .*, which is 80x40"):
        load_dataset(tmp_path)
    build(write, tmp_path, size=(0, 0))
    assert_allclose(load_dataset(tmp_path)[0].boxes, [BOX])


def white_box(image):
    rows, columns = np.nonzero(image[..., 0] > 127)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_of_a_tool_that_ignores_exif_land_on_the_object(orientation, tmp_path):
    build(imglab, tmp_path, orientation)
    (sample,) = load_dataset(tmp_path)
    assert_allclose(sample.boxes, [white_box(sample.read())])


@pytest.mark.parametrize("write", WITH_BOXES)
def test_boxes_land_on_a_sideways_image_from_either_frame(write, tmp_path):
    upright = (20, 10, 35, 30)
    scenes = [{"box": upright, "size": (HEIGHT, WIDTH)}] + [{}] * (write is not yolo)
    for scene in scenes:
        build(write, tmp_path, 6, **scene)
        (sample,) = load_dataset(tmp_path)
        assert white_box(sample.read()) == upright
        assert_allclose(sample.boxes, [upright])


def test_boxes_that_only_fit_the_upright_image_overrule_the_size(tmp_path):
    build(voc, tmp_path, 6, box=(5, 50, 30, 75))
    assert_allclose(load_dataset(tmp_path)[0].boxes, [(5, 50, 30, 75)])


def test_an_upside_down_image_follows_the_sideways_ones(tmp_path, caplog):
    build(labelimg, tmp_path, 3)
    assert_allclose(load_dataset(tmp_path)[0].boxes, [BOX])
    assert "EXIF rotation" in caplog.text
    write_image(tmp_path / "b.jpg", 8)
    put(tmp_path / "b.xml", voc_xml())
    for sample in load_dataset(tmp_path):
        assert_allclose(sample.boxes, [white_box(sample.read())])


def test_voc_flags_and_poses_but_not_body_parts(tmp_path):
    part = "<part><name>door</name><bndbox><xmin>1</xmin></bndbox></part>"
    fields = f"<pose>Left</pose><difficult>True</difficult><truncated> 1 </truncated>{part}"
    build(voc, tmp_path, fields=fields)
    (sample,) = load_dataset(tmp_path)
    assert (sample.poses[0], sample.ignore[0], sample.truncated[0]) == ("Left", True, True)
    assert_allclose(sample.boxes, [BOX])
    build(voc, tmp_path, fields="<pose>Unspecified</pose><difficult/>")
    (sample,) = load_dataset(tmp_path)
    assert (sample.poses[0], sample.ignore[0]) == ("", False)


def test_an_image_without_xml_is_not_taken_for_background(tmp_path, caplog):
    build(labelimg, tmp_path)
    write_image(tmp_path / "later.jpg")
    assert len(load_dataset(tmp_path)) == 1
    assert "later" in caplog.text


def test_coco_crowds_and_unused_categories(tmp_path):
    _, file = build(coco, tmp_path, iscrowd=1, vis_ratio=0.5)
    put(file.with_name("captions_val2017.json"), '{"images": [], "annotations": []}')
    for path in (tmp_path, file.parent, file):
        data = load_dataset(path, "val")
        assert (data.labels, data.unused_labels) == (("car",), ("bus",))
        assert (data[0].crowd[0], data[0].ignore[0], data[0].visible[0]) == (True, True, 0.5)


def test_a_yolo_image_without_a_label_file_has_no_objects(tmp_path):
    image, _ = build(yolo, tmp_path)
    write_image(image.with_name("b.png"))
    data = load_dataset(tmp_path / "data.yaml")
    assert [sample.boxes.shape for sample in data] == [(1, 4), (0, 4)]
    assert data.unused_labels == ("no",)


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        ("", "0 .125 .125 .375 .2 .2 .5"),
        ("", "0.0 .25 .3125 .25 .375 .9"),
        ("kpt_shape: [1, 2]", "0 .25 .3125 .25 .375 .9 .9"),
    ],
    ids=["polygon", "confidence", "keypoints"],
)
def test_yolo_lines_with_more_than_a_box(setting, line, tmp_path):
    write_image(tmp_path / "valid/images/a.jpg")
    put(tmp_path / "valid/labels/a.txt", line)
    put(tmp_path / "data.yaml", f"val: ../valid/images\nnames:\n  0: car\n{setting}")
    assert_allclose(load_dataset(tmp_path, "val")[0].boxes, [BOX])
    assert load_dataset(tmp_path / "valid").labels == ("car",)


def test_yolo_with_a_list_of_images_or_without_yaml(tmp_path):
    image, file = build(yolo, tmp_path)
    put(tmp_path / "data.yaml", "train: train.txt\nnames: [bus, car]")
    put(tmp_path / "train.txt", "./images/train/a.jpg")
    assert load_dataset(tmp_path).labels == ("car",)
    (tmp_path / "data.yaml").unlink()
    assert load_dataset(tmp_path, "train").labels == ("1",)
    shutil.move(file, image.parent)
    put(image.with_name("classes.txt"), "bus\nsports car\n")
    assert load_dataset(image.parent).labels == ("sports car",)


def test_an_unlabelled_imglab_ignore_box_applies_to_the_labels(tmp_path):
    _, file = build(imglab, tmp_path)
    ignored = "<box top='0' left='0' width='9' height='9' ignore='1'/></image>"
    put(file, file.read_text().replace("</image>", ignored))
    data = load_dataset(file)
    assert (data.labels, data[0].ignore.tolist()) == (("car",), [False, True])


def test_a_pascal_file_can_be_given_whatever_the_case_of_its_suffix(tmp_path):
    _, file = build(pascal, tmp_path)
    assert_allclose(load_dataset(file.rename(file.with_suffix(".TXT")))[0].boxes, [BOX])


def test_inria_has_a_folder_per_split_with_negatives_and_latin_1(tmp_path):
    for split in ("Train", "Test"):
        _, file = build(pascal, tmp_path / split)
        file.write_bytes(file.read_bytes() + 'Database : "Rhône"'.encode("latin-1"))
        write_image(tmp_path / split / "neg/b.png")
    data = load_dataset(tmp_path, prefer=TRAINING_SPLITS)
    assert [len(sample.boxes) for sample in data] == [1, 0]
    assert (data[0].image, data[0].poses[0]) == (tmp_path / "Train/pos/a.jpg", "Side")


@pytest.mark.parametrize("end", [0, -180])
@pytest.mark.parametrize(
    ("roll", "centre"),
    [(0, (40, 22.7)), (30, (38.65, 22.3382686)), (-20, (40.9234544, 22.5371701))],
)
def test_an_ellipse_becomes_a_square_towards_the_chin(roll, centre, end, tmp_path):
    build(fddb, tmp_path, angle=math.radians(90 + roll + end))
    (sample,) = load_dataset(tmp_path)
    low, high = sample.boxes.reshape(2, 2)
    assert_allclose(high - low, 13.4)
    assert_allclose((low + high) / 2, centre)
    assert_allclose(sample.angles, [roll], atol=1e-9)


@pytest.mark.parametrize(
    ("split", "folds"), [("1-3", "1 2 3"), ("10, 1", "10 1"), ("02", "2"), ("1-2,2", "1 2")]
)
def test_folds_are_chosen_by_lists_and_ranges(split, folds, tmp_path):
    for fold in (1, 2, 3, 10):
        build(fddb, tmp_path, fold=fold)
    assert [sample.image.stem for sample in load_dataset(tmp_path, split)] == folds.split()


def test_choosing_among_splits(tmp_path):
    root = tmp_path / "VOC2007"
    for name in "ab":
        write_image(root / f"JPEGImages/{name}.jpg")
        put(root / f"Annotations/{name}.xml", voc_xml())
    with pytest.raises(InputError, match="has no splits"):
        load_dataset(root, "test")
    lists = {"train": "a", "val": "b.jpg", "trainval": "a\nb", "car_val": "b -1", "my_val": "c"}
    for name, text in lists.items():
        put(root / f"ImageSets/Main/{name}.txt", text)

    def names(*split, **options):
        return "".join(sample.name for sample in load_dataset(tmp_path, *split, **options))

    assert names(prefer=TRAINING_SPLITS) == names("train,trainval") == "ab"
    assert names(prefer=EVALUATION_SPLITS) == names("val", prefer=TRAINING_SPLITS) == "b"
    for wrong in (None, "tset"):
        with pytest.raises(InputError, match=r"from: my_val, train, trainval, val$"):
            names(wrong)
    with pytest.raises(FileNotFoundError, match=r"my_val\.txt .*: c\.xml"):
        names("my_val")


def test_a_plain_folder_is_no_dataset(tmp_path):
    write_image(tmp_path / "a.jpg")
    sidecars = {"a.jpg.json": "{}", "a.xml": "<camera/>", "notes.txt": "sunny", "x.yaml": "a: 1"}
    for name, text in (sidecars | {"._a.xml": "\0"}).items():
        put(tmp_path / name, text)
    assert not any(map(is_dataset, (tmp_path, tmp_path / "a.jpg", tmp_path / "nowhere")))
    with pytest.raises(InputError, match="found no annotations"):
        load_dataset(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        load_dataset(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("path", "split", "label", "images", "objects"),
    [("VOC2007", "test", "car", 991, 250), ("imglab-faces", "test", "object", 5, 25)],
)
def test_real_data_has_its_known_objects(shared, path, split, label, images, objects):
    data = load_dataset(shared / "data" / path, split)
    assert len(data) == images
    assert sum((~sample.only(label).ignore).sum() for sample in data) == objects


@pytest.mark.parametrize(("path", "images", "boxes"), [("coco", 50, 382), ("yolo", 15, 70)])
def test_real_boxes_lie_in_their_images(shared, path, images, boxes):
    data = load_dataset(shared / "data" / path)
    assert (len(data), sum(len(sample.boxes) for sample in data)) == (images, boxes)
    for sample in data:
        with Image.open(sample.image) as image:
            assert (sample.boxes > -1).all() and (sample.boxes - 1 < 2 * image.size).all()
