"""One detector in the threads and processes that users put it in."""

import logging
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from logging.handlers import BufferingHandler

import numpy as np
import pytest

from lowrank_dpm import Detector
from tests.stages import assert_same_detections
from tests.synthetic import random_model, random_picture

PICTURES = [random_picture(60 + 17 * k, 190 - 13 * k, k) for k in range(8)]


@pytest.mark.parametrize("threads", [1, 3])
def test_four_threads_share_one_detector(threads):
    models = [random_model(), random_model(1, [(5, 7)], 2)]
    serial = list(map(Detector(models, threshold=-1, threads=1).detect, PICTURES))
    detector = Detector(models, threshold=-1, threads=threads)
    with ThreadPoolExecutor(4) as pool:
        for found, expected in zip(
            pool.map(detector.detect, PICTURES * 5), serial * 5, strict=True
        ):
            assert len(expected)
            assert_same_detections(found, expected)


def test_many_models_on_threads():
    models = [random_model(seed, label=str(seed)) for seed in range(9)]
    one, two = (Detector(models, threshold=-1, threads=n).detect(PICTURES[3]) for n in (1, 2))
    assert len(set(one.labels)) == 9
    assert_same_detections(two, one)


def detect_and_report(detector, picture):
    """The detections, and the library's notices."""
    logger, handler = logging.getLogger("lowrank_dpm"), BufferingHandler(100)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    return detector.detect(picture), [record.getMessage() for record in handler.buffer]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_after_detecting(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    detector = Detector(random_model(), threshold=-1, min_size=30, threads=2)
    expected = detector.detect(PICTURES[0])
    with multiprocessing.get_context(method).Pool(1) as pool:
        found, notices = pool.apply_async(detect_and_report, (detector, PICTURES[0])).get(300)
    assert len(expected)
    assert_same_detections(found, expected)
    assert notices == [], "a second process should find the kernels compiled"


def test_pickling_keeps_the_options_and_a_given_backend(cpu_backend):
    options = {"min_size": 40, "max_size": 60, "overlap": 0.8, "components": [1]}
    detector = Detector(random_model(), cpu_backend, threshold=-1.2, **options)
    copy = pickle.loads(pickle.dumps(detector))
    assert copy.options == detector.options
    assert_same_detections(copy.detect(PICTURES[2]), detector.detect(PICTURES[2]))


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
    together = Detector(models, threshold=-1.1).detect(PICTURES[3])
    assert (np.diff(together.scores) <= 0).all()
    for index, model in enumerate(models):
        alone = Detector(model, threshold=-1.1).detect(PICTURES[3])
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
                pool.submit(detector.detect, picture).result()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    picture = np.tile(PICTURES[0], (6, 3, 1))
    Detector(random_model(), threshold=-1).detect(picture)
    one = peak(1)
    assert one > picture.nbytes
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
