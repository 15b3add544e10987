"""Text, documents and values in annotation files, with errors that name the file."""

import json
import logging
import math
import re
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from lowrank_dpm.datasets.catalog import Size
from lowrank_dpm.model.mat_file import read_variable
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted

logger = logging.getLogger(__name__)

_FLAGS = {"true": True, "yes": True} | dict.fromkeys(("", "false", "no", "unspecified"), False)
_HEAD_BYTES = 1 << 16
_LARGEST_NUMBER = 1e15  # Sums and products of such numbers stay finite.


def read_text(file: Path, errors: str = "strict", limit: int = -1) -> str:
    """The text of a file in any Unicode encoding, or of its first `limit` bytes."""
    with file.open("rb") as stream:
        data = stream.read(limit)
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not Unicode text ({error}); save it as UTF-8") from error


def read_head(file: Path) -> str:
    """Enough of a file's start to tell its format by, whatever it holds."""
    return read_text(file, "replace", _HEAD_BYTES)


def mentioning(files: Sequence[Path], pattern: str) -> list[Path]:
    """The files whose start has the pattern. The others, sound or broken, are not ours to parse."""
    return [file for file in files if re.search(pattern, read_head(file))]


def read_lines(file: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank or a comment, stripped, after the words that locate it."""
    for count, line in enumerate(read_text(file).splitlines(), 1):
        if (line := line.strip()) and not line.startswith("# "):
            yield f"{file}, line {count}", line


def read_json(file: Path) -> Any:
    return parse_json(read_text(file), file)


def parse_json(source: str, where: object) -> Any:
    try:
        return json.loads(source)
    except RecursionError:
        raise InputError(f"{where}: the JSON is nested too deeply to be annotations") from None
    except ValueError as error:
        raise InputError(f"{where}: broken JSON ({error}); mend or remove it") from error


def read_yaml(file: Path) -> Any:
    """A YAML file, whose aliases are shared and not expanded: never walk or print all of it."""
    source = read_text(file)
    try:
        # This loader keeps every value a string, so that a class called "no" is not False.
        return yaml.load(source, yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{file}: the YAML is nested too deeply to describe a data set") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{file}: broken YAML ({' '.join(str(error).split())})") from error


def read_xml(file: Path) -> Any:
    """The root element. libxml2 refuses deep nesting and entities that multiply."""
    parser = etree.XMLParser(remove_comments=True, remove_pis=True, resolve_entities="internal")
    try:
        return etree.fromstring(file.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file}: broken XML ({error.msg}); mend or remove it") from error


def read_mat(file: Path, variable: str) -> Any:
    return read_variable(file.read_bytes(), variable)


@contextmanager
def reading_mat(file: Path, format: str) -> Iterator[None]:
    """MATLAB's arrays have no schema, so a file of another layout fails in any of these ways."""
    try:
        yield
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{file}: damaged, or not {format}'s annotations ({error})") from error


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


def is_number(word: str) -> bool:
    """Whether a word is a number, with a decimal point or comma."""
    return bool(re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", word))


def numbers(record: Any, keys: str, where: object) -> list[float]:
    """The values of a mapping or an XML element under the space-separated `keys`."""
    return [number(record.get(key), key, where) for key in keys.split()]


def flag(value: Any, what: str, where: object) -> bool:
    """`value` as a truth value; a missing one is false."""
    word = text(value, what, where).lower()
    return _FLAGS[word] if word in _FLAGS else number(value, what, where) != 0


def text(value: Any, what: str, where: object) -> str:
    """A single value as stripped text; a missing one is empty."""
    if isinstance(value, list | dict):
        raise _unfit(value, what, where, "a single value")
    return "" if value is None else str(value).strip()


def as_list(value: Any, what: str, where: object) -> list[Any]:
    """`value`, which must be a list; a missing one is empty."""
    if not isinstance(value, list | None):
        raise _unfit(value, what, where, "a list")
    return value or []


def as_mapping(value: Any, what: str, where: object) -> dict[str, Any]:
    """`value`, which must be a mapping; a missing or empty one is empty."""
    if value and not isinstance(value, dict):
        raise _unfit(value, what, where, "a mapping of names to values")
    return value or {}


def records(value: Any, what: str, where: object) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each mapping in a list, after the words that locate it in a message."""
    for index, record in enumerate(as_list(value, what, where)):
        yield f"{where}, {what}[{index}]", as_mapping(record, f"{what}[{index}]", where)


def stated_size(width: Any, height: Any, where: object) -> Size | None:
    """An image's size; None for the blanks and zeros that tools write when they don't know."""
    if not (text(width, "width", where) and text(height, "height", where)):
        return None
    size = round(number(width, "width", where)), round(number(height, "height", where))
    return size if min(size) > 0 else None


def some(names: Sequence[object], limit: int = 10) -> str:
    """The first few of `names`, for a message."""
    rest = f"; and {len(names) - limit:,} more" if len(names) > limit else ""
    return "; ".join(map(str, names[:limit])) + rest


def warn_of(names: Sequence[object], noun: str, sentence: str) -> None:
    """Log a sentence whose {} is so many of the noun, and the first few names, if there are any."""
    if names:
        logger.warning("%s: %s", sentence.format(counted(len(names), noun)), some(names))


def _unfit(value: Any, what: str, where: object, expected: str) -> InputError:
    brief = reprlib.Repr()
    brief.maxlevel = 1
    return InputError(f"{where}: {what} is {brief.repr(value)}, not {expected}")
