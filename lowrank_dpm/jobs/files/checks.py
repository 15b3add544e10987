"""Checks on files to be written, made before any long work."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import AnyPath


class Guard:
    """An input is never replaced. Any other file is if it is empty or our own, or by force."""

    def __init__(self, inputs: Iterable[AnyPath], force: bool) -> None:
        self._inputs, self._force = set(map(_identity, inputs)) - {None}, force

    def check_file(
        self, path: Path, kind: str, is_ours: Callable[[Path], bool], suffixes: Sequence[str] = ()
    ) -> None:
        """Raise unless a file that the user named has one of any suffixes, and can be written."""
        self.check_not_input(path)
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "this is a folder; name a file in it", str(path))
        if suffixes and path.suffix.lower() not in suffixes:
            raise InputError(f"{path}: the name should end in {' or '.join(suffixes)}")
        if path.is_file():
            self.check_replaceable(path, kind, is_ours)
        if path.is_file() or not path.exists():
            _check_writable(Path(os.path.realpath(path)).parent, path)

    def check_replaceable(
        self, path: Path, kind: str, is_ours: Callable[[Path], bool] = lambda _: False
    ) -> None:
        self.check_not_input(path)
        if not path.exists() or (path.is_file() and (not path.stat().st_size or is_ours(path))):
            return
        # A data set does not list its annotation files, but none has the suffix of an output.
        if not path.is_file() or Path(os.path.realpath(path)).suffix != path.suffix:
            raise InputError(f"{path} is in the way, and may be an input; choose another place")
        if not self._force:
            raise InputError(
                f"{path} exists and is not {kind}; choose another place, or replace it with --force"
            )

    def check_not_input(self, path: Path) -> None:
        """Compares the files themselves, so that links and other spellings are seen through."""
        if _identity(path) in self._inputs:
            raise InputError(f"writing {path} would overwrite an input; choose another place")


def check_folders(path: Path) -> None:
    """Raise if a file stands where one of the path's folders is to be."""
    if not (folder := next(filter(Path.exists, path.absolute().parents))).is_dir():
        raise InputError(f"{folder} is a file, where a folder is needed")


def make_folder(folder: Path) -> None:
    check_folders(folder / "file")
    folder.mkdir(parents=True, exist_ok=True)
    _check_writable(folder, folder)


def with_folder(path: Path) -> Path:
    """The path, after making its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _identity(path: AnyPath) -> tuple[int, int] | None:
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
