import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.backend import get_backend
from lowrank_dpm.calibration import describe, run_calibration
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.model import CASCADES, Rule
from lowrank_dpm.training.cascade import calibrating
from lowrank_dpm.training.cascade.check import kept
from lowrank_dpm.training.cascade.images import read_shrunk
from lowrank_dpm.training.cascade.tracing import at_random, rule_statistics
from tests.engines import with_tables
from tests.synthetic import random_image, random_model

pytestmark = pytest.mark.slow

MODEL = random_model(parts=2)
IMAGES = [random_image(190, 230, seed) for seed in range(24)]
FLOOR = -0.8


@pytest.fixture(scope="module")
def calibration():
    return run_calibration(MODEL, IMAGES[:16], floor=FLOOR, threads=1)


def test_cascades_keep_the_best_detections_of_new_images_and_prune(calibration):
    exact = list(
        dpm.Detector(calibration.model, search="exact", threshold=FLOOR).detect_many(IMAGES[16:])
    )
    for search in (*CASCADES[:2], "coarse_to_fine"):
        found = list(
            dpm.Detector(calibration.model, search=search, threshold=FLOOR).detect_many(IMAGES[16:])
        )
        assert np.mean([kept(a[:1], b) for a, b in zip(exact, found, strict=True)]) >= 7 / 8
        assert all(f.survivors[0].entered[-1] < f.survivors[0].entered[0] / 4 for f in found)


def test_a_higher_threshold_prunes_harder_and_keeps_what_is_over_it(calibration):
    def run(threshold, search="coarse_to_fine"):
        detector = dpm.Detector(calibration.model, search=search, threshold=threshold)
        return list(detector.detect_many(IMAGES[16:]))

    exact = run(FLOOR, "exact")
    high = float(np.median([each.scores[0] for each in exact])) - 0.05
    work = [
        sum(each.survivors[0].entered[1:].sum() for each in run(threshold))
        for threshold in (FLOOR, high, high + 0.3)
    ]
    assert work[0] > work[1] > work[2]
    found = [kept(a[a.scores > high + 0.05], b) for a, b in zip(exact, run(high), strict=True)]
    assert np.concatenate(found).all() and sum(map(len, found)) > 1


def test_thresholds_by_score_survive_saving(calibration, tmp_path):
    calibration.model.save(tmp_path / "model.npz")
    saved, loaded = calibration.model.cascade, dpm.load_model(tmp_path / "model.npz").cascade
    assert loaded.coarse_to_fine == saved.coarse_to_fine is not None
    assert loaded.components[0].stages == saved.components[0].stages
    assert len(loaded.components[0].stages[0].by_score["hypothesis"]) > 1


def test_a_model_that_coarse_scales_fail_falls_back_to_neighborhood(monkeypatch):
    monkeypatch.setitem(calibrating.TOLERATED_LOSS, "coarse_to_fine", -100)
    model = dpm.calibrate(replace(MODEL, operating_point=FLOOR), IMAGES[:16], floor=FLOOR)
    assert model.cascade.coarse_to_fine is None
    assert "is left out" in describe(model)
    with pytest.raises(ValueError, match="calibrate the model"):
        dpm.Detector(model, search="coarse_to_fine")


def test_the_report(calibration):
    model, text = calibration.model, describe(*calibration)
    assert (model.floor, model.operating_point) == (FLOOR, MODEL.operating_point)
    assert np.mean([each.ranks for each in model.cascade.components]) <= 3
    for words in (
        "ranks",
        "survivors per stage",
        "times as fast",
        "4 held-out images",
        "Few samples",
    ):
        assert words in text
    assert "not calibrated" in describe(MODEL)


def test_a_folder_on_an_executor_gives_the_same_file(calibration, tmp_path):
    for number, image in enumerate(IMAGES[:16]):
        Image.fromarray(image).save(tmp_path / f"{number:02}.png")
    steps = []
    with ThreadPoolExecutor(2) as pool:
        again = dpm.calibrate(
            MODEL, tmp_path, floor=FLOOR, executor=pool, progress=lambda *s: steps.append(s)
        )
    assert ("Searching exactly", 12, 12) in steps
    record = again.provenance["calibration"]
    assert record["data"] == f"{tmp_path.name} (no labels)"
    provenance = {"calibration": record | {"data": "a list of images"}}
    replace(again, provenance=provenance).save(tmp_path / "again.npz")
    calibration.model.save(tmp_path / "first.npz")
    assert (tmp_path / "again.npz").read_bytes() == (tmp_path / "first.npz").read_bytes()


