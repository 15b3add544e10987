"""The VGG Image Annotator: JSON and CSV exports and projects of versions 1 and 2; projects of 3."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from lowrank_dpm.datasets.catalog import Box, Entry, Shape
from lowrank_dpm.datasets.formats.geometry import ellipse_box, polygon_box, sized_box
from lowrank_dpm.datasets.formats.tables import TABLE_SUFFIXES, plain_heading, rows_under
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.parsing import read_json, some
from lowrank_dpm.datasets.records import Record, number
from lowrank_dpm.support.errors import InputError

_SIGNS = r'(?i)shape.attributes|"file_attributes"|"_via_|"vid_list"'
_LABEL_ATTRIBUTES = ("label", "class", "category", "type", "object", "name")
# Version 3 writes a shape as its number and its values. Polygons are 7, extreme rectangles 8.
_NUMBERED_SHAPES = {2: "rect x y width height", 3: "circle cx cy r", 4: "ellipse cx cy rx ry"}
_NUMBERED_OUTLINES = (6, 7, 8)

_Regions = Iterator[tuple[str, Record, Record]]
"""An image's name, a shape and its attributes. An image without objects has an empty shape."""


def _read(file: Path) -> Iterator[Entry]:
    regions = list(_from_json(file) if file.suffix.lower() == ".json" else _from_table(file))
    key = _label_attribute([attributes for _, shape, attributes in regions if shape.values], file)
    for name, shape, attributes in regions:
        yield Entry([name], [Shape(_box(shape), _label(attributes, key))] if shape.values else [])


def _from_table(file: Path) -> _Regions:
    for row in rows_under(file, "regionshapeattributes"):
        name = row.text("filename", is_required=True)
        yield name, row.record("regionshapeattributes"), row.record("regionattributes")


def _from_json(file: Path) -> _Regions:
    if isinstance(document := read_json(file), dict):
        if "metadata" in document and "file" in document:
            yield from _from_version_3(Record(document, file))
            return
        document = document.get("_via_img_metadata", document)
    for image in Record({"images": document}, file).records("images"):
        name = image.text("filename", is_required=True)
        for region in image.records("regions") or [Record({}, file)]:
            yield name, region.record("shape_attributes"), region.record("region_attributes")


def _from_version_3(project: Record) -> _Regions:
    files, views, definitions = map(project.record, ("file", "view", "attribute"))
    for image in project.records("file"):
        yield image.text("fname", is_required=True), Record({}, ""), Record({}, "")
    for region in (one for one in project.records("metadata") if one.listed("xy")):
        attributes, chosen = {}, region.record("av")
        for index, value in chosen.values.items():
            definition = definitions.record(index)
            options = definition.record("options").values
            attributes[definition.text("aname") or index] = options.get(chosen.text(index), value)
        shown = views.record(view := region.text("vid")).listed("fid_list") or [view]
        name = files.record(str(shown[0])).text("fname", is_required=True)
        yield name, _numbered_shape(region), Record(attributes, region.where)


def _numbered_shape(region: Record) -> Record:
    first, *values = region.listed("xy")
    if (kind := int(number(first, "the kind of shape", region.where))) in _NUMBERED_OUTLINES:
        points = {"all_points_x": values[::2], "all_points_y": values[1::2]}
        return Record({"name": "polygon"} | points, region.where)
    name, *keys = _NUMBERED_SHAPES.get(kind, "point").split()
    return Record({"name": name} | dict(zip(keys, values, strict=False)), region.where)


def _label_attribute(regions: Sequence[Record], file: Path) -> str:
    """VIA has no labels, only attributes that its user names."""
    pairs = (pair for attributes in regions for pair in attributes.values.items())
    used = list(dict.fromkeys(key for key, value in pairs if value not in ("", {}, None)))
    if len(used) <= 1:
        return next(iter(used), "")
    for word in _LABEL_ATTRIBUTES:
        exact = [key for key in used if plain_heading(key) == word]
        if len(named := exact or [key for key in used if word in plain_heading(key)]) == 1:
            return named[0]
    raise InputError(
        f"{file}: regions have the attributes {some(used)}; "
        "rename the one that is the label to 'label'"
    )


def _label(attributes: Record, key: str) -> str:
    if not isinstance(checkboxes := attributes.get(key), dict):
        return attributes.text(key)
    if len(ticked := [option for option, is_ticked in checkboxes.items() if is_ticked]) > 1:
        raise attributes.error(f"{key} has several values: {some(ticked)}")
    return next(iter(ticked), "")


def _box(shape: Record) -> Box | None:
    match shape.text("name").lower():
        case "rect":
            return sized_box(*shape.numbers("x y width height"))
        case "circle":
            return ellipse_box(*shape.numbers("cx cy r r"))
        case "ellipse":
            degrees = math.degrees(shape.number("theta", 0))
            return ellipse_box(*shape.numbers("cx cy rx ry"), degrees=degrees)
        case "polygon" | "polyline":  # People outline objects with both.
            xs, ys = shape.listed("all_points_x"), shape.listed("all_points_y")
            if len(xs) != len(ys):
                raise shape.error(f"{len(xs)} values of x, but {len(ys)} of y")
            return polygon_box(list(map(list, zip(xs, ys, strict=True))), shape.where)
        case "point":
            return None
    raise shape.error("the shape is not a rect, circle, ellipse, polygon or point")


find = FilePerSplit("VIA", (".json", *TABLE_SUFFIXES), _SIGNS, _read).find
