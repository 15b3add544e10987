"""Making samples of entries, by comparing them with their images' size and EXIF rotation."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lowrank_dpm.datasets.catalog import Entry, Shape
from lowrank_dpm.datasets.folders import is_file
from lowrank_dpm.datasets.parsing import some, warn_of
from lowrank_dpm.datasets.records import Size
from lowrank_dpm.datasets.sample import FIELD_DEFAULTS, UNMEASURED, Sample
from lowrank_dpm.images import ImageError, image_size, stored_form
from lowrank_dpm.images.orientation import REVERSES_X, REVERSES_Y, SWAPS_AXES
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted


class ImageHeader(NamedTuple):
    """An image's size as stored, and its EXIF orientation."""

    stored: Size
    orientation: int

    @staticmethod
    def of(file: Path) -> "ImageHeader":
        (rows, columns), orientation = stored_form(file)
        return ImageHeader((columns, rows), orientation)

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
            headers.append(ImageHeader.of(file))
        except (OSError, ImageError) as error:
            faults.append(error)
    if faults:
        raise InputError(
            f"cannot read {len(faults)} of {counted(len(files), 'image')}: {some(faults, 5)}"
        )
    return headers


def with_image_sizes(samples: Sequence[Sample]) -> list[Sample]:
    """The samples, each with its `image_size`."""
    unmeasured = [sample for sample in samples if sample.image_size == UNMEASURED]
    on_disk = [sample for sample in unmeasured if isinstance(sample.image, Path)]
    headers = _read_headers([sample.image for sample in on_disk])
    sizes = {sample: header.upright for sample, header in zip(on_disk, headers, strict=True)}
    sizes |= {one: image_size(one.image)[::-1] for one in unmeasured if one not in sizes}
    return [replace(one, image_size=sizes[one]) if one in sizes else one for one in samples]


def place_on_images(entries: Sequence[Entry]) -> list[Sample]:
    """The samples, with their boxes in pixels of the upright images.

    Some labelling tools obey EXIF rotation and some don't. An image on its side shows which kind
    was used, by the size in its annotation. Other turned images follow those that show it, or
    failing that the format's usual tools.
    """
    headers = _read_headers([one.image for one in entries], [one.origin for one in entries])
    _check_sizes(entries, headers)
    names = [entry.name for entry in entries for shape in entry.shapes if not shape.box]
    warn_of(names, "shape", "Left out {} such as points and lines")
    labels = {shape.label for entry in entries for shape in entry.shapes if shape.box} - {""}
    drawn = [_sample(entry, labels or {""}) for entry in entries]
    shown = list(map(_shown_coordinates, entries, drawn, headers))
    kinds = set(filter(None, shown))
    agreed = kinds.pop() if len(kinds) == 1 else None
    samples, doubtful = [], defaultdict(list)
    for entry, sample, header, own in zip(entries, drawn, headers, shown, strict=True):
        sample = replace(sample, image_size=header.upright)
        if entry.coordinates == "relative":
            sample = replace(sample, boxes=sample.boxes * (2 * header.upright))
        elif header.orientation != 1 and entry.coordinates != "surely upright":
            if not (own or agreed) and len(sample.boxes):
                doubtful[entry.coordinates].append(entry.name)
            if (own or agreed or entry.coordinates) == "stored":
                sample = _turned(sample, header)
        samples.append(sample)
    for usual, names in doubtful.items():
        doubt = "Nothing shows whether the labelling tool obeyed the EXIF rotation of {}; "
        warn_of(names, "image", f"{doubt}as usual for the format, boxes are on the {usual} image")
    return samples


def _sample(entry: Entry, all_labels: Collection[str]) -> Sample:
    objects: dict[object, Shape] = {}
    for index, shape in enumerate(entry.shapes):
        for label in sorted(all_labels) if shape.ignore and not shape.label else [shape.label]:
            if box := shape.box:
                first = objects.setdefault(key := (shape.group or index, label), shape)
                x1, y1, x2, y2 = zip(box, first.box or box, strict=True)
                objects[key] = first._replace(box=(min(x1), min(y1), max(x2), max(y2)), label=label)
    boxes, *columns = list(zip(*objects.values(), strict=True)) or [()]
    fields = dict(zip(FIELD_DEFAULTS, columns, strict=False))
    return Sample.of(entry.image, entry.name, boxes, **fields)


def _check_sizes(entries: Sequence[Entry], headers: Sequence[ImageHeader]) -> None:
    faults = [
        f"{entry.origin} gives {entry.size[0]}x{entry.size[1]} for {entry.image.name}, "
        f"which is {header.upright[0]}x{header.upright[1]}"
        for entry, header in zip(entries, headers, strict=True)
        if entry.size is not None and entry.size not in (header.stored, header.upright)
    ]
    if faults:
        raise InputError(
            f"annotations contradict their images' sizes: {some(faults, 5)}; restore images "
            "that were resized or rotated after labelling, or else correct the sizes"
        )


def _shown_coordinates(entry: Entry, sample: Sample, header: ImageHeader) -> str | None:
    """Whether the annotation itself shows that it is on the "stored" or the "upright" image."""
    if header.stored == header.upright or entry.coordinates not in ("stored", "upright"):
        return None
    # The boxes come first: a tool may display the image upright, yet note its stored size.
    centres = (sample.boxes[:, :2] + sample.boxes[:, 2:]) / 2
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
