"""CSV files as tools and spreadsheets save them: any usual separator, titles and empty rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from operator import eq
from pathlib import Path
from typing import NamedTuple

from lowrank_dpm.datasets.locating import is_image_name
from lowrank_dpm.datasets.parsing import parse_json, read_head, read_text
from lowrank_dpm.datasets.records import Record
from lowrank_dpm.support.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv")

_SEPARATORS = ",;\t| "
_MOST_TITLE_ROWS = 30
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum):?")


Row = tuple[str, list[str]]
"""The words that locate a row in a message, and its cells."""


class Table(NamedTuple):
    """A file whose header or `first` row of data was found, below some `titles`."""

    file: Path
    separator: str
    titles: list[Row]
    first: list[str]

    def rows(self) -> Iterator[Row]:
        """From the first on, without totals and notes."""
        rows = _rows(read_text(self.file), self.separator, self.file)
        return (row for row in islice(rows, len(self.titles), None) if not _is_note(row[1]))

    def rows_below_header(self) -> Iterator[Row]:
        """Tables that were joined end to end repeat their header."""
        header = list(map(plain_heading, self.first))
        return (row for row in self.rows() if not all(map(eq, map(plain_heading, row[1]), header)))


def plain_heading(heading: str) -> str:
    """One spelling for `x_min`, `X Min` and `xmin (px)`."""
    return re.sub(r"\([^()]*\)|[\W_]", "", heading.lower())


def find_table(file: Path, is_first: Callable[[list[str]], object]) -> Table | None:
    """The table from the first row that passes a test with one of the separators."""
    head, tables = read_head(file), []
    for separator in _SEPARATORS:
        titles: list[Row] = []
        with suppress(InputError):  # The head may end anywhere, and the separator may be wrong.
            for row in islice(_rows(head, separator, file), _MOST_TITLE_ROWS):
                if is_first(row[1]):
                    tables.append(Table(file, separator, titles, row[1]))
                    break
                titles.append(row)
    return min(tables, key=lambda table: len(table.titles), default=None)


def _is_note(cells: list[str]) -> bool:
    """Whether a row is a total, or has only words, as a row of units has."""
    is_wordy = _TOTAL.fullmatch(next(filter(None, cells))) or not re.search(r"\d", "".join(cells))
    return bool(is_wordy) and not any(map(is_image_name, cells))


def rows_under(file: Path, heading: str) -> Iterator[Record]:
    """The rows below the header that has `heading`, under plain headings, with JSON parsed."""
    table = find_table(file, lambda cells: len(cells) > 1 and heading in map(plain_heading, cells))
    if table is None:
        raise InputError(f"{file}: found no header with the column {heading}")
    headings = list(map(plain_heading, table.first))
    for where, cells in table.rows_below_header():
        values = [parse_json(one, where) if re.match(r'\[?{("|}|$)', one) else one for one in cells]
        yield Record(dict.fromkeys(headings, "") | dict(zip(headings, values, strict=False)), where)


def _rows(source: str, separator: str, file: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(source), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{file}, line {reader.line_num}", cells
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: broken CSV ({error})") from error
