"""The commands that make a model: `train` and `calibrate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import lowrank_dpm as dpm
from lowrank_dpm.cli import options
from lowrank_dpm.cli.describing import print_examples, print_training
from lowrank_dpm.cli.messages import print_text, say
from lowrank_dpm.cli.options import argument, option


def train(
    data: Annotated[
        list[Path], argument("DATA", "Folders or files of annotations: VOC, COCO, YOLO and others.")
    ],
    output: options.ModelOutput,
    label: Annotated[
        list[str] | None,
        option("NAME", "A label to learn, or NEW=OLD,OLD to merge some. Repeat it. Default: all."),
    ] = None,
    split: options.Split = None,
    partly_labelled: Annotated[
        bool,
        typer.Option("--partly-labelled", help="Objects may lack a box. It learns in seconds."),
    ] = False,
    components: Annotated[
        int | None, option("COUNT", "Shapes or poses to learn. Default: to suit the data.")
    ] = None,
    parts: Annotated[int | None, option("COUNT", "Parts of each, or 0. Default: 8.")] = None,
    c: Annotated[
        float | None, option("COST", "The SVM's cost of a violation. Default: to suit the data.")
    ] = None,
    levels_per_octave: Annotated[
        int | None, option("COUNT", "Scales per halving of the image. Default: 10.")
    ] = None,
    window_cells: Annotated[
        int | None, option("COUNT", "The window's area in cells. Default: to suit the data.")
    ] = None,
    mirror: Annotated[
        bool, typer.Option(help="Whether an object's mirror image is an object too.")
    ] = True,
    tilt: Annotated[
        float, option("DEGREES", "Also learn objects that lean this far to either side.")
    ] = 0.0,
    colour: Annotated[
        bool | None, typer.Option(help="Whether to use colour. Default: as the data shows.")
    ] = None,
    grey: Annotated[
        bool | None,
        typer.Option(
            help="Learn a colour model a second time for grey images, or do nothing for them. "
            "Default: adapt it to them."
        ),
    ] = None,
    turns: Annotated[
        bool | None,
        typer.Option(help="Whether objects may lie any way up. Default: as the data shows."),
    ] = None,
    cascade: Annotated[bool, typer.Option(help="Whether to calibrate the fast searches.")] = True,
    seed: options.Seed = 0,
    cache_mb: Annotated[
        float, option("MB", "The memory for each label's examples. Default: 512.")
    ] = 512,
    checkpoint: Annotated[
        Path | None,
        option(
            "FOLDER", "Where to keep checkpoints. Default: beside the output, until it is done."
        ),
    ] = None,
    backend: options.Backend = "numpy",
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Learn a fast detector of every label from annotated images.

    Without --split, the data's trainval or else train split is used. After Ctrl-C or a crash, the
    same command resumes.
    """
    settings = _settings(locals(), "data", "split", "label", "scheduler")
    from lowrank_dpm.datasets import TRAINING_SPLITS
    from lowrank_dpm.jobs.models import check_model_output
    from lowrank_dpm.training.data.labels import joined

    check_model_output(output, data, force)
    dataset = joined([dpm.load_dataset(path, split, prefer=TRAINING_SPLITS) for path in data])
    labels = _merges(label, dataset.labels) if label else None
    with options.running(scheduler) as work:
        models = dpm.train_to_file(dataset, labels=labels, **settings, **work)
    (print_examples if partly_labelled else print_training)(models)
    say(f"Wrote {output}, whose operating point is {models[0].operating_point:.2f}.")


def _settings(arguments: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's options but its own. They are named as the library's arguments are."""
    return {name: value for name, value in arguments.items() if name not in own}


def _merges(given: Sequence[str], known: Sequence[str]) -> dict[str, list[str]]:
    """What each label is learned from. One of the data's own labels is never taken apart."""
    merges: dict[str, list[str]] = {}
    for text in given:
        new, is_merge, olds = (text, "", "") if text in known else text.partition("=")
        own = [olds] if olds in known else olds.split(",") if is_merge else [new]
        merges.setdefault(new, []).extend(own)
    return merges


def calibrate(
    model: options.ModelName,
    data: Annotated[Path, argument("DATA", "Annotated images, or a plain folder of images.")],
    output: options.ModelOutput,
    split: options.Split = None,
    label: options.DataLabel = None,
    floor: Annotated[
        float, option("SCORE", "The lowest threshold that the cascades serve. Default: -1.1.")
    ] = -1.1,
    operating_point: Annotated[
        float | None,
        option(
            "SCORE",
            "The default threshold to protect. Default: that of training, or else by the labels.",
        ),
    ] = None,
    rank: Annotated[
        float | None, option("RANK", "The roots' mean rank per plane. Default: 3.")
    ] = None,
    mu: Annotated[
        float | None, option("WEIGHT", "The weight of the nuclear norm, in place of --rank.")
    ] = None,
    tau: Annotated[
        int | None, option("STAGE", "The last stage at which flex3d prunes scales. Default: 2.")
    ] = None,
    k: Annotated[
        int | None, option("COUNT", "How many scales flex3d keeps at each place. Default: 4.")
    ] = None,
    method: Annotated[
        str, option("NAME", "budget (the default) allows a few misses; minima is the paper's rule.")
    ] = "budget",
    seed: options.Seed = 0,
    backend: options.Backend = "numpy",
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Make a model fast: learn its low-rank roots and its cascades.

    Without --split, the data's trainval or else train split is used.
    """
    settings = _settings(locals(), "data", "split", "output", "force", "scheduler")
    from lowrank_dpm.calibration import calibrate_each, describe
    from lowrank_dpm.jobs.models import check_model_output
    from lowrank_dpm.model.loading import model_file

    check_model_output(output, [model_file(model), data], force)
    images = data if split is None else dpm.load_dataset(data, split)
    with options.running(scheduler) as work:
        done = calibrate_each(data=images, **settings, **work)
    dpm.ModelSet(tuple(each.model for each in done)).save(output)
    print_text("\n\n".join(describe(*each) for each in done))
    say(f"Wrote {output}.")
