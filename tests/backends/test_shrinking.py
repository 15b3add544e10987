"""The search for large objects alone, which starts from a halved image."""

import gc
import pickle
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.backend import get_backend
from lowrank_dpm.boxes import clip, iou
from lowrank_dpm.detector import shrinking
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.model.loading import BUNDLED
from lowrank_dpm.support.arrays import to_host
from tests.backends.pruning import with_coarse_to_fine, with_pruning_cascade
from tests.backends.test_agreement import assert_agree, detector
from tests.engines import assert_same_detections
from tests.fences import Fences
from tests.synthetic import random_image, random_model

IMAGE = random_image(501, 575)


def reduced(pixels, halvings):
    image = Image.fromarray(pixels)
    for _ in range(halvings):
        image = image.reduce(2)
    return np.asarray(image)


@cache
def model(label="short", windows=((4, 5), (3, 4)), parts=2, for_seeds=True):
    plain = random_model(windows=windows, parts=parts, levels_per_octave=10, label=label)
    pruning = with_pruning_cascade(plain, reduced(IMAGE, 2)[:97, :121])
    return with_coarse_to_fine(pruning, -0.85, for_seeds=for_seeds)


@pytest.mark.parametrize("shape", [(1, 1), (2, 32), (5, 33), (8, 65), (7, 130)])
def test_halving_is_the_rounded_mean(backend, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert_array_equal(to_host(backend.halved(pixels)), reduced(pixels, 1))


@pytest.mark.parametrize("end", ["start", "end"])
def test_the_kernel_stays_within_an_image_of_any_width(end):
    for columns in range(1, 100):
        pixels = Fences(end).copy(IMAGE[: 2 + columns % 2, :columns], np.uint8, 1)
        assert_array_equal(get_backend("numpy").halved(pixels), reduced(pixels, 1))


@pytest.mark.parametrize(
    ("min_size", "large", "halvings"),
    [(120, 1e6, 0), (120, 1e5, 1), (124, 1e5, 1), (124, 5e4, 2), (256, 1e6, 2)],
)
def test_it_is_the_search_of_the_smaller_image(min_size, large, halvings, monkeypatch):
    monkeypatch.setattr(shrinking, "_LAST_HALVING_PIXELS", large)
    factor, options = 2**halvings, {"threshold": -0.9}
    found = detector("numpy", "auto", model(), min_size=min_size, max_size=400, **options)
    small = detector(
        "numpy", "auto", model(), min_size=min_size / factor, max_size=400 / factor, **options
    )
    expected = small.detect(reduced(IMAGE, halvings)).moved(lambda boxes: boxes * factor)
    assert len(expected)
    expected = replace(expected, boxes=clip(expected.boxes, IMAGE.shape)[0])
    assert_same_detections(pickle.loads(pickle.dumps(found)).detect(IMAGE), expected)


def test_backends_agree(backend):
    ours, oracle = (detector(each, "auto", model(), min_size=250) for each in (backend, "numpy"))
    errors = []
    found, none = ours.detect_many([IMAGE, "missing.jpg"], on_error=errors.append)
    assert len(found) > len(none) == 0 and len(errors) == 1
    assert_agree(found, oracle.detect(IMAGE))


@pytest.mark.parametrize(("search", "for_seeds"), [("exact", True), ("auto", False)])
def test_the_exact_search_and_earlier_models_get_the_whole_image(search, for_seeds):
    own, backend = model(for_seeds=for_seeds), get_backend("numpy")
    engine = backend.compile([own], SearchOptions(search, -0.9, min_size=250))
    expected = backend.box_selector(backend, [own])(engine.search(IMAGE))
    assert len(expected)
    found = dpm.Detector(own, search=search, threshold=-0.9, min_size=250).detect(IMAGE)
    assert_same_detections(found, expected)


def test_each_model_finds_what_it_would_alone():
    models = [model(), model("earlier", for_seeds=False), model("tall", ((7, 4),), 3)]
    together = detector("numpy", "auto", models, min_size=250, threshold=-1).detect(IMAGE)
    assert (np.diff(together.scores) <= 0).all()
    for index, own in enumerate(models):
        alone = detector("numpy", "auto", own, min_size=250, threshold=-1).detect(IMAGE)
        found = together[together.class_ids == index]
        assert len(alone) and np.isnan(found.parts[:, own.most_parts :]).all()
        assert_same_detections(replace(found, parts=found.parts[:, : own.most_parts]), alone)
        np.testing.assert_equal(vars(together.survivors[index]), vars(alone.survivors[0]))


def test_a_large_face_is_found_without_a_copy_of_the_photo():
    photo = np.asarray(Image.open(BUNDLED / "astronaut.jpg").resize((2560, 2560)))
    faces = dpm.Detector("face", min_size=240, threads=1)
    gc.collect()  # A detector that is dropped frees the idle buffers of all.
    faces.detect(photo)
    tracemalloc.start()
    found = faces.detect(photo)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not photo.flags.writeable and peak < photo.nbytes / 2
    assert iou(found.boxes[0], 5 * np.array([178.0, 82, 268, 172])) > 0.6
