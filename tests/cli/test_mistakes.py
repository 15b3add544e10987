import sys
from pathlib import Path

import pytest
import typer

from lowrank_dpm import Detector
from lowrank_dpm.cli.app import app
from lowrank_dpm.support.errors import UnavailableError
from tests.command import contents

MISTAKES = {
    "detct": "No such command",
    "detect photos": "--model",
    "detect -m fase photos": "'fase' is neither a model file nor a bundled model",
    "detect -m photos/a.png photos": "not a model file",
    "detect -m thing.npz photos nowhere.jpg": "nowhere.jpg: no such file",
    "detect -m thing.npz empty": "no images or videos",
    "detect -m thing.npz thing.npz": "not an image",
    "detect -m thing.npz photos --treshold 1": "--threshold",
    "detect -m thing.npz photos --threshold high": "--threshold",
    "detect -m thing.npz photos --threshold nan": "threshold must be",
    "detect -m thing.npz photos --threads 0": "threads must be",
    "detect -m thing.npz photos --format xml": "jsonl",
    "detect -m thing.npz photos --format yolo": "--output",
    "detect -m thing.npz photos --backend torch": "numpy",
    "detect -m thing.npz photos --search fast": "flex3d",
    "detect -m thing.npz photos --search cascade": "not calibrated",
    "detect -m thing.npz photos --components front": "0,1",
    "detect -m thing.npz photos --components 2": "from 0 to 1",
    "detect -m thing.npz photos --draw thing.npz": "is a file",
    "detect -m thing.npz photos -o boxes.jpg": "--draw",
    "detect -m thing.npz photos -o nowhere/a.csv": "nowhere/a.csv: its folder does not exist",
    "detect -m thing.npz photos --format csv -o empty": "this is a folder",
    "detect -m thing.npz photos --annotations a.json": "--format coco",
    "evaluate -m thing.npz photos": "no annotations",
    "evaluate -m thing.npz nowhere": "no such file",
    "evaluate -m thing.npz photos --metric f1": "caltech",
    "convert thing.npz": "--output",
    "convert thing.npz -o thing.npz": "overwrite an input",
    "convert thing.npz -o thing.xml": ".npz",
    "calibrate thing.npz photos -o thing.npz": "overwrite an input",
    "calibrate thing.npz photos -o nowhere/fast.npz": "its folder does not exist",
    "calibrate thing.npz nowhere -o fast.npz": "no such file",
    "train photos -o nowhere/new.npz": "its folder does not exist",
    "train photos -o new.npz": "no annotations",
    "show thing.npz photos -o photos/a.png": "overwrite an input",
    "show thing.npz -o thing.pdf": ".png",
    "train photos -o new.npz --split a --split b": "--split is given more than once",
    "train photos -o new.npz --mirror --no-mirror": "--mirror or --no-mirror is given more",
    "detect -m thing.npz photos -oa.csv --output=b.csv": "--output or -o is given more",
    "detect -m thing.npz photos --min-size -3": "min_size",
    "detect -m thing.npz photos --overlap 7": "overlap",
    "convert thing.npz -o new.npz --operating-point nan": "operating_point",
    "calibrate thing.npz photos -o fast.npz --method best": "minima",
    "calibrate thing.npz photos -o fast.npz --seed -1": "seed",
    "show face --threads 0": "threads",
    "info nothing": "neither a model file",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_one_line_and_changes_nothing(command, line):
    Path("empty").mkdir()
    before = contents(".")
    command(line).assert_refused(MISTAKES[line])
    assert contents(".") == before


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_no_option_of_any_command_is_dropped_when_repeated(command, name):
    needed = {"--model": "thing.npz", "--output": "new.npz"}
    parameters = typer.main.get_command(app).commands[name].params
    options = [each for each in parameters if each.opts[0].startswith("-") and not each.multiple]
    line = [name]
    for each in filter(lambda each: each.required, parameters):
        line += [each.opts[0], needed[each.opts[0]]] if each.opts[0] in needed else ["photos"]
    assert options
    for option in options:
        choices = {"--format": "table", "--metric": "coco", "--blur-style": "box"}
        value = choices.get(option.opts[0], "1")
        twice = [option.opts[0], *([] if option.is_flag else [value])] * 2
        ended = command(" ".join(line + twice))
        ended.assert_refused(option.opts[0], "more than once")
        assert ended.status == 2


def test_a_value_that_looks_like_an_option_is_no_repeat(command):
    assert command("convert thing.npz -o new.npz --label --label").status == 0


@pytest.mark.parametrize("fault", [ValueError, RuntimeError, ImportError, KeyError])
@pytest.mark.parametrize(
    "line", ["detect -m thing.npz photos -o a.csv", "show face", "calibrate face photos -o a.npz"]
)
def test_a_fault_of_ours_is_not_shown_as_a_mistake(command, monkeypatch, capsys, fault, line):
    def fail(*_, **__):
        raise fault("operands could not be broadcast")

    monkeypatch.setattr(Detector, "__init__", fail)
    monkeypatch.setattr("lowrank_dpm.calibration.calibrate_each", fail)
    with pytest.raises(fault) as caught:
        command(line)
    assert "fault in lowrank-dpm" in caught.value.__notes__[0]
    assert capsys.readouterr().err == ""


def test_a_missing_device_gets_one_line(command, monkeypatch):
    def fail(*_, **__):
        raise UnavailableError("there is no GPU")

    monkeypatch.setattr(Detector, "__init__", fail)
    command("detect -m thing.npz photos").assert_refused("no GPU")


def test_a_scheduler_without_the_extra_names_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    ended = command("detect -m thing.npz photos --scheduler 127.0.0.1:0")
    ended.assert_refused('pip install ".[dask]"')


def test_running_out_of_memory_is_a_line_and_leaves_no_results(command, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(Detector, "detect_many", fail)
    before = contents(".")
    command("detect -m thing.npz photos -o results.csv").assert_refused("out of memory")
    assert contents(".") == before


def test_the_traceback_can_be_had(command, monkeypatch):
    monkeypatch.setenv("LOWRANK_DPM_TRACEBACK", "1")
    with pytest.raises(FileNotFoundError):
        command("info nothing")
