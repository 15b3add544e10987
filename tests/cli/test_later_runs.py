"""Runs that share their outputs with earlier runs, and names that are hard to write."""

import hashlib
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.jobs.files import marks
from lowrank_dpm.support.files import fitted
from tests.clips import write_clip
from tests.command import contents, files_under
from tests.street import write_voc
from tests.synthetic import random_image, random_model

DETECT = "detect -m thing.npz --min-size 32 --threshold -0.9"
FOLDERS = ["--draw", "--blur", "--crops", *(f"--format {f} -o" for f in ("yolo", "voc", "labelme"))]
TEXTS = ["table", "jsonl", "csv", "counts", "coco"]
needs_any_bytes = pytest.mark.skipif(sys.platform != "linux", reason="others refuse such names")


def write_photo(name, seed):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".mp4"):
        write_clip(name, [random_image(70, 90, seed)] * 2)
    else:
        Image.fromarray(random_image(70, 90, seed)).save(name)


def outputs(folder="out"):
    others = (".sources", "classes.txt")
    return {name: content for name, content in contents(folder).items() if name not in others}


@pytest.mark.parametrize(
    ("option", "name"),
    [*((option, "a.jpg") for option in FOLDERS), *((option, "a.mp4") for option in FOLDERS[:4])],
)
def test_each_source_keeps_its_own_files(command, option, name):
    days, kept = ["monday", "tuesday", "old/tuesday"], {}
    for seed, day in enumerate(days):
        write_photo(f"{day}/{name}", seed)
        assert command(f"{DETECT} {day} {option} out").status == 0
        command(f"{DETECT} {day} {option} alone{seed}")
        assert kept.items() <= outputs().items()
        assert len(outputs()) - len(kept) == len(outputs(f"alone{seed}")) > 0
        kept = outputs()
    for day in days:
        assert command(f"{DETECT} {option} out", Path(day).absolute()).status == 0
    assert outputs() == kept


@pytest.mark.parametrize("option", FOLDERS[:4])
def test_a_source_is_known_by_its_content_and_not_by_its_place(command, option):
    write_photo("card/a.jpg", 0)
    command(f"{DETECT} card {option} out")
    first = outputs()
    Path("card").rename("album")
    assert command(f"{DETECT} album {option} out").status == 0 and outputs() == first
    write_photo("card/a.jpg", 1)
    assert command(f"{DETECT} card {option} out --force").status == 0
    assert first.items() < outputs().items()


@pytest.mark.parametrize("option", ["--blur", "--format yolo -o"])
def test_a_repeat_replaces_its_file_though_the_usual_name_has_become_free(command, option):
    for seed, day in enumerate(["monday", "tuesday"]):
        write_photo(f"{day}/a.jpg", seed)
        command(f"{DETECT} {day} {option} out")
    next(Path("out").glob("a.*")).unlink()
    before = outputs()
    assert command(f"detect -m thing.npz tuesday --threshold 9 {option} out").status == 0
    assert outputs().keys() == before.keys() and outputs() != before


@pytest.mark.parametrize("format", ["voc", "labelme"])
def test_the_annotations_of_namesakes_lead_to_their_own_images(command, format):
    images = ["monday/a.jpg", "tuesday/a.jpg", "tuesday/a.png"]
    for seed, image in enumerate(images):
        write_photo(image, seed)
        command(f"{DETECT} {image} --format {format} -o labels")
    assert {each.image for each in dpm.load_dataset("labels")} == set(
        map(Path.resolve, map(Path, images))
    )
    shutil.rmtree("monday")
    write_photo("friday/a.jpg", 5)
    command(f"{DETECT} friday --format {format} -o labels")
    assert len(files_under("labels")) == 4


def test_a_corrected_yolo_label_needs_force(command):
    command(f"{DETECT} photos --format yolo -o out")
    Path("out/a.txt").write_text("0 0.5 0.5 0.25 0.25\n")
    command(f"{DETECT} photos --format yolo -o out").assert_refused("a.txt", "--force")


