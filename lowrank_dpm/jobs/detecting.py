"""The whole job of the `detect` command."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from itertools import filterfalse
from os import PathLike
from pathlib import Path
from typing import TextIO

from numpy.typing import ArrayLike

from lowrank_dpm.datasets.parsing import some
from lowrank_dpm.detector import Detector
from lowrank_dpm.jobs.annotated.boxes import AnnotatedBoxes, MatchedBoxes
from lowrank_dpm.jobs.batch import Batch
from lowrank_dpm.jobs.blur import MARGIN, Blur
from lowrank_dpm.jobs.copies import BlurredCopies, Crops, Drawings
from lowrank_dpm.jobs.files.checks import Guard, make_folder
from lowrank_dpm.jobs.files.folders import Run
from lowrank_dpm.jobs.files.marks import check_apart, read_mark
from lowrank_dpm.jobs.results.writing import results_writer
from lowrank_dpm.jobs.sources import Source, find_sources, listed_sources
from lowrank_dpm.parallel.threads import usable_cores
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import AnyPath
from lowrank_dpm.tracking import Tracker
from lowrank_dpm.video.addresses import refuse_address


def detect_files(
    detector: Detector | AnnotatedBoxes,
    inputs: AnyPath | Iterable[AnyPath] = (),
    output: AnyPath | TextIO | None = None,
    *,
    format: str | None = None,
    draw: AnyPath | None = None,
    blur: AnyPath | None = None,
    blur_style: str = "ellipse",
    blur_margin: float = MARGIN,
    crops: AnyPath | None = None,
    track: bool = False,
    lines: Sequence[ArrayLike] = (),
    zones: Sequence[ArrayLike] = (),
    parts: bool = False,
    annotations: AnyPath | None = None,
    force: bool = False,
    protect: Iterable[AnyPath] = (),
    executor: Executor | None = None,
    progress: Callable[[str, int, int], None] = lambda *_: None,
    on_error: Callable[[Exception], None] | None = None,
    on_stop: Callable[[], None] = lambda: None,
) -> Batch:
    """Search images, folders, videos and streams, and write results, copies and crops.

    All the outputs are checked first. A `KeyboardInterrupt` ends a stream and completes its files.

    Args:
        detector: What to search with. For `blur`, its `for_hiding()` is used.
            Or the `AnnotatedBoxes` to take in place of a search.
        inputs: One or several of what the command takes. With none, the images of `AnnotatedBoxes`.
        output: A file, a folder or an open text stream for the results. None: they are not written.
        format: One of the command's formats. None: by the suffix of `output`, or else `jsonl`.
        draw: A folder for a copy of each input with its boxes.
        blur: A folder for a copy of each input in which the detections are hidden.
        blur_style: The `style` of `blur_detections`.
        blur_margin: Its `margin`.
        crops: A folder for an image of each detection.
        track: Whether each video gets a `Tracker`. Lines, zones and the format `totals` imply it.
        lines: Those of `Tracker`.
        zones: Those of `Tracker`.
        parts: Whether drawings and `jsonl` include the parts.
        annotations: A COCO file whose ids the format `coco` is to use.
        force: Whether to replace files that this library did not write.
        protect: Files that are never replaced, besides the inputs, such as the detector's models.
        executor: Searches the images, in place of local threads.
        progress: Called with a task's name, the work done and its total.
        on_error: Called with the error of each input that cannot be read. None: it is logged.
        on_stop: Called when Ctrl-C has ended a stream, before its files are completed.

    Returns:
        The finished run: its numbers of `images`, `frames`, `detections` and `failures`, and
        as `without_detections` the names of the inputs in which `blur` would hide nothing.
        Its `totals` has those of each tracked input, by name.
    """
    given = [inputs] if isinstance(inputs, str | PathLike) else list(inputs)
    if not given and isinstance(detector, Detector):
        raise InputError("inputs is empty: name an image, a folder, a video or a stream")
    for name, value in {"output": output, "draw": draw, "blur": blur, "crops": crops}.items():
        refuse_address(name, value)
    wanted = {Drawings: draw, Crops: crops, BlurredCopies: blur}
    folders = {kind: Path(folder) for kind, folder in wanted.items() if folder is not None}
    with ExitStack() as stack:
        names = [each if isinstance(each, str) else Path(each) for each in given]
        sources = find_sources(names, stack, is_output := earlier_outputs(folders.values(), given))
        finder: Detector | MatchedBoxes
        if isinstance(detector, AnnotatedBoxes):
            sources = sources or listed_sources([*filterfalse(is_output, detector.images())])
            protect, finder = [*protect, *detector.files], detector.matched(sources)
            threads = detector.threads
        else:
            finder = detector if blur is None else detector.for_hiding()
            threads = detector.options.threads or usable_cores()
        ids = None if annotations is None else Path(annotations)
        guard = Guard([*(each.path for each in sources), *protect, *filter(None, [ids])], force)
        run = Run(sources, detector.labels, guard, parts, threads, Blur(blur_style, blur_margin))
        if track or len(lines) or len(zones) or format == "totals":
            run.trackers = _trackers(detector, sources, lines, zones)
        outputs = [kind(folder, run) for kind, folder in folders.items()]
        revealing = (at for each in outputs if not each.is_published for at in each.subfolders())
        check_apart(folders.get(BlurredCopies), revealing)
        for folder in folders.values():
            make_folder(folder)
        place = Path(output) if isinstance(output, str | PathLike) else output
        write = stack.enter_context(results_writer(run, format, place, ids))
        on_error = on_error or logging.getLogger(__name__).warning
        batch = Batch(finder, write, outputs, progress, executor, threads, on_error, on_stop)
        batch.trackers = run.trackers
        batch.run(sources)
    return batch


def _trackers(
    detector: Detector | AnnotatedBoxes,
    sources: Sequence[Source],
    lines: Sequence[ArrayLike],
    zones: Sequence[ArrayLike],
) -> dict[Source, Tracker]:
    if not isinstance(detector, Detector):
        raise InputError("tracking needs a model: annotations are of single images")
    if stills := [source for source in sources if not source.has_frames]:
        raise InputError(
            f"tracking needs videos, not still images such as {some(stills, 3)}; --format counts "
            "counts in those, and the frames of one video can be piped to -"
        )
    return {source: Tracker(detector, lines, zones) for source in sources}


def earlier_outputs(folders: Iterable[Path], inputs: Iterable[AnyPath]) -> Callable[[Path], bool]:
    """A test for the files of an earlier run, which are no input to `detect . --draw out`."""
    given = {at for each in inputs for at in Path(os.path.realpath(each), "file").parents}
    places = {folder.resolve() for folder in folders} - given
    return lambda path: not places.isdisjoint(path.resolve().parents) and bool(read_mark(path))
