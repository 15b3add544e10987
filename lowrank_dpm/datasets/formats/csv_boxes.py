"""CSV with a row per box: TensorFlow's, RetinaNet's, and other tools' with their own headings."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lowrank_dpm.datasets.catalog import Box, Catalog, Entry, Shape
from lowrank_dpm.datasets.folders import files_at
from lowrank_dpm.datasets.formats.csv_columns import TableColumns, columns_of, with_unnamed_roles
from lowrank_dpm.datasets.formats.geometry import are_relative, centred_box, polygon_box, sized_box
from lowrank_dpm.datasets.formats.tables import TABLE_SUFFIXES, Table, find_table
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.locating import is_image_name
from lowrank_dpm.datasets.records import Record, is_number, number
from lowrank_dpm.support.errors import InputError

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_SIDES = "image_width image_height"


def find(path: Path) -> Catalog | None:
    """The tables at `path`: a file, or a folder with some, where a detector's do not count."""
    tables = {file: _columns(file) for file in files_at(path, TABLE_SUFFIXES)}
    if path in tables and not tables[path].box:
        raise InputError(
            f"{path}: found no columns of boxes; give it a header such as "
            "filename,class,xmin,ymin,xmax,ymax"
        )
    # A spreadsheet's "Unicode text". Without a header it could be OpenCV's list.
    if path in files_at(path, (".txt",)) and (columns := _columns(path)).header:
        tables[path] = columns
    scored = {file for file, one in tables.items() if "score" in one.roles} - {path}
    files = [file for file, one in tables.items() if one.box and file not in scored]
    has_splits = any("split" in tables[file].roles for file in files)
    return FilePerSplit("CSV", TABLE_SUFFIXES, "", _read, has_splits=has_splits).catalog(files)


def _columns(file: Path) -> TableColumns:
    table = find_table(file, columns_of)
    return (table and columns_of(table.first)) or TableColumns({}, (), [])


def _read(file: Path) -> Iterator[Entry]:
    table, columns = find_table(file, columns_of), _columns(file)
    assert table
    rows = list(_rows(table, columns))
    boxes = {row: _box(values, columns, row.where) for row, values in rows if values}
    if (is_relative := are_relative(values for _, values in rows)) and boxes:
        _check_anchor(columns, file)
    has_sizes = not is_relative and not all(map(_states_box_size, boxes, boxes.values()))
    for row, _ in rows:
        marks = row.flag("ignore"), row.flag("crowd"), row.flag("truncated")
        yield Entry(
            [row.text("image")],
            [Shape(boxes[row], row.text("label"), *marks)] if row in boxes else [],
            row.size(_SIDES) if has_sizes else None,
            "relative" if is_relative else "upright",
            (row.text("split").lower() or "unassigned") if "split" in row.values else "",
        )


def _rows(table: Table, columns: TableColumns) -> Iterator[tuple[Record, list[float]]]:
    """Each row's cells by role, and its box's numbers; none for an image without objects."""
    if columns.header:
        rows = list(table.rows_below_header())
        columns = with_unnamed_roles(columns, [cells for _, cells in rows], table.file)
    else:
        _check_titles(table)
        rows = [*(row for row in table.titles if any(map(is_image_name, row[1]))), *table.rows()]
    first_name = ""
    for where, listed in rows:
        cells = {role: "".join(listed[at : at + 1]) for role, at in columns.roles.items()}
        cells |= {
            side: re.sub(r",(0{1,2})$", r".\1", cells.get(side, "")) for side in _SIDES.split()
        }
        row, name, words = Record(cells, where), cells["image"], [cells[at] for at in columns.box]
        if columns.box == ("packed",):
            words = re.findall(r"[^\s,;()\[\]]+", words[0])
        if any(words):
            if not name:
                raise row.error("the image's name is missing")
            if columns.header and any(listed[len(columns.header) :]):
                raise InputError(f"{where} has more cells than the header; quote those with commas")
            yield row, [_coordinate(word, table.separator, where) for word in words]
        # Where images are named as files, a row with any other text is a note.
        elif is_image_name(name) or (name and not is_image_name(first_name)):
            yield row, []
        first_name = first_name or name


def _check_titles(table: Table) -> None:
    """Headings that we do not know may give the columns another meaning than the usual one."""
    for where, cells in table.titles:
        is_full = sum(map(bool, cells)) >= sum(map(bool, table.first))
        if is_full and not any(map(is_image_name, cells)):
            raise InputError(
                f"{where}: cannot tell the box from the columns {', '.join(cells)}; "
                "name them xmin, ymin, xmax and ymax, or x, y, width and height"
            )


def _check_anchor(columns: TableColumns, file: Path) -> None:
    """In shares of the image, x and y are as often a box's centre as its corner."""
    heading = columns.header[columns.roles[columns.box[0]]] if columns.header else "x"
    if not {"right", "centre_x"} & {*columns.box} and not re.search("min|left|1|tl|start", heading):
        raise InputError(
            f"{file}: {heading} may be a box's corner or its centre; "
            "call the columns xmin and ymin, or x_center and y_center"
        )


def _coordinate(word: str, separator: str, where: str) -> float:
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    if separator != ";" and _THOUSANDS.fullmatch(word):
        raise InputError(
            f"{where}: the comma in {word} may mark thousands or decimals; "
            "remove it or write a point"
        )
    decimal = word.replace(",", ".") if is_number(word) else word
    return number(decimal or None, "a coordinate", where)


def _box(values: Sequence[float], columns: TableColumns, where: object) -> Box:
    if len(values) != max(len(columns.box), 4):
        raise InputError(f"{where}: the box is not the four numbers [x, y, width, height]")
    if "right" not in columns.box:
        return (centred_box if "centre_x" in columns.box else sized_box)(*values)
    if not columns.header and (values[2] < values[0] or values[3] < values[1]):
        raise InputError(
            f"{where}: the numbers are not xmin, ymin, xmax, ymax; add a header that names them"
        )
    return polygon_box(values, where)


def _states_box_size(row: Record, box: Box) -> bool:
    """Whether the width and height beside a box's corners are its own, and not the image's."""
    return all(
        is_number(cell) and abs(float(cell.replace(",", ".")) - (high - low)) <= 1
        for cell, low, high in zip(map(row.text, _SIDES.split()), box[:2], box[2:], strict=True)
    )
