"""`lowrank-dpm calibrate`."""

from pathlib import Path
from typing import Annotated

from lowrank_dpm.cli import options
from lowrank_dpm.cli.messages import print_text, say
from lowrank_dpm.cli.options import argument, option
from lowrank_dpm.cli.outputs import check_output, model_file
from lowrank_dpm.cli.progress import showing_progress


def calibrate(
    model: options.ModelName,
    data: Annotated[Path, argument("DATA", "Annotated pictures, or a plain folder of pictures.")],
    output: options.ModelOutput,
    split: options.Split = None,
    label: options.DataLabel = None,
    floor: Annotated[
        float, option("SCORE", "The lowest threshold that the cascades serve. Default: -1.1.")
    ] = -1.1,
    rank: Annotated[float | None, option("RANK", "The roots' mean rank in each plane.")] = None,
    mu: Annotated[
        float | None, option("WEIGHT", "The weight of the nuclear norm, in place of --rank.")
    ] = None,
    tau: Annotated[
        int | None, option("STAGE", "The stage after which flex3d prunes scales.")
    ] = None,
    k: Annotated[int | None, option("COUNT", "How many scales flex3d keeps at each place.")] = None,
    seed: options.Seed = 0,
    backend: options.Backend = "numpy",
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Make a model fast: learn its low-rank roots and its cascades.

    Without --split, the data's trainval or else train split is used.
    """
    from lowrank_dpm import calibration, load_model
    from lowrank_dpm.cli.scheduler import executor_at
    from lowrank_dpm.datasets import TRAINING_SPLITS, is_dataset, load_dataset

    check_output(output, [model_file(model)], [".npz"])
    loaded = load_model(model)
    annotated = split is not None or not data.exists() or is_dataset(data)
    pictures = load_dataset(data, split, prefer=TRAINING_SPLITS) if annotated else data
    with executor_at(scheduler) as executor, showing_progress() as progress:
        fast = calibration.calibrate(
            loaded,
            pictures,
            backend=backend,
            label=label,
            floor=floor,
            rank=rank,
            mu=mu,
            tau=tau,
            k=k,
            seed=seed,
            threads=threads,
            executor=executor,
            progress=progress,
        )
        fast.save(output)
    print_text(calibration.describe(fast))
    say(f"Wrote {output}.")
