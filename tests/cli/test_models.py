"""The commands that take a model as their subject: convert, info, show and evaluate."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import Image

from lowrank_dpm import Detector, backend, draw_model, evaluate, load_dataset, load_model
from lowrank_dpm.model import CASCADES
from lowrank_dpm.support.errors import InputError
from tests.synthetic import random_image, random_model, with_open_cascade


def test_convert_keeps_the_weights_and_can_rename(command):
    assert command("convert thing.npz -o new.npz --label cat --operating-point -0.25").status == 0
    old, new = load_model("thing.npz"), load_model("new.npz")
    assert (new.label, new.operating_point) == ("cat", -0.25)
    np.testing.assert_array_equal(new.components[1].parts, old.components[1].parts)


def test_a_converted_release5_model_detects_the_same(command, shared):
    original = shared / "models/release5/car_final.mat"
    assert command("convert -o car.npz", original).status == 0
    line = "detect photos/a.png --threshold -1.5 -m"
    assert command(line, "car.npz").records[0]["detections"]
    assert command(line, "car.npz") == command(line, original)


def test_info_lists_devices_and_says_why_a_backend_is_not_usable(command, monkeypatch):
    table = {
        "numpy": backend._BACKENDS["numpy"],
        "absent": ("its_backend", ("no_such_package", "gpu", "it")),
    }
    monkeypatch.setattr(backend, "_BACKENDS", table)
    ended = command("info")
    assert ended.status == 0
    assert re.search(r"backend numpy +usable, on CPU", ended.out)
    assert re.search(r'backend absent +not usable: .*pip install "\.\[gpu\]"', ended.out)


def test_info_describes_a_model(command):
    with_open_cascade(random_model(provenance={"data": {"images": 7}})).save("fast.npz")
    out = command("info fast.npz").out
    assert out == command("info --model fast.npz").out
    for line in [
        "smallest object +32 pixels",
        "floor +-10",
        "component 1 +3 x 6 cells, 3 parts, root ranks 4 1 2 0 1 0 0 1",
        "data.images +7",
    ]:
        assert re.search(line, out)


def test_show_names_its_drawing_after_the_model(command):
    assert command("show thing.npz").status == 0
    np.testing.assert_array_equal(Image.open("thing.png"), draw_model(load_model("thing.npz")))


def test_show_counts_the_survivors_of_each_search(command):
    model = with_open_cascade(random_model())
    model.save("fast.npz")
    assert command("show fast.npz photos/a.png -o fast.png").status == 0
    counts = {
        search: Detector(model, "numpy", search, model.floor).detect("photos/a.png").survivors[0]
        for search in CASCADES
    }
    np.testing.assert_array_equal(Image.open("fast.png"), draw_model(model, counts))


@pytest.fixture
def labelled(command):
    """YOLO data in which the objects are what `thing.npz` finds, less the best in one image."""
    shutil.rmtree("photos/more")
    Path("photos").rename("images")
    # Caltech counts only tall objects that are clear of the border.
    Image.fromarray(random_image(240, 300, 1)).save("images/c.png")
    command("detect -m thing.npz images --format yolo -o labels")
    Path("labels/a.txt").write_text(Path("labels/a.txt").read_text().partition("\n")[2])
    return load_dataset(".")


@pytest.mark.parametrize("metric", ["voc2007", "caltech"])
def test_evaluate_gives_the_librarys_figures(command, labelled, metric):
    report = evaluate(Detector("thing.npz"), labelled, metric=metric)
    assert 0.2 < report.mean_ap < 1
    ended = command(f"evaluate -m thing.npz . --metric {metric} --format json")
    assert json.loads(ended.out)["ap"] == report.ap
    assert json.loads(ended.out)["miss_rate"] == report.miss_rate
    row = command(f"evaluate -m thing.npz . --metric {metric}").out.splitlines()[2].split()
    point = report.operating_points["thing"]
    shares = *report.ap.values(), *report.miss_rate.values(), *point[1:4], point.best_f1
    figures = [*(f"{100 * each:.1f}" for each in shares), f"{point.best_threshold:.2f}"]
    assert row == ["thing", str(report.curves["thing"].objects), *figures]


def test_evaluate_plots_aligns_and_says_what_it_left_out(command, labelled):
    random_model(1, label="other").save("other.npz")
    ended = command("evaluate -m thing.npz -m other.npz . --plot curve.png --align-boxes")
    assert ended.status == 0 and "Boxes of thing were moved" in ended.out
    assert "Left out" in ended.err and "other" in ended.err
    assert Image.open("curve.png").width > 300
    command("evaluate -m thing.npz . --plot images/a.png").assert_refused("overwrite an input")
    command("evaluate -m thing.npz . --plot curve.pgf").assert_refused(".png, .svg or .pdf")
    command("evaluate -m thing.npz . --label thign").assert_refused("thing")


KEYS = st.sampled_from(["calibration", "training", "pictures", "roots", "check", "", "\x1b"])
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(JSON)
@example(json.loads('{"a":' * 400 + "1" + "}" * 400))
def test_info_shows_any_provenance(command, value):
    for provenance in ({"calibration": value, "training": value}, value):
        try:
            with_open_cascade(random_model(provenance=provenance)).save("odd.npz")
            load_model("odd.npz")
        except InputError:
            continue
        ended = command("info odd.npz")
        assert ended.status == 0 and "component 1" in ended.out and "\x1b" not in ended.out
