"""What holds for all formats: finding images, splits, and counting each box once."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm.datasets import TRAINING_SPLITS, is_dataset, load_dataset
from lowrank_dpm.support.errors import InputError
from tests.datasets.scenes import (
    CAT,
    DOG,
    EXPORTS,
    IMAGE,
    PETS,
    coco,
    loaded,
    retinanet_rows,
    table,
    voc,
    write,
    yolo,
)

every_format = pytest.mark.parametrize(("name", "export"), EXPORTS.values(), ids=EXPORTS)
corners = st.tuples(st.integers(0, 190), st.integers(0, 90))
boxes = st.builds(lambda at, side: (*at, at[0] + side, at[1] + side), corners, st.integers(2, 60))
scenes = st.lists(
    st.tuples(st.sampled_from(["cat", "dog"]), boxes), min_size=1, max_size=4, unique=True
)


@every_format
@given(objects=scenes)
def test_what_was_exported_is_loaded(name, export, objects, tmp_path_factory):
    root = write(tmp_path_factory.mktemp("set"), {name: export(objects), "a.jpg": IMAGE})
    assert loaded(root) == loaded(root, name) == {"a.jpg": objects}


@every_format
def test_repeated_empty_and_outlying_boxes_are_dropped_and_counted(name, export, tmp_path, caplog):
    outside = [("cat", (200, 0, 240, 50)), ("dog", (0, -40, 30, 0))]
    objects = [*PETS, ("cat", CAT), ("cat", CAT), ("dog", CAT), *outside]
    write(tmp_path, {name: export(objects), "a.jpg": IMAGE})
    assert loaded(tmp_path) == {"a.jpg": [*PETS, ("dog", CAT)]}
    assert "2 repeated boxes" in caplog.text
    assert "left out 2 boxes outside their image" in caplog.text


@every_format
@pytest.mark.parametrize(
    ("stated", "actual"),
    [
        (r"C:\Users\me\pets\a.jpg", "images/a.jpg"),
        ("../../tool/media/a.jpg", "photos from May/a.jpg"),
        ("project/day 2/a.jpg", "raw/day 2/a.jpg"),
        ("A.JPG", "a.jpg"),
        ("https://example.org/pets/my%20cat.jpg?token=1", "img/my cat.jpg"),
        ("/data/local-files/?d=pets/my%20cat.jpg", "my cat.jpg"),
        ("/data/upload/3/0a1b2c3d-my_cat.jpg", "my cat.jpg"),
    ],
)
def test_an_image_is_found_from_a_stale_path(name, export, stated, actual, tmp_path):
    write(tmp_path, {name: export(image=stated), actual: IMAGE, "other/b.jpg": IMAGE})
    assert loaded(tmp_path) == {actual: PETS}


@every_format
def test_a_namesake_in_another_folder_is_not_taken(name, export, tmp_path):
    images = dict.fromkeys(["day1/a.jpg", "day2/a.jpg", "day3/b.jpg"], IMAGE)
    write(tmp_path, images | {name: export(image="/old/day2/a.jpg")})
    assert loaded(tmp_path) == {"day2/a.jpg": PETS}
    write(tmp_path, {name: export(image="a.jpg")})
    with pytest.raises(InputError, match=r"a\.jpg could be any of .*day1.*day2"):
        loaded(tmp_path)
    write(tmp_path, {name: export(image="/old/day2/b.jpg")})
    with pytest.raises(FileNotFoundError, match=r"day2/b\.jpg"):
        loaded(tmp_path)


def test_two_stated_images_never_become_one(tmp_path):
    rows = retinanet_rows(image="day1/a.jpg") + retinanet_rows(image="day2/a.jpg")
    write(tmp_path, {"x.csv": table(rows), "a.jpg": IMAGE})
    with pytest.raises(InputError, match=r"day1/a\.jpg and day2/a\.jpg both lead to"):
        loaded(tmp_path)


@every_format
@pytest.mark.parametrize("wrapper", ["", "download/pets-2/"])
def test_a_folder_per_split(name, export, wrapper, tmp_path):
    files = {"preview.jpg": IMAGE}
    for split, objects in (("Train", PETS[:1]), ("validation", PETS[1:])):
        files |= {f"{wrapper}{split}/{name}": export(objects), f"{wrapper}{split}/a.jpg": IMAGE}
    write(tmp_path, files)
    assert loaded(tmp_path, split="val") == {f"{wrapper}validation/a.jpg": PETS[1:]}
    assert load_dataset(tmp_path, prefer=TRAINING_SPLITS).labels == ("cat",)
    with pytest.raises(InputError, match="several splits"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("format", [one for one in EXPORTS if one not in ("voc", "labelme")])
def test_a_file_per_split_finds_that_splits_images(format, tmp_path):
    name, export = EXPORTS[format]
    files = {f"annotations/{split}_pets{name[1:]}": export() for split in ("train", "valid")}
    write(tmp_path, files | {"images/train/a.jpg": IMAGE, "images/val/a.jpg": IMAGE})
    assert loaded(tmp_path, split="val") == {"images/val/a.jpg": PETS}
    (tmp_path / "images/val/a.jpg").unlink()
    with pytest.raises(FileNotFoundError):
        loaded(tmp_path, split="val")


def test_folders_that_are_no_splits_are_loaded_together(tmp_path):
    for folder in ("monday", "tuesday"):
        write(tmp_path / folder, {"a.xml": voc(), "a.jpg": IMAGE})
    assert loaded(tmp_path) == {"monday/a.jpg": PETS, "tuesday/a.jpg": PETS}
    assert loaded(tmp_path, split="monday") == {"monday/a.jpg": PETS}
    (tmp_path / "tuesday").rename(tmp_path / "holdout")
    with pytest.raises(InputError, match="several splits"):
        loaded(tmp_path)


def test_splits_may_be_given_as_a_list_and_preferred_by_one_name(tmp_path):
    for split in ("train", "val", "test"):
        write(tmp_path / split, {"a.xml": voc(), "a.jpg": IMAGE})
    assert list(loaded(tmp_path, split=["train", "val"])) == ["train/a.jpg", "val/a.jpg"]
    assert load_dataset(tmp_path, prefer="test")[0].image == tmp_path / "test/a.jpg"
    with pytest.raises(InputError, match="one folder or file, not a list"):
        load_dataset([tmp_path])


def test_a_neighbouring_data_set_lends_no_images(tmp_path):
    write(tmp_path, {"first_test/x.json": coco(), "second_test/a.jpg": IMAGE})
    with pytest.raises(FileNotFoundError):
        loaded(tmp_path, "first_test")


def test_a_derived_table_yields_to_the_set_that_it_came_from(tmp_path):
    files = {"set/annots/a.xml": voc(), "set/images/a.jpg": IMAGE}
    write(tmp_path, files | {"test.csv": table(retinanet_rows([("derived", DOG)]))})
    assert loaded(tmp_path) == {"set/images/a.jpg": PETS}
    assert loaded(tmp_path, "test.csv") == {"set/images/a.jpg": [("derived", DOG)]}


def test_an_album_with_a_labelled_subfolder_or_with_results_is_no_dataset(tmp_path):
    results = "file,label,score,x1,y1,x2,y2\n0.jpg,cat,0.5,1,2,30,40\n"
    write(tmp_path, {f"{index}.jpg": IMAGE for index in range(12)} | {"found.csv": results})
    write(tmp_path / "labelled", {"a.xml": voc(), "a.jpg": IMAGE})
    assert not is_dataset(tmp_path)
    assert loaded(tmp_path, "found.csv") == {"0.jpg": [("cat", (1, 2, 30, 40))]}


def test_other_programs_files_do_not_stop_a_data_set(tmp_path):
    strays = {"settings.json": "{// comment\n}", "run.yaml": "train: {epochs: 3}", "log.csv": "a,b"}
    write(tmp_path, strays | {"a.txt": yolo(), "a.jpg": IMAGE, "classes.txt": "cat\ndog"})
    assert loaded(tmp_path) == {"a.jpg": PETS}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize(("name", "export"), [*EXPORTS.values(), ("a.txt", yolo)])
def test_pipes_are_passed_over(name, export, tmp_path):
    write(tmp_path, {name: export(), "a.jpg": IMAGE, "obj.names": "cat\ndog"})
    suffixes = "jpg", "xml", "json", "yaml", "csv", "dat", "data"
    for pipe in ("train.txt", "classes.txt", "bg.txt", *(f"p.{one}" for one in suffixes)):
        os.mkfifo(tmp_path / pipe)
    assert loaded(tmp_path) == {"a.jpg": PETS}
    with pytest.raises(InputError, match=r"p\.json is a pipe"):
        loaded(tmp_path, "p.json")


@pytest.mark.parametrize(("images", "labels"), [("", ""), ("images/", "labels/")])
def test_many_subfolders_do_not_each_list_their_parent(images, labels, tmp_path, monkeypatch):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    for clip in range(60):
        write(tmp_path, {f"{images}{clip}/a.jpg": IMAGE, f"{labels}{clip}/a.txt": yolo()})
    assert len(load_dataset(tmp_path)) == 60
    assert max(map(listed.count, listed)) < 30


@every_format
def test_a_set_deep_in_a_project(name, export, tmp_path):
    deep = "Data/Sources/2024/May/Training/export"
    write(tmp_path, {f"{deep}/{name}": export(), f"{deep}/a.jpg": IMAGE, "src/main.py": ""})
    write(tmp_path / "env/lib/site-packages/tool", {"a.xml": voc(), "a.jpg": IMAGE})
    assert loaded(tmp_path) == {f"{deep}/a.jpg": PETS}
    write(tmp_path / "near", {"a.xml": voc(), "a.jpg": IMAGE})
    assert loaded(tmp_path) == {"near/a.jpg": PETS}


@every_format
@pytest.mark.parametrize(("boxes", "images"), [("ANOTATION", "PICTURES"), ("Rahmen", "Bilder")])
def test_the_folders_may_have_any_names(name, export, boxes, images, tmp_path):
    for split, objects in (("MY_TRAIN", PETS[:1]), ("MY_TEST", PETS)):
        write(tmp_path / split, {f"{boxes}/{name}": export(objects), f"{images}/a.jpg": IMAGE})
    assert loaded(tmp_path, split="test") == {f"MY_TEST/{images}/a.jpg": PETS}
    (tmp_path / f"MY_TEST/{images}/a.jpg").unlink()
    with pytest.raises(FileNotFoundError):
        loaded(tmp_path, split="test")


def test_a_file_that_changes_between_two_loads_is_seen(tmp_path):
    assert list(loaded(write(tmp_path, {"a.xml": voc(), "a.jpg": IMAGE}))) == ["a.jpg"]
    assert len(loaded(write(tmp_path, {"b.xml": voc(), "b.jpg": IMAGE}))) == 2
