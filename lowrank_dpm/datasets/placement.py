"""Comparing annotations with their images: presence, size and EXIF rotation."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lowrank_dpm.datasets.catalog import Entry, Size
from lowrank_dpm.datasets.folders import is_file
from lowrank_dpm.datasets.parsing import some, warn_of
from lowrank_dpm.datasets.sample import UNMEASURED, Sample
from lowrank_dpm.images import ImageError, image_size, stored_form
from lowrank_dpm.images.orientation import REVERSES_X, REVERSES_Y, SWAPS_AXES
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted


class ImageHeader(NamedTuple):
    """An image's size as stored, and its EXIF orientation."""

    stored: Size
    orientation: int

    @property
    def upright(self) -> Size:
        return self.stored[::-1] if self.orientation in SWAPS_AXES else self.stored


def _read_headers(files: Sequence[Path], origins: Sequence[Path] = ()) -> list[ImageHeader]:
    """The header of each file; one error names all that are missing, or all that are unreadable."""
    if missing := [file for file in files if not is_file(file)]:
        naming = dict(zip(files, origins, strict=False)).get(missing[0], "the data set")
        raise FileNotFoundError(
            f"missing {len(missing):,} of {counted(len(files), 'image')}: {some(missing)}; "
            f"restore them or correct {naming}"
        )
    headers, faults = [], []
    for file in files:
        try:
            (rows, columns), orientation = stored_form(file)
            headers.append(ImageHeader((columns, rows), orientation))
        except (OSError, ImageError) as error:
            faults.append(error)
    if faults:
        raise InputError(
            f"cannot read {len(faults)} of {counted(len(files), 'image')}: {some(faults, 5)}"
        )
    return headers


def with_image_sizes(samples: Sequence[Sample]) -> list[Sample]:
    """The samples, each with its `image_size`."""
    unmeasured = [sample.image for sample in samples if sample.image_size == UNMEASURED]
    files = [image for image in unmeasured if isinstance(image, Path)]
    headers = dict(zip(files, _read_headers(files), strict=True))

    def measured(sample: Sample) -> Sample:
        if isinstance(sample.image, Path):
            return replace(sample, image_size=headers[sample.image].upright)
        rows, columns = image_size(sample.image)
        return replace(sample, image_size=(columns, rows))

    return [measured(one) if one.image_size == UNMEASURED else one for one in samples]


def place_on_images(entries: Sequence[Entry]) -> list[Sample]:
    """The samples, with their boxes in pixels of the upright images.

    Some labelling tools obey EXIF rotation and some don't. An image on its side shows which kind
    was used, by the size in its annotation. Other turned images follow those that show it, or
    failing that the format's usual tools.
    """
    files = [entry.sample.image for entry in entries]
    headers = _read_headers(files, [entry.origin for entry in entries])
    pairs = list(zip(entries, headers, strict=True))
    _check_sizes(pairs)
    shown = [_shown_coordinates(entry, header) for entry, header in pairs]
    kinds = set(filter(None, shown))
    agreed = kinds.pop() if len(kinds) == 1 else None
    samples, doubtful = [], []
    for (entry, header), own in zip(pairs, shown, strict=True):
        sample = replace(entry.sample, image_size=header.upright)
        if entry.coordinates == "relative":
            sample = replace(sample, boxes=sample.boxes * (2 * header.upright))
        elif header.orientation != 1 and entry.coordinates != "surely upright":
            if not (own or agreed) and len(sample.boxes):
                doubtful.append(entry)
            if (own or agreed or entry.coordinates) == "stored":
                sample = _turned(sample, header)
        samples.append(sample)
    if doubtful:
        warn_of(
            [entry.sample.name for entry in doubtful],
            "image",
            "Nothing shows whether the labelling tool obeyed the EXIF rotation of {}; "
            "as usual for the format, boxes are taken to be on the "
            f"{doubtful[0].coordinates} image",
        )
    return samples


def _check_sizes(pairs: Sequence[tuple[Entry, ImageHeader]]) -> None:
    faults = [
        f"{entry.origin} gives {entry.size[0]}x{entry.size[1]} for {entry.sample.image.name}, "
        f"which is {header.upright[0]}x{header.upright[1]}"
        for entry, header in pairs
        if entry.size is not None and entry.size not in (header.stored, header.upright)
    ]
    if faults:
        raise InputError(
            f"annotations contradict their images' sizes: {some(faults, 5)}; restore images "
            "that were resized or rotated after labelling, or else correct the sizes"
        )


def _shown_coordinates(entry: Entry, header: ImageHeader) -> str | None:
    """Whether the annotation itself shows that it is on the "stored" or the "upright" image."""
    if header.stored == header.upright or entry.coordinates not in ("stored", "upright"):
        return None
    # The boxes come first: a tool may display the image upright, yet note its stored size.
    centres = (entry.sample.boxes[:, :2] + entry.sample.boxes[:, 2:]) / 2
    fit_stored, fit_upright = (centres <= header.stored).all(), (centres <= header.upright).all()
    if fit_stored != fit_upright:
        return "stored" if fit_stored else "upright"
    return {header.stored: "stored", header.upright: "upright", None: None}[entry.size]


def _turned(sample: Sample, header: ImageHeader) -> Sample:
    """Move boxes from the stored image to the upright one."""
    corners = sample.boxes.reshape(-1, 2, 2)
    radians = np.radians(sample.angles)
    tops = np.stack([np.sin(radians), -np.cos(radians)], axis=1)
    if header.orientation in SWAPS_AXES:
        corners, tops = corners[..., ::-1], tops[:, ::-1]
    reverse = [header.orientation in REVERSES_X, header.orientation in REVERSES_Y]
    corners = np.where(reverse, header.upright - corners, corners)
    tops = np.where(reverse, -tops, tops)
    # An angle of 0 means that none was given.
    angles = np.where(sample.angles == 0, 0, np.degrees(np.arctan2(tops[:, 0], -tops[:, 1])))
    return replace(sample, boxes=np.sort(corners, axis=1).reshape(-1, 4), angles=angles)
