"""Writing files so that a failure never leaves half of one."""

import errno
import os
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

# `write` raises these without a file name.
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# At four bytes each, these leave room for an ending in a name of 255 bytes.
_KEPT_LETTERS = 50


class NotReplacedError(OSError):
    """A finished file could not take its name, and is at `kept` instead."""

    kept: Path


@contextmanager
def atomic_path(path: str | PathLike[str]) -> Iterator[Path]:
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
    temporary = target.with_name(f".partial-{os.urandom(6).hex()}{path.suffix}")
    try:
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(FileNotFoundError, PermissionError):
            shutil.copymode(target, temporary)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError):
            nameless = error.filename is None and error.errno in _OUT_OF_ROOM
            if nameless or str(error.filename) == str(temporary):
                raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    _put_in_place(temporary, target)


def name_key(name: Path) -> str:
    """Equal for names that macOS or Windows would take for one file."""
    return unicodedata.normalize("NFC", name.as_posix()).casefold()


def _put_in_place(finished: Path, target: Path) -> None:
    """Windows replaces no file that a program has open, and Linux none that is a mount point."""
    try:
        finished.replace(target)
    except OSError as error:
        visible = target.with_stem(f"{target.stem[:_KEPT_LETTERS]}-new-{os.urandom(4).hex()}")
        with suppress(OSError):
            finished = finished.rename(visible)
        cause = f"it cannot be replaced ({error.strerror}), so the new file is {finished}"
        failure = NotReplacedError(error.errno, cause, str(target))
        failure.kept = finished
        raise failure from error
