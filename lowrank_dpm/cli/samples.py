"""`lowrank-dpm samples`."""

from pathlib import Path
from typing import Annotated

from lowrank_dpm.cli import options
from lowrank_dpm.cli.messages import say
from lowrank_dpm.cli.options import argument


def samples(
    folder: Annotated[Path, argument("FOLDER", "Default: samples.")] = Path("samples"),
    force: options.Force = False,
) -> None:
    """Write sample images and a small data set to try things on.

    The data set, scenes, has ten images for training and four for testing. They are made by pasting
    the coins of coins.jpg on other photographs.
    """
    from lowrank_dpm.jobs.samples import copy_samples

    copy_samples(folder, force)
    say(f"Wrote astronaut.jpg, coins.jpg and the data set scenes into {folder}.")
