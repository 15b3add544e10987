"""Training from end to end, in the situations that users bring."""

import logging
import multiprocessing
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

import lowrank_dpm as dpm
from lowrank_dpm.boxes import iou
from lowrank_dpm.datasets import Sample
from lowrank_dpm.evaluation import Outcome, match_detections
from lowrank_dpm.model import Features
from lowrank_dpm.training.svm import label_run
from tests.synthetic import random_image
from tests.training.scenes import average_precision, file_bytes, quickly, scene, scenes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data():
    return scenes(3)


@pytest.fixture(scope="module")
def model(data):
    return quickly(data)


def outcomes(model, data):
    """How many objects are found at the default threshold, and how many detections are false."""
    detector = dpm.Detector(model, threads=1)
    found = [(detector.detect(sample.image), sample) for sample in data]
    judged = np.concatenate([match_detections(f.boxes, f.scores, sample) for f, sample in found])
    return int((judged == Outcome.HIT).sum()), int((judged == Outcome.FALSE).sum())


def test_a_model_finds_new_objects_of_any_size_at_its_default_threshold(model):
    assert outcomes(model, scenes(4, 50, sizes=((58, 58), (90, 90)))) == (8, 0)


def test_a_model_has_a_fitted_confidence_that_is_high_for_new_objects(model):
    assert model.confidence is not None
    assert dpm.Detector(model).detect(scenes(1, 50)[0].image).confidence[0] > 0.6


def test_the_model_is_a_mirror_pair_with_a_record_of_its_making(model):
    left, right = model.components
    np.testing.assert_array_equal(Features.HOG.mirrored(left.root), right.root)
    assert left.parts.shape == (2, 6, 6, 32) and left.box_predictor is not None
    assert (left.deformations[..., 0] >= 0.00099).all()
    assert (model.label, model.levels_per_octave, model.enlargement) == ("emblem", 10, 1)
    record = model.provenance["training"]
    assert (record["pictures"], record["objects"], record["skipped"]) == (3, 3, {})
    counts = {"pictures": 3, "objects": 3}
    assert record["held_out"] == counts | {"ap": 1, "precision": 1, "recall": 1}


