"""Naming files, and writing them so that a failure never leaves half of one."""

import errno
import hashlib
import os
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import TypeAlias

AnyPath: TypeAlias = str | PathLike[str]

DATE_IN_NAMES = "%Y%m%d-%H%M%S"

# `write` raises these without a file name.
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LONGEST_NAME_BYTES = 255


class NotReplacedError(OSError):
    """A finished file could not take its name, and is at `kept` instead."""

    kept: Path


@contextmanager
def atomic_path(path: AnyPath) -> Iterator[Path]:
    """Yield an empty hidden sibling with the same suffix, which becomes `path` on success.

    On any exception the sibling is removed and `path` stays as it was. As with `open`, a link is
    written through, a replaced file keeps its permissions and a new one follows the umask. A pipe
    or a device cannot be replaced, so it is yielded itself.

    Raises:
        NotReplacedError: The file is complete, but `path` would not give way to it.
    """
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if path.exists() and not path.is_file():
        yield path
        return
    target = Path(os.path.realpath(path))
    # The stem is left out because it may already be as long as a name can be.
    temporary = target.with_name(f".partial-{os.urandom(6).hex()}{path.suffix[:9]}")
    try:
        with naming_errors(path, temporary):
            temporary.touch(exist_ok=False)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            with suppress(FileNotFoundError, PermissionError):
                shutil.copymode(target, temporary)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    _put_in_place(temporary, target)


def write_whole(path: Path, content: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


@contextmanager
def naming_errors(path: Path, stand_in: Path | None = None) -> Iterator[None]:
    """Put the path into the error of a full disk, and into any error about its stand-in."""
    try:
        yield
    except OSError as error:
        nameless = error.filename is None and error.errno in _OUT_OF_ROOM
        if nameless or (stand_in and str(error.filename) == str(stand_in)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def fitted(path: Path, ending: str = "", room: int = 0) -> Path:
    """The path with an ending on its stem, which is shortened if need be to leave `room` bytes."""
    ending += path.suffix
    return path.with_name(shortened(path.stem, len(os.fsencode(ending)) + room) + ending)


def shortened(name: str, room: int = 0) -> str:
    """A name that leaves `room` bytes on any file system. Names that differed still do."""
    whole, most = os.fsencode(name), _LONGEST_NAME_BYTES - room
    digest = f"~{short_digest(whole)}"
    return (
        name if len(whole) <= most else whole[: most - len(digest)].decode(errors="ignore") + digest
    )


def short_digest(content: bytes, letters: int = 8) -> str:
    return hashlib.sha256(content).hexdigest()[:letters]


def name_key(name: Path) -> str:
    """Equal for names that macOS or Windows would take for one file."""
    return unicodedata.normalize("NFC", name.as_posix()).casefold()


def _put_in_place(finished: Path, target: Path) -> None:
    """Windows replaces no file that a program has open, and Linux none that is a mount point."""
    try:
        finished.replace(target)
    except OSError as error:
        visible = fitted(target, f"-new-{os.urandom(4).hex()}")
        with suppress(OSError):
            finished = finished.rename(visible)
        cause = f"it cannot be replaced ({error.strerror}), so the new file is {finished}"
        failure = NotReplacedError(error.errno, cause, str(target))
        failure.kept = finished
        raise failure from error
