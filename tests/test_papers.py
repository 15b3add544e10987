"""The commands that repeat the papers' tables, on a tiny data set."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

import lowrank_dpm as dpm
from asv_bench import papers
from lowrank_dpm.jobs.sources import SAMPLE
from lowrank_dpm.support.errors import InputError
from tests.street import write_voc
from tests.synthetic import random_model, with_open_cascade


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line, and gives its table's cells by the first of each row."""
    monkeypatch.chdir(tmp_path)
    write_voc(tmp_path / "VOC")
    (tmp_path / "models").mkdir()
    (tmp_path / "models/person_grammar_final.mat").write_text("not one of the data's labels")
    for seed, label in enumerate(["car", "person"]):
        random_model(seed, label=label).save(f"models/{label}.npz")

    def calibrate(models, data):
        run.calibrated.append((models.labels, data.source))
        model = with_open_cascade(models[0])
        return replace(model, cascade=replace(model.cascade, floor=-1.1))

    def run(line):
        papers.main(line.split())
        rows = (row.strip("|").split("|") for row in capsys.readouterr().out.splitlines())
        return {first.strip(" `"): [cell.strip() for cell in cells] for first, *cells in rows}

    run.calibrated = []
    monkeypatch.setattr(dpm, "calibrate", calibrate)
    return run


def test_the_tables_share_models_that_are_calibrated_on_the_training_split(run):
    ap, times, both = (
        run(f"{table} VOC --model models") for table in ("yan-ap", "yan-time", "vu-objects")
    )
    assert run.calibrated == [((name,), "VOC (VOC, split trainval)") for name in ("car", "person")]
    report = dpm.evaluate(dpm.Detector(["models/car.npz", "models/person.npz"]), "VOC")
    assert ap["car"][::3] == [f"{100 * report.ap['car']:.1f}", "54.9"]
    assert ap["Mean of these 2"][0] == f"{100 * report.mean_ap:.1f}"
    assert both["exact"][0] == f"{100 * report.mean_ap:.2f}"
    assert both["flex3d"][2:] == ["Flex3DNB", "29.3", "190"]
    _, root, parts, detection, _ = map(float, times["cascade"])
    assert root + parts == pytest.approx(detection, abs=0.11)
    assert times["exact"][1:3] == ["", ""]


def test_another_model_of_the_same_name_is_calibrated_again(run):
    run("yan-ap VOC --model models/car.npz")
    random_model(5, label="car").save("models/car.npz")
    run("yan-ap VOC --model models/car.npz")
    assert len(run.calibrated) == 2


def test_faces_are_scored_on_afw_and_never_calibrated_there(run, tmp_path):
    (folder := tmp_path / "AFW/testimages").mkdir(parents=True)
    shutil.copy(SAMPLE, folder / "1.jpg")
    faces, row = np.empty((1, 1), object), np.zeros((1, 4), object)
    faces[0, 0] = np.array([[178.0, 76], [272, 170]])
    row[0, 0], row[0, 1] = "1.jpg", faces
    savemat(folder / "anno.mat", {"anno": row})
    assert run("vu-faces AFW")["neighborhood"][::2] == ["100.00", "NAC", "3200"]
    with pytest.raises(InputError, match="--calibrate-on"):
        run("vu-faces AFW --model models/car.npz")
    run("vu-faces AFW --model models/car.npz --calibrate-on VOC")
    assert len(run.calibrated) == 1
