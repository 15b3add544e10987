"""The formats that need nothing but the results: a table, JSON Lines and CSV."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lowrank_dpm.cli.formats.writer import PIXEL_DECIMALS, SCORE_DECIMALS, Result, Writer, rounded
from lowrank_dpm.cli.inputs import Source
from lowrank_dpm.cli.messages import printable
from lowrank_dpm.detections import Detections

_FORMULA_STARTS = ("=", "+", "-", "@")


def _records(found: Detections) -> list[dict[str, Any]]:
    columns = {
        "label": found.labels.tolist(),
        "score": rounded(found.scores, SCORE_DECIMALS),
        "box": rounded(found.boxes, PIXEL_DECIMALS),
        "component": found.components.tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class TableWriter(Writer):
    """The file comes last, so that the columns line up before all the rows are known."""

    def __init__(self, sources: Sequence[Source], labels: Sequence[str]) -> None:
        self._label_width = max(len(printable(label)) for label in ("label", *labels))
        self._has_frames = any(source.is_video for source in sources)
        self._headed = False

    def lines(self, result: Result) -> Iterator[str]:
        if len(result.found) and not self._headed:
            self._headed = True
            yield self._row("label", ["score", "x1", "y1", "x2", "y2"], "frame", "file")
        frame = "" if result.frame is None else str(result.frame)
        for record in _records(result.found):
            numbers = [f"{record['score']:.2f}", *(f"{edge:.0f}" for edge in record["box"])]
            yield self._row(record["label"], numbers, frame, str(result.source.path))

    def _row(self, label: str, numbers: list[str], frame: str, file: str) -> str:
        cells = "".join(f" {cell:>6}" for cell in numbers + [frame] * self._has_frames)
        return f"{printable(label):<{self._label_width}}{cells}  {printable(file)}"


class JsonLinesWriter(Writer):
    """A line for each picture or frame, even if nothing was found in it."""

    def __init__(self, parts: bool) -> None:
        self._parts = parts

    def lines(self, result: Result) -> Iterator[str]:
        records = _records(result.found)
        if self._parts:
            for record, boxes in zip(records, result.found.parts, strict=True):
                record["parts"] = rounded(boxes[np.isfinite(boxes[:, 0])], PIXEL_DECIMALS)
        line: dict[str, Any] = {"file": str(result.source.path)}
        if result.frame is not None:
            line |= {"frame": result.frame, "time": result.time}
        line |= {"width": result.shape[1], "height": result.shape[0], "detections": records}
        yield json.dumps(line)


class CsvWriter(Writer):
    """A row for each detection. No text starts as a formula does, which a spreadsheet would run."""

    def header(self) -> list[str]:
        return ["file,frame,time,label,score,x1,y1,x2,y2,component"]

    def lines(self, result: Result) -> Iterator[str]:
        # With this prefix a path still leads to its file.
        picture = [_as_text(str(result.source.path), "./"), result.frame, result.time]
        for record in _records(result.found):
            label, line = _as_text(record["label"], "'"), io.StringIO()
            # Unquoted, a name would also split at a semicolon in many countries' spreadsheets.
            csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(
                [*picture, label, record["score"], *record["box"], record["component"]]
            )
            yield line.getvalue()


def _as_text(text: str, prefix: str) -> str:
    return prefix + text if text.startswith(_FORMULA_STARTS) or text[:1].isspace() else text
