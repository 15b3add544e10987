"""Handing out the sample images and the sample data set, which are part of the package."""

from filecmp import cmp
from functools import partial
from pathlib import Path

from lowrank_dpm.jobs.files.checks import Guard, check_folders, with_folder
from lowrank_dpm.jobs.sources import SAMPLE
from lowrank_dpm.model.loading import BUNDLED
from lowrank_dpm.support.files import write_whole


def copy_samples(folder: Path, force: bool = False) -> None:
    """Nothing is written if another file has one of their names, unless `force` is given."""
    samples = BUNDLED / "samples"
    originals = {folder / path.relative_to(samples): path for path in samples.rglob("*.*")}
    originals[folder / SAMPLE.name] = SAMPLE
    guard = Guard(originals.values(), force)
    for copy, original in originals.items():
        check_folders(copy)
        guard.check_replaceable(copy, "the sample", partial(cmp, original, shallow=False))
    for copy, original in originals.items():
        write_whole(with_folder(copy), original.read_bytes())
