"""The script that checks a GPU, as far as it runs without one."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import lowrank_dpm as dpm
from asv_bench import gpu
from asv_bench.device import timings
from asv_bench.device.agreement import Agreement
from asv_bench.device.floors import Rates, floor_seconds
from asv_bench.device.steps import CHECKOUT
from lowrank_dpm.engine import Survivors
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
        (lambda d: replace(d, scores=d.scores * np.nan), 0, 0, False),
        (lambda d: replace(d, boxes=d.boxes + 500), 150, 150, False),
        (lambda d: replace(d, class_ids=d.class_ids + 1), 150, 150, False),
    ],
)
def test_agreement(found, change, missing, extra, holds):
    agreement = Agreement()
    agreement.add(change(found), found)
    assert (agreement.missing, agreement.extra) == (missing, extra)
    assert agreement.result == ("passed" if holds else "FAILED")


@pytest.mark.parametrize(
    ("entered", "result"), [(1000, "passed"), (1005, "passed"), (900, "FAILED")]
)
def test_a_photo_without_objects_is_compared_by_its_survivors(found, entered, result):
    def nothing_of(count):
        return replace(found[:0], survivors=(Survivors(np.array([count]), np.zeros((1, 8))),))

    agreement = Agreement()
    assert agreement.result == "nothing to compare"
    agreement.add(nothing_of(entered), nothing_of(1000))
    assert agreement.result == result


@pytest.fixture
def photos(tmp_path):
    """The arguments for one photo, beside a damaged one, and a model that finds nothing in it."""
    Image.fromarray(IMAGE).resize((700, 600)).save(tmp_path / "image.png")
    (tmp_path / "damaged.jpg").write_bytes(b"\xff\xd8\xff")
    model = random_model(parts=0)
    lowered = [replace(each, bias=each.bias - 2) for each in model.components]
    replace(model, components=lowered).save(tmp_path / "model.npz")
    assert not len(dpm.Detector(tmp_path / "model.npz").at_floor().detect(IMAGE))
    return [str(tmp_path), "--model", str(tmp_path), "--side", "70", "--count", "3"]


def test_the_cuda_kernels_pass_the_agree_step(photos, tmp_path, capsys, shim):
    output = tmp_path / "results/gpu.md"
    assert gpu.main(["agree", *photos, "--backend", "shim", "--output", str(output)]) == 0
    assert re.search(
        r"(?s)Left out.*exact \| 3 \| [1-9]\d* \| 0 \| 0 .* passed", output.read_text()
    )
    assert capsys.readouterr().out.endswith(output.read_text())


def test_a_failing_row_is_written_at_once_and_the_next_is_still_timed(
    photos, tmp_path, monkeypatch
):
    output, seen = tmp_path / "gpu.md", []
    monkeypatch.setattr(timings, "measure_rates", lambda _: Rates(1e9, 1e9))
    monkeypatch.setattr(timings, "floor_seconds", lambda *_: seen.append(output.read_text()) or 1)
    arguments = ["--backend", "numpy", "--search", "cascade", "exact", "--output", str(output)]
    assert gpu.main(["time", *photos, *arguments]) == 1
    assert re.search(r"cascade .* FAILED: .*not calibrated", seen[0])
    assert re.search(r"exact \| 3 \|( [\d.]+ \|){4} 1000.000 \| timed", output.read_text())


def test_rows_that_have_no_time_left_say_so(photos, capsys):
    assert gpu.main(["agree", *photos, "--backend", "numpy", "--minutes", "1e-9"]) == 1
    assert "| not reached |" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="its sanitizer is a shell script")
def test_each_tool_of_the_sanitizer_has_its_result_and_one_that_hangs_is_ended(tmp_path):
    (sanitizer := tmp_path / "compute-sanitizer").write_text(
        '#!/bin/sh\necho "$@"\ncase $2 in racecheck) exit 1;; synccheck) sleep 600;; esac\n'
    )
    sanitizer.chmod(0o755)
    program = (
        "from asv_bench import gpu; from asv_bench.device import steps; steps.GRACE = 3; "
        "gpu.main(['sanitize', '--backend', 'numpy', '--minutes', '0.01'])"
    )
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=CHECKOUT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    wanted = "--tool memcheck .* pytest .*memcheck: passed.*racecheck: FAILED.*did not end in time"
    assert re.search(wanted, done.stdout, re.S)


def test_floor():
    model = random_model(windows=((4, 5),), parts=0)
    plan, scan = lay_out(model, IMAGE.shape[:2])
    cells, detector = plan.shapes.prod(axis=1), dpm.Detector(model, ORACLE)
    tried = cells[scan.root_levels[scan.bounds[0].any(axis=1)]]
    assert floor_seconds(detector, (60, 70), Rates(1, np.inf)) == 2 * 4 * 5 * 32 * tried.sum()
    assert floor_seconds(detector, (60, 70), Rates(np.inf, 1)) == 256 * cells.sum()
