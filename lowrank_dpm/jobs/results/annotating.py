"""The formats of `detect` that are annotations, for a person to correct and `train` to read."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from lowrank_dpm.datasets.parsing import some
from lowrank_dpm.engine import Detections
from lowrank_dpm.jobs.files.checks import check_output, make_folder, with_folder
from lowrank_dpm.jobs.files.names import output_names
from lowrank_dpm.jobs.results.annotations import (
    SUFFIXES,
    check_new,
    save_annotation,
    save_coco_dataset,
)
from lowrank_dpm.jobs.results.formats import Result, WriteResult
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted

logger = logging.getLogger(__name__)

ANNOTATION_FORMATS = (*SUFFIXES, "coco-dataset")


def annotation_writer(
    format: str, output: Path | None, sources: Sequence[Source], labels: Sequence[str]
) -> AbstractContextManager[WriteResult]:
    if output is None:
        place = "a folder" if format in SUFFIXES else "a .json file"
        raise InputError(f"--format {format} writes files: name {place} with --output")
    if others := [
        each for each in sources if each.has_frames or each.given_as or not each.path.is_file()
    ]:
        raise InputError(
            f"an annotation names an image file, but {some(others, 3)} is a video, a document or "
            "a pipe; give the images alone"
        )
    if format in SUFFIXES:
        make_folder(output)
        return _file_for_each(output, SUFFIXES[format], sources)
    check_new(output)
    check_output(output, [], "new", lambda _: False, False, [".json"])
    return _one_file(output, labels)


@contextmanager
def _file_for_each(folder: Path, suffix: str, sources: Sequence[Source]) -> Iterator[WriteResult]:
    paths, kept = dict(zip(sources, output_names(sources, lambda _: suffix), strict=True)), []

    def write(result: Result) -> None:
        if os.path.lexists(path := folder / paths[result.source]):
            kept.append(path)
        else:
            save_annotation(result.source.path, result.found, with_folder(path))

    yield write
    if kept:
        logger.info("Kept %s from before: %s.", counted(len(kept), "annotation"), some(kept, 3))


@contextmanager
def _one_file(path: Path, labels: Sequence[str]) -> Iterator[WriteResult]:
    found: list[tuple[Path, Detections]] = []
    yield lambda result: found.append((result.source.path, result.found))
    if found:
        save_coco_dataset(found, path, labels)
