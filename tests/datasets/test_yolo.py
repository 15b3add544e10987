"""YOLO and darknet: folders, configs, class names, and lines with more than a box."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm.datasets import load_dataset
from lowrank_dpm.support.errors import InputError
from tests.datasets.scenes import CAT, DOG, IMAGE, PETS, SIZE, loaded, write, yolo

NAMES = "cat\ndog\n"
YAML_NAMES = "\nnames: [cat, dog]"


def two_splits(train, val):
    return {
        f"{train}/t.jpg": IMAGE,
        f"{train.replace('images', 'labels')}/t.txt": yolo(PETS[:1]),
        f"{val}/v.jpg": IMAGE,
        f"{val.replace('images', 'labels')}/v.txt": yolo(),
    }


@pytest.mark.parametrize(
    ("train", "val", "others"),
    [
        (
            "images/a",
            "images/b",
            {"d.yml": "Training: images/a\nValidation: images/b" + YAML_NAMES},
        ),
        (
            "a/images",
            "b/images",
            {"d.yaml": "train: ./p/q/a/images\nval: p\\q\\b\\images" + YAML_NAMES},
        ),
        (
            "sets/p/images/a",
            "sets/p/images/b",
            {"d.yaml": "path: /drive/old\ntrain: images/a\nval: images/b" + YAML_NAMES},
        ),
        (
            "images/a",
            "images/a",
            {"d.yaml": "train: [images/a/t.jpg]\nval: [/old/v.jpg]" + YAML_NAMES},
        ),
        ("images/train", "images/val", {"d.yaml": "train: gone\nval: lost" + YAML_NAMES}),
        ("images/train", "images/val", {"labels/train/classes.txt": NAMES}),
        (
            "images/train",
            "images/val",
            {"labels/train/classes.txt": "dog\ncat", "labels/val/classes.txt": NAMES},
        ),
        ("train/images", "valid/images", {"train/labels/classes.txt": NAMES}),
        ("train_images", "val_images", {"pets.names": NAMES}),
        ("train", "valid", {"valid/_darknet.labels": NAMES}),
        (
            "images",
            "images",
            {"train.txt": "images/t.jpg", "val.txt": "./images/v.jpg", "labels.txt": NAMES},
        ),
        (
            "obj",
            "obj",
            {"train.txt": "data/obj/t.jpg", "val.txt": "D:\\data\\obj\\v.jpg", "obj.names": NAMES},
        ),
        (
            "obj",
            "obj",
            {
                "p.data": "train=x/a.list\nvalid = x/b.list\nnames=x/p.txt",
                "a.list": "x/obj/t.jpg",
                "b.list": "x/obj/v.jpg",
                "p.txt": NAMES,
            },
        ),
        (
            "data/obj",
            "data/obj",
            {
                "data/obj.data": "train=data/train.txt\nvalid=data/test.txt\nnames=data/obj.names",
                "data/train.txt": "data/obj/t.jpg",
                "data/test.txt": "data/obj/v.jpg",
                "data/obj.names": NAMES,
                "data/coco.names": "person\nbicycle",
            },
        ),
    ],
)
def test_validation_images_stay_out_of_training(train, val, others, tmp_path):
    write(tmp_path, two_splits(train, val) | others)
    assert loaded(tmp_path, split="val") == {f"{val}/v.jpg": PETS}
    assert list(loaded(tmp_path, split="train")) == [f"{train}/t.jpg"]


def test_a_list_that_is_cut_off_before_its_last_suffix(tmp_path):
    write(tmp_path, two_splits("obj", "obj") | {"train.txt": "/x/obj/t.jpg\n/x/obj/v."})
    assert list(loaded(tmp_path)) == ["obj/t.jpg", "obj/v.jpg"]


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_a_config_with_other_line_ends(end, tmp_path):
    config = {"d.yaml": end.join(["path: .", "train: .", "names: [cat, dog]"])}
    assert loaded(write(tmp_path, config | {"a.jpg": IMAGE, "a.txt": yolo()})) == {"a.jpg": PETS}


def test_a_config_beside_ultralytics_folder_of_data_sets(tmp_path):
    config = {"cfg/pets.yaml": "path: pets\ntrain: images/a\nval: images/b" + YAML_NAMES}
    write(tmp_path, two_splits("datasets/pets/images/a", "datasets/pets/images/b") | config)
    assert loaded(tmp_path, "cfg/pets.yaml", "val") == {"datasets/pets/images/b/v.jpg": PETS}


def test_a_split_that_is_gone_is_not_replaced_by_other_images(tmp_path):
    config = {"d.yaml": "train: images/train\nval: images/val\ntest: ../test/images"}
    write(tmp_path, two_splits("images/train", "images/val") | config)
    with pytest.raises(InputError, match="no split 'test'"):
        loaded(tmp_path, split="test")


def test_darknet_lists_are_splits_and_can_be_given(tmp_path):
    lists = {"train.txt": "obj/t.jpg", "test.txt": "obj/v.jpg", "obj.names": NAMES}
    write(tmp_path, two_splits("obj", "obj") | lists | {"obj.data": "train = train.txt"})
    assert loaded(tmp_path, split="test") == loaded(tmp_path, "test.txt") == {"obj/v.jpg": PETS}


@pytest.mark.parametrize("label_file", ["a.jpg.txt", "A.TXT", "labels/a.txt"])
def test_the_label_files_name(label_file, tmp_path):
    write(tmp_path, {"a.jpg": IMAGE, label_file: yolo(), "classes.txt": NAMES})
    assert loaded(tmp_path) == {"a.jpg": PETS}


@pytest.mark.parametrize(
    ("names", "cat", "dog"),
    [
        ("\ncat\ndog", 1, 2),
        ("cat\n\ndog", 0, 2),
        ("cat\n\ndog", 0, 1),
        ("ox\r\r\nelk\r\r\ncat\r\r\ndog", 2, 3),
    ],
)
def test_blank_lines_among_the_names(names, cat, dog, tmp_path):
    lines = f"{cat}{yolo(PETS[:1])[1:]}{dog}{yolo(PETS[1:])[1:]}"
    write(tmp_path, {"a.jpg": IMAGE, "a.txt": lines, "classes.txt": names})
    assert loaded(tmp_path) == {"a.jpg": PETS}


def outlines(tails=("", "")):
    return f"0 .2 .1 .3 .3 .2 .5 .1 .3 {tails[0]}\n1 .5 .4 .9 .4 .9 .9 .5 .9 {tails[1]}"


@pytest.mark.parametrize(
    "lines",
    [
        yolo(tails=("7", "31")),
        yolo(tails=("0.91 1", "0.5 1")),
        yolo(tails=("12 0.91", "3 0.5")),
        yolo(tails=("0.91 14", "0.5")),
        yolo(tails=(".2 .3 2 0 0 0", ".6 .5 1 .95 .5 2")),
        yolo(tails=(".2 .3 .98 .15 .2 .4", ".6 .5 .7 .8 .8 .9")),
        yolo(tails=(".2 .3 .98 .15 .2 .4 .9 17", ".6 .5 .7 .8 .8 .9 .8 18")),
        yolo(tails=(".2 .3 .15 .2", ".6 .5 0 0")),
        yolo().replace(".", ","),
        yolo().replace(" ", ","),
        "0 1 .2 .3 .2 .4\n1 -1 .7 .65 .4 .5",
        yolo(tails=(".2 .3 2", ".6 .5 1 .95 .5 2")),
        outlines(),
        outlines((".9", ".8")),
        outlines((".9 1", ".8 2")),
        "imagesource:x\ngsd:null\n40 10 60 30 40 50 20 30 cat\n100 40 180 40 180 90 100 90 dog 0",
    ],
)
def test_lines_with_more_than_a_box(lines, tmp_path):
    write(tmp_path, {"a.jpg": IMAGE, "a.txt": lines, "classes.txt": NAMES})
    assert loaded(tmp_path) == {"a.jpg": PETS}


def test_dota_names_may_be_numbers_or_words_and_objects_difficult(tmp_path):
    lines = "20 10 60 10 60 50 20 50 7 0\n100 40 180 40 180 90 100 90 big dog 1"
    write(tmp_path, {"images/a.jpg": IMAGE, "labelTxt/a.txt": lines})
    assert loaded(tmp_path) == {"images/a.jpg": [("7", CAT), ("big dog", DOG)]}
    assert load_dataset(tmp_path)[0].ignore.tolist() == [False, True]


@given(st.integers(0, 10**6), st.integers(3, 9), st.booleans())
def test_outlines_are_told_from_keypoints(tmp_path_factory, seed, points, are_poses):
    rng = np.random.default_rng(seed)
    centres, sides = rng.uniform(0.2, 0.8, (12, 2)), rng.uniform(0.05, 0.35, (12, 2))
    spots = centres[:, None] + rng.uniform(-0.5, 0.5, (12, points, 2)) * sides[:, None]
    if are_poses:
        rows = np.hstack([centres, sides, spots.reshape(12, -1)])
        boxes = np.hstack([centres - sides / 2, centres + sides / 2])
    else:
        rows, boxes = spots.reshape(12, -1), np.hstack([spots.min(axis=1), spots.max(axis=1)])
    lines = "\n".join(" ".join(map(str, [0, *row])) for row in rows)
    root = write(tmp_path_factory.mktemp("set"), {"a.jpg": IMAGE, "a.txt": lines})
    np.testing.assert_allclose(load_dataset(root)[0].boxes, boxes * (2 * SIZE))


@pytest.mark.parametrize("named", ["set", "set/train"])
@pytest.mark.parametrize("layout", ["train", "train/images", "train/day 1/images"])
def test_class_names_one_folder_above_the_named_one(named, layout, tmp_path):
    files = two_splits(f"set/{layout}", f"set/{layout.replace('train', 'val')}")
    write(tmp_path, files | {f"{named}/../classes.txt": NAMES})
    assert load_dataset(tmp_path / named, prefer="train").labels == ("cat",)
