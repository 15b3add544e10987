"""`lowrank-dpm evaluate`."""

import json
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import lowrank_dpm as dpm
from lowrank_dpm.cli import options
from lowrank_dpm.cli.messages import print_table, print_text, say
from lowrank_dpm.cli.options import option
from lowrank_dpm.support.words import counted

if TYPE_CHECKING:
    from lowrank_dpm.evaluation import Report

_MOST_CONFUSIONS = 10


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
    draw: Annotated[
        Path | None, option("FOLDER", "Draw the misses and false alarms, worst image first.")
    ] = None,
    format: Annotated[
        Literal["table", "json"], typer.Option(help="The table is in percent, JSON from 0 to 1.")
    ] = "table",
    threshold: Annotated[
        float | None, option("SCORE", "Count only higher scores. Default: the model's floor.")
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
    """Measure models against annotated images.

    Without --split, the data's test or else validation split is used.
    """
    from lowrank_dpm.datasets import EVALUATION_SPLITS
    from lowrank_dpm.evaluation.plotting import check_plot_path, is_plot
    from lowrank_dpm.jobs.files.checks import Guard
    from lowrank_dpm.jobs.review import check_mistakes_folder
    from lowrank_dpm.model.loading import model_file

    limits = min_size, max_size, overlap, options.parse_components(components)
    detector = dpm.Detector(
        model, backend, search, threshold, *limits, threads, confidence=confidence
    )
    dataset = dpm.load_dataset(data, split, prefer=EVALUATION_SPLITS)
    images = [sample.image for sample in dataset]
    if plot is not None:
        check_plot_path(plot)
        guard = Guard([data, *map(model_file, model), *images], force)
        guard.check_file(plot, "one of our plots", is_plot)
    if draw is not None:
        check_mistakes_folder(draw, images, force)
    with options.running(scheduler) as work:
        report = dpm.evaluate(
            detector, dataset, metric=metric, label=label, align_boxes=align_boxes, **work
        )
    (_print_json if format == "json" else _print_table)(report, len(dataset))
    if report.left_out:
        say(f"Left out, as the data has no such object: {', '.join(report.left_out)}.")
    for name, small in report.small_misses.items():
        say(
            f"{name}: {small.too_small:,} of {counted(small.misses, 'missed object')} "
            f"{'is' if small.too_small == 1 else 'are'} smaller than the model looks for. "
            f"--min-size {small.min_size} reaches them, and takes longer."
        )
    if report.trained_share:
        say(
            f"Warning: the model was trained on about {report.trained_share:.0%} of these images, "
            "so it will do worse on new ones. Measure it on images that it has not seen."
        )
    if plot is not None:
        report.plot(plot)
    if draw is not None:
        drawn = dpm.save_mistakes(report, draw, force=force)
        say(f"Drew the mistakes in {counted(len(drawn), 'image')} in {draw}.")


def _print_table(report: "Report", images: int) -> None:
    print_text(f"{report.source}: {counted(images, 'image')}")
    points = report.operating_points.values()
    shares = {f"AP ({report.metric})": list(report.ap.values())}
    if report.miss_rate:
        shares["miss rate"] = list(report.miss_rate.values())
    shares["precision"] = [point.precision for point in points]
    shares["recall"] = [point.recall for point in points]
    shares["F1"] = [point.f1 for point in points]
    shares["best F1"] = [point.best_f1 for point in points]
    rows: list[list[object]] = []
    for row, (label, point) in enumerate(report.operating_points.items()):
        figures = [f"{100 * each[row]:.1f}" for each in shares.values()]
        best = "-" if point.best_threshold is None else f"{point.best_threshold:.2f}"
        rows.append([label, report.curves[label].objects, *figures, best])
    if len(rows) > 1:
        objects = sum(curve.objects for curve in report.curves.values())
        rows.append(
            ["mean", objects, *(f"{100 * fmean(each):.1f}" for each in shares.values()), ""]
        )
    print_table([["label", "objects", *shares, "at threshold"], *rows], "<>>" + ">" * len(shares))
    if thresholds := dict.fromkeys(f"{point.threshold:.2f}" for point in points):
        print_text(f"Precision, recall and F1 are at the threshold {' or '.join(thresholds)}.")
    for (label, other), count in islice(report.confusions.items(), _MOST_CONFUSIONS):
        print_text(f"{label} was taken for {other} {counted(count, 'time')}.")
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
        "operating_points": {
            label: each._asdict() for label, each in report.operating_points.items()
        },
        "confusions": [
            {"label": label, "taken_for": other, "count": count}
            for (label, other), count in report.confusions.items()
        ],
        "trained_share": report.trained_share,
        "small_misses": {label: each._asdict() for label, each in report.small_misses.items()},
        "left_out": report.left_out,
        "alignments": {label: each._asdict() for label, each in report.alignments.items()},
    }
    print(json.dumps(record))
