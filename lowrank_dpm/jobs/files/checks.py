"""Checks on files to be written, made before any long work."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path

from lowrank_dpm.support.errors import InputError


def check_model_output(path: Path, inputs: Iterable[Path], force: bool) -> None:
    check_output(path, inputs, "a model", _is_model, force, [".npz"])


def _is_model(path: Path) -> bool:
    from lowrank_dpm.model.loading import load_models

    try:
        load_models(path)
    except InputError:
        return False
    return True


def check_output(
    path: Path,
    inputs: Iterable[str | PathLike[str]],
    kind: str,
    is_of_kind: Callable[[Path], bool],
    force: bool,
    suffixes: Sequence[str] = (),
) -> None:
    """Raise unless `path` can be written, has one of any suffixes, and may be replaced.

    An input never may. Any other file may if it is empty or of the kind to be written, or by force.
    """
    check_not_inputs([path], inputs)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "this is a folder; name a file in it", str(path))
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name should end in {' or '.join(suffixes)}")
    target = Path(os.path.realpath(path))
    if path.is_file() and path.stat().st_size and not is_of_kind(path):
        # A data set does not list its annotation files, but none has the suffix of an output.
        if suffixes and target.suffix.lower() not in suffixes:
            raise InputError(
                f"{path} leads to {target}, which may be an input; choose another name"
            )
        if not force:
            raise InputError(
                f"{path} exists and is not {kind}; choose another name, or replace it with --force"
            )
    if path.is_file() or not path.exists():
        _check_writable(target.parent, path)


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[str | PathLike[str]]) -> None:
    """Compares the files themselves, so that links and other spellings are seen through."""
    existing = {identity: path for path in outputs if (identity := _identity(path))}
    for source in inputs if existing else ():
        if (identity := _identity(source)) in existing:
            raise InputError(
                f"writing {existing[identity]} would overwrite an input; choose another place"
            )


def make_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "this is a file; name a folder", str(folder))
    folder.mkdir(parents=True, exist_ok=True)
    _check_writable(folder, folder)


def with_folder(path: Path) -> Path:
    """The path, after making its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _identity(path: str | PathLike[str]) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _check_writable(folder: Path, name: Path) -> None:
    """Writes a byte, since permissions tell nothing of a full or read-only disk."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        cause = "its folder does not exist" if error.errno == errno.ENOENT else error.strerror
        raise OSError(error.errno, cause, str(name)) from error
