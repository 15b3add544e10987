"""Several labels in one run, colour and turns."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.datasets import Sample
from lowrank_dpm.model import Features
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training import label_groups
from lowrank_dpm.training.cascade import quick
from lowrank_dpm.training.data.objects import read_images
from lowrank_dpm.training.held_out.trials import ALL_TURNS, UPRIGHT, run_trials
from lowrank_dpm.training.settings import TrainingSettings
from lowrank_dpm.training.svm import problem, rounds, schedule
from lowrank_dpm.training.svm.label_run import LabelRun
from lowrank_dpm.training.workers import Workers
from tests.synthetic import in_grey
from tests.training.scenes import average_precision, file_bytes, quickly, scene, scenes

pytestmark = pytest.mark.slow

QUICKLY = {"parts": 2, "cascade": False, "threads": 1}


def twins(count, first_seed=0):
    """Two emblems an image that differ in colour alone: the second has its channels rotated."""
    images, boxes = zip(*(scene(first_seed + k, [(60, 60)] * 2) for k in range(count)), strict=True)
    for image, (_, (x1, y1, x2, y2)) in zip(images, boxes, strict=True):
        image[y1:y2, x1:x2] = np.roll(image[y1:y2, x1:x2], 1, axis=2)
    return dpm.Dataset(images, boxes, [["red", "green"]] * count)


def turned(data):
    """Each image turned by another number of quarters."""
    images, boxes = [], []
    for turns, sample in enumerate(data):
        mask, [(x1, y1, x2, y2)] = np.zeros(sample.image.shape[:2]), sample.boxes.astype(int)
        mask[y1:y2, x1:x2] = 1
        rows, columns = np.nonzero(np.rot90(mask, turns))
        images.append(np.rot90(sample.image, turns))
        boxes.append([(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)])
    return dpm.Dataset(images, boxes, "emblem")


def trials(data):
    images, settings = (
        read_images(data, Workers()),
        TrainingSettings(None, 8, None, True, 0, 0, 512),
    )
    return run_trials(list(map(images.training_set, data.labels)), settings, Workers())


def test_labels_that_differ_only_in_colour_are_told_apart(few_rounds):
    models = dpm.train_many(twins(6), **QUICKLY)
    assert models.labels == ("green", "red") and models["red"].rivals == ("green",)
    assert all(model.colour for model in models)
    assert models[0].operating_point == models[1].operating_point
    report = dpm.evaluate(dpm.Detector(models), twins(4, 50))
    assert report.mean_ap == 1 and not report.mistakes and report.trained_share == 0
    assert dpm.evaluate(dpm.Detector(models), twins(4, 4)).trained_share == 0.5


def test_grey_images_get_no_colour_and_upright_objects_no_turns():
    data = scenes(8)
    grey = [Image.fromarray(sample.image).convert("L") for sample in data]
    assert trials(dpm.Dataset(grey, [sample.boxes for sample in data])) == (False, [UPRIGHT])
    assert trials(turned(scenes(16)))[1] == [ALL_TURNS]


def with_images(data, change):
    images = [change(each.image) for each in data]
    return dpm.Dataset(images, [each.boxes for each in data], "emblem")


def in_sepia(image):
    return (in_grey(image) * (1, 0.8, 0.55)).astype(np.uint8)


def test_images_of_one_hue_get_no_colour():
    assert trials(with_images(scenes(8), in_sepia))[0] is Features.HOG


@pytest.mark.parametrize("colour", [True, False])
def test_by_default_a_model_finds_its_objects_in_grey_and_tinted_images(few_rounds, colour):
    model = quickly(scenes(8), colour=colour)
    assert (model.grey is not None) == colour
    for change in in_grey, in_sepia:
        report = dpm.evaluate(dpm.Detector(model), with_images(scenes(4, 50), change))
        assert report.operating_points["emblem"].f1 == 1


def test_weights_for_grey_images_are_learned_calibrated_and_resumed(few_rounds, tmp_path):
    settings = QUICKLY | {"colour": True, "checkpoint": tmp_path / "states"}
    plain = dpm.train_many(twins(6), grey=False, **settings)
    assert plain["red"].grey is None
    models = dpm.train_many(twins(6), grey=["red"], **settings)
    assert not models["green"].for_grey().colour and not models["red"].for_grey().colour
    assert_array_equal(models["red"].components[0].root, plain["red"].components[0].root)
    again = dpm.train_many(twins(6), grey=["red"], **settings)
    assert file_bytes(again, tmp_path) == file_bytes(models, tmp_path)

    model = quickly(scenes(8), colour=True, grey=True, cascade=True)
    assert model.for_grey().cascade is not None
    assert model.provenance["training"]["held_out"]["ap_without_colour"] > 0.9
    new = scenes(4, 50)
    images = [in_grey(each.image) for each in new]
    grey = dpm.Dataset(images, [each.boxes for each in new], "emblem")
    assert dpm.evaluate(dpm.Detector(model), grey).operating_points["emblem"].f1 == 1


@pytest.mark.parametrize(
    ("colour", "many", "rounds_and_overlap"),
    [(False, 3, (13, 0.3)), (False, 4, (7, 0.4)), (True, 3, (10, 0.4))],
)
def test_many_images_without_colour_get_more_rounds_and_no_near_misses(
    monkeypatch, colour, many, rounds_and_overlap
):
    def first_mining(quotas, visit):
        raise KeyboardInterrupt(len(planned), quotas[0].overlap)

    planned, plan = [], rounds.plan_rounds
    for module in problem, schedule:
        monkeypatch.setattr(module, "MANY_IMAGES", many)
    monkeypatch.setattr(rounds, "plan_rounds", lambda *how: planned.extend(plan(*how)) or planned)
    monkeypatch.setattr(rounds, "hard_negatives", first_mining)
    with pytest.raises(KeyboardInterrupt) as stopped:
        quickly(scenes(3), colour=colour)
    assert stopped.value.args == rounds_and_overlap


def test_a_label_that_cannot_be_learned_for_grey_images_is_named(few_rounds, monkeypatch, caplog):
    def in_colour_only(problem, *arguments):
        if problem.features is Features.HOG:
            raise InputError("there is nothing to learn")
        return LabelRun(problem, *arguments)

    monkeypatch.setattr(label_groups, "LabelRun", in_colour_only)
    assert quickly(scenes(5), colour=True, grey=True, parts=0).grey is None
    assert caplog.messages == ["'emblem' was not learned for grey images: it needs its colour"]


def test_grey_must_name_labels_that_are_learned():
    with pytest.raises(ValueError, match="grey names 'blue'"):
        dpm.train_many(twins(1), grey=["blue"])


def test_with_turns_upright_examples_find_objects_any_way_up(few_rounds):
    model = quickly(scenes(3), turns=True, components=4)
    assert model.provenance["training"]["settings"]["turns"]
    report = dpm.evaluate(dpm.Detector(model), turned(scenes(4, 50)))
    assert report.operating_points["emblem"].f1 == 1


def test_a_label_learns_the_same_whatever_is_learned_beside_it(few_rounds, monkeypatch, tmp_path):
    monkeypatch.setattr(quick, "_WORTHWHILE", 5)
    monkeypatch.setattr(quick, "_IMAGES", 5)
    reads, read = [], Sample.read
    monkeypatch.setattr(Sample, "read", lambda sample: reads.append(1) or read(sample))
    together, shared_reads = dpm.train_many(twins(5), **QUICKLY), len(reads)
    monkeypatch.setattr(label_groups, "_LABELS_AT_ONCE", 1)
    apart = dpm.train_many(twins(5), **QUICKLY | {"threads": 2})
    assert file_bytes(together, tmp_path) == file_bytes(apart, tmp_path)
    assert shared_reads < len(reads) - shared_reads
    assert average_precision(together, twins(2, 50)) == 1


def test_a_label_with_too_few_objects_is_named_and_stops_no_other(few_rounds, caplog):
    rare = dpm.Dataset([np.full((90, 90), 99, np.uint8)], [[(9, 9, 70, 70)]], "unicorn")
    assert dpm.train_many([scenes(5), rare], **QUICKLY | {"parts": 0}).labels == ("emblem",)
    assert caplog.messages == ["'unicorn' is not learned: it has 1 usable object, and needs 5"]


def test_a_label_with_nothing_to_learn_stops_no_other(few_rounds, caplog):
    flat = dpm.Dataset([np.full((90, 90), k, np.uint8) for k in range(5)], [[(9, 9, 70, 70)]] * 5)
    assert dpm.train_many([scenes(5), flat], **QUICKLY | {"parts": 0}).labels == ("emblem",)
    assert "'object' is not learned: the images are flat" in caplog.text


def test_too_many_labels_are_refused_before_any_work():
    data = dpm.Dataset([scene(0)[0]], [[(9, 9, 70, 70)] * 101], [list(map(str, range(101)))])
    with pytest.raises(ValueError, match="101 labels are over the limit"):
        dpm.train_many(data, progress=lambda *_: pytest.fail("work began"))
