"""`lowrank-dpm detect`."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import lowrank_dpm as dpm
from lowrank_dpm.cli import options
from lowrank_dpm.cli.messages import complain, say, say_nothing_hidden, say_totals
from lowrank_dpm.cli.options import argument, option
from lowrank_dpm.cli.signals import accept_signal

_FOR_SEARCH = (
    "threshold confidence min_size max_size overlap components search backend scheduler thorough "
    "parts"
)
_ANNOTATION_FORMATS = ("coco-dataset", "voc", "labelme", "yolo")


def detect(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None,
        argument(
            "INPUT",
            "Images, videos and folders; - for standard input; camera:0; or a stream such as "
            "rtsp://host/path. With none, the sample image.",
        ),
    ] = None,
    model: Annotated[list[str] | None, options.MODELS] = None,
    like: Annotated[
        list[str] | None,
        option(
            "X1,Y1,X2,Y2",
            "In place of a model: find more like this box of the first input. Repeat it.",
        ),
    ] = None,
    unlike: Annotated[
        list[str] | None,
        option("X1,Y1,X2,Y2", "With --like: find nothing like this box. Repeat for several."),
    ] = None,
    save_model: Annotated[
        Path | None, option("FILE.npz", "With --like: keep what was learned as a model.")
    ] = None,
    boxes: Annotated[
        Path | None,
        option(
            "ANNOTATIONS",
            "In place of a model: the boxes of a data set, in all its splits. An input that it "
            "does not annotate is an error, and gets no copy. With no input, its images.",
        ),
    ] = None,
    format: Annotated[
        Literal[
            "table",
            "jsonl",
            "csv",
            "counts",
            "totals",
            "coco",
            "coco-dataset",
            "voc",
            "labelme",
            "yolo",
        ]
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
    blur_style: Annotated[
        Literal["ellipse", "box", "mosaic", "solid"],
        typer.Option(help="A blurred ellipse or box, a mosaic, or solid black."),
    ] = "ellipse",
    blur_margin: Annotated[
        float | None,
        option("SHARE", "How much of a box's side is hidden on either side of it. Default: 0.35."),
    ] = None,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Search as --blur does, to label in advance for it.")
    ] = False,
    crops: Annotated[
        Path | None, option("FOLDER", "Write an image of each detection, in a folder per label.")
    ] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Give each object in a video an identity, track_id.")
    ] = False,
    line: Annotated[
        list[str] | None,
        option(
            "X1,Y1,X2,Y2",
            "Track, and count crossings for --format totals; repeat for several. In is to the "
            "right across a line that runs down, and up across one that runs right.",
        ),
    ] = None,
    zone: Annotated[
        list[str] | None,
        option(
            "X1,Y1,X2,Y2,X3,Y3,...",
            "Track, and count who enters and leaves this polygon; repeat for several.",
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        option("NAME", "Find only this label; repeat for several. With --like, the objects' name."),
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
    from lowrank_dpm.jobs.blur import MARGIN
    from lowrank_dpm.jobs.sources import SAMPLE
    from lowrank_dpm.model.loading import model_file

    limits = min_size, max_size, overlap, options.parse_components(components)
    if sum(map(bool, (model, like, boxes))) != 1:
        context.fail("Give either --model, or --like with a box around an object, or --boxes.")
    if boxes and (idle := _given(context, _FOR_SEARCH)):
        context.fail(f"--boxes takes the place of a search, so {idle[0]} would do nothing.")
    if boxes and format in _ANNOTATION_FORMATS:
        context.fail(f"--format {format} writes a model's labels, and --boxes has no model.")
    if not blur and (idle := _given(context, "blur_style blur_margin")):
        context.fail(f"{idle[0]} needs --blur.")
    if (unlike or save_model) and not like:
        context.fail("--unlike and --save-model need --like.")
    if like and len(label or ()) > 1:
        context.fail("--like finds one label; for several, use train --partly-labelled.")
    lines, zones = _parse_numbers(line, "--line"), _parse_numbers(zone, "--zone", four=False)
    models: list[Any] = list(model or ())
    if like:
        from lowrank_dpm.jobs.models import train_on_first_input

        examples, others = _parse_numbers(like, "--like"), _parse_numbers(unlike, "--unlike")
        learned = train_on_first_input(
            inputs or [SAMPLE],
            examples,
            *label or (),
            unlike=others,
            threads=threads,
            output=save_model,
            folders=[folder for folder in (draw, blur, crops) if folder],
            force=force,
        )
        models, model = [learned], [str(save_model)] if save_model else []
    detector: dpm.Detector | dpm.AnnotatedBoxes
    if boxes:
        detector = dpm.AnnotatedBoxes(boxes, label, threads)
    else:
        usual = dpm.Detector(
            models, backend, search, threshold, *limits, threads, label, confidence
        )
        detector = usual.for_hiding() if thorough and not blur else usual
        if not inputs:
            say("No input was given, so this is the sample image of an astronaut.")
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # A file name that is not valid text goes out as the bytes that it came in as.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")
    with options.running(scheduler) as work:
        batch = dpm.detect_files(
            detector,
            inputs or ([] if boxes else SAMPLE),
            output or sys.stdout,
            format=format or ("table" if output is None and sys.stdout.isatty() else None),
            draw=draw,
            blur=blur,
            blur_style=blur_style,
            blur_margin=MARGIN if blur_margin is None else blur_margin,
            crops=crops,
            track=track,
            lines=lines,
            zones=zones,
            parts=parts,
            annotations=annotations,
            force=force,
            protect=map(model_file, model or ()),
            on_error=complain,
            on_stop=accept_signal,
            **work,
        )
    if batch.failures:
        if batch.files > 1:
            say(batch.summary())
    elif sys.stderr.isatty() or format == "table":
        folders = {"drawings": draw, "blurred copies": blur, "crops": crops}
        places = (f"The {kind} are in {folder}." for kind, folder in folders.items() if folder)
        say(" ".join([batch.summary(), *places]))
        if format != "totals":
            say_totals(batch.totals)
    if blur:
        say_nothing_hidden(batch.without_detections)
    if batch.failures:
        raise typer.Exit(1)


def _given(context: typer.Context, names: str) -> list[str]:
    """Those of some options that do not have their default value."""
    among = (each for each in context.command.params if each.name in names.split())
    return [each.opts[0] for each in among if context.params[each.name or ""] != each.default]


def _parse_numbers(texts: list[str] | None, name: str, four: bool = True) -> list[list[float]]:
    rows = []
    for text in texts or ():
        try:
            rows.append(list(map(float, text.replace(",", " ").split())))
            if four and len(rows[-1]) != 4:
                raise ValueError
        except ValueError:
            expected = "four numbers such as 276,222,338,284" if four else "numbers and commas"
            raise typer.BadParameter(
                f"{text!r} is not {expected}.", param_hint=f"'{name}'"
            ) from None
    return rows
