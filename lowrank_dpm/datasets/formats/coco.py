"""COCO: one JSON file per split."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.catalog import Box, Catalog, Coordinates, Entry, Shape
from lowrank_dpm.datasets.folders import is_file
from lowrank_dpm.datasets.formats.geometry import polygon_box, rotated_box, sized_box, stated_box
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.parsing import mentions, read_json, some
from lowrank_dpm.datasets.records import Record, numbers
from lowrank_dpm.datasets.splits import WHOLE, split_kind
from lowrank_dpm.support.errors import InputError

_OFFICIAL_PREFIX = "instances_"
_KEYS = r'"(images|annotations|categories|licenses)"\s*:'
_PACKED_RUNS = r"(?:[P-o]{0,6}[0-O])*+"
_MOST_PIXELS = 2**32 - 1


def find(path: Path) -> Catalog | None:
    """The COCO data at `path`: a JSON file, or a folder with some in it or in `annotations`."""
    files = _LAYOUT.files(path)
    # The official files are too large to parse on suspicion, and come with captions and keypoints.
    official = [file for file in files if file.name.startswith(_OFFICIAL_PREFIX)]
    return _LAYOUT.catalog(official or [file for file in files if _is_coco(file, file == path)])


def _split(file: Path) -> str:
    """Roboflow's folders name its splits, and their files are all called _annotations."""
    return WHOLE if file.name.startswith("_") else file.stem.removeprefix(_OFFICIAL_PREFIX)


def _is_coco(file: Path, is_given: bool) -> bool:
    document = read_json(file) if is_given or split_kind(file.stem) or mentions(file, _KEYS) else {}
    keys = document if isinstance(document, dict) else {}
    # A Label Studio task and a CreateML image have "annotations" too.
    return "images" in keys or ("annotations" in keys and not keys.keys() & {"data", "image"})


def _by_id(document: Record, key: str, name: str) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for record in document.records(key):
        first = found.setdefault(record.text("id", is_required=True), record)
        if first.text(name) != record.text(name):
            raise document.error(f"two {key} have the id {record.get('id')}; give each its own")
    return found


def _read(file: Path) -> Iterator[Entry]:
    document = Record(read_json(file), file)
    for key in ("images", "annotations"):
        if document.get(key) is None:
            raise document.error(f'the list of "{key}" is missing')
    categories = _by_id(document, "categories", "name")
    names = {key: category.text("name") or key for key, category in categories.items()}
    # Roboflow adds a category that is only the parent of the others.
    parents = {key: str(category.get("supercategory")) for key, category in categories.items()}
    tops = {key for key in names if parents[key] == "none" and names[key] in parents.values()}
    declared = frozenset(names[key] for key in names.keys() - tops)
    # Label Studio shows an image upright, yet notes its stored size.
    is_sure = re.search("(?i)label.?studio", str(document.get("info")))
    coordinates: Coordinates = "surely upright" if is_sure else "upright"
    shapes = defaultdict(list)
    for record in document.records("annotations"):
        shapes[record.text("image_id", is_required=True)].append(_shape(record, names))
    images = _by_id(document, "images", "file_name")
    if unknown := sorted(shapes.keys() - images.keys()):
        raise document.error(f'annotations have image ids that "images" lacks: {some(unknown)}')
    for key, image in images.items():
        name, path = image.text("file_name", is_required=True), str(image.get("path"))
        # `save_coco_dataset` adds the way from this file, which is surer than a search for a name.
        leads_to_it = path.endswith(name.rpartition("/")[2]) and is_file(file.parent / path)
        paths = [path if leads_to_it else name]
        yield Entry(paths, shapes[key], image.size(), coordinates, declared=declared, name=name)


def _shape(record: Record, names: dict[str, str]) -> Shape:
    box, category = _box(record), record.text("category_id")
    if box and names and category not in names:
        raise record.error(f'"category_id" {category} is not among the "categories"')
    marks = record.flag("ignore"), record.flag("iscrowd")
    return Shape(box, names.get(category, category), *marks, visible=record.number("vis_ratio", 1))


def _box(record: Record) -> Box | None:
    box, outline = record.get("bbox"), record.get("segmentation")
    if outline and not (isinstance(box, list) and len(box) == 4 and any(box)):
        if isinstance(outline, dict):
            return _mask_box(record.record("segmentation"))
        return polygon_box(record.listed("segmentation"), record.where)
    if box:  # CVAT gives the box as it was before it was turned.
        degrees = record.joined_with("attributes").number("rotation", 0)
        return rotated_box(stated_box(box, record.where), degrees)
    if not record.get("keypoints"):
        raise InputError(f'{record.where} has no "bbox" and no "segmentation"')
    return None


def _mask_box(mask: Record) -> Box:
    """pycocotools trusts its input: a height of 0 or a cut string would end the process."""
    from pycocotools.mask import frPyObjects, toBbox

    size = [int(side) for side in numbers(mask.listed("size"), mask.where)]
    if len(size) != 2 or min(size) < 1 or size[0] * size[1] > _MOST_PIXELS:
        raise mask.error('"size" is not [height, width]')
    if isinstance(runs := mask.get("counts"), str) and re.fullmatch(_PACKED_RUNS, runs):
        return sized_box(*toBbox({"size": size, "counts": runs}))
    runs = [int(run) for run in numbers(mask.listed("counts"), mask.where)]
    if not all(0 <= run <= _MOST_PIXELS for run in runs):
        raise mask.error('"counts" are not run lengths')
    return sized_box(*toBbox(frPyObjects({"size": size, "counts": runs}, *size)))


_LAYOUT = FilePerSplit("COCO", (".json",), "", _read, _split)
