"""What the reader of a format hands to the loader."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from lowrank_dpm.datasets.records import Size

Box = tuple[float, float, float, float]

Coordinates = Literal["upright", "stored", "surely upright", "relative"]
"""What boxes are measured on. "upright" and "stored" say how a format's usual tools treat EXIF
rotation, and yield to what the annotations show. "relative" boxes are shares of the upright
image's size."""


class Shape(NamedTuple):
    """Something that was drawn on an image, with its values of the per-box fields of `Sample`.

    Points and lines have no box. Shapes with one label and one group are pieces of one object.
    An ignored shape without a label hides its place from every label.
    """

    box: Box | None
    label: str = ""
    ignore: bool = False
    crowd: bool = False
    truncated: bool = False
    pose: str = ""
    angle: float = 0
    visible: float = 1
    group: str = ""
    where: object = ""


@dataclass
class Entry:
    """What an annotation file says about one image. The layout fills in the last three fields.

    Attributes:
        paths: Of the image, as the file states them; the surest first.
        size: The image's size, if the file says.
        split: The image's split, if the file says.
        declared: The labels that the files declare, with boxes or without.
        name: What messages call the image, if not its first path.
        image: The file that the paths lead to.
        origin: The annotation file.
    """

    paths: Sequence[str]
    shapes: list[Shape]
    size: Size | None = None
    coordinates: Coordinates = "upright"
    split: str = ""
    declared: frozenset[str] = frozenset()
    name: str = ""
    image: Path = Path()
    origin: Path = Path()


SplitReader = Callable[[Path], list[Entry]]
"""Reads a split, given the path that the user named: what lies within that belongs together."""


@dataclass(frozen=True)
class Catalog:
    """A recognised data set whose annotations have not been read yet.

    Attributes:
        format: The format's name.
        splits: For each split, the function that reads it.
        by_folder: Whether the splits are just subfolders, which may be parts of one whole.
    """

    format: str
    splits: Mapping[str, SplitReader]
    by_folder: bool = False

    def read(self, names: Sequence[str], given: Path) -> list[Entry]:
        return [entry for name in names for entry in self.splits[name](given)]

    def then(self, step: Callable[[list[Entry], Path], list[Entry]]) -> "Catalog":
        """The same, with a further step on each split's entries."""

        def read(name: str, given: Path) -> list[Entry]:
            return step(self.splits[name](given), given)

        return replace(self, splits={name: partial(read, name) for name in self.splits})
