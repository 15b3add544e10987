"""JSON with a record for each image: CreateML's, Edge Impulse's, and Hugging Face's metadata.jsonl.

They differ in the names of their keys, and in how an object gives its box.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lowrank_dpm.datasets.catalog import Catalog, Coordinates, Entry, Shape
from lowrank_dpm.datasets.folders import files_in, folder_split
from lowrank_dpm.datasets.formats.class_names import name_classes
from lowrank_dpm.datasets.formats.geometry import are_relative, centred_box, sized_box, stated_box
from lowrank_dpm.datasets.layouts import FilePerImage, FilePerSplit
from lowrank_dpm.datasets.locating import portable
from lowrank_dpm.datasets.parsing import parse_yaml, read_text
from lowrank_dpm.datasets.records import Record, json_records
from lowrank_dpm.support.errors import InputError

_PATHS = "file_name image_file_name image imagefilename imageFilename imageFileName filename path"
_OBJECTS = "objects annotations annotation boundingBoxes"
_BOXES = "bbox bboxes boxes"
_LABELS = "category_name label labels category categories category_id class_id classes class"
_CREATEML_SIGN = (
    r'(?s)\A(?=.*"annotations?"\s*:\s*\[).*"coordinates"\s*:\s*\{\s*"(x|y|width|height)"'
)
_HUGGING_FACE_SIGN = r'(?s)\A(?=.*file_name"\s*:).*"(bbox|bboxes|boxes)"\s*:'
_CARD_NAMES = re.compile(r"class_label:\n( +)names:( *\[.*|(?:\n\1[ -].*)+)")


def find(path: Path) -> Catalog | None:
    """The data at `path`: such a file, or a folder with some."""
    if catalog := _HUGGING_FACE.find(path):
        return catalog.then(partial(name_classes, stated=_card_names(path) or None))
    if files := _EDGE_IMPULSE.files(path):  # An export has the same boxes in two files.
        return _EDGE_IMPULSE.catalog([at for at in files if at.name != "info.labels"] or files)
    # LabelImg writes CreateML as a file for each image, which it names after that.
    files = _CREATEML.files(path)
    if files and {portable(entry.paths[0]).stem for entry in _read(files[0])} != {files[0].stem}:
        return _CREATEML.catalog(files)
    return FilePerImage("CreateML", ".json", _CREATEML_SIGN, _read).find(path)


def _card_names(path: Path) -> dict[int, str]:
    """The classes in the front matter of a Hugging Face README, if it has only one such list."""
    cards = (at for folder in (path, *path.parents[:2]) for at in files_in(folder, (".md",)))
    if not (card := next((at for at in cards if at.name == "README.md"), None)):
        return {}
    lists = {found[2] for found in _CARD_NAMES.finditer(read_text(card, "replace"))}
    names = parse_yaml(lists.pop(), card) if len(lists) == 1 else {}
    pairs = names.items() if isinstance(names, dict) else enumerate(names or [])
    return {int(key): name for key, name in pairs if str(key).isdecimal() and isinstance(name, str)}


def _read(file: Path) -> Iterator[Entry]:
    images = {image: _objects(image) for part in json_records(file) for image in _images(part)}
    shapes = {image: list(map(_shape, objects)) for image, objects in images.items()}
    is_relative = are_relative(shape.box for own in shapes.values() for shape in own)
    if is_relative and any(not one.get("coordinates") for own in images.values() for one in own):
        raise InputError(f"{file}: each box should be x, y, width and height in pixels")
    coordinates: Coordinates = "relative" if is_relative else "upright"
    for image, own in shapes.items():
        path = image.text(image.first_key(_PATHS), is_required=True)
        split = image.text("category") if file.suffix.lower() == ".labels" else ""
        if file.suffix.lower() == ".jsonl":  # Hugging Face's splits are the images' folders.
            split = next((at.name for at in portable(path).parents if folder_split(Path(at))), "")
        yield Entry([path], own, image.size(), coordinates, split)


def _images(part: Record) -> list[Record]:
    """Edge Impulse has the boxes under their images' names, or a list of files."""
    if isinstance(by_name := part.get("boundingBoxes"), dict):
        images = {name: {"path": name, "objects": boxes} for name, boxes in by_name.items()}
        return Record({"boundingBoxes": images}, part.where).records("boundingBoxes")
    return part.records("files") or [part]


def _objects(image: Record) -> list[Record]:
    """They are a list of mappings or, for Hugging Face, a mapping of equally long lists."""
    if isinstance(image.get(key := image.first_key(_OBJECTS)), list):
        return image.records(key)
    table = image.record(key) if image.get(key) else image
    if not table.get(boxes := table.first_key(_BOXES)):
        return []
    keys = [key for key in (boxes, table.first_key(_LABELS), "iscrowd") if table.get(key)]
    if len({len(table.listed(key)) for key in keys}) > 1:
        raise image.error(f"{' and '.join(keys)} should have one value for each object")
    rows = zip(*map(table.listed, keys), strict=True)
    return [Record(dict(zip(keys, row, strict=True)), image.where) for row in rows]


def _shape(one: Record) -> Shape:
    if one.get("coordinates"):
        box = centred_box(*one.record("coordinates").numbers("x y width height"))
    elif values := one.get(one.first_key(_BOXES)):
        box = stated_box(values, one.where)
    else:
        box = sized_box(*one.numbers("x y width height"))
    return Shape(box, one.text(one.first_key(_LABELS)), crowd=one.flag("iscrowd"), where=one.where)


_CREATEML = FilePerSplit("CreateML", (".json",), _CREATEML_SIGN, _read)
_HUGGING_FACE = FilePerSplit(
    "Hugging Face", (".jsonl",), _HUGGING_FACE_SIGN, _read, has_splits=True, is_exact=True
)
_EDGE_IMPULSE = FilePerSplit(
    "Edge Impulse", (".labels",), '"boundingBoxes"', _read, has_splits=True
)
