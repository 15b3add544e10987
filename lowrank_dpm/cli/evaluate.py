"""`lowrank-dpm evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lowrank_dpm.cli import options
from lowrank_dpm.cli.messages import print_table, print_text, say
from lowrank_dpm.cli.options import executor_at, option
from lowrank_dpm.cli.outputs import check_output, model_file
from lowrank_dpm.cli.progress import showing_progress
from lowrank_dpm.support.words import counted

if TYPE_CHECKING:
    from lowrank_dpm.evaluation import Report


def evaluate(
    data: options.Data,
    model: options.Models,
    split: options.Split = None,
    metric: Annotated[
        Literal["voc2007", "all-point", "coco", "caltech"],
        typer.Option(help="11-point AP, all-point AP, COCO AP or the log-average miss rate."),
    ] = "voc2007",
    label: options.DataLabel = None,
    align_boxes: Annotated[
        bool, typer.Option("--align-boxes", help="Fit the model's style of box to the data's.")
    ] = False,
    plot: Annotated[Path | None, option("FILE", "Draw the curves as .png, .svg or .pdf.")] = None,
    format: Annotated[
        Literal["table", "json"], typer.Option(help="The table is in percent, JSON from 0 to 1.")
    ] = "table",
    threshold: Annotated[
        float | None, option("SCORE", "Count only higher scores. Default: the model's floor.")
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
    """Measure models against annotated images.

    Without --split, the data's test or else validation split is used.
    """
    from lowrank_dpm import Detector, evaluation
    from lowrank_dpm.datasets import EVALUATION_SPLITS, load_dataset
    from lowrank_dpm.evaluation.plotting import is_plot

    subset = options.parse_components(components)
    detector = Detector(
        model, backend, search, threshold, min_size, max_size, overlap, subset, threads
    )
    dataset = load_dataset(data, split, prefer=EVALUATION_SPLITS)
    if plot is not None:
        evaluation.check_plot_path(plot)
        inputs = [data, *map(model_file, model), *(sample.image for sample in dataset)]
        check_output(plot, inputs, "one of our plots", is_plot, force, [plot.suffix.lower()])
    with executor_at(scheduler) as executor, showing_progress() as progress:
        report = evaluation.evaluate(
            detector,
            dataset,
            metric=metric,
            label=label,
            align_boxes=align_boxes,
            executor=executor,
            progress=progress,
        )
    (_print_json if format == "json" else _print_table)(report, len(dataset))
    if report.left_out:
        say(f"Left out, as the data has no such object: {', '.join(report.left_out)}.")
    if plot is not None:
        report.plot(plot)


def _print_table(report: "Report", images: int) -> None:
    print_text(f"{report.source}: {counted(images, 'image')}")
    columns = {f"AP ({report.metric})": [*report.ap.values(), report.mean_ap]}
    if report.miss_rate:
        columns["miss rate"] = [*report.miss_rate.values(), report.mean_miss_rate]
    names = [(label, report.curves[label].objects) for label in report.ap]
    if len(names) > 1:
        names.append(("mean", sum(objects for _, objects in names)))
    rows = [
        [*name, *(f"{100 * column[row]:.1f}" for column in columns.values())]
        for row, name in enumerate(names)
    ]
    print_table([["label", "objects", *columns], *rows], "<>" + ">" * len(columns))
    for label, (shift, scale) in report.alignments.items():
        print_text(
            f"Boxes of {label} were moved by {shift[0]:+.2f} widths and {shift[1]:+.2f} heights, "
            f"and scaled by {scale[0]:.2f} x {scale[1]:.2f}."
        )


def _print_json(report: "Report", images: int) -> None:
    record = {
        "source": report.source,
        "pictures": images,
        "metric": report.metric,
        "objects": {label: int(curve.objects) for label, curve in report.curves.items()},
        "ap": report.ap,
        "mean_ap": report.mean_ap if report.ap else None,
        "miss_rate": report.miss_rate,
        "mean_miss_rate": report.mean_miss_rate if report.miss_rate else None,
        "left_out": report.left_out,
        "alignments": {label: each._asdict() for label, each in report.alignments.items()},
    }
    print(json.dumps(record))
