"""The commands that present a model: `convert`, `show` and `info`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import lowrank_dpm as dpm
from lowrank_dpm.cli import describing, options
from lowrank_dpm.cli.messages import say, unheard
from lowrank_dpm.cli.options import argument, option
from lowrank_dpm.cli.progress import showing_progress
from lowrank_dpm.support.errors import InputError

if TYPE_CHECKING:
    from lowrank_dpm.engine import Survivors
    from lowrank_dpm.model import Model


def convert(
    model: options.ModelName,
    output: options.ModelOutput,
    label: Annotated[str | None, option("NAME", "A new name for a single model's class.")] = None,
    only: Annotated[
        list[str] | None, option("NAME", "Keep only this label of the file. Repeat for several.")
    ] = None,
    operating_point: Annotated[
        float | None, option("SCORE", "A new default threshold for detect.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Write any model as a .npz file, or a changed copy of it."""
    dpm.convert_model(
        model, output, label=label, only=only, operating_point=operating_point, force=force
    )
    say(f"Wrote {output}.")


def show(
    model: options.ModelName,
    images: Annotated[
        list[Path] | None,
        argument("IMAGE", "Images and folders to count survivors on. Default: the sample."),
    ] = None,
    output: Annotated[
        Path | None,
        option("FILE.png", "Default: the model's name and .png, in this folder.", "--output", "-o"),
    ] = None,
    label: options.ModelLabel = None,
    backend: options.Backend = "numpy",
    threads: options.Threads = None,
    force: options.Force = False,
) -> None:
    """Draw a model's filters, deformation costs, ranks and survivors.

    The last two need a calibrated model. Survivors are counted at its floor.
    """
    from lowrank_dpm.drawing.model import draw_model, stacked_pages
    from lowrank_dpm.images.writing import save_image
    from lowrank_dpm.jobs.files.checks import Guard
    from lowrank_dpm.jobs.files.marks import Kind, Mark, read_mark
    from lowrank_dpm.jobs.sources import SAMPLE, find_sources
    from lowrank_dpm.model.loading import model_file

    models, file = _chosen(model, label), model_file(model)
    output, mark = output or Path(f"{Path(model).stem}.png"), Mark(Kind.DRAWINGS)
    with ExitStack() as held:
        sources = find_sources(images or [SAMPLE], held)
        if not (paths := [source.path for source in sources if not source.is_video]):
            raise InputError("survivors are counted on images, and only videos were given")
        guard = Guard([file, SAMPLE, *(each.path for each in sources)], force)
        guard.check_file(output, "one of ours", lambda at: read_mark(at) == mark, [".png", ".jpg"])
        if any(each.cascade is None for each in models):
            say("The model is not calibrated, so it has no ranks or survivors.")
        pages = []
        for each in models:
            survivors = _count_survivors(each, paths, backend, threads) if each.cascade else None
            pages.append(draw_model(each, survivors))
    save_image(stacked_pages(pages), output, str(mark))
    say(f"Wrote {output}.")


def _count_survivors(
    model: "Model", images: Sequence[Path], backend: str, threads: int | None
) -> dict[str, "Survivors"]:
    from lowrank_dpm.engine import Survivors
    from lowrank_dpm.model import CASCADES

    totals = {}
    with showing_progress() as progress:
        for search in CASCADES:
            detector = dpm.Detector(model, backend, search, model.floor, threads=threads)
            counts: list[Survivors] = []
            for done, found in enumerate(detector.detect_many(images), 1):
                counts += filter(None, found.survivors)
                progress(f"Counting the survivors of {search}", done, len(images))
            if counts:
                totals[search] = Survivors.total(counts)
    return totals


def info(
    source: Annotated[
        str | None, argument("SOURCE", "A bundled name, a model file or a data set.")
    ] = None,
    model: Annotated[str | None, option("MODEL", "A model.", "--model", "-m")] = None,
    label: options.ModelLabel = None,
) -> None:
    """Describe the installation or a model, or check a data set."""
    from lowrank_dpm.datasets import cleaning, is_dataset

    names = [name for name in (source, model) if name is not None]
    for name in names:
        try:
            models = _chosen(name, label)
        except (InputError, FileNotFoundError):
            if label or name != source or not (Path(name).is_dir() or is_dataset(name)):
                raise
            with unheard(cleaning.logger):  # The summary lists those boxes.
                describing.print_dataset(dpm.summarise_dataset(name))
            continue
        for index, each in enumerate(models):
            print(end="\n" if index else "")
            describing.print_model(each)
    if not names:
        describing.print_installation()


def _chosen(source: str, label: str | None) -> list["Model"]:
    models = dpm.load_models(source)
    return list(models) if label is None else [models[label]]
