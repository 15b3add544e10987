"""The samples that the README starts with."""

from pathlib import Path

import pytest

from tests.command import contents, run_here


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_samples_are_a_sound_data_set_and_stay_small(capsys):
    assert run_here(capsys, "samples my/copy").status == 0
    assert sum(map(len, contents("my/copy").values())) < 300_000
    told = run_here(capsys, "info my/copy/scenes").out
    assert "train: 10 images" in told and "test: 4 images" in told and "0 problems" in told


def test_samples_replace_other_files_only_by_force(capsys):
    assert run_here(capsys, "samples").status == run_here(capsys, "samples").status == 0
    whole = contents("samples")
    Path("samples/astronaut.jpg").write_text("mine")
    Path("samples/coins.jpg").unlink()
    changed = contents("samples")
    run_here(capsys, "samples").assert_refused("astronaut.jpg", "--force")
    assert contents("samples") == changed
    assert run_here(capsys, "samples --force").status == 0
    assert contents("samples") == whole


def test_a_file_is_no_folder_for_samples(capsys):
    Path("samples").write_text("mine")
    run_here(capsys, "samples --force").assert_refused("is a file")
