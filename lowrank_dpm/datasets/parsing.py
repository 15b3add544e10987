"""The text and documents in annotation files, with errors that name the file."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from lowrank_dpm.model.mat_file import read_variable
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted, plain_words

logger = logging.getLogger(__name__)

_HEAD_BYTES = 1 << 16


def read_text(file: Path, errors: str = "strict", limit: int = -1) -> str:
    """The text of a file, or of its first `limit` bytes, in any Unicode encoding and line ends."""
    with file.open("rb") as stream:
        data = stream.read(limit)
    try:
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), errors))
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not Unicode text ({error}); save it as UTF-8") from error


def read_head(file: Path) -> str:
    """Enough of a file's start to tell its format by, whatever it holds."""
    return read_text(file, "replace", _HEAD_BYTES)


def mentions(file: Path, pattern: str) -> bool:
    """Whether a file's start has a pattern. Others, sound or broken, are not ours to parse."""
    return bool(re.search(pattern, read_head(file)))


def xml_root(tag: str) -> str:
    """The pattern of a root element, as opposed to one of that name further in."""
    return rf"(?s)\A(?:<!--.*?(?:-->|\Z)|<[?!]|[^<])*+<{tag}[\s>/]"


def read_lines(file: Path, keep_comments: bool = False) -> Iterator[tuple[str, str]]:
    """Each line that is not blank or a comment, stripped, after the words that locate it."""
    for count, line in enumerate(read_text(file).splitlines(), 1):
        if (line := line.strip()) and (keep_comments or not line.startswith("# ")):
            yield f"{file}, line {count}", line


def read_json(file: Path) -> Any:
    return parse_json(read_text(file), file)


def parse_json(source: str, where: object) -> Any:
    with _parsing("JSON", where):
        return json.loads(source)


def read_yaml(file: Path) -> Any:
    """A YAML file, whose aliases are shared and not expanded: never walk or print all of it."""
    return parse_yaml(read_text(file), file)


def parse_yaml(source: str, where: object) -> Any:
    with _parsing("YAML", where):
        # This loader keeps every value a string, so that a class called "no" is not False.
        return yaml.load(source, yaml.BaseLoader)


def read_xml(file: Path) -> Any:
    """The root element. libxml2 refuses deep nesting and entities that multiply."""
    parser = etree.XMLParser(remove_comments=True, remove_pis=True, resolve_entities="internal")
    with _parsing("XML", file):
        return etree.fromstring(file.read_bytes(), parser)


@contextmanager
def _parsing(language: str, where: object) -> Iterator[None]:
    try:
        yield
    except (RecursionError, SyntaxError, ValueError, yaml.YAMLError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else plain_words(error)
        raise InputError(f"{where}: broken {language} ({cause}); mend or remove it") from error


def read_mat(file: Path, variable: str) -> Any:
    return read_variable(file.read_bytes(), variable)


@contextmanager
def reading_mat(file: Path, format: str) -> Iterator[None]:
    """MATLAB's arrays have no schema, so a file of another layout fails in any of these ways."""
    try:
        yield
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{file}: damaged, or not {format}'s annotations ({error})") from error


def some(names: Sequence[object], limit: int = 10) -> str:
    """The first few of `names`, for a message."""
    rest = f"; and {len(names) - limit:,} more" if len(names) > limit else ""
    return "; ".join(map(str, names[:limit])) + rest


def warn_of(names: Sequence[object], noun: str, sentence: str) -> None:
    """Log a sentence whose {} is so many of the noun, and the first few names, if there are any."""
    if names:
        distinct = list(dict.fromkeys(names))
        logger.warning("%s: %s", sentence.format(counted(len(names), noun)), some(distinct))
