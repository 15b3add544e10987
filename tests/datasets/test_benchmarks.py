"""AFW and Caltech, from small files in their published layouts."""

import io

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import lowrank_dpm as dpm
from recipes.caltech_frames import extract


def cells(*values):
    array = np.empty((1, len(values)), object)
    for index, value in enumerate(values):
        array[0, index] = value
    return array


def structs(fields, *rows):
    return np.array([list(rows)], [(name, object) for name in fields.split()])


@pytest.fixture
def afw(tmp_path):
    """MATLAB 7.3 stores each array transposed, and a cell array as references."""
    (tmp_path / "testimages").mkdir()
    faces = {"1.jpg": [[[11, 21], [50, 70]], [[61, 1], [90, 30]]], "2.jpg": [[[1, 1], [9, 9]]]}
    with h5py.File(tmp_path / "testimages/anno.mat", "w", userblock_size=512) as store:

        def stored(values, dtype=float):
            return store.create_dataset(
                f"#refs#/{len(store.get('#refs#', ()))}", data=np.array(values, dtype).T
            ).ref

        rows = []
        for name, boxes in faces.items():
            Image.new("RGB", (100, 80)).save(tmp_path / "testimages" / name)
            own = stored([list(map(stored, boxes))], h5py.ref_dtype)
            rows.append([stored([list(map(ord, name))], np.uint16), own, own, own])
        store["anno"] = np.array(rows, h5py.ref_dtype).T
    return tmp_path


@pytest.mark.parametrize("part", ["", "testimages", "testimages/anno.mat"])
def test_afw(afw, part):
    data = dpm.load_dataset(afw / part)
    assert data.labels == ("face",) and data[1].image == afw / "testimages/2.jpg"
    assert data[0].boxes.tolist() == [[10, 20, 50, 70], [60, 0, 90, 30]]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_afw_saved_in_the_form_of_matlab_5(afw, is_compressed):
    faces = cells(np.array([[11.0, 21], [50, 70]]), np.array([[61.0, 1], [90, 30]]))
    rows = [cells("1.jpg", faces, 0, 0), cells("2.jpg", cells(), 0, 0)]
    savemat(afw / "testimages/anno.mat", {"anno": np.vstack(rows)}, do_compression=is_compressed)
    boxes = [sample.boxes.tolist() for sample in dpm.load_dataset(afw)]
    assert boxes == [[[10, 20, 50, 70], [60, 0, 90, 30]], []]


def test_afws_corrected_boxes_win_and_mark_the_difficult_faces(afw):
    objects = np.array([[11.0, 21, 50, 70, 0, 0], [61, 1, 90, 30, 0, 1]])
    annotations = structs("imgname objects", ("1.jpg", objects)).T
    savemat(afw / "new_annotations_AFW.mat", {"Annotations": annotations})
    [sample] = dpm.load_dataset(afw)
    assert sample.boxes[0].tolist() == [10, 20, 50, 70] and sample.ignore.tolist() == [False, True]


@pytest.mark.parametrize("name", ["anno.mat", "new_annotations_AFW.mat", "set06/V000.vbb"])
@pytest.mark.parametrize("variables", [None, {"A": 1, "Annotations": 2}])
def test_a_file_of_another_layout_is_named(tmp_path, name, variables):
    (tmp_path / "set06").mkdir()
    (tmp_path / name).write_bytes(b"broken")
    if variables:
        savemat(tmp_path / name, variables, appendmat=False)
    with pytest.raises(ValueError, match=f"{name}: damaged, or not"):
        dpm.load_dataset(tmp_path)


PEOPLE = [
    ("person", [11.0, 21, 20, 50], 0, [0.0] * 4),
    ("person", [41.0, 21, 20, 50], 1, [41.0, 21, 20, 25]),
    ("people", [71.0, 21, 20, 50], 1, [71.0, 21, 20, 50]),
    ("person-fa", [11.0, 1, 20, 50], 0, [0.0] * 4),
    ("person?", [21.0, 1, 20, 50], 0, [0.0] * 4),
    ("ignore", [31.0, 1, 20, 50], 0, [0.0] * 4),
    ("car", [41.0, 1, 50, 20], 0, [0.0] * 4),
]


def assert_people(sample):
    assert sample.boxes[0].tolist() == [10, 20, 30, 70]
    assert sample.labels.tolist() == ["person"] * 5 + ["car"]
    assert sample.ignore.tolist() == [False, False, True, True, True, False]
    assert sample.visible.tolist() == [1, 0.5, 0, 1, 1, 1]


def test_caltech_from_its_videos(tmp_path):
    people = structs(
        "id pos occl lock posv", *((k, p[1], p[2], 0, p[3]) for k, p in enumerate(PEOPLE, 1))
    )
    frames = cells(*(people if frame == 29 else np.empty((0, 0)) for frame in range(65)))
    for folder in ("set00", "set06"):
        for root in ("annotations", "videos"):
            (tmp_path / root / folder).mkdir(parents=True)
        video = {"nFrame": 65, "objLists": frames, "objLbl": cells(*(p[0] for p in PEOPLE))}
        savemat(tmp_path / f"annotations/{folder}/V000.vbb", {"A": video}, appendmat=False)
        content = bytes(1024)
        for frame in range(65):
            Image.new("L", (100, 80), 3 * frame).save(jpeg := io.BytesIO(), "JPEG")
            content += (jpeg.tell() + 4).to_bytes(4, "little") + jpeg.getvalue() + bytes(8)
        (tmp_path / f"videos/{folder}/V000.seq").write_bytes(content)
    extract(tmp_path)
    first, second = dpm.load_dataset(tmp_path, "test")
    assert_people(first)
    assert (second.name, len(second.boxes)) == ("set06_V000_I00059.jpg", 0)
    assert second.read().mean() == pytest.approx(3 * 59, abs=1)


def test_caltech_from_a_text_file_for_each_frame(tmp_path):
    for folder in ("annotations", "images"):
        (tmp_path / folder).mkdir()
    Image.new("RGB", (100, 80)).save(tmp_path / "images/set06_V000_I00029.jpg")
    lines = [" ".join(map(str, [p[0], *p[1], p[2], *p[3], 0, 0])) for p in PEOPLE]
    file = tmp_path / "annotations/set06_V000_I00029.txt"
    file.write_text("\r\n".join(["% bbGt version=3", *lines]))
    assert_people(*dpm.load_dataset(tmp_path))
    file.write_text("% bbGt version=3\nperson 1 2 3")
    with pytest.raises(ValueError, match="line 2: expected a label and 11 numbers"):
        dpm.load_dataset(tmp_path)
