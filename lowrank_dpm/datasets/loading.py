"""Loading a data set from its folder or annotation file."""

import os
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog
from lowrank_dpm.datasets.dataset import Dataset
from lowrank_dpm.datasets.folders import files_in, listing_once
from lowrank_dpm.datasets.placement import place_on_images
from lowrank_dpm.datasets.recognition import find_catalog, recognise
from lowrank_dpm.datasets.sample import Sample
from lowrank_dpm.datasets.splits import WHOLE, are_parts, choose_splits
from lowrank_dpm.images import IMAGE_SUFFIXES
from lowrank_dpm.support.errors import InputError

# A folder with more images than this is one of images, whatever lies in its subfolders.
_MOST_STRAY_IMAGES = 10
_MOST_NAMED_SPLITS = 10


@listing_once()
def load_dataset(
    path: str | PathLike[str],
    split: str | Sequence[str] | None = None,
    *,
    prefer: Sequence[str] = (),
) -> Dataset:
    """Read annotations as the usual labelling tools and benchmarks write them.

    Each image's header is checked now; its pixels are read when they are needed.

    Args:
        path: The data's folder or annotation file, which tells the format.
        split: A name, or several such as "train,val" or "1-8". Not needed if there is just one.
        prefer: The splits to try in turn if `split` is None, such as `TRAINING_SPLITS`.

    Raises:
        InputError: The format or split is unknown, or a file is broken or contradicts its image.
        FileNotFoundError: The path or some images are missing.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"load_dataset takes one folder or file, not a {type(path).__name__}")
    path = Path(os.path.realpath(path))
    catalog = find_catalog(path)
    names = list(catalog.splits)
    if split is not None or not (catalog.by_folder and are_parts(names)):
        wanted = None if split is None else ",".join(_listed(split))
        names = choose_splits(path, names, wanted, _listed(prefer))
    return read_splits(path, catalog, names)


def read_splits(path: Path, catalog: Catalog, names: Sequence[str]) -> Dataset:
    """Some splits of the catalog that was found at this path."""
    entries = catalog.read(names, path)
    shown = ",".join(names if len(names) <= _MOST_NAMED_SPLITS else [names[0], "...", names[-1]])
    details = catalog.format if names == [WHOLE] else f"{catalog.format}, split {shown}"
    if not entries:
        raise InputError(f"{path} ({details}) lists no annotated images")
    # Splits may overlap, as train and trainval do, and a list may name an image twice.
    entries = list({(one.image, *(at[:2] for at in one.shapes)): one for one in entries}.values())
    declared = frozenset().union(*{entry.declared for entry in entries})
    # The source goes into model files, which should not tell where their maker keeps things.
    return Dataset.from_samples(place_on_images(entries), f"{path.name} ({details})", declared)


def as_dataset(
    data: Dataset | str | PathLike[str] | Iterable[Sample], prefer: Sequence[str]
) -> Dataset:
    """A data set, the one at a path, or one of the given samples."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | PathLike):
        return load_dataset(data, prefer=prefer)
    samples = list(data) if isinstance(data, Iterable) else [data]
    if not all(isinstance(sample, Sample) for sample in samples):
        raise InputError(
            f"data is a Dataset or a path, not {type(data).__name__}: use Dataset(images, boxes)"
        )
    return Dataset.from_samples(samples, "a list of samples")


@listing_once()
def is_dataset(path: str | PathLike[str]) -> bool:
    """Whether `path` holds annotations, sound or broken, and not just images."""
    path = Path(os.path.realpath(path))
    is_album = len(files_in(path, IMAGE_SUFFIXES)) > _MOST_STRAY_IMAGES
    try:
        return recognise(path, look_below=not is_album) is not None
    except InputError:
        return True


def _listed(names: object) -> list[str]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(map(str, names))
    return [str(names)]
