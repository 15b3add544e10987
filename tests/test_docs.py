"""The manual's examples and jobs run, its command lines parse, and its links lead somewhere."""

import io
import re
import shlex
import shutil
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer

import lowrank_dpm
from lowrank_dpm.cli.app import app, run
from lowrank_dpm.images import read_image
from lowrank_dpm.jobs.sources import SAMPLE
from lowrank_dpm.training.svm import rounds
from tests.clips import write_clip
from tests.street import write_voc
from tests.synthetic import random_model, with_open_cascade
from tests.training.scenes import first_and_last_rounds

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
JOB_PAGES = [ROOT / "docs" / name for name in ("faces.md", "own-objects.md", "counting.md")]


def found_in_pages(pattern):
    """A parameter for each page that has matches: the page, and those."""
    pages = {page: list(re.finditer(pattern, page.read_text("utf-8"))) for page in PAGES}
    return [pytest.param(page, found, id=page.name) for page, found in pages.items() if found]


@pytest.fixture
def examples_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE, "photo.jpg")
    Path("photos").mkdir()
    shutil.copy(SAMPLE, "photos/party.jpg")
    write_clip("street.mp4", [read_image(SAMPLE)[:256, 100:356]] * 2)
    write_voc(tmp_path / "labelled")
    Path("new").mkdir()
    shutil.copy("labelled/JPEGImages/000007.jpg", "new")
    monkeypatch.setattr(rounds, "plan_rounds", first_and_last_rounds)
    write_voc(tmp_path / "VOC2007")
    for seed, label in enumerate(["person", "car"]):
        model = with_open_cascade(random_model(seed, label=label, operating_point=-0.7))
        replace(model, cascade=replace(model.cascade, floor=-1.1)).save(f"{label}.npz")


@pytest.mark.slow
@pytest.mark.parametrize(("page", "blocks"), found_in_pages(r"(?ms)^```python\n(.*?)^```"))
def test_python_examples_run(page, blocks, examples_folder):
    namespace = {"__name__": "__main__"}
    for block in blocks:
        if "import torch" in block[1] and not find_spec("torch"):
            continue  # It is too large for the 'test' extra.
        # With the lines above it left blank, a traceback points into the page.
        source = "\n" * block.string.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), namespace)


@pytest.mark.slow
@pytest.mark.parametrize("page", [ROOT / "README.md", *JOB_PAGES], ids=lambda page: page.name)
def test_the_commands_of_each_job_run(page, examples_folder, monkeypatch):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text("utf-8"))
    lines = re.findall(r"(?m)(?:^|&& )lowrank-dpm ([^\n#<]+)(?:< (\S+))?", "".join(blocks))
    assert len(lines) >= 3
    for line, piped in lines:
        content = io.BytesIO(Path(piped).read_bytes() if piped else b"")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(content)))
        assert run(shlex.split(line)) == 0, line


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: lowrank_dpm\.(\w+)$", (ROOT / "docs/reference.md").read_text())
    assert sorted(listed) == lowrank_dpm.__all__


@pytest.mark.parametrize(
    ("page", "lines"), found_in_pages(r"(?m)(?:^ *|&& )lowrank-dpm ((?:\\\n|[^\n|<>&#])+)")
)
def test_command_lines_parse(page, lines):
    commands = typer.main.get_command(app).commands
    for line in lines:
        name, *arguments = shlex.split(line[1].replace("\\\n", " "))
        # Prose may start a line with the project's name too, but not indented or with options.
        if name in commands or line[0].startswith(" ") or " --" in line[1]:
            assert name in commands, f"{page.name}: {line[0]}"
            commands[name].make_context(name, arguments)


@pytest.mark.parametrize(("page", "links"), found_in_pages(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)"))
def test_links_lead_to_files_and_headings(page, links):
    for link in links:
        target = page.parent / link[1] if link[1] else page
        assert target.exists(), link[0]
        if link[2]:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert link[2] in anchors, link[0]
