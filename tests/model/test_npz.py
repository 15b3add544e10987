import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm import ModelSet, load_model
from lowrank_dpm.model import npz
from tests.model_files import assert_same
from tests.synthetic import random_model, with_open_cascade

SMALL = with_open_cascade(random_model(windows=((1, 2),), parts=1, part_shape=(1, 1)))


@given(
    parts=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    calibrated=st.booleans(),
    settings=st.fixed_dictionaries(
        {
            "label": st.text(),
            "extra_octave": st.booleans(),
            "max_displacement": st.none() | st.integers(0, 9),
            "operating_point": st.floats(-5, 5),
            "enlargement": st.floats(1, 4),
            "provenance": st.dictionaries(st.text(), st.none() | st.lists(st.integers())),
        }
    ),
)
def test_round_trip(tmp_path_factory, parts, calibrated, settings):
    model = random_model(parts=parts, **settings)
    first, second = model.components
    model = replace(model, components=(first, replace(second, box_predictor=None)))
    model = with_open_cascade(model) if calibrated else model
    model.save(path := tmp_path_factory.getbasetemp() / "model.npz")
    content, loaded = path.read_bytes(), load_model(path)
    assert_same(loaded, model)
    loaded.save(path)
    assert path.read_bytes() == content


def test_the_file_is_exactly_that_path_and_plain_numpy(tmp_path):
    SMALL.save(path := tmp_path / "model.v2")
    assert list(tmp_path.iterdir()) == [path]
    with np.load(path, allow_pickle=False) as file:
        assert json.loads(file["header"].item())["version"] == 2
        np.testing.assert_array_equal(file["components/0/root"], SMALL.components[0].root)
        entries = {(entry.date_time[0], entry.compress_type) for entry in file.zip.infolist()}
    assert entries == {(1980, zipfile.ZIP_DEFLATED)}


def test_version_1_stays_readable(tmp_path):
    arrays = {
        "root": np.ones((2, 3, 32)),
        "parts": np.ones((1, 6, 6, 32)),
        "anchors": [[1, 2]],
        "deformations": [[[0.5, 0], [0.25, 0]]],
    }
    component = {name: f"components/0/{name}" for name in arrays} | {"bias": -2}
    tree = {"label": "cup", "padding": [2, 3], "components": [component]}
    header = json.dumps({"format": "lowrank-dpm", "version": 1, "model": tree}).encode()
    np.savez(tmp_path / "a.npz", header=header, **{component[k]: v for k, v in arrays.items()})
    model = load_model(tmp_path / "a.npz")
    assert (model.label, model.padding, model.cell_size, model.cascade) == ("cup", (2, 3), 8, None)
    assert (model.components[0].anchors.tolist(), model.components[0].bias) == ([[1, 2]], -2)


def first_stage(header):
    return header["model"]["cascade"]["components"][0]["stages"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda h, a: h.update(version=3, model=None), "version 3 is newer.*upgrade"),
        (lambda h, a: h.update(version="1"), "version is '1'"),
        (lambda h, a: h.update(format="other"), "not a lowrank-dpm model"),
        (lambda h, a: h["model"]["cascade"].update(novel=1), "cascade/ the field .novel.*upgrade"),
        (lambda h, a: first_stage(h).update(name="novel"), "stage 'novel'.*upgrade"),
        (lambda h, a: first_stage(h).update(thresholds={"novel": {}}), "search 'novel'.*upgrade"),
        (
            lambda h, a: first_stage(h).update(thresholds={"cascade": {"novel": 1}}),
            "rule 'novel'.*upgrade",
        ),
        (lambda h, a: first_stage(h).update(thresholds={"cascade": {"scale": "x"}}), "damaged"),
        (lambda h, a: first_stage(h).update(name="full_root"), "each filter once"),
        (lambda h, a: h["model"]["channels"].append("red"), "channel 'red'.*upgrade"),
        (lambda h, a: h["model"]["channels"].reverse(), "expected those of HOG"),
        (lambda h, a: h.update(version=1), "damaged"),
        (lambda h, a: h["model"].pop("label"), "damaged.*label"),
        (lambda h, a: h["model"].update(label=None), "label is null"),
        (lambda h, a: h["model"].update(cell_size="8"), "damaged"),
        (lambda h, a: h["model"].update(components=3), "describe a Component"),
        (lambda h, a: a.pop("components/0/box_predictor"), "box_predictor is missing"),
        (lambda h, a: a["components/0/root"].fill(np.nan), "not finite"),
        (lambda h, a: a.update({"components/0/root": np.array([{}])}), "pickle"),
        (lambda h, a: a.update({"components/0/root": np.array(["1"])}), "dtype"),
    ],
)
def test_edited_files(tmp_path, change, cause):
    SMALL.save(path := tmp_path / "model.npz")
    with np.load(path) as file:
        arrays = dict(file)
    change(header := json.loads(arrays.pop("header").item()), arrays)
    np.savez(path, header=json.dumps(header).encode(), **arrays)
    with pytest.raises(ValueError, match=rf"model\.npz: .*{cause}"):
        load_model(path)


def test_other_archives(tmp_path):
    np.savez(path := tmp_path / "data.npz", weights=np.ones(3))
    with pytest.raises(ValueError, match=r"not a lowrank-dpm model.*weights"):
        load_model(path)


@given(st.floats(0.01, 0.999), st.integers(1, 255))
def test_damage_never_changes_the_model(tmp_path_factory, share, bits):
    SMALL.save(path := tmp_path_factory.getbasetemp() / "model.npz")
    content = bytearray(path.read_bytes())
    place = int(share * len(content))
    path.write_bytes(content[:place])
    with pytest.raises(ValueError, match="truncated"):
        load_model(path)
    content[place] ^= bits
    path.write_bytes(content)
    try:
        loaded = load_model(path)
    except ValueError as error:
        assert str(error).startswith(str(path))
    else:
        assert_same(loaded, SMALL)


def test_the_size_limit_holds_for_reading_and_writing(tmp_path, monkeypatch):
    SMALL.save(path := tmp_path / "model.npz")
    content = path.read_bytes()
    monkeypatch.setattr(npz, "MAX_BYTES", 1000)
    monkeypatch.setattr(npz, "_read_array", lambda *_, **__: pytest.fail("unpacked"))
    with pytest.raises(ValueError, match=r"unpacks to .* over the limit"):
        load_model(path)
    monkeypatch.setattr(npz, "MAX_STORED_BYTES", 1000)
    with pytest.raises(ValueError, match="over the limit"):
        random_model().save(path)
    assert path.read_bytes() == content


def test_a_hundred_labels_of_twelve_mirror_pairs_are_saved_and_opened(tmp_path):
    one = random_model(windows=[(9, 8)] * 24, parts=8)
    ModelSet([replace(one, label=f"label {k}") for k in range(100)]).save(tmp_path / "many.npz")
    assert (tmp_path / "many.npz").stat().st_size > npz.MAX_BYTES
    assert_same(load_model(tmp_path / "many.npz", "label 99"), replace(one, label="label 99"))
