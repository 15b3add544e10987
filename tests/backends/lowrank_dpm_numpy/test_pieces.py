"""Tiles, patches and bands of rows give what whole levels give, and memory is given back."""

import gc
import tracemalloc

import pytest

import lowrank_dpm as dpm
from lowrank_dpm_numpy.features import windows
from lowrank_dpm_numpy.search import tiles
from tests.backends.test_agreement import assert_agree
from tests.backends.test_coarse_to_fine import model
from tests.engines import assert_same_detections
from tests.fences import fenced_memory
from tests.synthetic import random_image


def detect(image, search, threads=1, **options):
    options = {"threshold": -0.8, "overlap": 1, "threads": threads} | options
    return dpm.Detector(model(), "numpy", search, **options).detect(image)


@pytest.mark.parametrize("search", ["exact", "neighborhood", "coarse_to_fine"])
@pytest.mark.parametrize(("shape", "end"), [((203, 259), "start"), ((90, 421), "end")])
def test_tiles_and_small_patches_change_nothing(monkeypatch, search, shape, end):
    image = random_image(*shape, seed=3)
    whole = detect(image, search)
    monkeypatch.setattr(tiles, "CELLS_PER_PIECE", 3000)
    with fenced_memory(end):
        tiled = detect(image, search)
    assert len(whole) > 100
    # The exact search's transforms round differently on another size.
    (assert_agree if search == "exact" else assert_same_detections)(tiled, whole)


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("limits", [{}, {"min_size": 28, "max_size": 33}], ids=["all", "enlarged"])
def test_bands_of_rows_change_nothing(monkeypatch, threads, limits):
    image = random_image(171, 301, seed=4)
    alone = detect(image, "coarse_to_fine", **limits)
    monkeypatch.setattr(windows, "_FEWEST_BAND_ROWS", 16)
    with fenced_memory("end"):
        shared = detect(image, "coarse_to_fine", threads, **limits)
    assert len(alone) > 20
    assert_same_detections(shared, alone)


def test_a_detector_takes_its_buffers_with_it():
    image = random_image(400, 500)
    detect(image, "auto", 2, threshold=-0.5)
    tracemalloc.start()
    try:
        detector = dpm.Detector(model(), "numpy", threshold=-0.5, threads=2)
        detector.detect(image)
        held = tracemalloc.get_traced_memory()[0]
        del detector
        gc.collect()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held > 5e6 > 20 * left
