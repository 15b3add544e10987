"""The formats in which `detect` gives its results, each as lines of text."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.datasets.parsing import read_json, some
from lowrank_dpm.jobs.files.folders import Run
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import printable
from lowrank_dpm.tracking import Total

_PIXEL_DECIMALS, _SCORE_DECIMALS = 2, 5
_FORMULA_STARTS = ("=", "+", "-", "@")


class Result(NamedTuple):
    """The detections in an image, or in the frame that has this number and perhaps a time."""

    source: Source
    shape: tuple[int, ...]
    found: Detections
    frame: int | None = None
    time: float | None = None
    totals: Sequence[Total] = ()
    """Those of the video so far, if it is tracked."""


WriteResult = Callable[[Result], None]


class Format(NamedTuple):
    """The lines of each result, the text before them all, and that after those so far."""

    lines: Callable[[Result], Iterable[str]]
    header: str = ""
    footer: Callable[[], str] = lambda: ""

    def text(self, result: Result) -> str:
        return "".join(f"{line}\n" for line in self.lines(result))


def text_format(
    name: str, run: Run, annotations: Path | None = None, *, is_rewritten: bool = False
) -> Format:
    """`is_rewritten` says that the footer is written anew after each result."""
    match name:
        case "table":
            return Format(_Table(run))
        case "jsonl":
            return Format(partial(_json_line, run))
        case "csv":
            header = "file,frame,time,label,score,x1,y1,x2,y2,component"
            return Format(_csv_lines, f"{header},track_id\n" if run.trackers else f"{header}\n")
        case "totals":
            totals = _Totals(shows_changes=not is_rewritten)
            return Format(totals.lines, "file,label,place,in,out\n", totals.footer)
        case "counts":
            labels = _csv_row([_as_text(label, "'") for label in run.labels])
            return Format(partial(_counts_line, run), f"file,frame,time,{labels}\n")
        case "yolo":
            return Format(partial(_yolo_lines, run))
        case "coco":
            return Format(_Coco(run, annotations), "[\n", lambda: "]\n")
    raise InputError(f"{name!r} is no format of results, as jsonl, csv, coco and voc are")


class _Table:
    """The file comes last, so that the columns line up before all the rows are known."""

    def __init__(self, run: Run) -> None:
        self._label_width = max(len(printable(label)) for label in ("label", *run.labels))
        self._has_frames = any(source.has_frames for source in run.sources)
        self._headed, self._ids = False, ["id"] if run.trackers else []

    def __call__(self, result: Result) -> Iterator[str]:
        if len(result.found) and not self._headed:
            self._headed = True
            yield self._row("label", ["score", "x1", "y1", "x2", "y2", *self._ids], "frame", "file")
        frame = "" if result.frame is None else str(result.frame)
        for record in _records(result.found):
            numbers = [f"{record['score']:.2f}", *(f"{edge:.0f}" for edge in record["box"])]
            numbers += map(str, _identity(record))
            yield self._row(record["label"], numbers, frame, str(result.source))

    def _row(self, label: str, numbers: list[str], frame: str, file: str) -> str:
        cells = "".join(f" {cell:>6}" for cell in numbers + [frame] * self._has_frames)
        return f"{printable(label):<{self._label_width}}{cells}  {printable(file)}"


def _json_line(run: Run, result: Result) -> Iterator[str]:
    """A line for each image or frame, even if nothing was found in it."""
    records = _records(result.found)
    if run.parts:
        for record, boxes in zip(records, result.found.parts, strict=True):
            record["parts"] = _rounded(boxes[np.isfinite(boxes[:, 0])], _PIXEL_DECIMALS)
    frame = {} if result.frame is None else {"frame": result.frame, "time": result.time}
    size = {"width": result.shape[1], "height": result.shape[0]}
    yield json.dumps({"file": str(result.source), **frame, **size, "detections": records})


def _csv_lines(result: Result) -> Iterator[str]:
    for record in _records(result.found):
        numbers = record["score"], *record["box"], record["component"], *_identity(record)
        yield _csv_row([*_image_cells(result), _as_text(record["label"], "'"), *numbers])


def _counts_line(run: Run, result: Result) -> Iterator[str]:
    yield _csv_row([*_image_cells(result), *result.found.counts(run.labels).values()])


class _Totals:
    """A file's rows come once, when it has ended. A stream's may come whenever they change."""

    def __init__(self, shows_changes: bool) -> None:
        self._shows_changes = shows_changes
        self._waiting, self._shown = dict[Source, Sequence[Total]](), dict[Source, set[Total]]()

    def lines(self, result: Result) -> Iterator[str]:
        source, totals = result.source, result.totals
        if source.is_endless and self._shows_changes:
            shown, self._shown[source] = self._shown.get(source, set()), set(totals)
            yield from _total_lines(source, (each for each in totals if each not in shown))
            return
        if not source.is_endless:  # Files are searched one after another.
            for ended in [
                each for each in self._waiting if not (each == source or each.is_endless)
            ]:
                yield from _total_lines(ended, self._waiting.pop(ended))
        self._waiting[source] = totals

    def footer(self) -> str:
        return "".join(f"{line}\n" for own in self._waiting.items() for line in _total_lines(*own))


def _total_lines(source: Source, totals: Iterable[Total]) -> Iterator[str]:
    for label, *rest in totals:
        yield _csv_row([_file_cell(source), _as_text(str(label), "'"), *rest])


def _image_cells(result: Result) -> list[object]:
    return [_file_cell(result.source), result.frame, result.time]


def _file_cell(source: Source) -> str:
    return _as_text(str(source), "./")  # With this prefix a path still leads to its file.


def _csv_row(cells: Sequence[object]) -> str:
    """Unquoted, a name would also split at a semicolon in many countries' spreadsheets."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(cells)
    return line.getvalue()


