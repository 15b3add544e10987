"""PASCAL VOC: one XML file per image, as in the development kit or beside the images."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowrank_dpm.datasets.catalog import Box, Entry, Shape
from lowrank_dpm.datasets.formats.geometry import centred_box, rotated_box, voc_box
from lowrank_dpm.datasets.layouts import FilePerImage
from lowrank_dpm.datasets.parsing import read_xml, xml_root
from lowrank_dpm.datasets.records import Element

_CORNERS = "<xmin> <ymin> <xmax> <ymax>"


def _read(file: Path) -> Iterator[Entry]:
    if (root := Element(read_xml(file), file)).node.tag == "annotation":
        yield Entry(
            [root.text("<filename>"), root.text("<path>")],
            [_shape(one) for one in root.children("object") if not one.flag("<deleted>")],
            root.size("<size/width> <size/height>"),
            # Label Studio shows an image upright, whichever size it notes.
            "surely upright" if root.text("<owner/name>") == "Label Studio" else "upright",
        )


def _shape(element: Element) -> Shape:
    pose = element.text("<pose>")
    return Shape(
        _box(element),
        element.text("<name>"),
        ignore=element.flag("<difficult>"),
        truncated=element.flag("<truncated>"),
        pose="" if pose.lower() == "unspecified" else pose,
    )


def _box(element: Element) -> Box:
    corners = next(iter(element.children("bndbox")), element)
    corners.where = element.where
    if any(map(corners.text, _CORNERS.split())):
        points = corners.numbers(_CORNERS)
    elif element.text("<robndbox/cx>"):  # roLabelImg
        *box, radians = element.children("robndbox")[0].numbers("<cx> <cy> <w> <h> <angle>")
        return rotated_box(centred_box(*box), math.degrees(radians))
    elif not (points := _outline(element.node)):
        raise element.error("<object> has no <bndbox>, <robndbox> or <polygon>")
    degrees = element.number("<attributes/attribute[name='rotation']/value>", 0)  # CVAT
    return rotated_box(voc_box(points, element.where), degrees)


def _outline(node: Any) -> list[Any]:
    """x, y, x, y and so on, from <x1>, <y1>, <x2> or from <pt> elements with <x> and <y>."""
    for shape in node.iterchildren("polygon", "bndbox", "robndbox"):
        xs, ys = (
            [one.text for one in shape.iter("{*}*") if re.fullmatch(rf"{axis}\d*", one.tag)]
            for axis in "xy"
        )
        if xs and len(xs) == len(ys):
            return [value for point in zip(xs, ys, strict=True) for value in point]
    return []


find = FilePerImage("VOC", ".xml", xml_root("annotation"), _read).find
