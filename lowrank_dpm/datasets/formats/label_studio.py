"""Label Studio's own exports: JSON, JSON-MIN and CSV. Shapes are in percent of the image."""

from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.catalog import Box, Entry, Shape
from lowrank_dpm.datasets.formats.geometry import ellipse_box, polygon_box, rotated_box, sized_box
from lowrank_dpm.datasets.formats.tables import TABLE_SUFFIXES, rows_under
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.locating import is_image_name, portable
from lowrank_dpm.datasets.parsing import warn_of
from lowrank_dpm.datasets.records import Record, json_records

_SIGNS = r'"(from_name|was_cancelled|total_annotations|original_width|(rectangle|polygon)labels)"'
_ANNOTATION_IDS = ("annotation_id", "annotationid")


def _read(file: Path) -> Iterator[Entry]:
    unlabelled, seen = [], set()
    is_json = file.suffix.lower() == ".json"
    for task in json_records(file) if is_json else rows_under(file, "annotationid"):
        data = task.record("data").values or task.values
        names = (value for value in data.values() if isinstance(value, str))
        if not (stated := next(filter(is_image_name, names), None)):
            raise task.error("the task names no image file")
        name = portable(stated).name
        if (regions := _regions(task) if "data" in task.values else _flat(task)) is None:
            unlabelled.append(name)
        elif stated not in seen:  # The flat exports have a row for each person who labelled it.
            seen.add(stated)
            shapes = [Shape(_box(region), _label(region)) for region in regions]
            yield Entry([stated], shapes, coordinates="relative", name=name)
    warn_of(unlabelled, "task", "Left out {} that nobody annotated")


def _regions(task: Record) -> list[Record] | None:
    """Those of the annotation that is marked as ground truth, or else of the last one."""
    annotations = task.records(task.first_key("annotations completions"))
    if not (submitted := [one for one in annotations if not one.flag("was_cancelled skipped")]):
        return None
    regions: dict[object, Record] = {}
    chosen = max(reversed(submitted), key=lambda one: bool(one.get("ground_truth")))
    for result in chosen.records("result"):
        # A shape and its label may be separate results with one id.
        region = result.joined_with("value")
        first = regions.setdefault(result.text("id") or result, region)
        if first.get("type") != region.get("type"):
            first.values |= region.values
        elif first is not region:
            regions[result] = region
    return list(filter(_is_shape, regions.values()))


def _flat(task: Record) -> list[Record] | None:
    """The regions of a JSON-MIN or CSV row, which lists them under the name of their tool."""
    lists = [key for key, value in task.values.items() if isinstance(value, list)]
    tools = [key for key in lists if all(isinstance(one, dict) for one in task.get(key))]
    regions = [region for key in tools for region in task.records(key) if _is_shape(region)]
    is_open = any(task.values.get(key, 1) in ("", None) for key in _ANNOTATION_IDS)
    # With separate tools for shapes and labels, each shape comes again with its label.
    return list(filter(_label, regions)) or regions or (None if is_open else [])


def _is_shape(region: Record) -> bool:
    return bool(region.values.keys() & {"x", "points", "rle"})


def _label(region: Record) -> str:
    keys = [key for key in region.values if key.endswith("labels")]
    return next((name for key in (*keys, "choices") for name in region.texts(key)), "")


def _box(region: Record) -> Box | None:
    """In shares of the image. A rectangle turns clockwise about its corner; an ellipse in place."""
    if "rle" in region.values:
        raise region.error("a brush mask has no box; export it as COCO polygons")
    degrees, size = region.number("rotation", 0), region.size("original_width original_height")
    if degrees and not size:
        raise region.error("the shape is rotated, but has no original_width and original_height")
    # Angles hold only where x and y have the same unit.
    aspect = size[0] / size[1] if size and degrees and "points" not in region.values else 1
    if "points" in region.values:
        box = polygon_box(region.listed("points"), region.where)
    elif "radiusX" in region.values:
        x, y, rx, ry = region.numbers("x y radiusX radiusY")
        box = ellipse_box(x * aspect, y, rx * aspect, ry, degrees=degrees)
    elif "height" in region.values:
        x, y, width, height = region.numbers("x y width height")
        box = sized_box(x * aspect, y, width * aspect, height)
        box = rotated_box(box, degrees, pivot=box[:2])
    else:
        return None
    return box[0] / aspect / 100, box[1] / 100, box[2] / aspect / 100, box[3] / 100


find = FilePerSplit("Label Studio", (".json", *TABLE_SUFFIXES), _SIGNS, _read).find
