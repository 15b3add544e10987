"""Lines for a person to read. Only results go to standard output."""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

from lowrank_dpm.support.words import counted, printable

_MOST_ON_SCREEN = 20


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def complain(error: BaseException) -> None:
    """Say in one line what went wrong."""
    if isinstance(error, OSError) and error.strerror:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        cause = f"out of memory. {error}"
    else:
        cause = str(error) or type(error).__name__
    say(f"Error: {' '.join(line.strip() for line in cause.strip().splitlines())}")


def say_nothing_hidden(names: Sequence[str]) -> None:
    """A log gets every name. A terminal gets a screenful, and the place of a file with them all."""
    if not names:
        return
    lines = [f"  {name}" for name in names]
    if len(names) > _MOST_ON_SCREEN and sys.stderr.isatty():
        with NamedTemporaryFile(prefix="nothing-hidden-", suffix=".txt", delete=False) as listing:
            listing.writelines(f"{printable(name)}\n".encode() for name in names)
        lines[_MOST_ON_SCREEN:] = [f"  and more; all are listed in {listing.name}"]
    for line in [f"Nothing was hidden in {counted(len(names), 'file')}:", *lines]:
        say(line)


def say_totals(totals: Mapping[str, Iterable[tuple[str, str, int, int]]]) -> None:
    for name, own in totals.items():
        for label, place, entered, exited in own:
            if entered or exited:
                say(f"{name}, {label}, {place}: {entered} in, {exited} out")


def print_table(rows: Sequence[Sequence[object]], alignments: str) -> None:
    """Print rows in columns, each aligned by its "<" or ">"."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        columns = zip(row, alignments, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in columns).rstrip())


def print_text(text: str) -> None:
    print(*map(printable, text.splitlines()), sep="\n")


class _Notices(logging.Handler):
    """A command may read a file several times, but warns of each thing once."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno < logging.WARNING:
            say(text)
        elif text not in self.warned:
            self.warned.add(text)
            say(f"Warning: {text}")


@contextmanager
def showing_notices() -> Iterator[None]:
    """Say what the library logs, such as that it is compiling."""
    logger, handler = logging.getLogger("lowrank_dpm"), _Notices()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            # Pillow warns of some images that are within our own limit.
            warnings.filterwarnings("ignore", "Image size .* exceeds limit", module="PIL")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def unheard(logger: logging.Logger) -> Iterator[None]:
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False
