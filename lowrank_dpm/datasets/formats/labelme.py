"""LabelMe, and tools that share its files: one JSON file of shapes per image."""

import math
from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.catalog import Entry, Shape
from lowrank_dpm.datasets.formats.geometry import ellipse_box, flat_points, polygon_box
from lowrank_dpm.datasets.layouts import FilePerImage
from lowrank_dpm.datasets.parsing import read_json
from lowrank_dpm.datasets.records import Record

_BOXLESS = ("point", "points", "line", "linestrip")
# These are for segmentation, and often just the seams between objects.
_VOID_LABELS = ("__ignore__", "_background_")


def _read(file: Path) -> Iterator[Entry]:
    if isinstance(document := read_json(file), dict) and document.keys() & {"shapes", "imagePath"}:
        image = Record(document, file)
        if "shapes" not in document:
            raise image.error('the list of "shapes" is missing')
        shapes = list(map(_shape, image.records("shapes")))
        yield Entry([image.text("imagePath")], shapes, image.size("imageWidth imageHeight"))


def _shape(shape: Record) -> Shape:
    kind, label = shape.text("shape_type").lower() or "polygon", shape.text("label")
    if kind in _BOXLESS or label in _VOID_LABELS:
        return Shape(None)
    box = polygon_box(shape.listed("points"), shape.where)
    if kind == "circle":
        x, y, *on_edge = flat_points(shape.listed("points"), shape.where)[:4]
        radius = math.dist((x, y), on_edge)
        box = ellipse_box(x, y, radius, radius)
    group = shape.text("group_id") if kind == "polygon" else ""
    return Shape(box, label, shape.joined_with("flags").flag("difficult ignore"), group=group)


find = FilePerImage("LabelMe", ".json", r'"(shapes|imagePath|imageData)"\s*:', _read).find