def test_four_photographs_of_faces_give_a_calibrated_detector(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faces = dpm.train(shared / "data/imglab-faces/training.xml", "face", threads=2)
    assert faces.cascade is not None and faces.min_size < 40
    hits, false = outcomes(faces, dpm.load_dataset(shared / "data/imglab-faces/testing.xml"))
    assert hits >= 23 and false <= 2


def test_threads_and_executors_change_nothing_but_the_seed_does(few_rounds, tmp_path):
    data = scenes(3, sizes=((60, 60), (40, 80)))
    expected = file_bytes(quickly(data, components=2), tmp_path)
    assert file_bytes(quickly(data, components=2, threads=3), tmp_path) == expected
    forking = multiprocessing.get_context("fork")
    for executor in ThreadPoolExecutor(2), ProcessPoolExecutor(2, forking):
        with executor:
            assert file_bytes(quickly(data, components=2, executor=executor), tmp_path) == expected
    other = quickly(data, components=2, seed=1).components[0].root
    assert not np.array_equal(other, dpm.load_model(tmp_path / "model.npz").components[0].root)


def test_an_interrupted_run_resumes_and_ends_with_the_same_model(data, model, tmp_path):
    def interrupt(task, done, total):
        if task == "Training" and done > 0.7 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quickly(data, checkpoint=tmp_path / "saved", progress=interrupt)
    reports = []
    resumed = quickly(data, checkpoint=tmp_path / "saved", progress=lambda *r: reports.append(r))
    shares = [done / total for task, done, total in reports if task == "Training"]
    assert 0.5 < shares[0] <= 0.7 and shares == sorted(shares) and shares[-1] == 1
    assert file_bytes(resumed, tmp_path) == file_bytes(model, tmp_path)


def test_a_checkpoint_serves_only_its_own_pixels_boxes_and_settings(few_rounds, tmp_path, caplog):
    caplog.set_level(logging.INFO, "lowrank_dpm")
    image, boxes = scene(0)
    path, saved = tmp_path / "same name.png", tmp_path / "saved"

    def run(pixels=image, boxes=boxes, **settings):
        Image.fromarray(pixels).save(path)
        caplog.clear()
        quickly(dpm.Dataset([path], [boxes]), parts=0, checkpoint=saved, **settings)
        return "Resuming" in caplog.text

    assert not run()
    (first,) = saved.iterdir()
    assert not run(pixels=255 - image) and not run(boxes=np.add(boxes, 1)) and not run(c=0.5)
    assert run(threads=2)
    first.write_bytes(first.read_bytes()[:5000])
    assert not run() and "is damaged" in caplog.text


def test_tall_and_wide_boxes_get_components_of_their_own(few_rounds):
    layout = {"sizes": ((34, 102), (102, 34), (102, 34)), "shape": (120, 120)}
    model = quickly(scenes(2, **layout))
    assert [each.window for each in model.components[::2]] == [(4, 12), (12, 4)]
    assert average_precision(model, scenes(2, 50, **layout)) == 1


def test_boxes_twelve_times_as_wide_as_high(few_rounds):
    layout = {"sizes": ((300, 25),), "shape": (70, 350)}
    model = quickly(scenes(3, **layout))
    assert model.components[0].window == (3, 36)
    assert average_precision(model, scenes(2, 50, **layout)) == 1


def test_small_objects_enlarge_the_images(few_rounds):
    layout = {"sizes": ((24, 24),), "shape": (60, 70)}
    model = quickly(scenes(3, **layout))
    assert model.min_size == pytest.approx(24, abs=0.5)
    assert average_precision(model, scenes(3, 50, **layout)) == 1


def test_unusable_boxes_and_damaged_images_are_counted(few_rounds, data, tmp_path, caplog):
    boxes = [sample.boxes.tolist() for sample in data]
    boxes[0] = [np.roll(boxes[0][0], 2), (1, 1, 6, 6), (500, 10, 560, 70), (9, 9, 9, 40)]
    broken = tmp_path / "broken.jpg"
    Image.fromarray(data[0].read()).save(broken)
    broken.write_bytes(broken.read_bytes()[:1500])
    model = quickly(dpm.Dataset([*(s.image for s in data), broken], [*boxes, boxes[1]]))
    assert model.provenance["training"]["objects"] == 3
    assert model.provenance["training"]["skipped"] == {
        "damaged images": 1,
        "empty boxes": 1,
        "boxes outside their image": 1,
        "boxes under 10x10 pixels": 1,
    }
    assert "broken.jpg" in caplog.text and "image 0" in caplog.text
    assert outcomes(model, data) == (3, 0)


def test_without_mirroring_a_mirror_image_is_not_an_object(few_rounds, data, model):
    image = scene(60)[0]
    one_way = quickly(data, mirror=False)
    assert len(one_way.components) == 1

    def drop(model):
        detect = dpm.Detector(model, threshold=-2, threads=1).detect
        return detect(image).scores[0] - detect(image[:, ::-1]).scores[0]

    assert drop(one_way) > drop(model) + 0.2


def test_the_window_has_the_area_that_was_asked_for(few_rounds, data):
    (rows, columns), *_ = (each.window for each in quickly(data, window_cells=25).components)
    assert 20 <= rows * columns <= 30


def test_tilt_finds_objects_that_lean_either_way(few_rounds, data):
    detector = dpm.Detector(quickly(data, tilt=30), threads=1)
    image, [(x1, y1, x2, y2)] = scene(61, shape=(130, 130))
    for degrees in (-30, 30):
        centre = (x1 + x2) / 2, (y1 + y2) / 2
        leaning = Image.fromarray(image).rotate(degrees, Image.Resampling.BILINEAR, center=centre)
        found = detector.detect(leaning)
        assert found.components[0] in (2, 3)
        assert iou(found.boxes[0], np.array([x1, y1, x2, y2])) > 0.5


def test_images_are_read_lazily_and_the_cache_keeps_its_limit(few_rounds, tmp_path, monkeypatch):
    paths, boxes = [tmp_path / f"{index}.png" for index in range(60)], []
    for index, path in enumerate(paths):
        image, own = scene(index, shape=(140, 180))
        Image.fromarray(image).save(path)
        boxes.append(own)
    decoded, most_alive, sizes = [], [], []
    read, optimise = Sample.read, label_run.optimise

    def watched_read(sample):
        pixels = read(sample)
        decoded.append(weakref.ref(pixels))
        most_alive.append(sum(each() is not None for each in decoded))
        return pixels

    def watched_optimise(learners, *arguments):
        sizes.append(sum(array.nbytes for one in learners for array in one.examples))
        return optimise(learners, *arguments)

    monkeypatch.setattr(Sample, "read", watched_read)
    monkeypatch.setattr(label_run, "optimise", watched_optimise)
    model = quickly(dpm.Dataset(paths, boxes), parts=8, cache_mb=4, grey=False)
    assert len(decoded) > 200 and max(most_alive) == 1
    assert 2 << 20 < max(sizes) <= 4 << 20
    assert average_precision(model, scenes(3, 100)) == 1


def test_objects_never_outweigh_the_negatives_that_fit_in_the_cache(few_rounds, monkeypatch):
    """If they did, and looked like the background, it would be best to accept everything."""
    boxes = [(x, y, x + 48, y + 48) for x in range(8, 250, 50) for y in range(8, 250, 50)]
    data = dpm.Dataset([random_image(270, 400, seed) for seed in range(16)], [boxes] * 16, "faint")
    solved, optimise = [], label_run.optimise

    def watched_optimise(learners, *arguments):
        solved[:] = learners
        return optimise(learners, *arguments)

    monkeypatch.setattr(label_run, "optimise", watched_optimise)
    quickly(data, parts=8, components=1, cache_mb=4, colour=False, turns=False)
    [examples] = (learner.examples for learner in solved)
    assert 0 < round(2 * examples.costs[examples.positive].sum()) <= np.sum(~examples.positive)


def test_a_small_set_is_decoded_once_and_learned_as_if_it_were_not(
    few_rounds, tmp_path, monkeypatch
):
    data, paths = scenes(3), [tmp_path / f"{index}.png" for index in range(3)]
    for sample, path in zip(data, paths, strict=True):
        Image.fromarray(sample.image).save(path)
    files = dpm.Dataset(paths, [each.boxes for each in data], "emblem")
    with ThreadPoolExecutor(1) as executor:
        expected = file_bytes(quickly(files, executor=executor), tmp_path)

    def remove_files(task, done, total):
        if task == "Training":
            for path in paths:
                path.unlink(missing_ok=True)

    assert file_bytes(quickly(files, progress=remove_files), tmp_path) == expected


def test_one_positive_and_no_parts(caplog):
    data = scenes(1)
    model = quickly(data, parts=0)
    assert model.components[0].parts.size == 0 and outcomes(model, data) == (1, 0)
    assert "annotate more images" in caplog.text


@pytest.mark.parametrize("images", [1, 2, 3])
def test_from_very_few_images_the_default_threshold_finds_red_cells(shared, images):
    data = dpm.load_dataset(shared / "data/small/bccd/train.json")
    model = dpm.train(data[:images], "RBC", parts=0, cascade=False, threads=1)
    point = dpm.evaluate(dpm.Detector(model), data[-6:]).operating_points["RBC"]
    assert point.f1 > max(point.best_f1 - 0.1, 0.4)


def test_a_flat_background_leaves_no_hard_negative(few_rounds):
    image, [(x1, y1, x2, y2)] = scene(0)
    plain = np.full_like(image, 128)
    plain[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    data = dpm.Dataset([plain, np.full_like(image, 90)], [[(x1, y1, x2, y2)], []])
    assert outcomes(quickly(data), data) == (1, 0)


def test_a_rotated_photograph_trains_as_the_upright_one(few_rounds, tmp_path):
    image, boxes = scene(0)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(image)).save(tmp_path / "sideways.png", exif=exif)
    sources = image, tmp_path / "sideways.png"
    upright, sideways = (quickly(dpm.Dataset([each], [boxes]), parts=0) for each in sources)
    assert file_bytes(upright, tmp_path) == file_bytes(sideways, tmp_path)


def test_an_image_that_has_gone_is_named_before_training_starts(tmp_path):
    image, boxes = scene(0)
    Image.fromarray(image).save(tmp_path / "gone.png")
    data, tasks = dpm.Dataset([image, tmp_path / "gone.png"], [boxes, boxes]), set()
    (tmp_path / "gone.png").unlink()
    with pytest.raises(FileNotFoundError, match=r"gone\.png"):
        quickly(data, progress=lambda task, *_: tasks.add(task))
    assert tasks == {"Checking images"}


BOX = [(20, 20, 80, 80)]


@pytest.mark.parametrize(
    ("image", "boxes", "ignore", "message"),
    [
        (np.full((100, 100), 7, np.uint8), BOX, False, "flat"),
        (random_image(100, 100), BOX, True, "not marked difficult"),
        (random_image(100, 100), [(1, 1, 6, 6)], False, "no object is left.*under 10x10"),
        (random_image(100, 100), [], False, "no object is annotated"),
        (random_image(100, 100), [*BOX, (0, 0, 100, 100)], [False, True], "no background"),
    ],
)
def test_data_with_nothing_to_learn_is_refused(image, boxes, ignore, message):
    with pytest.raises(ValueError, match=message):
        quickly(dpm.Dataset([image], [boxes], ignore=[ignore]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "embelm"}, "choose a label from: emblem"),
        ({"components": 0}, "components must be"),
        ({"parts": 2.5}, "parts must be"),
        ({"c": float("nan")}, "c must be"),
        ({"levels_per_octave": 0}, "levels_per_octave must be"),
        ({"seed": -1}, "seed must be"),
        ({"colour": "no"}, "colour must be"),
        ({"tilt": -5}, "tilt must be"),
        ({"window_cells": 3}, "window_cells must be"),
        ({"cache_mb": 0}, "cache_mb must be"),
        ({"threads": 0}, "threads must be"),
        ({"backend": "torch"}, "unknown backend"),
    ],
)
def test_bad_settings_are_refused_before_any_work(data, settings, message):
    with pytest.raises(ValueError, match=message):
        quickly(data, progress=lambda *_: pytest.fail("work began"), **settings)
