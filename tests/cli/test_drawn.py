import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lowrank_dpm import Detector, draw_detections
from lowrank_dpm.jobs.files.checks import Guard
from lowrank_dpm.jobs.files.folders import Run
from lowrank_dpm.jobs.results.labels import YoloFolder
from lowrank_dpm.jobs.sources import Source
from tests.clips import write_clip
from tests.command import contents, files_under
from tests.synthetic import random_image


@pytest.mark.parametrize("parts", [False, True])
def test_the_drawing_is_the_librarys(command, parts):
    assert command("detect -m thing.npz photos --draw out/new/" + " --parts" * parts).status == 0
    found = Detector("thing.npz").detect("photos/a.png")
    expected = draw_detections("photos/a.png", found, parts=parts)
    np.testing.assert_array_equal(Image.open("out/new/a.png"), expected)


def test_inputs_of_one_name_get_different_outputs(command):
    shutil.copytree("photos", "others")
    Image.open("photos/a.png").save("photos/b.bmp")
    assert command("detect -m thing.npz photos others/a.png --draw out").status == 0
    assert files_under("out") == [
        "others/a.png",
        "photos/a.png",
        "photos/b.bmp.jpg",
        "photos/b.jpg",
        "photos/more/c.png",
    ]


NAMES = ["a.jpg", "A.JPG", "a.png", "a.png.txt", "a-2.jpg", "é.jpg", "e\u0301.jpg", "a.txt/b.jpg"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*NAMES, "classes.jpg", "a"]), max_size=10))
def test_output_names_differ_on_any_file_system(names):
    sources = [Source(Path(str(index), name), Path(name)) for index, name in enumerate(names)]
    outputs = YoloFolder(Path("out"), Run(sources, ["thing"], Guard([], False))).names.values()
    keys = {str(name).lower().replace("e\u0301", "é") for name in outputs}
    assert len(keys) == len(names)
    assert keys.isdisjoint({"classes.txt", *(str(name.parent) for name in outputs)})
    assert all(name.suffix == ".txt" for name in outputs)


@pytest.mark.parametrize(
    "arguments",
    [
        "photos --draw photos",
        "photos/a.png --draw photos/more/..",
        "photos --draw link",
        "link/b.jpg --draw photos",
        "photos --format csv -o photos/a.png",
        "photos --format csv -o thing.npz",
    ],
)
def test_no_input_is_overwritten(command, arguments):
    Path("link").symlink_to("photos")
    before = contents(".")
    command(f"detect -m thing.npz {arguments}").assert_refused("overwrite an input")
    assert contents(".") == before


def test_a_drawing_that_is_an_input_is_not_overwritten(command):
    command("detect -m thing.npz photos --draw out")
    command("detect -m thing.npz out --draw out").assert_refused("overwrite an input")


@pytest.mark.parametrize(
    "arguments", ["photos --draw album", "--format csv -o album/b.jpg photos", "a.mkv --draw album"]
)
def test_somebody_elses_image_or_video_is_not_overwritten(command, arguments):
    shutil.copytree("photos", "album")
    for name in ("a.mkv", "album/a.mp4"):
        write_clip(name, [random_image(48, 48)])
    before = contents(".")
    command(f"detect -m thing.npz {arguments}").assert_refused("album/")
    assert contents(".") == before


def test_a_second_run_replaces_its_drawings_and_does_not_search_them(command):
    write_clip("clip.mkv", [random_image(70, 90)])
    first, drawn = command("detect -m thing.npz . --draw out"), contents("out")
    second = command("detect -m thing.npz . --draw out --parts")
    assert (second.status, len(second.records)) == (0, len(first.records))
    again = contents("out")
    assert again.keys() == drawn.keys() and len(drawn) == 4
    assert all(again[name] != drawn[name] for name in drawn)


def test_the_users_own_images_in_the_drawing_folder_are_searched(command):
    assert len(command("detect -m thing.npz photos --draw photos/more").records) == 3


def write_source(name):
    image = Image.fromarray(random_image(48, 48))
    if name.endswith(".mp4"):
        write_clip(name, [np.asarray(image)])
    else:
        pages = {"save_all": True, "append_images": [image]} if name.endswith(".tif") else {}
        # Only the whole comment is the mark.
        image.save(name, comment="Drawn by lowrank-dpm, and corrected", **pages)


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tif", "x.mp4"])
def test_a_foreign_file_needs_force_and_a_drawing_does_not(command, name):
    for path in (name, f"photos/{name}"):
        write_source(path)
    line, before = f"detect -m thing.npz {name} --draw photos", contents("photos")
    command(line).assert_refused(name, "--force")
    assert contents("photos") == before
    assert command(f"{line} --force").status == 0
    assert contents("photos")[name] != before[name]
    assert command(line).status == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("photos --draw photos", "overwrite an input"),
        ("photos/a.png --draw out", "a.png is in the way"),
        ("photos/b.jpg --draw out", "b.jpg is in the way"),
        ("photos --draw out/more", "more is a file"),
    ],
)
def test_force_replaces_no_input_and_no_folder(command, arguments, words):
    Path("out/b.jpg").mkdir(parents=True)
    Path("out/a.png").symlink_to("../out/more")
    Path("out/more").write_text("notes")
    before = contents(".")
    command(f"detect -m thing.npz {arguments} --force").assert_refused(words)
    assert contents(".") == before
