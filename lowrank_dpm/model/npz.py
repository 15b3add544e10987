"""Our own model file: a JSON header and plain arrays in a zip archive.

The layout follows the model's dataclasses. Their scalars form a JSON tree in `header`; each array
is a member named by its place in that tree, such as `components/0/root`.

An archive is compressed unless it has over 64 MiB. It holds no date, so with one zlib a model
always gives the same bytes.
"""

import io
import json
import zipfile
import zlib
from dataclasses import fields, is_dataclass
from functools import cache
from os import PathLike
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np

from lowrank_dpm.model.migration import from_format_1
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import atomic_path
from lowrank_dpm.support.frozen import Frozen, check_known

One = TypeVar("One", bound=Frozen)
Several = TypeVar("Several", bound=Frozen)

FORMAT = "lowrank-dpm"
VERSION = 2
MAX_BYTES = 64 << 20
"""The limit on what a compressed model file unpacks to. A VOC model unpacks to 0.3 MiB."""
MAX_STORED_BYTES = 2 << 30
"""The limit on one of our own files. The largest that training can make has 1.2 GiB."""

_HEADER = "header"
_UNIX = 3
_MEMBER_BYTES = 512
"""More than the headers of an array and of its entry in the archive."""
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def write_npz(model: Frozen, path: str | PathLike[str]) -> None:
    """Write to exactly `path`, atomically. The same model always gives the same bytes."""
    arrays: dict[str, np.ndarray] = {}
    header = {"format": FORMAT, "version": VERSION, "model": _flatten(model, "", arrays)}
    members = {_HEADER: np.array(json.dumps(header, sort_keys=True).encode("ascii")), **arrays}
    size = sum(array.nbytes + _MEMBER_BYTES for array in members.values())
    if size > MAX_STORED_BYTES:
        raise InputError(
            f"the models are over the limit of {MAX_STORED_BYTES >> 20} MiB for a file"
        )
    # Weights hardly shrink, and a large file that is not compressed cannot hide a larger one.
    compression = zipfile.ZIP_DEFLATED if size <= MAX_BYTES else zipfile.ZIP_STORED
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in members.items():
            # Unlike `np.savez`, record nothing about this machine or the time.
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type, entry.create_system = compression, _UNIX
            entry.external_attr = 0o644 << 16
            with archive.open(entry, "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_npz(
    one: type[One], several: type[Several], content: bytes, only: str | None = None
) -> One | Several:
    """The model, or the set of them, in a file written by this release or an earlier one.

    With `only`, just the model of that label is unpacked from a set.
    """
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except _ARCHIVE_ERRORS as error:
        raise _damaged(error) from error
    with archive:
        _check_unpacked_size(archive, len(content))
        header, prefix = _read_header(archive), ""
        if only is not None:
            index = [each["label"] for each in header["model"]["models"]].index(only)
            header["model"], prefix = header["model"]["models"][index], f"models/{index}/"
        arrays = {
            member.removesuffix(".npy"): _read_array(archive, member, kinds="biuf")
            for member in archive.namelist()
            if member.startswith(prefix) and member.endswith(".npy") and member != f"{_HEADER}.npy"
        }
    try:
        if header["version"] == 1:
            from_format_1(header["model"], arrays)
        tree = header.get("model")
        return _build(several if "models" in (tree or ()) else one, tree, prefix, arrays)
    except InputError:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise _damaged(error) from error


def _flatten(record: Any, prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """The JSON tree of a dataclass. Its arrays go to `arrays` instead."""
    tree = {}
    for field in fields(record):
        value, place = getattr(record, field.name), prefix + field.name
        if isinstance(value, np.ndarray):
            arrays[place] = value
            value = place
        elif is_dataclass(value):
            value = _flatten(value, f"{place}/", arrays)
        elif isinstance(value, tuple) and any(map(is_dataclass, value)):
            value = [_flatten(item, f"{place}/{i}/", arrays) for i, item in enumerate(value)]
        tree[field.name] = value
    return tree


@cache
def _field_types(kind: Any) -> dict[str, tuple[tuple[Any, ...], Any]]:
    """For each field, the types that its annotation names, and the dataclass among them."""
    named = {name: (hint, *get_args(hint)) for name, hint in get_type_hints(kind).items()}
    return {name: (own, next(filter(is_dataclass, own), None)) for name, own in named.items()}


def _build(kind: Any, tree: Any, prefix: str, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `_flatten`. Fields that the file lacks take their defaults."""
    if not isinstance(tree, dict):
        raise _damaged(f"its header does not describe a {kind.__name__}")
    hints = _field_types(kind)
    check_known(f"in {prefix or 'the model'} the field", tree, hints)
    values = {}
    for name, value in tree.items():
        (types, inner), place = hints[name], prefix + name
        if value is None:
            if type(None) not in types:
                raise _damaged(f"{place} is null")
        elif np.ndarray in types:
            if place not in arrays:
                raise _damaged(f"the array {place} is missing")
            value = arrays[place]
        elif inner and isinstance(value, list) and ... in types:
            value = [_build(inner, item, f"{place}/{i}/", arrays) for i, item in enumerate(value)]
        elif inner:
            value = _build(inner, value, f"{place}/", arrays)
        values[name] = value
    return kind(**values)


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    foreign = InputError(
        f"this archive is not a lowrank-dpm model (it holds {archive.namelist()[:3]}); "
        "if it contains one, unpack it first"
    )
    if f"{_HEADER}.npy" not in archive.namelist():
        raise foreign
    text = _read_array(archive, f"{_HEADER}.npy", kinds="biufSU").tobytes()
    try:
        header = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise foreign from error
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise foreign
    version = header.get("version")
    if not isinstance(version, int) or version < 1:
        raise _damaged(f"its format version is {version!r}")
    if version > VERSION:
        raise InputError(
            f"format version {version} is newer than {VERSION}, the last that this lowrank-dpm "
            "reads; upgrade lowrank-dpm"
        )
    return header


def _read_array(archive: zipfile.ZipFile, member: str, kinds: str) -> np.ndarray:
    try:
        with archive.open(member) as file:
            # An unbounded read would inflate a member that lies about its size all at once.
            content = file.read(archive.getinfo(member).file_size + 1)
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (*_ARCHIVE_ERRORS, MemoryError) as error:
        raise _damaged(f"{member}: {error}") from error
    if array.dtype.kind not in kinds:
        raise _damaged(f"{member} has dtype {array.dtype}")
    return array


def _check_unpacked_size(archive: zipfile.ZipFile, stored: int) -> None:
    size = sum(entry.file_size for entry in archive.infolist())
    if size > max(MAX_BYTES, stored):
        raise InputError(
            f"the file unpacks to {size >> 20} MiB, over the limit of {MAX_BYTES >> 20} MiB "
            "for a compressed model"
        )


def _damaged(cause: object) -> InputError:
    return InputError(f"the file is truncated or damaged ({cause}); copy or download it again")
