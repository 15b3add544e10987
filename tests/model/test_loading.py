import os
import subprocess
import sys
from pathlib import Path

import pytest

from lowrank_dpm import load_model
from lowrank_dpm.model import loading
from tests.model_files import opencv_xml
from tests.synthetic import random_model


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    (folder := tmp_path / "bundled").mkdir()
    for label in ("face", "cup"):
        random_model(label=label).save(folder / f"{label}.npz")
    monkeypatch.setattr(loading, "BUNDLED", folder)
    monkeypatch.chdir(tmp_path)


def test_a_name_does_not_depend_on_the_working_folder(bundled):
    random_model(label="local").save("face")
    assert loading.bundled_names() == ["cup", "face"]
    assert load_model("face").label == "face"
    assert load_model("./face").label == load_model(Path("face")).label == "local"


@pytest.mark.parametrize("source", ["faces", "absent/face.npz", "bundled", ""])
def test_a_wrong_name_lists_the_bundled_ones(bundled, source):
    with pytest.raises(FileNotFoundError, match=f"'{source}' is neither.*cup, face"):
        load_model(source)


def test_no_bundled_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "BUNDLED", tmp_path / "absent")
    assert loading.bundled_names() == []


def test_objects():
    model = random_model()
    assert load_model(model) is model
    with pytest.raises(ValueError, match="not NoneType"):
        load_model(None)


def test_the_suffix_does_not_matter(tmp_path):
    random_model().save(tmp_path / "ours.mat")
    (tmp_path / "theirs.npz").write_text(opencv_xml(random_model()))
    assert load_model(tmp_path / "ours.mat").label == "thing"
    assert load_model(tmp_path / "theirs.npz").provenance["format"] == "opencv-dpm"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xff\xd8\xff\xe0", "not a model file"),
        (b"2\r\n9 -1.5\r\n4 11 32 0 0 0 -1000", "FFLD.*different HOG"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"# Created by Octave 8", "save -v7"),
        (b"MATLAB 7.3 MAT-file", "save -v7"),
        (b"MATLAB 5.0 MAT-file", "truncated"),
    ],
)
def test_foreign_files(tmp_path, content, cause):
    (path := tmp_path / "model.mat").write_bytes(content)
    with pytest.raises(ValueError, match=rf"model\.mat: .*{cause}"):
        load_model(path)


def test_a_real_ffld_model(shared):
    with pytest.raises(ValueError, match="FFLD"):
        load_model(shared / "models/ffld/car.txt")


@pytest.mark.parametrize(("start", "limit"), [(b"PK", 2048), (b"MATLAB", 64)])
def test_a_huge_file_is_not_read(tmp_path, start, limit):
    (path := tmp_path / "data").write_bytes(start)
    os.truncate(path, (limit << 20) + 1)
    with pytest.raises(ValueError, match=f"over the limit of {limit} MiB"):
        load_model(path)


def test_our_format_does_not_wait_for_scipy(tmp_path):
    random_model().save(path := tmp_path / "model.npz")
    script = (
        "import sys, lowrank_dpm as d; d.load_model(sys.argv[1]); print('scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "False\n"