def _as_text(text: str, prefix: str) -> str:
    """No text starts as a formula does, which a spreadsheet would run."""
    return prefix + text if text.startswith(_FORMULA_STARTS) or text[:1].isspace() else text


def _yolo_lines(run: Run, result: Result) -> Iterator[str]:
    """For each detection: its class's number, its centre and size as shares, and any identity."""
    corners = result.found.boxes.reshape(-1, 2, 2) / np.array(result.shape[1::-1])
    for record, (first, last) in zip(_records(result.found), corners, strict=True):
        numbers = (f"{value:.6f}" for value in (*(first + last) / 2, *last - first))
        yield " ".join(map(str, [run.labels.index(record["label"]), *numbers, *_identity(record)]))


class _Coco:
    """Ids come from the annotations. Without those, they are numeric file names or else counts."""

    def __init__(self, run: Run, annotations: Path | None) -> None:
        self._category_ids: Mapping[str, object]
        self._image_ids, self._category_ids = (
            _annotated_ids(annotations, run.sources, run.labels)
            if annotations
            else (_numeric_names(run.sources), dict(zip(run.labels, count(1))))
        )
        self._images, self._separator = 0, " "

    def __call__(self, result: Result) -> Iterator[str]:
        self._images += 1
        corners = result.found.boxes.astype(float)
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        for one, box in zip(_records(result.found), _rounded(boxes, _PIXEL_DECIMALS), strict=True):
            record = {
                "image_id": self._image_ids.get(result.source, self._images),
                "category_id": self._category_ids[one["label"]],
                "bbox": box,
                "score": one["score"],
                "file_name": str(result.source),
                "label": one["label"],
                "confidence": one["confidence"],
            }
            if result.frame is not None:
                record["frame"] = result.frame
            if "track_id" in one:
                record["track_id"] = one["track_id"]
            yield self._separator + json.dumps(record)
            self._separator = ","


def _numeric_names(sources: Sequence[Source]) -> dict[Source, object]:
    """Each image's name as a number, as in COCO itself; empty unless all are distinct numbers."""
    if any(source.has_frames or not source.name.stem.isdecimal() for source in sources):
        return {}
    ids: dict[Source, object] = {source: int(source.name.stem) for source in sources}
    return ids if len(set(ids.values())) == len(sources) else {}


def _annotated_ids(
    file: Path, sources: Sequence[Source], labels: Sequence[str]
) -> tuple[dict[Source, object], dict[str, object]]:
    document = read_json(file)
    try:
        categories = {str(each["name"]).strip(): each["id"] for each in document["categories"]}
        listed = {
            (Path(each["file_name"].replace("\\", "/")).parts, each["id"])
            for each in document["images"]
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f'{file}: expected COCO annotations, with "images" that have an id and a file_name '
            'and "categories" that have an id and a name'
        ) from error
    if unknown := [label for label in labels if label not in categories]:
        raise InputError(
            f"{file} has no category {unknown[0]!r}, but {some(list(categories))}; "
            "rename the model's class with convert --label"
        )
    by_ending: dict[tuple[str, ...], set[object]] = {}
    for parts, image_id in listed:
        for start in range(len(parts)):
            by_ending.setdefault(parts[start:], set()).add(image_id)
    return {source: _image_id(source, by_ending, file) for source in sources}, categories


def _image_id(source: Source, by_ending: dict[tuple[str, ...], set[object]], file: Path) -> object:
    """The id of the listed image whose path has the longest ending in common with the source."""
    parts = source.path.absolute().parts
    endings = (parts[start:] for start in range(len(parts)))
    ids = next((by_ending[ending] for ending in endings if ending in by_ending), set())
    if len(ids) != 1:
        count = "several images" if ids else "no image"
        raise InputError(f"{file} lists {count} by the name of {source.path}")
    return next(iter(ids))


def _records(found: Detections) -> list[dict[str, Any]]:
    columns = {
        "label": found.labels.tolist(),
        "score": _rounded(found.scores, _SCORE_DECIMALS),
        "box": _rounded(found.boxes, _PIXEL_DECIMALS),
        "component": found.components.tolist(),
        "confidence": _rounded(found.confidence, _SCORE_DECIMALS),
    }
    if found.track_ids is not None:
        columns["track_id"] = found.track_ids.tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _identity(record: dict[str, Any]) -> list[int]:
    """One cell if the detection was tracked, and otherwise none."""
    return [record["track_id"]] if "track_id" in record else []


def _rounded(values: np.ndarray, decimals: int) -> list:
    """Plain floats that print short; float32 ones would not."""
    return values.astype(float).round(decimals).tolist()
