import math
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from lowrank_dpm import Detector
from lowrank_dpm.datasets import Dataset
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.evaluation import evaluate, score_detections
from lowrank_dpm.evaluation.metrics import METRICS
from lowrank_dpm.support.errors import InputError
from tests.datasets.scenes import IMAGE as IMAGE_FILE
from tests.datasets.scenes import voc, write
from tests.synthetic import random_image, random_model

LEFT, RIGHT = [10, 10, 51, 110], [100, 10, 141, 110]
IMAGE = np.zeros((120, 150), np.uint8)


class LeftFinder:
    """Each model finds `LEFT`, but only at its floor."""

    def __init__(self, *labels, boxes=()):
        self.models = [random_model(label=label) for label in labels]
        self.options = SearchOptions()
        self.labels, self.boxes = labels, boxes

    def at_floor(self):
        return LeftFinder(*self.labels, boxes=[LEFT] * len(self.labels))

    def detect_many(self, images, executor=None):
        for _ in images:
            yield SimpleNamespace(
                boxes=self.boxes, scores=[0] * len(self.boxes), labels=self.labels
            )


def scene(left, right, **options):
    return Dataset([IMAGE], [[LEFT, RIGHT]], [[left, right]], **options)


def test_a_label_without_objects_is_left_out_of_the_mean():
    assert evaluate(LeftFinder("car", "dog"), scene("car", "dog")).mean_ap == 0.5
    report = evaluate(LeftFinder("car", "dog", "bus"), scene("car", "dog", ignore=[[0, 1]]))
    assert (report.ap, report.mean_ap, report.left_out) == ({"car": 1}, 1, ("dog", "bus"))


def test_one_model_pairs_with_the_only_label():
    report = evaluate(LeftFinder("pedestrian"), scene("person", "person"), metric="all-point")
    assert report.ap == {"person": 0.5}


def test_a_model_does_not_pair_with_another_class_that_the_data_tells_apart():
    declared = Dataset.from_samples(scene("dog", "dog"), "pets", ["cat", "dog"])
    selected = Dataset([IMAGE] * 2, [[LEFT], [LEFT]], ["dog", "cat"])[:1]
    for data in (declared, selected):
        report = evaluate(LeftFinder("cat"), data)
        assert report.left_out == ("cat",) and math.isnan(report.mean_ap)


def test_the_label_names_the_datas_class():
    data = scene("person", "dog")
    assert evaluate(LeftFinder("pedestrian"), data, label="person").ap == {"person": 1}
    assert evaluate(LeftFinder("dog", "person"), data, label="person").ap == {"person": 1}
    with pytest.raises(InputError, match=r"finds pedestrian, but .* has dog, person"):
        evaluate(LeftFinder("pedestrian"), data)
    with pytest.raises(InputError, match="from: dog, person"):
        evaluate(LeftFinder("pedestrian"), data, label="preson")
    with pytest.raises(InputError, match=r"\(car, bus\)"):
        evaluate(LeftFinder("car", "bus"), data, label="person")


def test_a_path_is_loaded_and_its_test_split_is_used(tmp_path):
    for split, box in (("train", (100, 10, 141, 90)), ("test", LEFT)):
        write(tmp_path / split, {"a.xml": voc([("car", box)]), "a.jpg": IMAGE_FILE})
    for path in (tmp_path, str(tmp_path)):
        assert evaluate(LeftFinder("car"), path).ap == {"car": 1}
    assert evaluate(LeftFinder("car"), list(scene("car", "dog"))).ap == {"car": 1}


def test_arguments_of_the_wrong_kind_are_named():
    data = scene("car", "dog")
    with pytest.raises(InputError, match="data is a Dataset or a path, not list"):
        evaluate(LeftFinder("car"), ["a.jpg"])
    with pytest.raises(InputError, match="takes a Detector first, not a str"):
        evaluate("car.npz", data)
    with pytest.raises(InputError, match="label is one name"):
        evaluate(LeftFinder("car"), data, label=["car"])


def test_progress_counts_images():
    calls = []
    data = scene("car", "dog")[[0, 0]]
    evaluate(LeftFinder("car"), data, progress=lambda *call: calls.append(call))
    assert calls == [("Evaluating", done, 2) for done in range(3)]


@pytest.mark.parametrize(("metric", "figure"), [("voc2007", "100.0"), ("caltech", "0.0%")])
def test_the_plot_shows_labels_as_written(metric, figure, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    labels = r"$\nonsense$", "_dog"
    report = evaluate(LeftFinder(*labels), scene(*labels), metric=metric)
    report.plot(tmp_path / "curve.svg")
    assert f"{figure}  {labels[0]}" in (tmp_path / "curve.svg").read_text()
    with pytest.raises(InputError, match=r"curve\.doc: .*\.png"):
        report.plot(tmp_path / "curve.doc")
    assert [file.name for file in tmp_path.iterdir()] == ["curve.svg"]


def test_a_label_is_found_however_its_accents_are_stored():
    report = evaluate(LeftFinder("ve\u0301lo", "car"), scene("vélo", "car"))
    assert report.ap == {"vélo": 1, "car": 0}


def test_a_real_detector_runs_at_its_floor_unless_it_has_a_threshold():
    model, images = random_model(), [random_image(90, 120, seed) for seed in range(3)]
    best = [Detector(model, threshold=model.floor).detect(each)[0] for each in images]
    assert max(found.scores[0] for found in best) < model.operating_point
    data = Dataset(images, [found.boxes for found in best])
    assert evaluate(Detector(model), data).curves["object"].recall[-1] == 1
    assert evaluate(Detector(model, threshold=0), data).ap == {"object": 0}


def test_a_label_is_judged_only_where_it_occurs_but_every_image_counts(monkeypatch):
    labels, judged, caltech = [f"label {n}" for n in range(30)], [], METRICS["caltech"]
    counting = replace(caltech, judge=lambda *given: judged.append(1) or caltech.judge(*given))
    monkeypatch.setitem(METRICS, "caltech", counting)
    found = [SimpleNamespace(boxes=[LEFT], scores=[1], labels=[label]) for label in labels]
    report = score_detections(
        found, Dataset([IMAGE] * 30, [[LEFT]] * 30, labels), labels, "caltech"
    )
    assert report.mean_ap == 1 and len(judged) < 2 * 30
    assert {curve.images for curve in report.curves.values()} == {30}
