"""CreateML, Edge Impulse, Hugging Face, KITTI, WIDER and Keras YOLO, in their usual variations."""

import json

import pytest

from lowrank_dpm import summarise_dataset
from lowrank_dpm.datasets import is_dataset, load_dataset
from lowrank_dpm.support.errors import InputError
from tests.datasets.scenes import (
    CAT,
    DOG,
    IMAGE,
    PETS,
    coco,
    createml,
    edge_boxes,
    edge_impulse,
    hugging_face,
    keras,
    kitti,
    labelme,
    loaded,
    sized,
    write,
    yolo,
)

NUMBERED = [("0", CAT), ("1", DOG)]
BOXES = [sized(CAT), sized(DOG)]
NAMES = "cat\ndog"
TWO_IMAGES = {"a.jpg": IMAGE, "b.jpg": IMAGE}


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def metadata(**fields):
    rows = {"file_name": "a.jpg"} | fields, {"file_name": "b.jpg", "objects": {"bbox": []}}
    return {"metadata.jsonl": lines(*rows)}


def in_shares(document):
    for shape in document[0]["annotations"]:
        sides = {"x": 200, "y": 100, "width": 200, "height": 100}
        shape["coordinates"] = {key: shape["coordinates"][key] / sides[key] for key in sides}
    return document


@pytest.mark.parametrize(
    ("format", "files"),
    [
        ("CreateML", {"_annotations.createml.json": createml([], "b.jpg") + createml()}),
        (
            "CreateML",
            {"x.json": createml(keys=("imagefilename", "annotation")) + createml([], "b.jpg")},
        ),
        ("CreateML", {"a.json": createml(), "b.json": createml([], "b.jpg")}),
        ("CreateML", {"labels/a.json": createml()[0], "labels/b.json": createml([], "b.jpg")}),
        ("CreateML", {"x.json": in_shares(createml()) + createml([], "b.jpg")}),
        ("Edge Impulse", {"x.labels": {"boundingBoxes": {"a.jpg": edge_boxes(), "b.jpg": []}}}),
        (
            "Hugging Face",
            metadata(objects={"bbox": BOXES, "categories": [0.0, 1.0]}, label="pets")
            | {"classes.txt": NAMES},
        ),
        (
            "Hugging Face",
            metadata(
                objects={"id": [7, 8], "bbox": BOXES, "label": ["cat", "dog"]},
                width=200,
                height=100,
            ),
        ),
        (
            "Hugging Face",
            metadata(objects=[{"bbox": sized(box), "category": one} for one, box in PETS]),
        ),
        ("Hugging Face", metadata(bboxes=BOXES, labels=["cat", "dog"])),
        ("KITTI", {"a.txt": kitti(), "b.txt": "", "readme.txt": "Pets", "classes.txt": NAMES}),
        ("KITTI", {"labels/b.txt": "", "labels/a.txt": kitti(tail=" 0 0 0 0 0 0 0 0.9")}),
        ("KITTI", {"label_2/b.txt": "\n", "label_2/a.txt": kitti(tail="").replace(" ", "\t")}),
        ("Keras YOLO", {"_annotations.txt": keras(NUMBERED) + "\nb.jpg ", "_classes.txt": NAMES}),
        ("Keras YOLO", {"train.txt": "b.jpg\n" + keras(image=r"C:\my pets\a.jpg")}),
        (
            "Keras YOLO",
            {
                "x.txt": "a.jpg 20.0, 10.0, 60.0, 50.0, 0\na.jpg 100,40,180,90,1\nb.jpg",
                "model_data/pet_classes.txt": NAMES,
                "model_data/coco_classes.txt": "person\nbicycle",
            },
        ),
    ],
)
def test_the_usual_variations(format, files, tmp_path):
    assert loaded(write(tmp_path, files | TWO_IMAGES)) == {"a.jpg": PETS, "b.jpg": []}
    assert summarise_dataset(tmp_path).format == format


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (metadata(objects={"bbox": BOXES, "category": [0]}), "line 1: bbox and category should"),
        (metadata(objects={"bbox": [[0.2, 0.3, 0.2, 0.4]]}), "in pixels"),
        ({"a.txt": kitti() + "cat 0 0 0 1 2 3"}, "line 3: expected a label and 14 numbers"),
        ({"x.txt": keras(NUMBERED), "classes.txt": "cat"}, "line 1: the class 1 is not among"),
        ({"x.txt": keras() + " 1,2,3"}, "line 1: expected x1,y1,x2,y2,class"),
        ({"x.txt": "a.jpg\n2\n1 2 3 4\nb.jpg\n0"}, "line 1: the list ends after 1 of 2 faces"),
        ({"a.txt": "0 20 10 60 10 60 30 60 50 40 50 20 50 20 30"}, "not pixels"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(files, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load_dataset(write(tmp_path, files | TWO_IMAGES))


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.jsonl": lines({"file_name": "a.jpg", "text": "a cat"})},
        {"info.labels": {"files": [{"path": "a.jpg", "label": {"label": "cat"}}]}},
        {"x.json": [{"image": "a.jpg", "annotations": [], "coordinates": [52.5, 13.4]}]},
        {"found.txt": "a.jpg\n1\n20 10 40 40 0.98\n"},
        {"calib/a.txt": "P0: 7.07e+02 0 6.04e+02 0 0 7.07e+02 1.8e+02 0 0 0 1 0"},
        {"train.txt": "a.jpg 0\nb.jpg 1"},
    ],
)
def test_captions_classes_and_results_are_no_data_sets(files, tmp_path):
    assert not is_dataset(write(tmp_path, files | TWO_IMAGES))