def test_statistics_are_what_the_search_compares(calibration):
    """Thresholds at a hypothesis's own statistics keep it, and any one a little higher does not."""

    def prepared(model, search):
        return get_backend("numpy").compile([model], SearchOptions(search)).prepare(IMAGES[0])[0]

    image = prepared(calibration.model, "exact")
    at = at_random(image.scan, 0, 1, np.random.default_rng(3))
    statistics = rule_statistics(image, 0, at)[0]

    def survives(thresholds):
        model = with_tables(calibration.model, lambda _: thresholds)
        candidates = prepared(model, "flex3d").search(-np.inf)
        place = image.scan.steps[at.scales], at.rows, at.columns, 0
        return np.all([a == b for a, b in zip(candidates[:4], place, strict=True)], axis=0).any()

    for stage, rule in np.ndindex(len(statistics), Rule.DEFORMATION):
        for change in (-1e-4, 1e-4):
            alone = np.full(statistics.shape, -np.inf)
            alone[stage, rule] = statistics[stage, rule] + change
            assert survives(alone) == (change < 0)
    own = np.full(statistics.shape, -np.inf)
    own[:, Rule.HYPOTHESIS], own[:2, Rule.DEFORMATION] = statistics[:, 0], statistics[:2, -1]
    assert survives(own - 1e-4)


@pytest.mark.parametrize(
    "images",
    [[np.full((60, 70, 3), 99, np.uint8)] * 30, [IMAGES[0][:1, :1]] * 3, IMAGES[:1]],
    ids=["blank", "tiny", "one"],
)
def test_with_too_few_samples_it_says_so_and_loses_nothing(images, caplog):
    with caplog.at_level(logging.WARNING, "lowrank_dpm"):
        model = dpm.calibrate(MODEL, images, floor=FLOOR, threads=1)
    assert "few samples" in describe(model).lower()
    assert caplog.text.count("stays exact") == (not model.cascade.saves_time) == len(caplog.records)
    exact, default, named = (
        dpm.Detector(model, search=search, threshold=FLOOR).detect(IMAGES[20])
        for search in ("exact", "auto", "neighborhood")
    )
    assert len(exact) > 3
    assert kept(exact, default).all()
    assert kept(exact, named).all()


def test_whether_a_cascade_saves_time_is_judged_at_the_default_threshold(monkeypatch):
    checks = []
    monkeypatch.setattr(calibrating, "saves_time", lambda check, _: checks.append(check) or True)
    for threshold in FLOOR, FLOOR + 0.5:
        dpm.calibrate(MODEL, IMAGES[:16], floor=FLOOR, operating_point=threshold, threads=1)
    at_floor, higher = (check.entered[1:].sum() for check in checks)
    assert higher < at_floor / 2


def test_thresholds_that_fail_the_check_are_loosened(monkeypatch):
    strict = calibrating.set_thresholds
    monkeypatch.setattr(
        calibrating,
        "set_thresholds",
        lambda traces, settings: {
            name: table + 9 * (settings.budget_share == 1)
            for name, table in strict(traces, settings).items()
        },
    )
    monkeypatch.setattr(calibrating, "reference_scores", lambda *_: (FLOOR, FLOOR))
    tasks = []
    model = dpm.calibrate(
        MODEL, IMAGES[:8], floor=FLOOR, threads=1, progress=lambda *step: tasks.append(step[:2])
    )
    assert "loosened" in describe(model)
    assert tasks.count(("Checking on held-out images", 0)) > 1
    assert tasks.count(("Searching the held-out images", 0)) == 1
    assert len(dpm.Detector(model, search="neighborhood", threshold=FLOOR).detect(IMAGES[20]))


