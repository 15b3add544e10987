import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lowrank_dpm.datasets import Dataset, Sample
from lowrank_dpm.support.errors import InputError

IMAGE = np.zeros((8, 12), np.uint8)
BOX = [1, 2, 5, 6]


@pytest.fixture
def data():
    return Dataset(
        [IMAGE] * 3,
        [[BOX, BOX], [], [BOX]],
        labels=[["dog", "car"], [], "car"],
        ignore=[[0, 1], [], [0]],
        poses=[["Left", ""], [], "Rear"],
    )


def test_lists_become_samples(data):
    assert data.labels == ("car", "dog")
    assert data[1].boxes.shape == (0, 4)
    assert data[0].read().shape == (8, 12, 3)
    assert data[0].only("car").ignore.tolist() == [True]
    assert pickle.loads(pickle.dumps(data))[-1].poses.tolist() == ["Rear"]


@pytest.mark.parametrize("index", [slice(1, None), [1, 2], np.array([False, True, True])])
def test_a_selection_is_a_dataset_with_the_labels_of_the_whole(data, index):
    selection = data[index]
    assert list(selection) == [data[1], data[np.int64(2)]]
    assert (selection.labels, selection.source) == (data.labels, data.source)
    assert len(data[[]]) == 0


def test_resolving_labels(data):
    assert data.resolve_label("dog") == "dog"
    for wrong in (None, "Car"):
        with pytest.raises(InputError, match=r"from: car, dog$"):
            data.resolve_label(wrong)
    assert Dataset([IMAGE], [[BOX]], "sign").resolve_label(None) == "sign"
    assert Dataset([IMAGE], [[BOX]]).resolve_label("face") == "object"
    with pytest.raises(InputError, match="no object is annotated"):
        Dataset([IMAGE], [[]]).resolve_label(None)


@given(st.lists(st.tuples(*[st.sampled_from([-3, 0, 2.5, 8, 12, 20])] * 4), max_size=12))
def test_corners_are_ordered_and_each_box_in_the_image_counts_once(boxes):
    ordered = [(min(a, c), min(b, d), max(a, c), max(b, d)) for a, b, c, d in boxes]
    visible = [
        (a, b, c, d) for a, b, c, d in ordered if min(c, 12) > max(a, 0) and min(d, 8) > max(b, 0)
    ]
    data = Dataset([IMAGE], [boxes])
    assert list(map(tuple, data[0].boxes.tolist())) == list(dict.fromkeys(visible))
    assert sum(data.dropped.values()) == len(boxes) - len(set(visible))


def test_dropped_boxes_are_counted_by_cause(caplog):
    boxes = [BOX, BOX, BOX, [3, 3, 3, 6], [12, 0, 15, 4]]
    sample = Sample.of(IMAGE, "yard", boxes, ignore=[1, 0, 0, 0, 0])
    data = Dataset.from_samples([sample], "yards", "dog")
    assert data.dropped == {"empty boxes": 1, "boxes outside their image": 1, "repeated boxes": 2}
    assert (data[0].ignore.tolist(), data.unused_labels) == ([False], ("dog",))
    assert "yard: left out 1 empty box, 1 box outside its image, 2 repeated boxes" in caplog.text


def test_one_value_serves_for_all_images_and_is_not_spelt_out():
    data = Dataset(iter([IMAGE] * 4), [[BOX]] * 4, poses="Left", ignore=True)
    assert [(sample.poses[0], sample.ignore[0]) for sample in data] == [("Left", True)] * 4


@pytest.mark.parametrize("image", [IMAGE, np.zeros((8, 12, 3)), Image.new("L", (12, 8))])
def test_one_image_is_not_taken_for_its_rows(image):
    with pytest.raises(InputError, match=r"Dataset\(\[image\], \[boxes\]\)"):
        Dataset(image, [[BOX]] * 8)


def test_no_array_of_a_sample_can_be_changed(data):
    for sample in (data[0], data[0].only("car")):
        for array in (sample.boxes, sample.labels, sample.ignore, sample.angles):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = array[0]


def test_the_callers_arrays_are_left_alone():
    boxes, ignore = np.array([[5.0, 6, 1, 2]]), np.array([False])
    sample = Dataset([IMAGE], [boxes], ignore=[ignore])[0]
    boxes[0, 0], ignore[0] = 9, True
    assert (sample.boxes.tolist(), sample.ignore.tolist()) == ([BOX], [False])


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"boxes": []}, "1 image, but 0 in boxes"),
        ({"boxes": {"a.jpg": [BOX]}}, "boxes is a list with one entry per image, not a dict"),
        ({"boxes": [BOX]}, r"image 0: .*shape \(4,\)"),
        ({"boxes": [[[1, 2, 3, np.nan]]]}, "NaN"),
        ({"boxes": [[BOX]], "labels": [["a", "b"]]}, "1 boxes, but labels"),
    ],
)
def test_lists_that_do_not_fit(lists, cause):
    with pytest.raises(InputError, match=cause):
        Dataset([IMAGE], **lists)


def test_paths_are_checked_at_once_and_read_late(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"a\.png; .*b\.png"):
        Dataset(["a.png", "b.png"], [[], []])
    Image.new("L", (4, 4), 0).save("a.png")
    data = Dataset(["a.png"], [[]])
    Image.new("L", (4, 4), 9).save("a.png")
    monkeypatch.chdir(tmp_path.parent)
    assert (data[0].read() == 9).all()
