"""AFW's faces: Zhu and Ramanan's `anno.mat`, or the corrected boxes of Mathias et al."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lowrank_dpm.datasets.catalog import Catalog, Entry, Shape
from lowrank_dpm.datasets.folders import files_at, folders_in
from lowrank_dpm.datasets.formats.geometry import voc_box
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.parsing import mentions, read_mat, reading_mat
from lowrank_dpm.support.extras import import_extra

_CORRECTED, _ORIGINAL = "new_annotations_afw.mat", "anno.mat"
_DIFFICULT = 5
"""The column that marks a corrected box as one to ignore."""
_MOST_VALUES = 10_000

_Faces = Iterator[tuple[str, np.ndarray]]
"""Each image's name, and a row for each face that starts with its box."""


def find(path: Path) -> Catalog | None:
    """The data at `path`: its root, its folder of images, or the file. Corrected boxes win."""
    files = files_at(path, (".mat",), folders_in(path, "testimages", "images"))
    by_name = {file.name.lower(): file for file in files}
    file = by_name.get(_CORRECTED) or by_name.get(_ORIGINAL)
    return _LAYOUT.catalog([file] if file else [])


def _read(file: Path) -> Iterator[Entry]:
    with reading_mat(file, "AFW"):
        for name, rows in _faces(file):
            faces = [
                Shape(voc_box(row[:4], f"{file}, {name}"), "face", any(row[_DIFFICULT:][:1]))
                for row in rows.tolist()
            ]
            yield Entry([name], faces, coordinates="stored")


def _faces(file: Path) -> _Faces:
    if file.name.lower() == _CORRECTED:
        for image in read_mat(file, "Annotations").ravel():
            yield str(image.imgname.item()), image.objects
    elif mentions(file, r"\AMATLAB 5"):
        for name, faces, *_ in read_mat(file, "anno"):
            yield str(name.item()), np.reshape([face.ravel() for face in faces.ravel()], (-1, 4))
    else:
        yield from _from_hdf5(file)


def _from_hdf5(file: Path) -> _Faces:
    """MATLAB 7.3 keeps cells as references, and arrays transposed."""
    with import_extra("h5py", "afw", f"reading {file}").File(file) as store:

        def values(reference: object) -> np.ndarray:
            if store[reference].size > _MOST_VALUES:
                raise ValueError("an array is too large")
            return store[reference][()]

        for name, faces in values("anno")[:2].T:
            boxes = [values(face).T.ravel() for face in values(faces).ravel()]
            yield "".join(map(chr, values(name).ravel())), np.reshape(boxes, (-1, 4))


_LAYOUT = FilePerSplit("AFW", (".mat",), "", _read, is_exact=True)
