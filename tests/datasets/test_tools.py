"""Each labelling tool's own shapes and habits."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from lowrank_dpm.datasets import load_dataset
from lowrank_dpm.support.errors import InputError
from tests.datasets.scenes import (
    CAT,
    DOG,
    IMAGE,
    PETS,
    SIZE,
    coco,
    cvat,
    label_studio,
    labelme,
    loaded,
    percent,
    studio_task,
    via,
    voc,
    write,
)


def one_cat(root, name, content):
    ((label, box),) = loaded(write(root, {name: content, "a.jpg": IMAGE}))["a.jpg"]
    assert label == "cat"
    return box


def coco_with(**fields):
    return coco() | {"annotations": [{"image_id": 1, "category_id": 3} | fields]}


def voc_with(shape):
    return f"<annotation><object><name>cat</name>{shape}</object></annotation>"


def cvat_with(shapes):
    return cvat([]).replace("</image>", f"{shapes}</image>")


def labelme_with(*shapes):
    return labelme() | {"shapes": [{"label": "cat"} | shape for shape in shapes]}


def via_with(*shapes, attributes=(("label", "cat"),)):
    regions = {
        str(index): {"shape_attributes": shape, "region_attributes": dict(attributes)}
        for index, shape in enumerate(shapes)
    }
    return {
        "_via_settings": {},
        "_via_img_metadata": {"a": {"filename": "a.jpg", "regions": regions}},
    }


PIECES = [[20, 10, 30, 10, 25, 20], [50, 40, 60, 50, 50, 50]]
PAIRS = [np.reshape(piece, (-1, 2)).tolist() for piece in PIECES]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.json", coco_with(segmentation=PIECES)),
        ("x.json", coco_with(bbox=[0, 0, 0, 0], segmentation=PIECES[0] + PIECES[1])),
        ("x.json", coco_with(bbox=None, segmentation=PAIRS)),
        (
            "a.xml",
            voc_with("<polygon><pt><x>21</x><y>11</y></pt><pt><x>60</x><y>50</y></pt></polygon>"),
        ),
        (
            "a.xml",
            voc_with("<bndbox/><polygon><x1>21</x1><x2>60</x2><y1>50</y1><y2>11</y2></polygon>"),
        ),
        ("x.xml", cvat_with('<polygon label="cat" points="20,10;60,30;40,50"/><tag label="day"/>')),
        (
            "x.xml",
            cvat_with(
                '<mask label="cat" rle="0, 1600" left="20" top="10" width="40" height="40"/>'
            ),
        ),
        (
            "x.xml",
            cvat_with(
                '<polygon label="cat" group_id="2" points="20,10;30,10;25,20"/>'
                '<polygon label="cat" group_id="2" points="50,40;60,50;50,50"/>'
            ),
        ),
        ("a.json", labelme_with({"shape_type": "circle", "points": [[40, 30], [52, 46]]})),
        ("a.json", labelme_with(*({"group_id": 0, "points": pairs} for pairs in PAIRS))),
        (
            "x.json",
            [studio_task([{"points": [[10, 10], [30, 30], [20, 50]], "polygonlabels": ["cat"]}])],
        ),
        ("x.json", [{"img": "a.jpg", "tag": [percent(CAT) | {"rectanglelabels": ["cat"]}]}]),
        ("x.json", via_with({"name": "circle", "cx": 40, "cy": 30, "r": 20})),
        (
            "x.json",
            via_with(
                {"name": "polygon", "all_points_x": [20, 60, 40], "all_points_y": [10, 30, 50]}
            ),
        ),
    ],
)
def test_any_shape_gives_the_box_around_it(name, content, tmp_path):
    assert one_cat(tmp_path, name, content) == CAT


def turned(points, degrees):
    """Clockwise on the screen, about the origin."""
    spun = np.asarray(points) * np.exp(1j * math.radians(degrees))
    return np.stack([spun.real, spun.imag], axis=-1)


def around(points):
    return pytest.approx([*points.min(axis=0), *points.max(axis=0)], abs=1e-4)


@given(st.integers(-360, 360))
def test_a_turned_rectangle_gives_the_box_around_its_corners(tmp_path_factory, degrees):
    corners = turned([-30 - 10j, 30 - 10j, 30 + 10j, -30 + 10j], degrees) + np.array([100, 50])
    x, y = corners[0]
    studio = {"x": x / 2, "y": y, "width": 30, "height": 20, "rotation": degrees}
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    upright = voc([("cat", (70, 40, 130, 60))])
    for name, content in [
        ("x.json", coco_with(bbox=[70, 40, 60, 20], attributes={"rotation": degrees})),
        ("a.xml", upright.replace("</object>", f"<attributes>{attribute}</attributes></object>")),
        (
            "a.xml",
            voc_with(
                f"<robndbox><cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>{math.radians(degrees)}</angle></robndbox>"
            ),
        ),
        (
            "x.xml",
            cvat_with(
                f'<box label="cat" xtl="70" ytl="40" xbr="130" ybr="60" rotation="{degrees}"/>'
            ),
        ),
        ("x.json", [studio_task([studio | {"rectanglelabels": ["cat"]}])]),
    ]:
        assert one_cat(tmp_path_factory.mktemp("set"), name, content) == around(corners)


@given(st.integers(-360, 360))
def test_a_turned_ellipse_gives_the_box_around_its_edge(tmp_path_factory, degrees):
    steps = np.linspace(0, 2 * np.pi, 10_000)
    edge = turned(30 * np.cos(steps) + 10j * np.sin(steps), degrees) + np.array([100, 50])
    studio = {"x": 50, "y": 50, "radiusX": 15, "radiusY": 10, "rotation": degrees}
    shape = {"name": "ellipse", "cx": 100, "cy": 50, "rx": 30, "ry": 10}
    for name, content in [
        (
            "x.xml",
            cvat_with(
                f'<ellipse label="cat" cx="100" cy="50" rx="30" ry="10" rotation="{degrees}"/>'
            ),
        ),
        ("x.json", [studio_task([studio | {"ellipselabels": ["cat"]}])]),
        ("x.json", via_with(shape | {"theta": math.radians(degrees)})),
    ]:
        assert one_cat(tmp_path_factory.mktemp("set"), name, content) == around(edge)


@given(
    st.lists(
        st.tuples(st.integers(0, 98), st.integers(0, 198), st.integers(1, 100)),
        min_size=1,
        max_size=4,
    )
)
def test_a_coco_mask_gives_the_box_around_its_pixels(tmp_path_factory, squares):
    from pycocotools.mask import encode

    mask = np.zeros(SIZE[::-1], np.uint8, order="F")
    for row, column, side in squares:
        mask[row : row + side, column : column + side] = 1
    rows, columns = np.nonzero(mask)
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=2))
    for counts in (encode(mask)["counts"].decode(), np.diff(changes, prepend=0).tolist()):
        document = coco_with(segmentation={"size": mask.shape, "counts": counts})
        box = one_cat(tmp_path_factory.mktemp("set"), "x.json", document)
        assert box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "x.xml",
            cvat_with(
                '<points label="cat" points="1,2"/><polyline label="cat" points="1,2;30,40"/>'
            ),
        ),
        (
            "a.json",
            labelme_with(
                {"shape_type": "point", "points": [[1, 2]]},
                {"shape_type": "line", "points": PAIRS[0][:2]},
            ),
        ),
        ("x.json", [studio_task([{"x": 1, "y": 2, "width": 0.3, "keypointlabels": ["cat"]}] * 2)]),
        ("a.json", labelme_with(*({"label": "__ignore__", "points": pairs} for pairs in PAIRS))),
        ("x.json", via_with(*[{"name": "point", "cx": 1, "cy": 2}] * 2)),
    ],
)
def test_points_and_lines_are_left_out_and_counted(name, content, tmp_path, caplog):
    assert loaded(write(tmp_path, {name: content, "a.jpg": IMAGE})) == {"a.jpg": []}
    assert "Left out 2 shapes such as points and lines" in caplog.text


def test_a_coco_image_that_is_listed_once_per_object(tmp_path):
    document = coco()
    document["images"].append(document["images"][0] | {"id": 2})
    document["annotations"][1]["image_id"] = 2
    assert loaded(write(tmp_path, {"x.json": document, "a.jpg": IMAGE})) == {"a.jpg": PETS}


@pytest.mark.parametrize(("suffix", "export"), [(".xml", voc), (".json", labelme)])
@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annots/{}/a", "imgs/{}/a.png"),
        ("{}_annot_folder/a", "{}_image_folder/a.jpg"),
        ("{}/xmls/a.jpg", "{}/a.jpg"),
    ],
)
def test_files_per_image_in_folders_per_split(suffix, export, annotations, images, tmp_path):
    for name, objects in (("train", PETS[:1]), ("valid", PETS)):
        write(
            tmp_path,
            {annotations.format(name) + suffix: export(objects), images.format(name): IMAGE},
        )
    assert loaded(tmp_path, split="val") == {images.format("valid"): PETS}


def test_voc_subfolders_with_namesakes_and_lists(tmp_path, caplog):
    files = {f"Annotations/{day}/a.xml": voc([pet]) for day, pet in zip("xy", PETS, strict=True)}
    write(tmp_path, files | {f"JPEGImages/{path}.jpg": IMAGE for path in ("x/a", "y/a", "y/bare")})
    dog = {"JPEGImages/y/a.jpg": [("dog", DOG)]}
    assert loaded(tmp_path) == {"JPEGImages/x/a.jpg": [("cat", CAT)]} | dog
    assert loaded(tmp_path, "Annotations/y/a.xml") == dog
    lists = {"train.txt": "x/a", "val.txt": "JPEGImages/y/a.jpg Annotations/y/a.xml\ny\\bare"}
    caplog.clear()
    assert loaded(write(tmp_path, lists), split="val") == dog
    assert "Left out 1 image with no XML file: bare.jpg" in caplog.text


def test_a_cvat_project_has_its_subsets_as_splits(tmp_path):
    images = (
        cvat(objects)
        .removeprefix("<annotations>")
        .removesuffix("</annotations>")
        .replace("<image", f'<image subset="{subset}"')
        for subset, objects in (("Train", PETS[:1]), ("Validation", PETS))
    )
    meta = "<meta><project><labels><label><name>ox</name></label></labels></project></meta>"
    files = {"images/Train/a.jpg": IMAGE, "images/Validation/a.jpg": IMAGE}
    write(
        tmp_path, files | {"annotations.xml": f"<annotations>{meta}{''.join(images)}</annotations>"}
    )
    assert loaded(tmp_path, split="val") == {"images/Validation/a.jpg": PETS}
    assert load_dataset(tmp_path, "train").unused_labels == ("ox",)


def test_cvat_tracks_end_where_they_are_outside(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="20" ytl="10" xbr="60" ybr="50"/>'
    track = f'<track label="cat">{box.format(1, 0)}{box.format(2, 1)}</track>'
    frames = [f"images/frame_00000{index}.PNG" for index in range(3)]
    write(tmp_path, dict.fromkeys(frames, IMAGE) | {"x.xml": f"<annotations>{track}</annotations>"})
    assert loaded(tmp_path) == dict(zip(frames, [[], [("cat", CAT)], []], strict=True))


def test_label_studio_takes_one_annotation_of_a_task_and_no_skipped_task(tmp_path, caplog):
    (task,), (draft,) = label_studio(), label_studio(PETS[:1])
    right, wrong = task["annotations"][0], draft["annotations"][0]
    skipped = {"data": {"image": "b.jpg"}, "annotations": [{"was_cancelled": True, "result": []}]}
    empty = {"data": {"image": "c.jpg"}, "annotations": [{"result": []}]}
    write(tmp_path, dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], IMAGE))
    for annotations in (
        [wrong, right],
        [right | {"ground_truth": True}, wrong],
        [right, wrong | {"was_cancelled": True}],
    ):
        write(tmp_path, {"x.json": [task | {"annotations": annotations}, skipped, empty]})
        assert loaded(tmp_path) == {"a.jpg": PETS, "c.jpg": []}
    assert "Left out 1 task that nobody annotated: b.jpg" in caplog.text


def test_label_studio_may_give_a_shape_and_its_label_apart(tmp_path):
    result = [
        {"id": "r", "from_name": "box", "type": "rectangle", "value": percent(CAT)},
        {
            "id": "r",
            "from_name": "tag",
            "type": "labels",
            "value": percent(CAT) | {"labels": ["cat"]},
        },
        {"id": "s", "from_name": "sky", "type": "choices", "value": {"choices": ["clear"]}},
    ]
    task = {"data": {"photo": "a.jpg"}, "completions": [{"result": result}]}
    assert one_cat(tmp_path, "x.json", task) == CAT


def test_label_studios_boxes_are_upright_whatever_size_it_notes(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    Image.new("L", SIZE).save(tmp_path / "a.jpg", exif=exif)
    document = coco(PETS[:1]) | {"info": {"description": "Exported from Label Studio"}}
    assert loaded(write(tmp_path, {"x.json": document})) == {"a.jpg": [("cat", CAT)]}
    assert loaded(write(tmp_path, {"x.json": label_studio(PETS[:1])})) == {
        "a.jpg": [("cat", (10, 20, 30, 100))]
    }


def test_the_via_attribute_that_is_the_label(tmp_path):
    shape = via()["a.jpg123"]["regions"][0]["shape_attributes"]
    for attributes in ({"name": "Tom", "Object Type": "cat"}, {"pet": {"cat": True}, "note": ""}):
        assert one_cat(tmp_path, "x.json", via_with(shape, attributes=attributes)) == CAT
    with pytest.raises(InputError, match="attributes pet; mood; rename"):
        one_cat(tmp_path, "x.json", via_with(shape, attributes={"pet": "cat", "mood": "calm"}))
