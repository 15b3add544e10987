"""CVAT's own XML, for images or for video: one file per task or project."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from lowrank_dpm.datasets.catalog import Box, Entry, Shape
from lowrank_dpm.datasets.folders import files_in
from lowrank_dpm.datasets.formats.geometry import ellipse_box, polygon_box, rotated_box, sized_box
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.locating import FileFinder
from lowrank_dpm.datasets.parsing import read_xml, xml_root
from lowrank_dpm.datasets.records import Element
from lowrank_dpm.images import IMAGE_SUFFIXES

_SHAPES = ("box", "polygon", "ellipse", "mask", "polyline", "points", "skeleton", "cuboid")


def _read(file: Path) -> Iterator[Entry]:
    root, tracks = Element(read_xml(file), file), defaultdict(list)
    declared = frozenset(root.node.xpath("meta//labels/label/name/text()", smart_strings=False))
    for image in root.children("image"):
        shapes = [_shape(shape, shape) for shape in image.children(*_SHAPES)]
        name, subset = image.text("name", is_required=True), image.text("subset")
        yield Entry([name], shapes, image.size(), split=subset, declared=declared)
    for track in root.children("track"):
        tracks[track.text("subset")].append(track)
    size = root.size("<meta//original_size/width> <meta//original_size/height>")
    for subset, own in tracks.items():
        for name, shapes in sorted(_frames(own, FileFinder(file.parent, subset or file.stem))):
            yield Entry([name], shapes, size, split=subset, declared=declared)


def _frames(tracks: Sequence[Element], finder: FileFinder) -> list[tuple[str, list[Shape]]]:
    """The export has a track's shape in every frame, and calls the frames by their numbers."""
    if len({track.get("task_id") for track in tracks}) > 1:
        raise tracks[0].error("the tracks are of several videos; export as 'CVAT for images'")
    frames = defaultdict(list)
    for track in tracks:
        for shape in (one for one in track.children(*_SHAPES) if not one.flag("outside")):
            frames[f"frame_{shape.number('frame'):06.0f}"].append(_shape(shape, track))
    folders = {finder.find(name).parent for name in frames}
    stems = {image.stem for folder in folders for image in files_in(folder, IMAGE_SUFFIXES)}
    return [(name, frames[name]) for name in {*frames, *stems} if name.startswith("frame_")]


def _shape(shape: Element, owner: Element) -> Shape:
    """`owner`, the shape itself or its track, has its label."""
    marks = {
        attribute.text("name").lower()
        for attribute in shape.children("attribute")
        if attribute.text("<.>").lower() in ("true", "1")
    }
    group = owner.text("group_id") if shape.node.tag in ("polygon", "mask") else ""
    return Shape(
        _box(shape),
        owner.text("label"),
        ignore=bool(marks & {"difficult", "ignore"}),
        crowd=bool(marks & {"iscrowd", "is_crowd"}),
        truncated="truncated" in marks,
        group="" if group == "0" else group,
    )


def _box(shape: Element) -> Box | None:
    degrees = shape.number("rotation", 0)
    match shape.node.tag:
        case "box":
            return rotated_box(polygon_box(shape.numbers("xtl ytl xbr ybr"), shape.where), degrees)
        case "ellipse":
            return ellipse_box(*shape.numbers("cx cy rx ry"), degrees=degrees)
        case "mask":
            return sized_box(*shape.numbers("left top width height"))
        case "polygon":
            return polygon_box(re.findall(r"[^\s,;]+", shape.text("points")), shape.where)
    return None


find = FilePerSplit("CVAT", (".xml",), xml_root("annotations"), _read, has_splits=True).find