def test_labels_set_the_operating_point():
    level = -0.55
    found = list(dpm.Detector(MODEL, threshold=level).detect_many(IMAGES[:8]))
    data = dpm.Dataset(
        [*IMAGES[:8], IMAGES[0][:9]],
        [*(f.boxes for f in found), [[0, 0, 5, 5]]],
        ["thing"] * 8 + ["other"],
    )
    model = dpm.calibrate(MODEL, data, floor=FLOOR, threads=1)
    assert model.operating_point == pytest.approx(level, abs=0.05)
    assert model.provenance["calibration"]["labelled"] > 0
    with pytest.raises(ValueError, match="other, thing"):
        dpm.calibrate(MODEL, data, label="thnig")


def test_the_cascades_protect_the_operating_point_that_the_model_leaves_with():
    found = dpm.Detector(MODEL, threshold=-0.75).detect_many(IMAGES[:16])
    data = dpm.Dataset(IMAGES[:16], [each.boxes for each in found], "thing")
    chosen, given = (
        dpm.calibrate(replace(MODEL, operating_point=5), data, floor=-0.9, **options)
        for options in ({}, {"operating_point": -0.78})
    )
    assert chosen.operating_point == pytest.approx(-0.75, abs=0.02)
    assert given.operating_point == -0.78
    for model in chosen, given:
        *_, protected, shown = model.provenance["calibration"]["check"]["levels"]
        assert shown == model.operating_point
        assert shown - 0.1 <= protected < shown


def test_one_image_is_not_taken_for_its_rows():
    with pytest.raises(ValueError, match=r"calibrate takes several images.*\(190, 230, 3\)"):
        dpm.calibrate(MODEL, IMAGES[0])


def test_parts_without_a_limit_get_the_range_they_use():
    model = random_model(parts=1, max_displacement=None)
    loose = [replace(c, deformations=c.deformations / 50) for c in model.components]
    limits = [
        dpm.calibrate(
            replace(model, components=each), IMAGES[:2], threads=1
        ).cascade.max_displacement
        for each in (model.components, loose)
    ]
    assert limits[0] < limits[1]


def test_large_images_are_shrunk_unless_their_objects_are_small():
    image = np.zeros((1500, 2000, 3), np.uint8)
    data = dpm.Dataset([image] * 2, [[[0, 0, 1000, 1000]], [[0, 0, 40, 40]]])
    (shrunk, boxes), (whole, _) = (read_shrunk(sample, MODEL) for sample in data)
    assert shrunk.shape[1] == pytest.approx(2 * boxes[0, 2], abs=1)
    assert shrunk.shape[1] < 800 < whole.shape[1] == 2000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank must be"),
        ({"rank": 2, "mu": 0.1}, "not both"),
        ({"k": 0}, "k must be"),
        ({"tau": 1.5}, "tau must be"),
        ({"floor": float("nan")}, "floor must be"),
        ({"method": "median"}, "budget, minima"),
        ({"backend": "abacus"}, "unknown backend"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        dpm.calibrate(MODEL, IMAGES, **options)


def test_no_images(tmp_path):
    with pytest.raises(ValueError, match="no images"):
        dpm.calibrate(MODEL, [])
    with pytest.raises(FileNotFoundError):
        dpm.calibrate(MODEL, tmp_path / "absent")


def test_a_published_model_on_photographs(shared):
    data = dpm.load_dataset(shared / "data/VOC2007", "trainval")[:40]
    model = dpm.calibrate(shared / "models/release5/car_final.mat", data)
    assert all(
        root["pruned"]["learned"] > root["pruned"]["truncated"]
        for root in model.provenance["calibration"]["roots"]
    )
    image = shared / "golden/images/000034.png"
    exact, found = (
        dpm.Detector(model, search=s, threshold=-0.7).detect(image) for s in ("exact", "auto")
    )
    assert len(exact) > 0
    assert kept(exact, found).all()
    assert found.survivors[0].left[3] < found.survivors[0].entered[0] / 4


def test_a_trained_model_keeps_the_threshold_that_training_chose():
    found = dpm.Detector(MODEL, threshold=-0.55).detect_many(IMAGES[:4])
    data = dpm.Dataset(IMAGES[:4], [each.boxes for each in found], "thing")
    trained = replace(MODEL, operating_point=-0.7, provenance={"training": {}})
    assert dpm.calibrate(trained, data, floor=FLOOR, threads=1).operating_point == -0.7
