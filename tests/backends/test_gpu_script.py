"""The script that checks a GPU, as far as it runs without one."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import lowrank_dpm as dpm
from asv_bench import gpu
from asv_bench.device.agreement import Agreement
from asv_bench.device.floors import Rates, floor_seconds
from tests.engines import (
    ORACLE,
    lay_out,
)
from tests.synthetic import random_image, random_model

IMAGE = random_image(60, 70)


@pytest.fixture(scope="module")
def found():
    return dpm.Detector(random_model(), ORACLE, threshold=-5, overlap=1).detect(IMAGE)[:150]


@pytest.mark.parametrize(
    ("change", "missing", "extra", "holds"),
    [
        (lambda d: d[::-1], 0, 0, True),
        (lambda d: d[1:], 1, 0, True),
        (lambda d: d[2:], 2, 0, False),
        (lambda d: d[[0, 0, *range(150)]], 0, 2, False),
        (lambda d: replace(d, scores=d.scores + 2e-3), 0, 0, False),
        (lambda d: replace(d, boxes=d.boxes + 500), 150, 150, False),
        (lambda d: replace(d, class_ids=d.class_ids + 1), 150, 150, False),
    ],
)
def test_agreement(found, change, missing, extra, holds):
    agreement = Agreement()
    agreement.add(change(found), found)
    assert (agreement.missing, agreement.extra, agreement.holds) == (missing, extra, holds)


def test_nothing_compared_is_no_agreement():
    assert not Agreement().holds


def test_the_cuda_kernels_pass_the_agree_command(tmp_path, capsys, shim):
    Image.fromarray(IMAGE).save(tmp_path / "image.png")
    random_model().save(model := tmp_path / "model.npz")
    assert gpu.main(["agree", str(tmp_path), "--model", str(model), "--backend", "shim"]) == 0
    assert re.search(r"\| 0 \| 0 \| \S+ \| passed \|", capsys.readouterr().out)


def test_floor():
    model = random_model(windows=((4, 5),), parts=0)
    plan, scan = lay_out(model, IMAGE.shape[:2])
    cells, detector = plan.shapes.prod(axis=1), dpm.Detector(model, ORACLE)
    tried = cells[scan.root_levels[scan.bounds[0].any(axis=1)]]
    assert floor_seconds(detector, (60, 70), Rates(1, np.inf)) == 2 * 4 * 5 * 32 * tried.sum()
    assert floor_seconds(detector, (60, 70), Rates(np.inf, 1)) == 256 * cells.sum()


def test_rows_of_the_timing_table():
    rows = gpu.timings(ORACLE, [random_model(parts=0)] * 2, ["exact"], [IMAGE], 16)
    calls = [[count, "exact", call] for count in (1, 2) for call in ("detect", "detect_many")]
    assert [row[:3] for row in rows] == calls
