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
from lowrank_dpm.jobs.samples import copy_samples
from lowrank_dpm.jobs.sources import SAMPLE
from lowrank_dpm.training.svm import rounds
from recipes import reference
from tests.clips import write_clip
from tests.street import write_voc
from tests.synthetic import random_model, with_open_cascade
from tests.training.scenes import first_and_last_rounds

ROOT = Path(__file__).resolve().parents[1]
README, MANUAL = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL]
WITH_CODE = [page for page in MANUAL if "```" in page.read_text("utf-8")]


def found_in_pages(pattern):
    """A parameter for each page that has matches: the page, and those."""
    pages = {page: list(re.finditer(pattern, page.read_text("utf-8"))) for page in PAGES}
    return [pytest.param(page, found, id=page.name) for page, found in pages.items() if found]


@pytest.fixture
def examples_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "examples").mkdir()
    monkeypatch.chdir(folder)
    copy_samples(Path("samples"))
    shutil.copy(SAMPLE, "photo.jpg")
    Path("photos").mkdir()
    shutil.copy(SAMPLE, "photos/party.jpg")
    write_clip("street.mp4", [read_image(SAMPLE)[:256, 100:356]] * 2)
    write_voc(folder / "labelled")
    Path("new").mkdir()
    shutil.copy("labelled/JPEGImages/000007.jpg", "new")
    monkeypatch.setattr(rounds, "plan_rounds", first_and_last_rounds)
    write_voc(folder / "VOC2007")
    for seed, label in enumerate(["person", "car"]):
        model = with_open_cascade(random_model(seed, label=label, operating_point=-0.7))
        replace(model, cascade=replace(model.cascade, floor=-1.1)).save(f"{label}.npz")


def commands_in(page):
    """The lines of the blocks that are marked `sh`, each with the file that is piped into it.

    Indented blocks are for what needs a camera, a cluster or other people's data. They only parse.
    """
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text("utf-8"))
    script = "".join(blocks).replace("\\\n", " ")
    return re.findall(r"(?m)(?:^|&& )lowrank-dpm ([^\n#<&]+)(?:< (\S+))?", script)


def run_examples(page):
    """Run a page's Python, and return the names that it defines."""
    namespace = {"__name__": "__main__"}
    for block in re.finditer(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8")):
        if "import torch" in block[1] and not find_spec("torch"):
            continue  # It is too large for the 'test' extra.
        # With the lines above it left blank, a traceback points into the page.
        source = "\n" * block.string.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), namespace)
    return namespace


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_the_commands_and_examples_of_a_page_run(page, examples_folder, monkeypatch):
    shutil.copytree(".", "../python")
    for line, piped in commands_in(page):
        content = io.BytesIO(Path(piped).read_bytes() if piped else b"")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(content)))
        assert run(shlex.split(line)) == 0, line
    monkeypatch.chdir("../python")
    run_examples(page)


@pytest.mark.slow
def test_the_readme_does_what_it_says_from_an_empty_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed = ""
    for line, _ in commands_in(README):
        assert run(shlex.split(line)) == 0, line
        printed += capsys.readouterr().out
    assert re.search(r'(?m)^"samples/coins.jpg",.*,24$', printed)
    assert lowrank_dpm.evaluate(lowrank_dpm.Detector("coins.npz"), "samples/scenes").mean_ap > 0.9
    assert len(run_examples(README)["found"]) == 1


def test_the_web_service_answers_images_and_refuses_other_bytes(examples_folder):
    client = run_examples(ROOT / "docs/deploying.md")["app"].test_client()
    assert len(client.post("/detect", data=SAMPLE.read_bytes()).json["boxes"]) == 1
    for body in (b"", b"photo.jpg", SAMPLE.read_bytes()[:9000]):
        assert client.post("/detect", data=body).status_code == 400


def test_the_reference_has_every_public_name_as_the_code_has_it():
    text = reference.PAGE.read_text("utf-8")
    assert set(lowrank_dpm.__all__) <= set(reference.ENTRY.findall(text))
    assert text == reference.refreshed(text), "run python -m recipes.reference"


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
