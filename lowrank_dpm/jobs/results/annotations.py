"""Saving detections as annotations, for a person to correct. No existing file is ever replaced."""

import errno
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from lxml import etree
from lxml.builder import E

from lowrank_dpm.boxes import Detections
from lowrank_dpm.datasets.parsing import read_json, read_xml
from lowrank_dpm.images import image_size
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import AnyPath, write_whole

SUFFIXES = {"voc": ".xml", "labelme": ".json"}
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def save_annotation(image: AnyPath, found: Detections, path: AnyPath) -> None:
    """Write one image's detections as a VOC file or as a LabelMe file.

    Args:
        image: The image file, which the annotation names by a relative path.
        found: Its detections.
        path: The file to write: `.xml` for VOC, or `.json` for LabelMe.

    Raises:
        FileExistsError: There is such a file already.
    """
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES.values():
        raise InputError(f"{path}: the name should end in .xml for VOC, or in .json for LabelMe")
    write = _voc if path.suffix.lower() == SUFFIXES["voc"] else _labelme
    _save_new(path, write(relative_name(image, path), image_size(image), found))


def save_coco_dataset(
    found: Iterable[tuple[AnyPath, Detections]],
    path: AnyPath,
    labels: Sequence[str] = (),
) -> None:
    """Write images and their detections as one COCO data set.

    Args:
        found: Pairs of an image file and its detections.
        path: The JSON file to write. Each image has its `file_name` below the folder that
            holds them all, as labelling tools expect, and its `path` from this file.
        labels: Categories to list first, even if they have no detection.

    Raises:
        FileExistsError: There is such a file already.
    """
    path, images, annotations = Path(path), list[Any](), list[Any]()
    check_new(path)
    categories = {label: number for number, label in enumerate(dict.fromkeys(labels), 1)}
    pairs = [(Path(os.path.normpath(Path(image).absolute())), image, own) for image, own in found]
    shared = len(os.path.commonprefix([whole.parent.parts for whole, *_ in pairs]))  # noqa: RUF071
    for number, (whole, image, own) in enumerate(pairs, 1):
        names = {"file_name": "/".join(whole.parts[shared:]), "path": relative_name(image, path)}
        height, width = image_size(image)
        images.append({"id": number, **names, "width": width, "height": height})
        for label, (x1, y1, x2, y2) in _objects(own):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": categories.setdefault(label, len(categories) + 1),
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "segmentation": [],
                    "iscrowd": 0,
                }
            )
    document = {
        "info": {"description": "Model-labelled by lowrank-dpm"},
        "licenses": [],
        "images": images,
        "annotations": annotations,
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
    }
    _save_new(path, json.dumps(document, indent=1).encode())


def check_new(path: Path) -> None:
    if os.path.lexists(path):
        cause = "it exists, and an annotation is never replaced; choose another name"
        raise FileExistsError(errno.EEXIST, cause, str(path))


def _save_new(path: Path, content: bytes) -> None:
    check_new(path)
    write_whole(path, content + b"\n")


def relative_name(image: AnyPath, annotation: Path) -> str:
    """Through real folders, since ".." leaves a linked one for another place."""
    real = Path(image).parent.resolve() / Path(image).name
    folder = annotation.parent.resolve()
    name = Path(os.path.relpath(real, folder) if real.drive == folder.drive else real).as_posix()
    return _NOT_IN_XML.sub("\ufffd", name) if annotation.suffix.lower() == ".xml" else name


def named_image(annotation: Path) -> str:
    """The path of the image in a VOC or LabelMe file, or nothing if it cannot be read."""
    with suppress(InputError, OSError, LookupError, TypeError):
        if annotation.suffix == SUFFIXES["voc"]:
            return read_xml(annotation).findtext("path") or ""
        return str(read_json(annotation)["imagePath"])
    return ""


def _objects(found: Detections) -> Iterable[tuple[str, list[int]]]:
    """Whole pixels, since some tools read no others."""
    boxes = np.floor(found.boxes + 0.5).astype(int)
    return zip(found.labels.tolist(), boxes.tolist(), strict=True)


def _voc(image: str, shape: tuple[int, int], found: Detections) -> bytes:
    def texts(**values: object) -> list[Any]:
        return [E(tag, _NOT_IN_XML.sub("\ufffd", str(value))) for tag, value in values.items()]

    root = E.annotation(
        *texts(folder=Path(image).parent.name, filename=Path(image).name, path=image),
        E.source(E.database("Model-labelled by lowrank-dpm")),
        E.size(*texts(width=shape[1], height=shape[0], depth=3)),
        E.segmented("0"),
    )
    for label, (x1, y1, x2, y2) in _objects(found):
        corners = E.bndbox(*texts(xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2))
        flags = texts(name=label, pose="Unspecified", truncated=0, difficult=0)
        root.append(E.object(*flags, corners))
    return etree.tostring(root, encoding="utf-8", pretty_print=True).rstrip()


def _labelme(image: str, shape: tuple[int, int], found: Detections) -> bytes:
    shapes: list[dict[str, Any]] = [
        {"label": label, "points": [box[:2], box[2:]], "shape_type": "rectangle"}
        | {"group_id": None, "description": "", "flags": {}}
        for label, box in _objects(found)
    ]
    document = {"version": "5.2.1", "flags": {}, "shapes": shapes, "imagePath": image}
    size = {"imageData": None, "imageHeight": shape[0], "imageWidth": shape[1]}
    return json.dumps(document | size, indent=2).encode()
