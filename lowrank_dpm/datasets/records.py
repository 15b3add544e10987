"""The values in annotation files, checked as they are read, with errors that say where they are."""

import math
import re
import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lowrank_dpm.datasets.parsing import parse_json, read_json, read_lines
from lowrank_dpm.support.errors import InputError

Size = tuple[int, int]
"""Width and height."""

_FLAGS = {"true": True, "yes": True} | dict.fromkeys(("", "false", "no", "unspecified"), False)
_LARGEST_NUMBER = 1e15  # Sums and products of such numbers stay finite.


class Record:
    """A mapping from JSON or YAML, or a table's row, and the words that locate it in a message."""

    def __init__(self, values: Any, where: object) -> None:
        if values is not None and values not in ("", []) and not isinstance(values, dict):
            raise _unfit(values, "this", where, "a mapping of names to values")
        self.values, self.where = values or {}, where

    def get(self, key: str) -> Any:
        return self.values.get(key)

    def first_key(self, keys: str) -> str:
        """Of several space-separated spellings, the first that is here, or else the first."""
        return next((key for key in keys.split() if self.get(key) is not None), keys.split()[0])

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")

    def text(self, key: str, is_required: bool = False) -> str:
        """A single value as stripped text; a missing one is empty. Scripts write 7 as 7.0."""
        if isinstance(value := self.get(key), list | dict):
            raise _unfit(value, key, self.where, "a single value")
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        if not (text := "" if value is None else str(value).strip()) and is_required:
            raise self.error(f"{key} is missing")
        return text

    def texts(self, key: str) -> list[str]:
        """A list of single values, or one."""
        values = value if isinstance(value := self.get(key), list) else [value]
        return [Record({key: one}, self.where).text(key) for one in values if one is not None]

    def number(self, key: str, default: float | None = None) -> float:
        return number(self.text(key) or default, key, self.where)

    def numbers(self, keys: str) -> list[float]:
        return [self.number(key) for key in keys.split()]

    def flag(self, keys: str) -> bool:
        """Whether any of the space-separated keys is true. A missing one is false."""
        words = {key: self.text(key).lower() for key in keys.split()}
        return any(_FLAGS[w] if w in _FLAGS else self.number(key) for key, w in words.items())

    def size(self, keys: str = "width height") -> Size | None:
        """An image's size; None for the blanks and zeros that tools write when they don't know."""
        width, height = (round(self.number(key, 0)) for key in keys.split())
        return (width, height) if min(width, height) > 0 else None

    def listed(self, key: str) -> list[Any]:
        """A list; a missing one is empty."""
        if not isinstance(value := self.get(key), list | None):
            raise _unfit(value, key, self.where, "a list")
        return value or []

    def record(self, key: str) -> "Record":
        return Record(self.get(key), f"{self.where}, {key}")

    def records(self, key: str) -> list["Record"]:
        """The mappings in a list, or in a mapping under ids."""
        members = self.get(key)
        pairs = members.items() if isinstance(members, dict) else enumerate(self.listed(key))
        return [Record(values, f"{self.where}, {key}[{at}]") for at, values in pairs]

    def joined_with(self, key: str) -> "Record":
        """These values, and those of the mapping under `key` if there is one."""
        inner = self.get(key)
        return Record(self.values | (inner if isinstance(inner, dict) else {}), self.where)


class Element(Record):
    """An element of XML. A key is an attribute's name, or a path such as `<size/width>`."""

    def __init__(self, node: Any, file: Path) -> None:
        self.node, self.file, self.where = node, file, f"{file}, line {node.sourceline}"

    def get(self, key: str) -> Any:
        return self.node.findtext(key[1:-1]) if key.startswith("<") else self.node.get(key)

    def children(self, *tags: str) -> list["Element"]:
        return [Element(node, self.file) for node in self.node.iterchildren(*tags)]


def json_records(file: Path) -> list[Record]:
    """The mappings that a JSON file lists, or the one that it is, or those on its lines."""
    if file.suffix.lower() == ".jsonl":
        return [Record(parse_json(line, where), where) for where, line in read_lines(file)]
    if isinstance(document := read_json(file), dict):
        return [Record(document, file)]
    return Record({"records": document}, file).records("records")


def number(value: Any, what: str, where: object) -> float:
    """`value` as a finite number."""
    if value is None:
        raise InputError(f"{where}: {what} is missing")
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not abs(result) < _LARGEST_NUMBER:
        raise _unfit(value, what, where, "a number such as 12 or 12.5")
    return result


def numbers(values: Iterable[Any], where: object) -> list[float]:
    return [number(value, "a value", where) for value in values]


def is_number(word: str) -> bool:
    """Whether a word is a number, with a decimal point or comma."""
    return bool(re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", word))


def _unfit(value: Any, what: str, where: object, expected: str) -> InputError:
    brief = reprlib.Repr()
    brief.maxlevel = 1
    return InputError(f"{where}: {what} is {brief.repr(value)}, not {expected}")
