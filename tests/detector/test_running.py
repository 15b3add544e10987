"""One detector in the threads and processes that users put it in."""

import logging
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from logging.handlers import BufferingHandler

import array_api_strict
import numpy as np
import pytest
from PIL import Image

from lowrank_dpm import Detector
from tests.engines import (
    assert_same_detections,
)
from tests.synthetic import random_image, random_model

IMAGES = [random_image(60 + 17 * k, 190 - 13 * k, k) for k in range(8)]


@pytest.mark.parametrize("threads", [1, 3])
def test_four_threads_share_one_detector(threads):
    models = [random_model(), random_model(1, [(5, 7)], 2)]
    serial = list(map(Detector(models, threshold=-1, threads=1).detect, IMAGES))
    detector = Detector(models, threshold=-1, threads=threads)
    with ThreadPoolExecutor(4) as pool:
        for found, expected in zip(pool.map(detector.detect, IMAGES * 5), serial * 5, strict=True):
            assert len(expected)
            assert_same_detections(found, expected)


def test_many_models_on_threads():
    models = [random_model(seed, label=str(seed)) for seed in range(9)]
    one, two = (Detector(models, threshold=-1, threads=n).detect(IMAGES[3]) for n in (1, 2))
    assert len(set(one.labels)) == 9
    assert_same_detections(two, one)


def detect_and_report(detector, image):
    """The detections, and the library's notices."""
    logger, handler = logging.getLogger("lowrank_dpm"), BufferingHandler(100)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    return detector.detect(image), [record.getMessage() for record in handler.buffer]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_after_detecting(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    detector = Detector(random_model(), threshold=-1, min_size=30, threads=2)
    expected = detector.detect(IMAGES[0])
    with multiprocessing.get_context(method).Pool(1) as pool:
        found, notices = pool.apply_async(detect_and_report, (detector, IMAGES[0])).get(300)
    assert len(expected)
    assert_same_detections(found, expected)
    assert notices == [], "a second process should find the kernels compiled"


def test_pickling_keeps_the_options_and_a_given_backend(cpu_backend):
    options = {"min_size": 40, "max_size": 60, "overlap": 0.8, "components": [1]}
    detector = Detector(random_model(), cpu_backend, threshold=-1.2, **options)
    copy = pickle.loads(pickle.dumps(detector))
    assert copy.options == detector.options
    assert_same_detections(copy.detect(IMAGES[2]), detector.detect(IMAGES[2]))


@pytest.mark.parametrize(
    "other",
    [
        {"windows": [(9, 2)], "parts": 1, "part_shape": (3, 2)},
        {"windows": [(3, 8)], "parts": 0, "levels_per_octave": 2, "overlap": 0.1},
        {"cell_size": 4, "levels_per_octave": 1, "max_displacement": None},
        {"extra_octave": True, "enlargement": 1.3, "padding": (0, 1)},
    ],
    ids=["window", "steps", "cells", "octaves"],
)
def test_two_models_on_one_pyramid_equal_separate_runs(other):
    models = [random_model(label="a"), random_model(1, label="b", **other)]
    together = Detector(models, threshold=-1.1).detect(IMAGES[3])
    assert (np.diff(together.scores) <= 0).all()
    for index, model in enumerate(models):
        alone = Detector(model, threshold=-1.1).detect(IMAGES[3])
        share, count = together[together.class_ids == index], alone.parts.shape[1]
        assert len(alone) and np.isnan(share.parts[:, count:]).all()
        assert_same_detections(replace(share, parts=share.parts[:, :count]), alone)


def test_memory_does_not_multiply_by_the_models():
    def peak(count):
        detector = Detector([random_model(seed) for seed in range(count)], threads=1)
        tracemalloc.start()
        try:
            # A new thread has no scratch memory yet.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(detector.detect, image).result()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    image = np.tile(IMAGES[0], (6, 3, 1))
    Detector(random_model(), threshold=-1).detect(image)
    one = peak(1)
    assert one > image.nbytes
    assert peak(20) < 1.2 * one


@pytest.mark.parametrize(
    ("name", "length", "cause"),
    [
        ("release5/car_final.mat", 5000, "truncated"),
        ("release5/person_grammar_final.mat", None, "grammar model"),
        ("ffld/car.txt", None, "FFLD"),
        ("release5/COPYING", None, "not a model file"),
    ],
)
def test_an_unusable_model_among_several_is_named(shared, tmp_path, name, length, cause):
    (path := tmp_path / "second.mat").write_bytes((shared / "models" / name).read_bytes()[:length])
    with pytest.raises(ValueError, match=rf"second\.mat: .*{cause}"):
        Detector([random_model(), path])


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (IMAGES[0], r"shape \(60, 190, 3\) is one"),
        (IMAGES[0][..., 0], r"shape \(60, 190\) is one"),
        (Image.fromarray(IMAGES[0]), "one Image"),
        (None, "one NoneType"),
        ("photo.jpg", r"use detect\('photo.jpg'\)"),
        (".", r"use detect_many\(list_images\('.'\)\)"),
    ],
)
def test_detect_many_refuses_one_image_at_once(one, message):
    with pytest.raises(ValueError, match=message):
        Detector(random_model()).detect_many(one)


@pytest.mark.parametrize("colours", [slice(None), 0])
def test_a_stack_is_several_images(colours):
    stack = np.stack([random_image(60, 70, seed)[..., colours] for seed in range(3)])
    detector = Detector(random_model(), threshold=-1)
    for found, image in zip(detector.detect_many(stack), stack, strict=True):
        assert_same_detections(found, detector.detect(image))


def test_an_array_of_another_library_is_read_before_its_source_goes_on():
    def frames(buffer):
        for seed in range(6):
            buffer[...] = array_api_strict.asarray(random_image(60, 70, seed))
            yield buffer

    detector = Detector(random_model(), threshold=-1, threads=2)
    buffer = array_api_strict.zeros((60, 70, 3), dtype=array_api_strict.uint8)
    for seed, found in enumerate(detector.detect_many(frames(buffer))):
        assert_same_detections(found, detector.detect(random_image(60, 70, seed)))


@pytest.mark.parametrize("name", ["face", "pedestrian", "voc"])
def test_a_threshold_over_the_default_only_filters(shared, name):
    images = [shared / f"data/VOC2007/JPEGImages/{each}.jpg" for each in ("001776", "008704")]
    usual = list(Detector(name).detect_many(images))
    for threshold in (0, 0.3, 1.5):
        for found, every in zip(
            Detector(name, threshold=threshold).detect_many(images), usual, strict=True
        ):
            assert_same_detections(found, every[every.scores > threshold])
    assert name != "face" or usual[0].scores[0] > 0.3
