"""Where the results of `detect` go: to a stream, a file or a folder of labels."""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import TextIO

from lowrank_dpm.datasets.parsing import some
from lowrank_dpm.jobs.files.checks import make_folder
from lowrank_dpm.jobs.files.folders import Run
from lowrank_dpm.jobs.results.annotations import SUFFIXES, check_new, save_coco_dataset
from lowrank_dpm.jobs.results.formats import Format, Result, WriteResult, text_format
from lowrank_dpm.jobs.results.labels import AnnotationFolder, YoloFolder
from lowrank_dpm.jobs.results.recognition import is_results, is_results_of
from lowrank_dpm.jobs.sources import MEDIA_SUFFIXES
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import DATE_IN_NAMES, atomic_path, fitted, naming_errors

logger = logging.getLogger(__name__)

_BY_SUFFIX = {".csv": "csv", ".json": "coco", ".jsonl": "jsonl"}


def results_writer(
    run: Run, format: str | None, output: Path | TextIO | None, annotations: Path | None
) -> AbstractContextManager[WriteResult]:
    """Check now that the format suits the sources and that the output harms no file.

    The context gives a function that writes a result. If none comes, no file is touched.
    """
    format = format or _BY_SUFFIX.get(
        output.suffix.lower() if isinstance(output, Path) else ".jsonl"
    )
    if format is None:
        raise InputError(
            f"{output}: end the name of the results in {', '.join(_BY_SUFFIX)}, or give a "
            "--format; images with boxes are written by --draw FOLDER"
        )
    if annotations is not None and format != "coco":
        raise InputError("--annotations gives the ids for --format coco, and has no other use")
    if format in (*SUFFIXES, "coco-dataset", "yolo") and isinstance(output, Path):
        return _labels_writer(run, format, output)
    is_one_image = len(run.sources) == 1 and not run.sources[0].has_frames
    if format in (*SUFFIXES, "coco-dataset") or (format == "yolo" and not is_one_image):
        place = "a .json file" if format == "coco-dataset" else "a folder"
        raise InputError(f"--format {format} writes files: name {place} with --output")
    if not isinstance(output, Path):
        text = text_format(format, run, annotations)
        return nullcontext(lambda _: None) if output is None else _to_stream(text, output)
    run.guard.check_not_input(output)
    if output.suffix.lower() in MEDIA_SUFFIXES | {".npz", ".mat"}:  # As in `-o *.jpg`.
        raise InputError(f"{output} is the name of an image, video or model, not of results")
    run.guard.check_file(output, "this program's results", is_results)
    is_recording = any(source.given_as and source.has_frames for source in run.sources)
    if is_recording and (output.is_file() or not output.exists()):
        return _to_recording(text_format(format, run, annotations, is_rewritten=True), output)
    return _to_file(text_format(format, run, annotations), output, run)


def _labels_writer(run: Run, format: str, output: Path) -> AbstractContextManager[WriteResult]:
    others = [source for source in run.sources if source.has_frames or source.given_as]
    if others and format != "yolo":
        raise InputError(
            f"an annotation names an image file, but {some(others, 3)} is a video, a document or "
            "a pipe; give the images alone"
        )
    if format == "coco-dataset":
        check_new(output)
        run.guard.check_file(output, "new", bool, [".json"])
        return _to_coco_dataset(output, run)
    make_folder(output)
    if format == "yolo":
        return nullcontext(YoloFolder(output, run).write)
    return AnnotationFolder(output, run, SUFFIXES[format]).writing()


@contextmanager
def _to_coco_dataset(path: Path, run: Run) -> Iterator[WriteResult]:
    results: list[Result] = []
    yield results.append
    if results:
        save_coco_dataset([(each.source.path, each.found) for each in results], path, run.labels)


@contextmanager
def _to_stream(format: Format, stream: TextIO) -> Iterator[WriteResult]:
    print(end=format.header, file=stream, flush=True)
    yield lambda result: print(end=format.text(result), file=stream, flush=True)
    print(end=format.footer(), file=stream, flush=True)


class _NothingRead(Exception):
    """Abandons the new file, so that earlier results stay."""


@contextmanager
def _to_file(format: Format, path: Path, run: Run) -> Iterator[WriteResult]:
    """The file appears when it is complete. Results of other sources make way, but are kept."""
    sources = set()
    with suppress(_NothingRead), atomic_path(path) as temporary:
        # A file name that is not valid text goes out as the bytes that it came in as.
        stream = temporary.open("w", encoding="utf-8", errors="surrogateescape", newline="")
        with stream, _to_stream(format, stream) as write:

            def write_and_note(result: Result) -> None:
                sources.add(result.source)
                write(result)

            yield write_and_note
        if not sources:
            raise _NothingRead
        if is_results(path) and not is_results_of(path, sources):
            kept = _dated(path.resolve(), path.stat().st_mtime)
            with suppress(PermissionError):
                shutil.copymode(path, temporary)
            try:
                path.resolve().rename(kept)  # A run that still records to it goes on.
            except OSError:  # Windows renames no file that a program has open.
                shutil.copy2(path, kept)
            logger.info("%s had the results of other inputs, which are now in %s.", path, kept.name)


@contextmanager
def _to_recording(format: Format, path: Path) -> Iterator[WriteResult]:
    """A stream does not come again, so the file is visible and well formed after every result."""
    if is_results(path):
        earlier, path = path, _dated(path, time.time())
        logger.info("%s is kept, and these results go to %s.", earlier, path)
    header, footer, end = format.header, b"", 0

    def write(result: Result) -> None:
        nonlocal header, footer, end
        file, text = opened(), (header + format.text(result)).encode(errors="surrogateescape")
        rest = text + (next_footer := format.footer().encode(errors="surrogateescape"))
        try:
            file.seek(end)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:  # The disk is full, but the bytes of the last footer are still ours.
            file.seek(end)
            file.truncate(end + file.write(footer))
            raise
        header, footer, end = "", next_footer, end + len(text)

    with naming_errors(path), ExitStack() as stack:
        opened = cache(lambda: stack.enter_context(path.open("wb", buffering=0)))
        yield write


def _dated(path: Path, seconds: float) -> Path:
    """A free name beside the path."""
    date = time.strftime(DATE_IN_NAMES, time.localtime(seconds))
    names = (fitted(path, f"-{date}-{number}".removesuffix("-1")) for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
