"""What the reader of a format hands to the loader."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lowrank_dpm.datasets.sample import Sample

WHOLE = ""
"""The name of the only split of data that has none."""

Size = tuple[int, int]
"""Width and height."""


class Entry(NamedTuple):
    """A sample as annotated, before it is compared with its picture.

    Attributes:
        sample: The picture and boxes.
        origin: The annotation file.
        size: The picture's size according to that file, if it says.
    """

    sample: Sample
    origin: Path
    size: Size | None = None


class Annotations(NamedTuple):
    """The entries of one split, and the labels that its files declare."""

    entries: Sequence[Entry]
    declared: Sequence[str] = ()


@dataclass(frozen=True)
class Layout:
    """A recognised data set whose annotations have not been read yet.

    Attributes:
        format: The format's name.
        splits: For each split, the function that reads it.
        frame: How the format's usual tools treat EXIF rotation. Boxes are in pixels of the
            "upright" or the "stored" picture, or are "relative" to the upright picture's size.
    """

    format: str
    splits: Mapping[str, Callable[[], Annotations]]
    frame: str = "upright"


def entry_of(
    image: Path, name: str, objects: Sequence[Mapping[str, Any]], origin: Path, size: Size | None
) -> Entry:
    """Make an entry from objects that each give their value of the same `Sample` fields."""
    columns = {key: [one[key] for one in objects] for key in (objects[0] if objects else ["boxes"])}
    return Entry(Sample.of(image, name, **columns), origin, size)
