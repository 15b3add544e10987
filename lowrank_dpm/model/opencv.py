"""Importing the XML models of OpenCV's `dpm` module.

They are voc-release5 models without the box predictor. Their cascade data suits only OpenCV's
search, and is ignored.
"""

from pathlib import PurePath
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from lowrank_dpm.channels import CHANNELS
from lowrank_dpm.model.structure import Component, Model
from lowrank_dpm.support.errors import InputError

# Parsed, XML takes many times its size. A VOC model has 0.8 MiB and 1,500 tags and attributes.
_MAX_BYTES, _MAX_MARKUP = 16 << 20, 200_000


def read_opencv(content: bytes, name: str) -> Model:
    """The model in the bytes of the XML file called `name`, whose stem becomes the label."""
    storage = _parse(content)
    if (features := _integer(storage, "NumFeatures")) != CHANNELS:
        raise InputError(f"<NumFeatures> is {features}; HOG has {CHANNELS} channels")
    count = _integer(storage, "NumComponents")
    biases = _numbers(_child(storage, "Bias"), count)
    part_counts = _whole(_child(storage, "NumParts"), count)
    roots = [_filter(item) for item in _items(storage, "RootFilters", count)]
    priors = [
        _numbers(item, 3, "LocationWeight") for item in _items(storage, "LocationWeight", count)
    ]

    if (part_counts < 0).any():
        raise InputError(f"<NumParts> holds {part_counts.min()}, expected 0 or more")
    total = int(part_counts.sum())
    filters = [_filter(item) for item in _items(storage, "PartFilters", total)]
    if len(shapes := {part.shape[:2] for part in filters}) > 1:
        raise InputError(f"parts must all have one size, but have {sorted(shapes)} cells")
    parts = np.array(filters) if filters else np.zeros((0, 1, 1, CHANNELS))
    anchors = [_whole(item, 2, "Anchor") for item in _items(storage, "Anchor", total)]
    costs = [_numbers(item, 4, "Deformation") for item in _items(storage, "Deformation", total)]

    ends = np.cumsum(part_counts)
    components = [
        Component(
            root=roots[index],
            parts=parts[own],
            # The file has x before y.
            anchors=np.reshape(anchors[own], (-1, 2))[:, ::-1],
            deformations=np.reshape(costs[own], (-1, 2, 2))[:, ::-1],
            bias=biases[index],
            scale_prior=priors[index][1:],
        )
        for index, own in enumerate(map(slice, ends - part_counts, ends))
    ]
    return Model(
        label=PurePath(name).stem,
        components=tuple(components),
        padding=(_integer(storage, "MaxSizeY"), _integer(storage, "MaxSizeX")),
        cell_size=_integer(storage, "SBin"),
        levels_per_octave=_integer(storage, "Interval"),
        provenance={"format": "opencv-dpm", "file": name},
    )


def _parse(content: bytes) -> Element:
    if b"<html" in content[:1000].lower():
        raise InputError("this is a web page, not a model; download the raw file")
    if len(content) > _MAX_BYTES or content.count(b"<") + content.count(b"=") > _MAX_MARKUP:
        raise InputError(
            f"the XML is over the limit of {_MAX_BYTES >> 20} MiB, or of {_MAX_MARKUP:,} tags and "
            "attributes, for a model"
        )
    if b"<!DOCTYPE" in content.replace(b"\0", b""):  # UTF-16 has zeros between the letters.
        raise InputError("this XML has a DOCTYPE, which no model has and which could inflate it")
    try:
        storage = fromstring(content)
    except (ParseError, LookupError, ValueError) as error:  # The last two are for encodings.
        raise InputError(
            f"the XML is truncated or damaged ({error}); copy or download it again"
        ) from error
    if storage.tag != "opencv_storage" or storage.find("SBin") is None:
        first = "".join(f"<{element.tag}>" for element in (storage, *storage[:1]))
        raise InputError(
            f"this XML starts with {first}, and is not a model of OpenCV's dpm module "
            "(Haar cascades and OpenCV 2 latent SVM models are other formats)"
        )
    return storage


def _child(parent: Element, tag: str) -> Element:
    found = parent.findall(tag)
    if len(found) != 1:
        raise InputError(f"expected one <{tag}> in <{parent.tag}>, found {len(found)}")
    return found[0]


def _items(storage: Element, tag: str, count: int) -> list[Element]:
    items = _child(storage, tag).findall("_")
    if len(items) != count:
        raise InputError(f"<{tag}> has {len(items)} items, expected {count}")
    return items


def _numbers(element: Element, count: int, within: str | None = None) -> np.ndarray:
    """The element's `count` numbers. `within` names the list of an anonymous item."""
    tag = within or element.tag
    try:
        numbers = np.array((element.text or "").split(), dtype=float)
    except ValueError as error:
        raise InputError(f"<{tag}> holds something other than numbers ({error!s:.80})") from error
    if len(numbers) != count:
        raise InputError(f"<{tag}> has {len(numbers)} numbers, expected {count}")
    return numbers


def _whole(element: Element, count: int, within: str | None = None) -> np.ndarray:
    """As `_numbers`, for integers, which may be written as `8.000000`."""
    numbers = _numbers(element, count, within)
    if not ((numbers == np.round(numbers)) & (np.abs(numbers) < 2**31)).all():
        raise InputError(f"<{within or element.tag}> holds {numbers}, expected whole numbers")
    return numbers.astype(int)


def _integer(parent: Element, tag: str) -> int:
    return int(_whole(_child(parent, tag), 1)[0])


def _filter(matrix: Element) -> np.ndarray:
    rows, width = _integer(matrix, "rows"), _integer(matrix, "cols")
    if rows < 1 or width < 1 or width % CHANNELS:
        raise InputError(
            f"a filter is {rows} by {width}, expected {CHANNELS} numbers for each cell"
        )
    return _numbers(_child(matrix, "data"), rows * width).reshape(rows, -1, CHANNELS)
