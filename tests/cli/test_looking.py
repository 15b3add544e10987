"""Looking at data before training, and at mistakes after it."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.evaluation import METRICS, score_detections
from tests.command import files_under
from tests.street import QUICK_TRAINING, write_voc
from tests.synthetic import random_model


@pytest.fixture
def street(folder):
    write_voc(folder / "VOC2007")


def test_info_describes_a_sound_data_set(command, street):
    out = command("info VOC2007").out
    assert "Format: VOC" in out and "Split trainval: 6 images of 176x120 pixels, 0 without" in out
    assert out.endswith("0 problems.\n")
    cars = dpm.summarise_dataset("VOC2007").splits["test"].labels["car"]
    assert cars[:3] == (2, 0, 2) and 36 <= min(cars.heights) <= max(cars.heights) < 48


def test_info_lists_each_problem_once(command, street):
    boxes = {"Car": (9, 9, 60, 60), "car": (9, 9, 12, 12), "person": (500, 9, 560, 60)}
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax>"
        f"<ymax>{d}</ymax></bndbox></object>"
        for label, (a, b, c, d) in boxes.items()
    )
    Path("VOC2007/Annotations/000001.xml").write_text(f"<annotation>{objects}</annotation>")
    shutil.copy("VOC2007/JPEGImages/000000.jpg", "VOC2007/JPEGImages/000007.jpg")
    damaged = Path("VOC2007/JPEGImages/000002.jpg")
    damaged.write_bytes(damaged.read_bytes()[:1500])
    Path("VOC2007/ImageSets/Main/val.txt").write_text("missing")
    ended = command("info VOC2007")
    for words in (
        "000002.jpg",
        "000001: 1 box under 10x10 pixels (car at 8, 8, 12, 12)",
        "000001: 1 box outside its image",
        "'Car' and 'car' may be meant as one",
        "'Car' has 1 object in trainval",
        "test and trainval share 1 image",
        "missing.xml",
    ):
        assert ended.out.count(words) == 1
    assert (ended.status, ended.err) == (0, "")


def test_a_warning_about_the_whole_data_set_is_not_repeated_for_each_split(command, caplog):
    Path("photos/a.txt").write_text("0 0.5 0.5 0.4 0.4")
    Path("data.yaml").write_text("{train: photos, test: photos/more, val: gone, names: [thing]}")
    ended = command("info data.yaml")
    assert ended.status == 0 and ended.err.count("splits that do not exist") == 1
    caplog.clear()
    assert set(dpm.summarise_dataset("data.yaml").splits) == {"train", "test"}
    assert caplog.text.count("splits that do not exist") == 1


def test_info_tells_what_a_folder_or_a_name_is_not(command):
    command("info photos").assert_refused("no annotations")
    command("info nothing").assert_refused("neither a model file")


def test_precision_recall_confusions_and_the_worst_image():
    king, queen, away = (0, 0, 40, 40), (50, 0, 90, 40), (0, 50, 40, 90)
    data = dpm.Dataset(np.zeros((3, 99, 99)), [[king, queen]] * 3, [["king", "queen"]] * 3)
    rows = [
        ([king, queen], [1, 1], ["king", "queen"]),
        ([king, queen, away], [1, -1, 0.5], ["king", "queen", "king"]),
        ([king, queen, king], [1, 0.7, 0.2], ["king", "king", "king"]),
    ]
    found = [SimpleNamespace(boxes=b, scores=s, labels=names) for b, s, names in rows]
    report = score_detections(found, data, data.labels, thresholds={"king": 0, "queen": 0})
    assert report.operating_points["king"] == pytest.approx((0, 0.5, 1, 2 / 3, 0.85, 1))
    assert report.operating_points["queen"][:4] == pytest.approx((0, 1, 1 / 3, 0.5))
    assert report.confusions == {("queen", "king"): 1}
    assert [(each.sample.name, len(each.mistakes)) for each in report.mistakes] == [
        ("image 2", 3),
        ("image 1", 2),
    ]
    assert report.mistakes[1].mistakes[1][:3] == ("queen", queen, None)


@given(seed=st.integers(0, 999), metric=st.sampled_from(list(METRICS)))
def test_the_mistakes_add_up_to_precision_and_recall(seed, metric):
    rng = np.random.default_rng(seed)
    corners = rng.integers(10, 70, (2, 8, 2))
    objects, boxes = np.dstack([corners, np.add(corners, (30, 70))])
    data = dpm.Dataset([np.zeros((160, 160), np.uint8)], [objects])
    found = SimpleNamespace(boxes=boxes, scores=rng.random(8), labels="object")
    report = score_detections([found], data, "object", metric, thresholds={"object": 0.3})
    curve = report.curves["object"]
    kept = curve.hits[curve.scores > 0.3]
    misses = [each.score is None for image in report.mistakes for each in image.mistakes]
    assert (sum(misses), misses.count(False)) == (curve.objects - kept.sum(), (~kept).sum())


def test_evaluate_draws_the_worst_first_and_replaces_only_its_own_drawings(command, street):
    random_model(label="car", operating_point=-0.9).save("car.npz")
    line = "evaluate -m car.npz VOC2007 --draw wrong"
    assert "at the threshold -0.90" in command(f"{line} --split trainval").out
    Image.new("RGB", (9, 9)).save("wrong/001-mine.jpg")
    assert "2 images" in command(line).err
    worst = dpm.evaluate(dpm.Detector("car.npz"), "VOC2007").mistakes
    names = [f"00{rank}-{each.sample.name}.jpg" for rank, each in enumerate(worst, 1)]
    assert files_under("wrong") == sorted([*names, "001-mine.jpg"])
    Image.new("RGB", (9, 9)).save(f"wrong/{names[0]}")
    command(line).assert_refused("not one of our drawings of mistakes")


@pytest.mark.slow
def test_evaluate_says_when_the_model_was_trained_on_the_images(command, street):
    command(f"train VOC2007 {QUICK_TRAINING} -o car.npz")
    shutil.copytree("VOC2007", "renamed")
    assert "trained on about 100%" in command("evaluate -m car.npz renamed --split trainval").err
    assert "trained on" not in command("evaluate -m car.npz VOC2007").err
