"""Telling whether a file holds results of `detect`, and of which sources."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.support.words import printable

# How each format starts, to the letter: another program's results, or ours once a person has saved
# them from a spreadsheet, start otherwise.
_STRING = r'"(?:[^"\\]|\\.)*"'
_OUR_RESULTS = re.compile(
    r"label +score +x1 +y1 +x2 +y2( +id)?( +frame)?  file\n"
    r'|file,frame,time(,label,score,x1,y1,x2,y2,component(,track_id)?|(,"(?:[^"]|"")*")+)\n("|\Z)'
    r'|file,label,place,in,out\n("|\Z)'
    rf'|{{"file": {_STRING}, ("frame": \d+, )?("time": [^,]+, )?"width": \d+, "height": \d+, '
    rf'"detections": \[(\]}}|{{"label": {_STRING}, "score": [^,]+, "box": \[.*?\], "component")'
    rf'|\[\n(\]\n\Z| {{"image_id": .*, "score": [^,]+, "file_name": {_STRING}, "label": )'
)
_START_BYTES = 1 << 16


def is_results(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_OUR_RESULTS.match(file.read(_START_BYTES).decode("latin-1")))


def is_results_of(path: Path, sources: Iterable[Source]) -> bool:
    """Whether the results name no files but these, none of which has changed since."""
    names, written = set(), path.stat().st_mtime
    for source in sources:
        if not source.given_as and source.path.is_file() and source.path.stat().st_ctime <= written:
            names |= {str(source), f"./{source}", printable(source)}
    with suppress(ValueError, csv.Error):
        return all(name in names for name in _named_files(path))
    return False


def _named_files(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        start, _ = file.readline(), file.seek(0)
        if start.startswith("file,"):
            yield from (row[0] for number, row in enumerate(csv.reader(file)) if number and row)
        elif start.startswith("label"):
            yield from (line[start.index("file") : -1] for line in file if line != start)
        else:
            for line in file:
                yield from map(json.loads, re.findall(rf'"file(?:_name)?": ({_STRING})', line))
