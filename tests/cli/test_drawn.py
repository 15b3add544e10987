import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lowrank_dpm import Detector, draw_detections
from lowrank_dpm.cli.inputs import Source, output_names
from tests.clips import write_clip
from tests.command import contents, files_under
from tests.synthetic import random_picture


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
    sources = [Source(Path(name), Path(name)) for name in names]
    outputs = output_names(sources, lambda _: ".txt", ["classes.txt"])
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
def test_somebody_elses_picture_or_video_is_not_overwritten(command, arguments):
    shutil.copytree("photos", "album")
    for name in ("a.mkv", "album/a.mp4"):
        write_clip(name, [random_picture(48, 48)])
    before = contents(".")
    command(f"detect -m thing.npz {arguments}").assert_refused("album/")
    assert contents(".") == before


def test_a_second_run_replaces_its_drawings_and_does_not_search_them(command):
    write_clip("clip.mkv", [random_picture(70, 90)])
    first, drawn = command("detect -m thing.npz . --draw out"), contents("out")
    second = command("detect -m thing.npz . --draw out --parts")
    assert (second.status, len(second.records)) == (0, len(first.records))
    again = contents("out")
    assert again.keys() == drawn.keys() and len(drawn) == 4
    assert all(again[name] != drawn[name] for name in drawn)


def test_the_users_own_pictures_in_the_drawing_folder_are_searched(command):
    assert len(command("detect -m thing.npz photos --draw photos/more").records) == 3
