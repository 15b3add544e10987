"""Loading a data set from its folder or annotation file."""

import logging
import os
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Entry
from lowrank_dpm.datasets.dataset import Dataset
from lowrank_dpm.datasets.folders import files_in, is_file, is_folder, listing_once
from lowrank_dpm.datasets.parsing import some
from lowrank_dpm.datasets.placement import place_on_images
from lowrank_dpm.datasets.recognition import FORMAT_NAMES, recognise
from lowrank_dpm.datasets.sample import Sample
from lowrank_dpm.datasets.splits import WHOLE, are_parts, choose_splits
from lowrank_dpm.images import IMAGE_SUFFIXES
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted

logger = logging.getLogger(__name__)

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


@listing_once()
def read_splits(path: Path, catalog: Catalog, names: Sequence[str]) -> Dataset:
    """Some splits of the catalog that was found at this path."""
    entries, declared = catalog.read(names)
    shown = ",".join(names if len(names) <= _MOST_NAMED_SPLITS else [names[0], "...", names[-1]])
    details = catalog.format if names == [WHOLE] else f"{catalog.format}, split {shown}"
    if not entries:
        raise InputError(f"{path} ({details}) lists no annotated images")
    # Splits may overlap, as train and trainval do, and a list may name an image twice.
    entries = list({_identity(entry): entry for entry in entries}.values())
    _name_boxless_shapes(entries)
    # The source goes into model files, which should not tell where their maker keeps things.
    return Dataset.from_samples(place_on_images(entries), f"{path.name} ({details})", declared)


@listing_once()
def find_catalog(path: Path) -> Catalog:
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not (is_file(path) or is_folder(path)):
        raise InputError(f"{path} is a pipe or a device; give the data set's folder or file")
    if (catalog := recognise(path)) is None:
        raise InputError(
            f"{path}: found no annotations in {FORMAT_NAMES} format; "
            "give the data set's folder or its annotation file"
        )
    return catalog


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


def _identity(entry: Entry) -> tuple[Path, bytes, bytes]:
    return entry.sample.image, entry.sample.boxes.tobytes(), entry.sample.labels.tobytes()


def _name_boxless_shapes(entries: Sequence[Entry]) -> None:
    if names := [entry.sample.name for entry in entries if entry.boxless]:
        count = sum(entry.boxless for entry in entries)
        shapes = counted(count, "shape")
        logger.warning("Left out %s such as points and lines, in %s", shapes, some(names, 3))
