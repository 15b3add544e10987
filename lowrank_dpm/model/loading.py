"""Finding a model, and recognising its format by content."""

import re
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from lowrank_dpm.model.model_set import ModelSet
from lowrank_dpm.model.npz import MAX_BYTES, MAX_STORED_BYTES, read_npz
from lowrank_dpm.model.opencv import read_opencv
from lowrank_dpm.model.structure import Model
from lowrank_dpm.model.voc_release import read_voc_release
from lowrank_dpm.support.errors import InputError

BUNDLED = Path(__file__).resolve().parents[1] / "bundled"

ModelSource: TypeAlias = Model | ModelSet | str | PathLike[str]

_ONE_LABEL_OF = {"person": "voc", "car": "voc"}
"""Bundled names that stand for one label of a bundled file."""

_FORMATS = "a lowrank-dpm .npz, a voc-release 4 or 5 .mat or an OpenCV dpm .xml"
# The number of components; then the first one's parts and bias; then its root's size.
_FFLD_START = re.compile(rb"\s*\d+\s+\d+\s+[-+.\de]+\s+\d+\s+\d+\s+\d+\s")
# In UTF-8 or UTF-16, with or without a byte order mark.
_XML_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*<")


def bundled_names() -> list[str]:
    """The names of the models that ship with the package."""
    files = {path.stem for path in BUNDLED.glob("[!.]*.npz")}
    return sorted(files | {label for label, file in _ONE_LABEL_OF.items() if file in files})


def model_file(source: str | PathLike[str]) -> Path:
    """The file that a bundled name or a path stands for."""
    if isinstance(source, str) and source in bundled_names():
        return BUNDLED / f"{_ONE_LABEL_OF.get(source, source)}.npz"
    return Path(source)


def load_model(source: ModelSource, label: str | None = None) -> Model:
    """Load one model, as `load_models` does; a `Model` is returned as it is.

    Args:
        source: A bundled name or a path.
        label: Which model to take; needed only if the file has several.
    """
    models = load_models(source)
    if label is None and len(models) > 1:
        raise InputError(
            f"{source} has several labels ({', '.join(models.labels)}): name one, or load all"
        )
    return models[0 if label is None else str(label)]


def load_models(source: ModelSource) -> ModelSet:
    """Load all the models of a bundled name or of a file.

    Files are our `.npz`, voc-release 4 or 5 `.mat`, or OpenCV `dpm` XML, whatever their suffix.
    A string that is a bundled name means that model; write `./face` for a file called `face`.

    An imported model has the operating point 0 and no cascade. It keeps its scale prior, extra
    octave and box predictor, where its format has those. Its parts move up to 4 cells, or without
    limit if it is from voc-release4. An XML model's label is the file's stem.

    A compressed file may unpack to 64 MiB, and any other `.npz` may have 2 GiB; a VOC model has 0.3
    MiB. XML may have 16 MiB and 200,000 tags and attributes, and no DOCTYPE.

    Raises:
        FileNotFoundError: There is no such name or file.
        ValueError: The file is damaged, too new, or not a model that can be run here.
    """
    if isinstance(source, Model | ModelSet):
        return _as_set(source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"a model is a name, a path or a Model, not {type(source).__name__}")
    path = model_file(source)
    if not path.exists() or path.is_dir():
        raise FileNotFoundError(
            f"{str(source)!r} is neither a model file nor a bundled model "
            f"(bundled: {', '.join(bundled_names())})"
        )
    try:
        return _as_set(_read(path, str(source) if source in list(_ONE_LABEL_OF) else None))
    except InputError as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error


def _as_set(loaded: Model | ModelSet) -> ModelSet:
    return loaded if isinstance(loaded, ModelSet) else ModelSet((loaded,))


def _read(path: Path, only: str | None) -> Model | ModelSet:
    with path.open("rb") as file:
        start = file.read(128)
        if start.startswith(b"PK"):
            reader: Callable[[bytes, str], Model | ModelSet] = partial(_read_own, only=only)
        elif start.startswith(b"MATLAB"):
            reader = read_voc_release
        elif _XML_START.match(start):
            reader = read_opencv
        else:
            raise InputError(_why_foreign(start))
        if path.stat().st_size > (limit := MAX_STORED_BYTES if start[:2] == b"PK" else MAX_BYTES):
            raise InputError(f"the file is over the limit of {limit >> 20} MiB for a model")
        content = start + file.read()
    return reader(content, path.name)


def _read_own(content: bytes, name: str, only: str | None) -> Model | ModelSet:
    return read_npz(Model, ModelSet, content, only)


def _why_foreign(start: bytes) -> str:
    if not start:
        return "the file is empty; copy or download it again"
    if _FFLD_START.match(start):
        return (
            "this is an FFLD model, whose weights are for a different HOG and would score "
            f"wrongly; use {_FORMATS}"
        )
    if start.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the model; fetch it with git lfs pull"
    if start.startswith((b"# Created by Octave", b"Octave-1-")):
        return "this is Octave's own format; save the model again with save -v7"
    return f"not a model file (it starts with {start[:12]!r}); expected {_FORMATS}"
