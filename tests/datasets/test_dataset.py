import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lowrank_dpm.datasets import Dataset

PICTURE = np.zeros((8, 12), np.uint8)
BOX = [1, 2, 5, 6]


@pytest.fixture
def data():
    return Dataset(
        [PICTURE] * 3,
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
        with pytest.raises(ValueError, match=r"from: car, dog$"):
            data.resolve_label(wrong)
    assert Dataset([PICTURE], [[BOX]], "sign").resolve_label(None) == "sign"
    assert Dataset([PICTURE], [[BOX]]).resolve_label("face") == "object"
    with pytest.raises(ValueError, match="no object is annotated"):
        Dataset([PICTURE], [[]]).resolve_label(None)


@given(st.lists(st.tuples(*[st.floats(-50, 50)] * 4), max_size=4))
def test_corners_are_ordered_and_no_box_is_lost(boxes):
    expected = [[min(a, c), min(b, d), max(a, c), max(b, d)] for a, b, c, d in boxes]
    assert Dataset([PICTURE], [boxes])[0].boxes.tolist() == expected


def test_the_callers_arrays_are_left_alone():
    boxes, ignore = np.array([[5.0, 6, 1, 2]]), np.array([False])
    sample = Dataset([PICTURE], [boxes], ignore=[ignore])[0]
    boxes[0, 0], ignore[0] = 9, True
    assert (sample.boxes.tolist(), sample.ignore.tolist()) == ([BOX], [False])


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"boxes": []}, "1 pictures, but 0 entries in boxes"),
        ({"boxes": [BOX]}, r"picture 0: .*shape \(4,\)"),
        ({"boxes": [[[1, 2, 3, np.nan]]]}, "NaN"),
        ({"boxes": [[BOX]], "labels": [["a", "b"]]}, "1 boxes, but labels"),
    ],
)
def test_lists_that_do_not_fit(lists, cause):
    with pytest.raises(ValueError, match=cause):
        Dataset([PICTURE], **lists)


def test_paths_are_checked_at_once_and_read_late(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"a\.png; .*b\.png"):
        Dataset(["a.png", "b.png"], [[], []])
    Image.new("L", (4, 4), 0).save("a.png")
    data = Dataset(["a.png"], [[]])
    Image.new("L", (4, 4), 9).save("a.png")
    monkeypatch.chdir(tmp_path.parent)
    assert (data[0].read() == 9).all()
