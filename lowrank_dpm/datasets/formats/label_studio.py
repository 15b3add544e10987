"""Label Studio's own exports: JSON, JSON-MIN and CSV. Shapes are in percent of the image."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowrank_dpm.datasets.catalog import Annotations, Catalog, Instance, entry_of, split_per_file
from lowrank_dpm.datasets.folders import annotation_files
from lowrank_dpm.datasets.locating import FileFinder, is_image_name, portable
from lowrank_dpm.datasets.parsing import (
    as_list,
    as_mapping,
    flag,
    mentioning,
    number,
    numbers,
    parse_json,
    read_json,
    records,
    stated_size,
    text,
    warn_of,
)
from lowrank_dpm.datasets.shapes import (
    Box,
    centred_box,
    cos_and_sin,
    ellipse_box,
    flat_points,
    polygon_box,
    rotated_box,
)
from lowrank_dpm.datasets.tables import TABLE_SUFFIXES, rows_under
from lowrank_dpm.support.errors import InputError

_SIGNS = r'"(from_name|was_cancelled|total_annotations|original_width|(rectangle|polygon)labels)"'
_ANNOTATION_IDS = ("annotation_id", "annotationid")

_Region = tuple[str, dict[str, Any]]
"""The words that locate a region in a message, and its values."""


def find(path: Path) -> Catalog | None:
    """The Label Studio data at `path`: an export, or a folder with some."""
    files = mentioning(annotation_files(path, (".json", *TABLE_SUFFIXES)), _SIGNS)
    return split_per_file("Label Studio", files, _read)


def _read(file: Path) -> Annotations:
    finder, entries, unlabelled, seen = FileFinder(file.parent, file.stem), [], [], set()
    for where, task in _tasks(file):
        data = as_mapping(task.get("data"), "data", where) or task
        names = (value for value in data.values() if isinstance(value, str))
        if not (stated := next(filter(is_image_name, names), None)):
            raise InputError(f"{where} names no image file")
        name = portable(stated).name
        if (regions := _regions(task, where) if "data" in task else _flat(task, where)) is None:
            unlabelled.append(name)
        elif stated not in seen:  # The flat exports have a row for each person who labelled it.
            seen.add(stated)
            shapes = [_instance(region, place) for place, region in regions]
            entries.append(entry_of(finder.find(stated), name, shapes, file, None, "relative"))
    warn_of(unlabelled, "task", "Left out {} that nobody annotated")
    return Annotations(entries)


def _tasks(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if file.suffix.lower() == ".json":
        document = read_json(file)
        yield from records([document] if isinstance(document, dict) else document, "tasks", file)
        return
    for where, row in rows_under(file, "annotationid"):
        yield (
            where,
            {
                key: parse_json(cell, where) if cell.startswith("[{") else cell
                for key, cell in row.items()
            },
        )


def _regions(task: dict[str, Any], where: str) -> list[_Region] | None:
    """Those of the annotation that is marked as ground truth, or else of the last one."""
    submitted = [
        (place, one)
        for place, one in records(
            task.get("annotations", task.get("completions")), "annotations", where
        )
        if not any(flag(one.get(key), key, place) for key in ("was_cancelled", "skipped"))
    ]
    if not submitted:
        return None
    place, chosen = max(reversed(submitted), key=lambda pair: bool(pair[1].get("ground_truth")))
    regions: dict[str, _Region] = {}
    for at, result in records(chosen.get("result"), "result", place):
        # A shape and its label may be separate results with one id.
        key = text(result.get("id"), "id", at) or at
        values = result | as_mapping(result.get("value"), "value", at)
        if key in regions and regions[key][1].get("type") == result.get("type"):
            key = at
        regions[key] = at, regions.get(key, ("", {}))[1] | values
    return [region for region in regions.values() if _is_shape(region[1])]


def _flat(task: dict[str, Any], where: str) -> list[_Region] | None:
    """The regions of a JSON-MIN or CSV row, which lists them under the name of their tool."""
    regions = [
        (f"{where}, {key}[{index}]", region)
        for key, value in task.items()
        for index, region in enumerate(value if isinstance(value, list) else ())
        if isinstance(region, dict) and _is_shape(region)
    ]
    # With separate tools for shapes and labels, each shape comes again with its label.
    regions = [region for region in regions if _label(region[1], region[0])] or regions
    is_open = not regions and any(task.get(key, 1) in ("", None) for key in _ANNOTATION_IDS)
    return None if is_open else regions


def _is_shape(region: dict[str, Any]) -> bool:
    return bool(region.keys() & {"x", "points", "rle"})


def _label(region: dict[str, Any], where: str) -> str:
    for key in [key for key in region if key.endswith("labels")] + ["choices"]:
        if names := as_list(region.get(key), key, where):
            return text(names[0], "the label", where)
    return ""


def _instance(region: dict[str, Any], where: str) -> Instance | None:
    if "rle" in region:
        raise InputError(f"{where} is a brush mask, which has no box; export it as COCO polygons")
    if "points" in region:
        box = polygon_box(flat_points(region["points"], where), where)
    elif "height" in region or "radiusX" in region:
        box = _turned_box(region, where)
    else:
        return None
    return {"boxes": [value / 100 for value in box], "labels": _label(region, where)}


def _turned_box(region: dict[str, Any], where: str) -> Box:
    """In percent. A rectangle turns clockwise about its corner x, y; an ellipse in place."""
    degrees = number(region.get("rotation") or 0, "rotation", where)
    size = stated_size(region.get("original_width"), region.get("original_height"), where)
    if degrees and not size:
        raise InputError(f"{where} is rotated, but has no original_width and original_height")
    # Angles hold only where x and y have the same unit.
    aspect = size[0] / size[1] if size and degrees else 1
    if "radiusX" in region:
        x, y, rx, ry = numbers(region, "x y radiusX radiusY", where)
        x1, y1, x2, y2 = ellipse_box(x * aspect, y, rx * aspect, ry, degrees)
    else:
        x, y, width, height = numbers(region, "x y width height", where)
        x, width, (cos, sin) = x * aspect, width * aspect, cos_and_sin(degrees)
        centre = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
        x1, y1, x2, y2 = rotated_box(centred_box(*centre, width, height), degrees)
    return x1 / aspect, y1, x2 / aspect, y2
