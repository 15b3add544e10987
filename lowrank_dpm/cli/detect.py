"""`lowrank-dpm detect`."""

import io
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import lowrank_dpm as dpm
from lowrank_dpm.cli import options
from lowrank_dpm.cli.messages import complain, say
from lowrank_dpm.cli.options import argument, option
from lowrank_dpm.cli.signals import accept_signal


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
    confidence: options.Confidence = None,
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
    from lowrank_dpm.jobs.sources import SAMPLE
    from lowrank_dpm.model.loading import model_file

    subset = options.parse_components(components)
    detector = dpm.Detector(
        model,
        backend,
        search,
        threshold,
        min_size,
        max_size,
        overlap,
        subset,
        threads,
        label,
        confidence,
    )
    if not inputs:
        say("No input was given, so this is the sample image of an astronaut.")
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # A file name that is not valid text goes out as the bytes that it came in as.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")
    with options.running(scheduler) as work:
        batch = dpm.detect_files(
            detector,
            inputs or SAMPLE,
            output or sys.stdout,
            format=format or ("table" if output is None and sys.stdout.isatty() else None),
            draw=draw,
            blur=blur,
            crops=crops,
            parts=parts,
            annotations=annotations,
            force=force,
            protect=map(model_file, model),
            on_error=complain,
            on_stop=accept_signal,
            **work,
        )
    if batch.failures:
        if batch.files > 1:
            say(batch.summary())
        raise typer.Exit(1)
    if sys.stderr.isatty() or format == "table":
        folders = {"drawings": draw, "blurred copies": blur, "crops": crops}
        places = (f"The {kind} are in {folder}." for kind, folder in folders.items() if folder)
        say(" ".join([batch.summary(), *places]))
