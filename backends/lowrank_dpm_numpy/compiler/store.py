"""The files in which compiled kernels are kept between runs.

An entry is one file, named by all that its content depends on. With no index to update, processes
that share a folder cannot disturb each other, whatever their processors.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lowrank_dpm.support.files import NotReplacedError, atomic_path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def load_entry(name: str, source: Path | None) -> bytes | None:
    """The first intact copy of an entry for a kernel in `source`. Its folder may be read-only."""
    for folder in _folders(source):
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            content = stored[_CHECKSUM_BYTES:]
            # Damaged machine code would not raise an error, but crash the process.
            if stored[:_CHECKSUM_BYTES] == _checksum(name, content):
                return content
    return None


def save_entry(name: str, source: Path | None, content: bytes) -> None:
    """Write to the first folder that takes the entry. If none does, later runs compile again."""
    for folder in _folders(source):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_path(folder / name) as temporary:
                temporary.write_bytes(_checksum(name, content) + content)
        except NotReplacedError as error:
            with suppress(OSError):
                error.kept.unlink()
        except OSError:
            continue
        else:
            return


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _folders(source: Path | None) -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "lowrank-dpm")
        if os.access(chosen, os.W_OK) or not Path(chosen).exists():
            return
    if source is not None:
        yield source.parent / "__pycache__"
    from platformdirs import user_cache_path  # Most runs have found their kernels by now.

    # A container's user may have no home folder.
    with suppress(RuntimeError):
        if (folder := user_cache_path("lowrank-dpm", appauthor=False)).is_absolute():
            yield folder
