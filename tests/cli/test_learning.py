"""The commands that make a model: train and calibrate."""

import inspect
from pathlib import Path

import pytest

from lowrank_dpm import calibration, load_model, training
from lowrank_dpm.cli import learning
from lowrank_dpm.cli.learning import calibrate, train
from lowrank_dpm.training.svm.checkpoint import Checkpoint
from tests.command import contents
from tests.street import QUICK_TRAINING, write_voc
from tests.synthetic import random_model, with_open_cascade


@pytest.fixture(autouse=True)
def street(folder):
    write_voc(folder / "VOC2007")


@pytest.mark.parametrize(
    ("ours", "module", "name"),
    [(train, training, "train_many"), (calibrate, calibration, "calibrate_each")],
)
def test_each_python_argument_is_an_option_with_its_default_and_is_passed_on(
    ours, module, name, monkeypatch
):
    signature, options = inspect.signature(getattr(module, name)), inspect.signature(ours)
    settings = signature.parameters.keys() - {"model", "data", "labels", "executor", "progress"}
    for setting in settings:
        assert options.parameters[setting].default == signature.parameters[setting].default
    given = {setting: object() for setting in settings - {"checkpoint"}}

    def spy(*arguments, **keywords):
        assert given.items() <= signature.bind(*arguments, **keywords).arguments.items()
        raise InterruptedError

    monkeypatch.setattr(module, name, spy)
    model = {"model": "thing.npz"} if ours is calibrate else {}
    data = Path("VOC2007") if ours is calibrate else [Path("VOC2007")]
    with pytest.raises(InterruptedError):
        ours(data=data, output=Path("new.npz"), **model, **given)


def test_calibrate_writes_a_fast_model_and_reports(command):
    ended = command("calibrate thing.npz VOC2007 --split test --label car --floor -1 -o fast.npz")
    model = load_model("fast.npz")
    assert (ended.status, model.floor) == (0, -1)
    assert "split test" in model.provenance["calibration"]["data"]
    assert "times as fast" in ended.out and "survivors per stage" in ended.out
    assert calibration.describe(model) in command("info fast.npz").out


@pytest.mark.slow
def test_after_ctrl_c_the_same_command_resumes_and_gives_a_model_that_works(command, monkeypatch):
    save = Checkpoint.save
    line = f"train VOC2007 {QUICK_TRAINING.removesuffix('--no-cascade')} -o car.npz"

    def save_and_stop(checkpoint, state):
        save(checkpoint, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        stopped = command(line)
    assert stopped.status == 130 and "resumes from car.npz.checkpoint" in stopped.err
    assert not Path("car.npz").exists()
    ended = command(line)
    assert ended.status == 0 and "Resuming" in ended.err and "Root ranks" not in ended.out
    assert "Root ranks" in command("info car.npz").out
    assert not Path("car.npz.checkpoint").exists()
    assert command("evaluate -m car.npz VOC2007 --format json").records[0]["ap"]["car"] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("option", ["", "--checkpoint car.npz.checkpoint"])
def test_training_deletes_only_its_own_checkpoint(command, option):
    others = {"notes.txt": b"mine", f"training-{'0' * 20}.npz": b"PK", "sub/best.npz": b"PK"}
    Path("car.npz.checkpoint/sub").mkdir(parents=True)
    for name, content in others.items():
        Path("car.npz.checkpoint", name).write_bytes(content)
    assert command(f"train VOC2007 {QUICK_TRAINING} -o car.npz {option}").status == 0
    left = contents("car.npz.checkpoint")
    assert others.items() <= left.items()
    assert len(left) == len(others) + bool(option)


def test_a_misspelt_label_lists_the_labels_and_leaves_no_checkpoint(command):
    command("train VOC2007 --label cra -o car.npz").assert_refused("car, person")
    assert not Path("car.npz.checkpoint").exists()


@pytest.mark.slow
def test_every_label_goes_into_one_file_that_every_command_takes(command):
    ended = command("train VOC2007 --components 1 --parts 0 --no-cascade -o both.npz")
    heading, car, person, _ = (line.split() for line in ended.out.splitlines())
    assert heading == ["label", "objects", "AP", "precision", "recall", "smallest"]
    assert (car[:3], person[:3]) == (["car", "6", "100"], ["person", "6", "100"])
    assert "Warning" not in ended.err and not Path("both.npz.checkpoint").exists()

    assert command("calibrate both.npz VOC2007 -o fast.npz").out.count("Calibrated") == 2
    assert command("evaluate -m fast.npz VOC2007 --format json").records[0]["mean_ap"] == 1
    image = "VOC2007/JPEGImages/000007.jpg"
    assert command(f"detect -m fast.npz {image} --format counts").out.endswith(",1,1\n")
    only = command(f"detect -m fast.npz {image} --label person").records[0]["detections"]
    assert [each["label"] for each in only] == ["person"]
    assert command("info fast.npz").out.count("Root ranks") == 2
    assert command("show fast.npz").status == command("show fast.npz --label car").status == 0
    command("convert fast.npz --label van -o van.npz").assert_refused("--only")
    assert command("convert fast.npz --only car --label van -o van.npz").status == 0
    assert load_model("van.npz").label == "van"


@pytest.mark.parametrize(
    ("given", "merges"),
    [
        (["car", "person"], {"car": ["car"], "person": ["person"]}),
        (["thing=car,person"], {"thing": ["car", "person"]}),
        (["thing=car", "thing=person"], {"thing": ["car", "person"]}),
        (["a=b", "new=x,y"], {"a=b": ["a=b"], "new": ["x,y"]}),
    ],
)
def test_labels_are_merged_but_the_datas_own_are_never_taken_apart(given, merges):
    assert learning._merges(given, ["car", "person", "a=b", "x,y"]) == merges


@pytest.mark.parametrize("provenance", ["a", 7, ["training"], {"training": 7, "calibration": [1]}])
def test_every_command_takes_any_provenance(command, provenance):
    with_open_cascade(random_model(label="car", provenance=provenance)).save("odd.npz")
    for line in [
        "evaluate -m odd.npz VOC2007",
        "show odd.npz",
        "info odd.npz",
        "calibrate odd.npz VOC2007 --split test -o fast.npz",
    ]:
        assert command(line).status == 0
    assert "calibration" in load_model("fast.npz").provenance
