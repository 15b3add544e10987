"""The models and the image that ship in the package."""

from importlib import import_module

import numpy as np
import pytest
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.boxes import iou
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.model.loading import BUNDLED, bundled_names
from recipes.drawn import drawn_images
from tests.model_files import assert_same

NAMES = ["car", "face", "pedestrian", "person", "voc"]
ASTRONAUT_FACE = np.array([[172.0, 78, 270, 176]])


@pytest.mark.parametrize("recipe", ["bundled_models", "hiding", "measure", "small_sets"])
def test_the_recipes_of_the_manual_start(recipe, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [recipe, "--help"])
    with pytest.raises(SystemExit):
        import_module(f"recipes.{recipe}").main()
    assert "usage:" in capsys.readouterr().out


def test_every_bundled_model_has_a_card():
    cards = (BUNDLED.parents[1] / "docs/models.md").read_text()
    assert bundled_names() == NAMES
    assert all(f"## `{name}`" in cards for name in NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_bundled_model_is_calibrated_and_tells_its_origin(name):
    models = dpm.load_models(name)
    assert len(models) == 20 if name == "voc" else models.labels == (name,)
    for model in models:
        assert SearchOptions().search_for(model) == "coarse_to_fine"
        assert model.floor <= -1.1 < model.operating_point
        assert "VOC2007" in model.provenance["training"]["data"]


def test_nothing_is_stored_twice_and_the_wheel_stays_small():
    files = sorted(BUNDLED.glob("*.npz"))
    assert [file.stem for file in files] == ["face", "pedestrian", "voc"]
    assert all(file.stat().st_size < 1_000_000 * len(dpm.load_models(file)) for file in files)
    assert sum(file.stat().st_size for file in files) < 14_000_000  # Of a 15 MB wheel.
    assert_same(dpm.load_model("car"), dpm.load_model("voc", "car"))


def test_the_smallest_objects_are_as_small_as_the_manual_says():
    sizes = {"face": 48, "person": 52, "car": 25, "pedestrian": 96}
    assert {name: round(dpm.load_model(name).min_size) for name in sizes} == sizes


def test_people_and_faces_are_rarely_found_in_text_screens_and_patterns():
    """The models learned from the images of another seed."""
    detector = dpm.Detector(["person", "pedestrian", "face"])
    found = detector.detect_many(sample.image for sample in drawn_images(30, seed=1))
    assert sum(map(len, found)) <= 5


@pytest.mark.parametrize("degrees", [0, -35, 35])
def test_the_astronauts_face_is_found_upright_and_tilted(degrees):
    with Image.open(BUNDLED / "astronaut.jpg") as image:
        turned = image.rotate(degrees, Image.Resampling.BILINEAR, center=(221, 127))
    found = dpm.Detector("face").detect(turned)
    assert iou(found.boxes[:1], ASTRONAUT_FACE) > 0.6 and found.confidence[0] > 0.95


def test_faces_in_other_photographs_are_found_at_the_default_threshold(shared):
    data = dpm.load_dataset(shared / "data/imglab-faces/testing.xml")
    detector = dpm.Detector("face", min_size=40, threshold=dpm.load_model("face").operating_point)
    (curve,) = dpm.evaluate(detector, data).curves.values()
    assert curve.hits.sum() >= 24 and (~curve.hits).sum() <= 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("car", 0.5), ("person", 0.3)])
def test_voc_objects_are_found(shared, name, least):
    """A check against damage, on too few images to measure accuracy."""
    data = dpm.load_dataset(shared / "data/VOC2007", "trainval")
    some = data[[index for index, sample in enumerate(data) if name in sample.labels][:30]]
    assert dpm.evaluate(dpm.Detector(name), some).ap[name] > least