def test_a_yolo_outline_of_as_many_numbers_as_kittis_line(tmp_path):
    write(tmp_path, {"a.txt": "0 0 0 .1 0 .2 0 1 1 .5 .5 .2 .5 0 .5", "a.jpg": IMAGE})
    assert loaded(tmp_path) == {"a.jpg": [("0", (0, 0, 200, 100))]}


def test_yolo_labels_that_were_made_from_kittis_are_read(tmp_path):
    files = {"labels/a.txt": yolo(), "label_2/a.txt": kitti(PETS[:1]), "images/a.jpg": IMAGE}
    assert loaded(write(tmp_path, files)) == {"images/a.jpg": NUMBERED}


@pytest.mark.parametrize("apart", [("", ""), ("data_object_image_2/", "data_object_label_2/")])
def test_kitti_as_it_is_published(apart, tmp_path):
    text = kitti([("traffic light", CAT), ("7", DOG)]).replace("0.00", "0.3", 1)
    text += "DontCare -1 -1 -10 1 2 30 40 -1 -1 -1 -1000 -1000 -1000 -10"
    images = {f"{apart[0]}{split}/image_2/000.png": IMAGE for split in ("training", "testing")}
    write(tmp_path, images | {f"{apart[1]}training/label_2/000.txt": text})
    (sample,) = load_dataset(tmp_path, "train")
    assert sample.image == tmp_path / f"{apart[0]}training/image_2/000.png"
    assert sample.truncated.tolist() == [True, False, False, False]
    for label, box in (("traffic light", CAT), ("7", DOG)):
        own = sample.only(label)
        assert own.boxes.tolist() == [list(box), [1, 2, 30, 40]]
        assert own.ignore.tolist() == [False, True]


def test_kittis_lists_divide_its_training_images(tmp_path):
    lists = {"ImageSets/train.txt": "a", "ImageSets/val.txt": "b", "ImageSets/test.txt": "a"}
    write(tmp_path / "training/image_2", TWO_IMAGES)
    write(tmp_path / "training/label_2", {"a.txt": kitti(), "b.txt": kitti()})
    assert loaded(write(tmp_path, lists), split="val") == {"training/image_2/b.jpg": PETS}
    with pytest.raises(InputError, match="no split 'test'"):
        loaded(tmp_path, split="test")


def test_one_metadata_file_for_all_splits(tmp_path):
    rows = hugging_face(PETS[:1], "train/a.jpg"), hugging_face(PETS, "test/a.jpg")
    write(tmp_path, {"metadata.jsonl": lines(*rows), "train/a.jpg": IMAGE, "test/a.jpg": IMAGE})
    assert loaded(tmp_path, split="test") == {"test/a.jpg": PETS}


def test_keras_boxes_without_a_class(tmp_path):
    write(tmp_path, {"x.txt": "a.jpg 20,10,60,50 100,40,180,90", "a.jpg": IMAGE})
    assert loaded(tmp_path) == {"a.jpg": [("object", CAT), ("object", DOG)]}


def test_an_edge_impulse_export(tmp_path):
    listed = []
    for split, objects in (("training", PETS[:1]), ("testing", PETS)):
        own = {"path": "a.jpg", "category": split, "boundingBoxes": edge_boxes(objects)}
        files = {"info.labels": {"files": [own]}, "bounding_boxes.labels": edge_impulse(objects)}
        write(tmp_path / split, files | {"a.jpg": IMAGE})
        listed.append(own | {"path": f"{split}/a.jpg"})
    for files in ({}, {"info.labels": {"version": 1, "files": listed}}):
        assert loaded(write(tmp_path, files), split="test") == {"testing/a.jpg": PETS}