def test_a_blurred_copy_cannot_confirm_a_guess_at_its_original(command):
    write_photo("private/a.png", 0)
    shutil.copytree("private", "guess")
    os.utime("guess/a.png", (1, 1))
    for folder in ("private", "guess"):
        command(f"{DETECT} {folder} --blur {folder}-out")
    ours, guessed = (marks.read_mark(Path(f"{name}-out/a.png")) for name in ("private", "guess"))
    plain = hashlib.sha256(Path("private/a.png").read_bytes()).hexdigest()
    assert ours.source != guessed.source and ours.source not in plain
    assert b"private" not in Path("private-out/a.png").read_bytes()


def test_the_files_that_are_opened_grow_no_faster_than_the_inputs(command, monkeypatch):
    read, opened = marks.read_comment, []
    monkeypatch.setattr(marks, "read_comment", lambda path: opened.append(path) or read(path))
    for day in range(3):
        for seed in range(15):
            write_photo(f"day{day}/{seed}.jpg", 15 * day + seed)
        opened.clear()
        command(f"{DETECT} day{day} --draw out")
    assert len(files_under("out")) == 45
    assert max(Counter(path.resolve() for path in opened).values()) <= 5


@pytest.mark.parametrize("format", TEXTS)
def test_results_of_other_inputs_make_way_and_are_kept(command, format):
    line = f"{DETECT} --format {format} -o photos/more/out"
    command(f"{line} photos/a.png")
    command(f"{line} photos/a.png photos/b.jpg")
    assert files_under("photos/more") == ["c.png", "out"]
    first = Path("photos/more/out").read_text()
    ended = command(f"{line} photos/more")
    [kept] = Path("photos/more").glob("out-*")
    assert kept.read_text() == first and kept.name in ended.err
    assert "c.png" in Path("photos/more/out").read_text()
    os.utime("photos/more/out", (1, 1))
    write_photo("photos/more/c.png", 7)
    command(f"{line} photos/more")
    assert len(list(Path("photos/more").glob("out-*"))) == 2


def test_results_that_cannot_be_renamed_are_kept_too_and_stay_private(command, monkeypatch):
    def refuse(*_):
        raise PermissionError

    command(f"{DETECT} photos/a.png -o out.csv")
    Path("out.csv").chmod(0o600)
    first = Path("out.csv").read_bytes()
    monkeypatch.setattr(Path, "rename", refuse)
    assert command(f"{DETECT} photos/b.jpg -o out.csv").status == 0
    assert [path.read_bytes() for path in Path().glob("out-*.csv")] == [first]
    assert {path.stat().st_mode & 0o777 for path in Path().glob("out*.csv")} == {0o600}


SHARING = [
    ("--blur out/thing", "--crops out"),
    ("--blur out", "--crops out"),
    ("--blur out", "--crops out/far/below"),
    ("--blur out", "--draw out"),
    ("--blur out/more", "--draw out"),
    ("--blur out", "--draw link/drawn"),
]


@pytest.mark.parametrize(("blurring", "revealing"), SHARING)
@pytest.mark.parametrize("order", ["together", "blur first", "blur last"])
def test_nothing_unblurred_gets_among_blurred_copies(command, blurring, revealing, order):
    write_photo("others/deep/z.jpg", 3)
    Path("out").mkdir()
    Path("link").symlink_to("out")
    lines = [f"{DETECT} others {blurring}", f"{DETECT} photos {revealing}"]
    first, second = lines[::-1] if order == "blur last" else lines
    if order == "together":
        second = f"{second} {blurring}"
    else:
        assert command(first).status == 0
    before = contents("out")
    command(f"{second} --force").assert_refused("of its own")
    assert contents("out") == before


@pytest.mark.parametrize("options", [("--blur", "--draw"), ("--draw", "--blur")])
def test_one_copy_among_many_other_images_is_noticed(command, options):
    for number in range(30):
        write_photo(f"out/{number}.jpg", 0)
    assert command(f"{DETECT} photos/a.png {options[0]} out").status == 0
    command(f"{DETECT} photos/b.jpg {options[1]} out").assert_refused("of its own")


def test_looking_at_the_folders_around_an_output_says_nothing(command, shared):
    shutil.copy(shared / "inputs/media/twocam.mp4", "photos")
    ended = command(f"{DETECT} photos/a.png --draw photos/out")
    assert (ended.status, ended.err) == (0, "")


