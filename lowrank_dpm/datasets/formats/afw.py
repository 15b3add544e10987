"""AFW's faces: Zhu and Ramanan's `anno.mat`, or the corrected boxes of Mathias et al."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from lowrank_dpm.datasets.catalog import Annotations, Catalog, Instance, entry_of
from lowrank_dpm.datasets.folders import files_at, folders_in
from lowrank_dpm.datasets.locating import FileFinder
from lowrank_dpm.datasets.parsing import read_mat, reading_mat
from lowrank_dpm.datasets.shapes import voc_box
from lowrank_dpm.datasets.splits import WHOLE
from lowrank_dpm.support.extras import import_extra

_CORRECTED, _ORIGINAL = "new_annotations_afw.mat", "anno.mat"
_DIFFICULT = 5
"""The column that marks a corrected box as one to ignore."""
_MOST_VALUES = 10_000

_Faces = Iterator[tuple[str, np.ndarray]]
"""Each image's name, and a row for each face that starts with its box."""


def find(path: Path) -> Catalog | None:
    """The data at `path`: its root, its folder of images, or the file. Corrected boxes win."""
    files = files_at(path, (".mat",), folders_in(path, "testimages", "images", "annotations"))
    by_name = {file.name.lower(): file for file in files}
    file = by_name.get(_CORRECTED) or by_name.get(_ORIGINAL)
    return Catalog("AFW", {WHOLE: partial(_read, file)}) if file else None


def _read(file: Path) -> Annotations:
    homes = [at for root in file.parents[:2] for at in folders_in(root, "testimages")]
    finder, entries = FileFinder(file.parent, first=[file.parent, *homes]), []
    with reading_mat(file, "AFW"):
        for name, rows in (_corrected if file.name.lower() == _CORRECTED else _original)(file):
            faces = [_face(row, f"{file}, {name}") for row in rows.tolist()]
            entries.append(entry_of(finder.find(name), name, faces, file, None, "stored"))
    return Annotations(entries)


def _face(row: list[float], where: str) -> Instance:
    return {"boxes": voc_box(row[:4], where), "labels": "face", "ignore": any(row[_DIFFICULT:][:1])}


def _corrected(file: Path) -> _Faces:
    for image in read_mat(file, "Annotations").ravel():
        yield str(image.imgname.item()), image.objects


def _original(file: Path) -> _Faces:
    """A cell array in HDF5, which holds MATLAB's arrays transposed."""
    with import_extra("h5py", "afw", f"reading {file}").File(file) as store:

        def values(reference: object) -> np.ndarray:
            if store[reference].size > _MOST_VALUES:
                raise ValueError("an array is too large")
            return store[reference][()]

        for name, faces in values("anno")[:2].T:
            boxes = [values(face).T.ravel() for face in values(faces).ravel()]
            yield "".join(map(chr, values(name).ravel())), np.reshape(boxes, (-1, 4))