@pytest.mark.parametrize("zeros", ["", "0 0 0 0 0 0 0 0 0 0 \n"])
def test_wider_as_it_is_published(zeros, tmp_path):
    text = f"0--Park/b.jpg\n0\n{zeros}0--Park/a.jpg\n2\n"
    text += "20 10 40 40 2 0 0 0 1 0 \n100 40 80 50 0 0 0 1 0 0 \n"
    for split in ("train", "val"):
        write(tmp_path / f"WIDER_{split}/images/0--Park", TWO_IMAGES)
        write(tmp_path / "wider_face_split", {f"wider_face_{split}_bbx_gt.txt": text})
    write(tmp_path / "wider_face_split", {"wider_face_test_filelist.txt": "0--Park/c.jpg"})
    for path in (tmp_path, tmp_path / "wider_face_split/wider_face_val_bbx_gt.txt"):
        empty, sample = load_dataset(path, "val")
        assert sample.image == tmp_path / "WIDER_val/images/0--Park/a.jpg"
        assert (sample.boxes.tolist(), len(empty.boxes)) == ([list(CAT), list(DOG)], 0)
        assert (sample.labels.tolist(), sample.ignore.tolist()) == (["face"] * 2, [False, True])


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("# 0--Park/a.jpg\n20 10 40 40 " + "30.5 20.5 0.0 " * 5 + "0.82", "face"),
        ("# 0--Park/a.jpg 200 100\n20.0 10.0 60.0 50.0", "face"),
        ("0--Park/a.jpg\n1\n20 10 40 40 0 0 0 0 0 0 big cat", "big cat"),
    ],
)
def test_wider_as_other_tools_write_it(text, label, tmp_path):
    write(tmp_path, {"val/label.txt": text, "val/images/0--Park/a.jpg": IMAGE})
    assert loaded(tmp_path) == {"val/images/0--Park/a.jpg": [(label, CAT)]}
    assert not load_dataset(tmp_path)[0].ignore.any()


def test_roboflows_parent_category_is_no_label(tmp_path):
    document = coco()
    document["categories"] = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        *(one | {"supercategory": "pets"} for one in document["categories"]),
        {"id": 9, "name": "ox", "supercategory": "none"},
    ]
    write(tmp_path, {"_annotations.coco.json": document, "a.jpg": IMAGE})
    assert load_dataset(tmp_path).unused_labels == ("ox",)
    assert not any("'pets'" in problem for problem in summarise_dataset(tmp_path).problems)


def test_a_summary_counts_each_labels_objects_images_and_heights(tmp_path):
    crowd = hugging_face([("cat", CAT), ("cat", DOG), ("cat", (0, 0, 90, 90))])
    crowd["objects"]["iscrowd"] = [0, 0, 1]
    write(tmp_path, TWO_IMAGES | {"metadata.jsonl": lines(crowd, hugging_face(image="b.jpg"))})
    labels = summarise_dataset(tmp_path).splits[""].labels
    assert labels == {"cat": (3, 1, 2, (40, 45, 90)), "dog": (1, 0, 1, (50, 50, 50))}


@pytest.mark.parametrize("name", ["a-long-name.png.json", "a-lo.json"])
def test_an_annotation_in_a_subfolder_need_not_have_its_images_stem(name, tmp_path):
    files = {"a.jpg": IMAGE, "a.json": labelme(), "backup/a.json": labelme()}
    files |= {"more/a-long-name.png": IMAGE, f"more/{name}": labelme(image="a-long-name.png")}
    files |= {"more/notes.json": {"by": "me"}}
    assert loaded(write(tmp_path, files)) == {"a.jpg": PETS, "more/a-long-name.png": PETS}


@pytest.mark.parametrize("given", ["", "train", "train/metadata.jsonl"])
@pytest.mark.parametrize(
    "names", ["\n        '0': cat\n        '1': dog", "\n      - cat\n      - dog", " [cat, dog]"]
)
def test_hugging_faces_card_names_the_classes(names, given, tmp_path):
    card = f"---\nfeatures:\n- name: category\n  dtype:\n    class_label:\n      names:{names}\n"
    rows = lines(hugging_face([(0, CAT), (1, DOG)]))
    files = {"README.md": card + "- name: id\n---\n# Pets", "train/metadata.jsonl": rows}
    assert loaded(write(tmp_path, files | {"train/a.jpg": IMAGE}), given) == {"train/a.jpg": PETS}
