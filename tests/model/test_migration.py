"""Files of each released format, and the detections that the release which wrote them gave."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.calibration import describe
from tests.model_files import assert_same
from tests.synthetic import random_image

FOLDER = Path(__file__).with_name("format1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def assert_opens_whole(path, tmp_path):
    model = dpm.load_model(path)
    with np.load(path) as file:
        tree, arrays = json.loads(file["header"].item())["model"], dict(file)
    assert model.provenance == tree["provenance"]
    assert (model.cascade is None) == (tree["cascade"] is None)
    for index, cascade in enumerate(model.cascade.components if model.cascade else ()):
        prefix = f"cascade/components/{index}/"
        tables = [cascade.threshold_table(each) for each in ("cascade", "neighborhood", "flex3d")]
        assert_array_equal(tables, arrays[prefix + "thresholds"], strict=True)
        for name in ("order", "root_planes", "root_vertical", "root_horizontal"):
            assert_array_equal(getattr(cascade, name), arrays[prefix + name])
        assert model.cascade.max_displacement == tree["cascade"]["reach"]
    model.save(tmp_path / "again.npz")
    assert_same(dpm.load_model(tmp_path / "again.npz"), model)
    return model


@pytest.mark.parametrize("case", EXPECTED)
def test_small_files_detect_and_prune_as_they_did(case, tmp_path):
    (name, search), expected = case.split(), EXPECTED[case]
    model = assert_opens_whole(FOLDER / f"{name}.npz", tmp_path)
    found = dpm.Detector(model, search=search).detect(random_image(83, 101))
    assert len(found) == expected["count"] > 3
    assert_allclose(found.scores[:3], expected["scores"], rtol=0, atol=1e-4)
    assert_allclose(found.boxes[:3], expected["boxes"], rtol=0, atol=0.01)
    assert (found.survivors[0] and found.survivors[0].pruned.tolist()) == expected["pruned"]


@pytest.mark.parametrize("name", ["car-calibrated.npz", "face.npz", "king.npz"])
def test_released_models(shared, name, tmp_path):
    expected = json.loads((shared / "models/format1/expected.json").read_text())[name]
    model = assert_opens_whole(shared / "models/format1" / name, tmp_path)
    assert (model.label, model.operating_point) == (expected["label"], expected["operating_point"])
    found = dpm.Detector(model, search="exact", threshold=-2).detect(shared / expected["image"])
    assert_allclose(found.scores[:5], expected["scores"], rtol=0, atol=1e-4)
    assert_allclose(found.boxes[:5], expected["boxes"], rtol=0, atol=0.01)
    assert f"Calibrated {model.label!r}" in describe(model)


@pytest.mark.parametrize("name", ["raccoon.npz", "414fe2f:lowrank_dpm/bundled/voc.npz"])
def test_released_models_of_format_2(shared, name, tmp_path):
    path = shared / "models/format2" / name
    if ":" in name:
        shown = subprocess.run(["git", "show", name], cwd=FOLDER, capture_output=True)
        if shown.returncode:
            pytest.skip("needs the project's history")
        (path := tmp_path / "old.npz").write_bytes(shown.stdout)
    (models := dpm.load_models(path)).save(tmp_path / "again.npz")
    with np.load(path) as old, np.load(tmp_path / "again.npz") as new:
        assert sorted(old) == sorted(new)
        assert all(np.array_equal(old[member], new[member]) for member in {*old} - {"header"})
    for one, again in zip(models, dpm.load_models(tmp_path / "again.npz"), strict=True):
        assert_same(again, one)
    for run in json.loads((shared / "models/format2/expected.json").read_text())[name]:
        detector = dpm.Detector(models, search="exact", threshold=run["threshold"])
        with Image.open(shared / run["image"]) as image:
            found = detector.detect(image.convert(run["mode"]))[:5]
        assert found.labels.tolist() == run["labels"]
        assert_allclose(found.scores, run["scores"], rtol=0, atol=1e-4)
        assert_allclose(found.boxes, run["boxes"], rtol=0, atol=0.01)


def test_a_file_names_its_stages_rules_and_channels(tmp_path):
    dpm.load_model(FOLDER / "calibrated.npz").save(tmp_path / "new.npz")
    with np.load(tmp_path / "new.npz") as file:
        tree = json.loads(file["header"].item())["model"]
    stages = tree["cascade"]["components"][1]["stages"]
    names = ["low_rank_root", "projected_part", "full_root", "full_part"]
    assert [stage["name"] for stage in stages] == names
    assert set(stages[0]["thresholds"]["cascade"]) == {"hypothesis", "deformation"}
    assert (tree["channels"][18], tree["channels"][-1]) == ("unsigned_0", "truncation")
