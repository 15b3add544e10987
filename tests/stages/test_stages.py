"""Colour, box voting, the box refiner and rivals, against values worked out by hand."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lowrank_dpm as dpm
from lowrank_dpm.channels import TEXTURE
from lowrank_dpm.model import Features
from lowrank_dpm.stages.refiner import CROP
from lowrank_dpm.stages.rivals import Rivals
from lowrank_dpm.support.arrays import to_host
from tests.engines import ORACLE
from tests.synthetic import detections_of, random_image, random_model, with_second_look


def hog(backend, *arguments):
    return to_host(backend.hog(*arguments))


def test_colour_takes_the_place_of_texture_and_mirrors_with_the_image(cpu_backend):
    image = random_image(64, 80)
    plain, coloured = (hog(cpu_backend, image, 8, features) for features in Features)
    np.testing.assert_array_equal(plain[..., : TEXTURE.start], coloured[..., : TEXTURE.start])
    flipped = hog(cpu_backend, image[:, ::-1].copy(), 8, Features.COLOUR)
    np.testing.assert_allclose(
        flipped[..., TEXTURE], Features.COLOUR.mirrored(coloured)[..., TEXTURE]
    )


@pytest.mark.parametrize(
    ("rgb", "signs"),
    [((200, 20, 20), (1, 1, 1)), ((20, 20, 200), (0, -1, 1)), ((90,) * 3, (0,) * 3)],
)
def test_the_colour_of_a_flat_image(cpu_backend, rgb, signs):
    cells = hog(cpu_backend, np.full((32, 32, 3), rgb, np.uint8), 8, Features.COLOUR)[..., TEXTURE]
    assert (np.sign(cells[..., :3].round(5)) == signs).all()
    np.testing.assert_allclose(cells[..., 3], (np.mean(rgb) / 255 - 0.5) / 2, atol=1e-6)


def test_a_kept_box_is_the_weighted_mean_of_the_like_boxes_that_it_dropped(cpu_backend):
    boxes = np.array([(0, 0, 40, 40), (8, 0, 48, 40), (5, 5, 15, 15), (90, 0, 99, 9)], float)
    kept, voted = cpu_backend.nms(boxes, 0.5, np.array([1, 1 - np.log(3) / 3, 0.5, 0]))
    assert kept.tolist() == [0, 3]
    np.testing.assert_allclose(voted, [(2, 0, 42, 40), (90, 0, 99, 9)])


@given(
    xs=st.tuples(st.floats(0, 700), st.floats(0, 700)).filter(lambda x: abs(x[0] - x[1]) >= 1),
    ys=st.tuples(st.floats(0, 90), st.floats(0, 90)).filter(lambda y: abs(y[0] - y[1]) >= 1),
)
def test_the_middle_of_a_crop_is_the_middle_of_any_box(xs, ys):
    rows, columns = np.mgrid[:90, :700]
    ramps = np.dstack([columns / 3, rows * 2, 0 * rows]).astype(np.uint8)
    crop = CROP.around(ramps, np.float32([min(xs), min(ys), max(xs), max(ys)]).astype(float))
    assert crop.shape == (64, 64, 3)
    middle = crop[31:33, 31:33].mean(axis=(0, 1))[:2]
    np.testing.assert_allclose(middle, (np.mean(xs) / 3, np.mean(ys) * 2 - 1), atol=2)


def test_a_refiner_moves_sides_by_shares_of_the_box():
    model, image = random_model(overlap=1), random_image(90, 120)
    refiner = 0 * with_second_look(model).box_refiner
    refiner[:, -1] = 0.1, 0, 0, -0.25
    plain, moved = (
        dpm.Detector(each, threshold=-0.8).detect(image).boxes
        for each in (model, replace(model, box_refiner=refiner))
    )
    sides = np.tile(plain[:, 2:] - plain[:, :2], 2)
    assert len(plain) > 3
    np.testing.assert_allclose(moved, plain + sides * refiner[:, -1], atol=1e-3)


@pytest.mark.parametrize(
    ("scores", "left"), [((1, 0.5, 0.2, 0.1), [0, 2, 3]), ((-0.1, -0.2, -0.3, -0.4), [0, 1, 2, 3])]
)
def test_only_a_sure_rival_on_the_same_object_drops_a_box(scores, left):
    rivals = {"king": ["queen"], "queen": ["king"], "card": []}
    models = [random_model(label=label, rivals=own) for label, own in rivals.items()]
    boxes = [(0, 0, 40, 60), (2, 0, 42, 60), (0, 0, 40, 60), (25, 0, 65, 60)]
    found = detections_of(boxes, ["king", "queen", "card", "queen"], scores)
    np.testing.assert_array_equal(
        Rivals(models, ORACLE).apply(found, None).scores, found.scores[left]
    )


NEW_STAGE = """
from lowrank_dpm.stages.base import Stage

class Best(Stage):
    name, record_type = "most_detections", int | None
    order, joins_labels, least_gain = 40, False, 0

    def apply(self, found, pixels):
        return found[: self.records[0]]

    @classmethod
    def fit(cls, held_out):
        return []
"""
USE_OF_IT = """
from dataclasses import replace
import lowrank_dpm as dpm
replace(dpm.load_model("face"), most_detections=2).save("two.npz")
print(len(dpm.Detector("two.npz", threshold=-1.1).detect("lowrank_dpm/bundled/astronaut.jpg")))
"""


def test_one_new_file_makes_a_stage_that_is_saved_and_run(tmp_path):
    copy = shutil.copytree(Path(dpm.__file__).parent, tmp_path / "lowrank_dpm")
    (copy / "stages/best.py").write_text(NEW_STAGE)
    run = subprocess.run([sys.executable, "-c", USE_OF_IT], cwd=tmp_path, capture_output=True)
    assert run.stdout.split() == [b"2"], run.stderr
    with pytest.raises(ValueError, match="'most_detections' is unknown"):
        dpm.load_model(tmp_path / "two.npz")
