"""What the commands do, done from Python."""

import io
from pathlib import Path

import numpy as np
import pytest

import lowrank_dpm as dpm
from tests.command import contents, files_under
from tests.street import write_voc


def test_detect_files_writes_what_the_command_writes_and_prints_nothing(command, capsys):
    Path("a").mkdir()
    command("detect -m thing.npz photos -o a/r.csv --draw a/d --blur a/b --crops a/c --parts")
    Path("b").mkdir()
    folders = {"draw": "b/d", "blur": Path("b/b"), "crops": "b/c"}
    done = dpm.detect_files(dpm.Detector("thing.npz"), "photos", "b/r.csv", parts=True, **folders)
    assert contents("a") == contents("b") and capsys.readouterr() == ("", "")
    assert (done.images, done.detections, done.failures) == (3, len(files_under("b/c")), 0)


def test_detect_files_writes_to_a_stream_and_goes_past_a_bad_file(command, caplog):
    Path("photos/bad.png").write_text("damaged")
    detector, text, errors = dpm.Detector("thing.npz"), io.StringIO(), []
    assert dpm.detect_files(detector, [Path("photos")], text, on_error=errors.append).failures == 1
    assert text.getvalue() == command("detect -m thing.npz photos").out
    assert "bad.png" in str(errors[0]) and "bad.png" not in caplog.text
    assert dpm.detect_files(detector, "photos").images == 3 and "bad.png" in caplog.text
    for inputs, format in [([], None), ("photos", "xml")]:
        with pytest.raises(ValueError, match=r"empty|no format"):
            dpm.detect_files(detector, inputs, text, format=format)


def test_save_mistakes_takes_images_in_files_or_in_memory(command, folder):
    write_voc(folder / "VOC2007")
    command("evaluate -m thing.npz VOC2007 --label car --draw a")
    detector = dpm.Detector("thing.npz")
    paths = dpm.save_mistakes(dpm.evaluate(detector, "VOC2007", label="car"), "b")
    assert contents("a") == contents("b") and [path.name for path in paths] == files_under("b")
    data = dpm.Dataset([np.zeros((99, 99), np.uint8)], [[(0, 0, 90, 20)]], [["thing"]])
    assert dpm.save_mistakes(dpm.evaluate(detector, data), "b") == [Path("b/001-image.jpg")]
    assert files_under("b") == ["001-image.jpg"]


def test_convert_model_guards_its_input():
    assert dpm.convert_model("thing.npz", "cat.npz", label="cat").labels == ("cat",)
    assert dpm.load_model("cat.npz").label == "cat"
    with pytest.raises(ValueError, match="overwrite an input"):
        dpm.convert_model(Path("cat.npz"), "cat.npz", force=True)
