import json

import numpy as np
import pytest
from PIL import Image

import lowrank_dpm as dpm
from tests.command import run_here
from tests.synthetic import random_model

# Its wide component starts at a height of 32 pixels, and its tall one at 80.
NEVER = random_model(windows=[(4, 8), (10, 4)], parts=0, operating_point=50)
IMAGE = np.zeros((120, 150), np.uint8)


def small_misses(sides, image=IMAGE, **options):
    data = dpm.Dataset([image], [[[0, 0, width, height] for width, height in sides]], "thing")
    return dpm.evaluate(dpm.Detector(NEVER, threshold=50, **options), data).small_misses


@pytest.mark.parametrize(
    ("sides", "options", "expected"),
    [
        ([(64, 32), (40, 100)], {}, None),
        ([(40, 20), (50, 25), (64, 32)], {}, (2, 3, 20)),
        ([(20, 50), (100, 50)], {}, (1, 2, 32)),
        ([(40, 20), (20, 50)], {"min_size": 20}, None),
        ([(100, 50)], {"min_size": 70}, (1, 1, 50)),
        ([(8, 4), *((40 + n, 20) for n in range(30))], {}, (31, 31, 20)),
    ],
)
def test_misses_under_their_components_height_are_counted(sides, options, expected):
    assert small_misses(sides, **options).get("thing") == expected


def test_the_advice_keeps_within_the_limit_on_pixels(monkeypatch):
    monkeypatch.setattr("lowrank_dpm.evaluation.small_objects.MAX_PIXELS", 16 * IMAGE.size)
    assert small_misses([(8, 4)])["thing"].min_size == 18


def test_the_command_names_the_option(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    NEVER.save("thing.npz")
    Image.fromarray(IMAGE).save("a.png")
    (tmp_path / "boxes.csv").write_text("filename,class,xmin,ymin,xmax,ymax\na.png,thing,0,0,40,20")
    ended = run_here(capsys, "evaluate -m thing.npz boxes.csv --confidence 0.5 --format json")
    assert "1 of 1 missed object is smaller" in ended.err and "--min-size 20 " in ended.err
    assert json.loads(ended.out)["small_misses"]["thing"]["min_size"] == 20
    assert "smaller" not in run_here(capsys, "evaluate -m thing.npz boxes.csv --min-size 20").err
