"""Where the results of `detect` go: to standard output, a file or a folder of labels."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

from lowrank_dpm.jobs.files.checks import check_not_inputs, check_output, make_folder, with_folder
from lowrank_dpm.jobs.files.names import output_names
from lowrank_dpm.jobs.results import formats
from lowrank_dpm.jobs.results.annotating import ANNOTATION_FORMATS, annotation_writer
from lowrank_dpm.jobs.results.formats import WriteResult
from lowrank_dpm.jobs.sources import MEDIA_SUFFIXES, Source
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import atomic_path

_BY_SUFFIX = {".csv": "csv", ".json": "coco", ".jsonl": "jsonl"}
_YOLO_CLASSES = "classes.txt"


def results_writer(
    format: str | None,
    output: Path | None,
    sources: Sequence[Source],
    labels: Sequence[str],
    *,
    parts: bool,
    annotations: Path | None,
    models: Sequence[Path],
    force: bool,
) -> AbstractContextManager[WriteResult]:
    """Check now that the format suits the sources and that the output harms no file.

    The context gives a function that writes a result. If none comes, no file is touched.
    """
    format = format or _default_format(output)
    if annotations is not None and format != "coco":
        raise InputError("--annotations gives the ids for --format coco, and has no other use")
    inputs = [*(source.path for source in sources), *models, *filter(None, [annotations])]
    if format in ANNOTATION_FORMATS:
        return annotation_writer(format, output, sources, labels)
    if format == "yolo":
        yolo = formats.YoloFormat(labels)
        if output is not None:
            return nullcontext(_label_writer(yolo, output, sources, inputs, force))
        if len(sources) > 1 or sources[0].has_frames:
            raise InputError("YOLO has a file for each image: name a folder with --output")
        return _writing(yolo, None)
    if output is not None:
        # As in `-o *.jpg`, where the name of the output was forgotten.
        if output.suffix.lower() in MEDIA_SUFFIXES | {".npz", ".mat"}:
            check_not_inputs([output], inputs)
            raise InputError(f"{output} is the name of an image, video or model, not of results")
        check_output(output, inputs, "this program's results", formats.is_results, force)
    if format == "coco":
        return _writing(formats.CocoFormat(sources, labels, annotations), output)
    if format == "table":
        return _writing(formats.TableFormat(sources, labels), output)
    if format == "counts":
        return _writing(formats.CountsFormat(labels), output)
    if format == "csv":
        return _writing(formats.CsvFormat(), output)
    return _writing(formats.JsonLinesFormat(parts), output)


def _default_format(output: Path | None) -> str:
    if output is None:
        return "table" if sys.stdout.isatty() else "jsonl"
    if output.suffix.lower() not in _BY_SUFFIX:
        raise InputError(
            f"{output}: end the name of the results in {', '.join(_BY_SUFFIX)}, or give a "
            "--format; images with boxes are written by --draw FOLDER"
        )
    return _BY_SUFFIX[output.suffix.lower()]


class _NothingRead(Exception):
    """Abandons the new file, so that earlier results stay."""


@contextmanager
def _writing(format: formats.ResultFormat, output: Path | None) -> Iterator[WriteResult]:
    """Results go out as they come, but a file appears only when it is complete."""
    with suppress(_NothingRead), ExitStack() as stack:
        stream, has_results = sys.stdout, False
        if output is not None:
            stream = stack.enter_context(stack.enter_context(atomic_path(output)).open("w"))
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            # A file name that is not valid text goes out as the bytes that it came in as.
            stream.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")

        def write(result: formats.Result) -> None:
            nonlocal has_results
            has_results = True
            print(end=_text(format.lines(result)), file=stream, flush=True)

        print(end=_text(format.header), file=stream, flush=True)
        yield write
        print(end=_text(format.footer), file=stream, flush=True)
        if not has_results:
            raise _NothingRead


def _label_writer(
    yolo: formats.YoloFormat,
    folder: Path,
    sources: Sequence[Source],
    inputs: Sequence[Path],
    force: bool,
) -> WriteResult:
    """A label file is replaced only by force: it may be somebody's annotation or correction."""
    names = output_names(
        sources, lambda source: ".frames" if source.has_frames else ".txt", [_YOLO_CLASSES]
    )
    paths = {source: folder / name for source, name in zip(sources, names, strict=True)}
    classes, class_lines = folder / _YOLO_CLASSES, [" ".join(each.split()) for each in yolo.classes]
    in_the_way = [path for path in paths.values() if path.exists()]
    frames = [frame for path in in_the_way for frame in path.glob("*.txt")]
    check_not_inputs([classes, *in_the_way, *frames], inputs)
    if classes.exists() and classes.read_bytes() != _text(class_lines).encode():
        in_the_way.append(classes)
    if in_the_way and not force:
        raise InputError(
            f"{in_the_way[0]} exists and may be somebody's labels; "
            "choose another folder, or replace them with --force"
        )
    make_folder(folder)
    save_classes_once = cache(lambda: _save(classes, class_lines))

    def write(result: formats.Result) -> None:
        save_classes_once()
        path = paths[result.source]
        _save(path if result.frame is None else path / f"{result.frame:06}.txt", yolo.lines(result))

    return write


def _save(path: Path, lines: Iterable[str]) -> None:
    with atomic_path(with_folder(path)) as temporary:
        temporary.write_bytes(_text(lines).encode())


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
