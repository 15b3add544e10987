"""`lowrank-dpm detect`."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import typer

from lowrank_dpm.cli import options
from lowrank_dpm.cli.messages import complain, say
from lowrank_dpm.cli.options import argument, executor_at, option
from lowrank_dpm.cli.progress import showing_progress
from lowrank_dpm.cli.signals import accept_signal, signals_held
from lowrank_dpm.support.errors import InputError


def detect(
    model: options.Models,
    inputs: Annotated[
        list[str] | None,
        argument(
            "INPUT",
            "Images, videos and folders; - for standard input; camera:0; or a stream such as "
            "rtsp://host/path. With none, the sample image.",
        ),
    ] = None,
    format: Annotated[
        Literal["table", "jsonl", "csv", "counts", "coco", "coco-dataset", "voc", "labelme", "yolo"]
        | None,
        typer.Option(help="Default: by the suffix of --output; a table on a terminal; or jsonl."),
    ] = None,
    output: Annotated[
        Path | None,
        option(
            "PATH", "A file for the results; for voc, labelme and yolo, a folder.", "--output", "-o"
        ),
    ] = None,
    draw: Annotated[
        Path | None, option("FOLDER", "Write a copy of each image or video with its boxes.")
    ] = None,
    blur: Annotated[
        Path | None,
        option(
            "FOLDER", "Write a copy of each in which what is found is hidden. It searches harder."
        ),
    ] = None,
    crops: Annotated[
        Path | None, option("FOLDER", "Write an image of each detection, in a folder per label.")
    ] = None,
    label: Annotated[
        list[str] | None, option("NAME", "Find only this label of the models. Repeat for several.")
    ] = None,
    parts: Annotated[
        bool, typer.Option("--parts", help="Include the parts in drawings and in jsonl.")
    ] = False,
    annotations: Annotated[
        Path | None, option("FILE.json", "COCO annotations whose ids --format coco is to use.")
    ] = None,
    threshold: Annotated[
        float | None,
        option("SCORE", "Give only higher scores. Default: the model's operating point."),
    ] = None,
    min_size: options.MinSize = None,
    max_size: options.MaxSize = None,
    overlap: options.Overlap = None,
    components: options.Components = None,
    search: options.Search = "auto",
    backend: options.Backend = "numpy",
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Find objects in images, folders, videos and streams.

    Results go to standard output. A file that cannot be read is named on standard error, the rest
    are processed, and the exit status is 1.
    """
    from lowrank_dpm import Detector
    from lowrank_dpm.jobs import copies
    from lowrank_dpm.jobs.batch import Batch
    from lowrank_dpm.jobs.files.marks import earlier_outputs
    from lowrank_dpm.jobs.piped import forget_standard_input
    from lowrank_dpm.jobs.results.writing import results_writer
    from lowrank_dpm.jobs.sources import SAMPLE, find_sources
    from lowrank_dpm.model.loading import model_file
    from lowrank_dpm.parallel.threads import usable_cores

    folders = {"drawings": draw, "blurred copies": blur, "crops": crops}
    _check_apart(blur, [draw, crops])
    subset = options.parse_components(components)
    with ExitStack() as stack:
        stack.callback(forget_standard_input)
        sources = find_sources(inputs or [SAMPLE], earlier_outputs(folders.values(), inputs or []))
        detector = Detector(
            model, backend, search, threshold, min_size, max_size, overlap, subset, threads, label
        )
        threads, outputs = threads or usable_cores(), list[copies.ImageOutput]()
        if draw is not None:
            outputs.append(copies.DrawnCopies(draw, sources, threads, force, parts))
        if blur is not None:
            detector = detector.for_hiding()
            outputs.append(copies.BlurredCopies(blur, sources, threads, force))
        if crops is not None:
            outputs.append(copies.Crops(crops, sources, detector.labels, force))
        writer = results_writer(
            format,
            output,
            sources,
            detector.labels,
            parts=parts,
            annotations=annotations,
            models=[model_file(name) for name in model],
            force=force,
        )
        if not inputs:
            say("No input was given, so this is the sample image of an astronaut.")
        with executor_at(scheduler) as executor, showing_progress() as progress, writer as write:
            batch = Batch(
                detector,
                write,
                outputs,
                progress,
                executor,
                threads,
                complain,
                signals_held,
                accept_signal,
            )
            batch.run(sources)
    if batch.failures:
        if len(sources) > 1:
            say(batch.summary())
        raise typer.Exit(1)
    if sys.stderr.isatty() or format == "table":
        places = (f"The {kind} are in {folder}." for kind, folder in folders.items() if folder)
        say(" ".join([batch.summary(), *places]))


def _check_apart(blurred: Path | None, others: Iterable[Path | None]) -> None:
    """The folder of blurred copies is passed on whole, so it must get nothing that shows a face."""
    if blurred and any(
        each and each.resolve().is_relative_to(blurred.resolve()) for each in others
    ):
        raise InputError("--draw and --crops show what --blur hides; give it a folder of its own")