def test_mistakes_are_not_drawn_among_blurred_copies(command, folder):
    write_voc(folder / "VOC2007")
    evaluate = "evaluate -m thing.npz VOC2007 --label car --draw"
    assert command(f"{DETECT} photos --blur safe").status == command(f"{evaluate} x/y").status == 0
    command(f"{evaluate} safe/wrong").assert_refused("of its own")
    command(f"{DETECT} photos --blur x").assert_refused("of its own")


def test_folders_beside_or_above_the_blurred_copies_are_free(command):
    command(f"{DETECT} photos --blur out/safe")
    shutil.copy("out/safe/a.png", "photos/blurred.png")
    for option in ("--draw out", "--crops out/crops", "--draw photos/drawn", "--blur out/safe"):
        assert command(f"{DETECT} photos/b.jpg {option}").status == 0


AWKWARD = [b"n" * 251 + b".jpg", b"n" * 250 + b"m.jpg", "é".encode() * 125 + b"x.jpg"]
AWKWARD += [
    b"n" * 251 + b".bmp",
    b"caf\xe9.jpg",
    b"caf\xe8.jpg",
    b"\xe9t\xe9/" + b"\xe9" * 250 + b".png",
    b"a\x1b.jpg",
]


@needs_any_bytes
@pytest.mark.parametrize("option", FOLDERS)
def test_awkward_names_get_their_outputs_once(command, option):
    names = AWKWARD + [b"\xe9t\xe9/" + b"\xe9" * 251 + b".mp4"] * (option in FOLDERS[:4])
    for day in range(2):
        for seed, name in enumerate(names):
            write_photo(f"day{day}/{os.fsdecode(name)}", 20 * day + seed)
        assert command(f"{DETECT} day{day} {option} out").status == 0
    kept = outputs()
    records = command(f"{DETECT} day0 day1").records
    crops = sum(len(record["detections"]) for record in records)
    expected = {"--crops": crops, "--format yolo -o": len(records)}.get(option, 2 * len(names))
    assert len(kept) == expected
    assert command(f"{DETECT} day1 {option} out").status == 0 and outputs() == kept


@needs_any_bytes
@pytest.mark.parametrize("format", [*TEXTS, "coco-dataset", "voc", "labelme"])
def test_awkward_names_are_in_every_format(command, format):
    for seed, name in enumerate(AWKWARD):
        write_photo(f"day/{os.fsdecode(name)}", seed)
    output = "day" if format in ("voc", "labelme") else "r" * 250 + ".json"
    assert command(f"{DETECT} day --format {format} -o {output}").status == 0
    if format in TEXTS:
        assert Path(output).read_bytes().count(b"day/") >= len(AWKWARD)
        assert command(f"{DETECT} day --format {format} -o {output}").err.count("other inputs") == 0
        assert command(f"{DETECT} photos --format {format} -o {output}").status == 0
    else:
        assert len({sample.image for sample in dpm.load_dataset(output)}) == len(AWKWARD)


@given(st.lists(st.text("aé𝄞", min_size=1, max_size=3), unique=True), st.integers(50, 300))
def test_names_that_are_fitted_stay_distinct(endings, length):
    names = {fitted(Path(f"{'é' * length}{ending}.jpg"), "-x", 9) for ending in endings}
    assert len(names) == len(endings)
    assert all(len(os.fsencode(name)) <= 246 and name.name.endswith("-x.jpg") for name in names)


def test_labels_that_look_alike_get_their_own_crops(command):
    labels = ["x" * 60 + "a", "x" * 60 + "b", "é" * 200 + "a", "é" * 200 + "b", "Car", "car"]
    dpm.ModelSet([random_model(label=label, operating_point=-0.9) for label in labels]).save(
        "many.npz"
    )
    random_model(label="CAR", operating_point=-0.9).save("late.npz")
    for model in ("many", "late", "many"):
        assert command(f"detect -m {model}.npz photos/a.png --crops out").status == 0
    assert len({path.name.casefold() for path in Path("out").iterdir()}) == 7
    assert len(list(Path("out").iterdir())) == 7


@needs_any_bytes
def test_a_voc_file_in_another_folder_leads_to_an_image_with_a_latin_1_name(command):
    write_photo(name := os.fsdecode(b"day/caf\xe9.jpg"), 0)
    assert command(f"{DETECT} day --format voc -o out").status == 0
    assert dpm.load_dataset("out")[0].image.samefile(name)
