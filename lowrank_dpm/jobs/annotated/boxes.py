"""The boxes of a data set, for the inputs of `detect_files`."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lowrank_dpm.boxes import Detections
from lowrank_dpm.datasets import UNNAMED, Dataset, Sample
from lowrank_dpm.datasets.catalog import Entry
from lowrank_dpm.datasets.folders import listing_once
from lowrank_dpm.datasets.formats import yolo
from lowrank_dpm.datasets.loading import distinct_entries
from lowrank_dpm.datasets.locating import passing_over
from lowrank_dpm.datasets.parsing import some, warn_of
from lowrank_dpm.datasets.placement import place_on_images
from lowrank_dpm.datasets.recognition import find_catalog
from lowrank_dpm.datasets.sample import plain_label
from lowrank_dpm.images import read_image
from lowrank_dpm.jobs.annotated.matching import annotated_images, fitted
from lowrank_dpm.jobs.files.marks import read_mark
from lowrank_dpm.jobs.sources import Source
from lowrank_dpm.parallel.threads import map_ahead, usable_cores
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError, MissingExtraError
from lowrank_dpm.support.files import AnyPath
from lowrank_dpm.support.words import counted

_UNREADABLE = (InputError, MissingExtraError, OSError)


class AnnotatedBoxes:
    """The boxes of a data set, which `detect_files` takes in place of a detector.

    All the splits count, and so do difficult, crowd and ignored boxes. A polygon gives the box
    around it. Boxes that were drawn at another size of the image are scaled.

    An input gets the boxes of the same file, or of an exact copy. Annotations whose image is not
    found go by its name, with as many folders as tell it from its namesakes. Any other input, such
    as a video, is an error and gets no copy.

    Args:
        path: What `load_dataset` takes, with or without the images.
        labels: Take only the boxes that have these labels. None: all.
        threads: For reading and writing images. None: the cores that this process may use.
    """

    def __init__(
        self, path: AnyPath, labels: str | Sequence[str] | None = None, threads: int | None = None
    ) -> None:
        self.path, self.threads = Path(path), usable_cores() if threads is None else threads
        check_number("threads", self.threads, 1, whole=True)
        with passing_over(read_mark):  # Blurred copies and drawings have their originals' names.
            entries = _read_entries(Path(os.path.realpath(path)))
        self.files = {entry.origin for entry in entries}
        shapes = (shape for entry in entries for shape in entry.shapes if shape.box)
        named = {plain_label(shape.label) for shape in shapes if shape.label or not shape.ignore}
        present = sorted(named) or [UNNAMED]
        wanted = [labels] if isinstance(labels, str) else labels or present
        self.labels = tuple(dict.fromkeys(map(plain_label, wanted)))
        if unknown := [label for label in self.labels if label not in present]:
            raise InputError(f"{path}: no box is labelled {unknown[0]!r}, but {some(present)}")
        self._entries = defaultdict[Path, list[Entry]](list)
        for entry in entries:
            # An ignored place without a label may hold anything.
            entry.shapes = [
                shape._replace(label=shape.label or self.labels[0]) if shape.ignore else shape
                for shape in entry.shapes
            ]
            self._entries[entry.image].append(entry)
        self._by_name = {image.name: image for image in self._entries}

    def images(self) -> list[Path]:
        """The annotated images, which are the inputs if none are given."""
        if missing := [image.name for image in self._entries if not image.is_file()]:
            raise InputError(
                f"{self.path}: found no file for {counted(len(missing), 'image')} "
                f"({some(missing, 3)}); give the images or their folder as inputs"
            )
        return list(self._entries)

    def matched(self, sources: Sequence[Source]) -> "MatchedBoxes":
        """The boxes of these sources. It is an error if all of them are left out."""
        images = annotated_images([source.path for source in sources], list(self._entries))
        entries, resized, left_out = list[Entry](), [], dict[Source, InputError]()
        for source in sources:
            try:
                own = self._entries_of(source, images.get(source.path, []))
                entries += (placed := [fitted(entry, source.path) for entry in own])
                resized += [source] if own[0].size != placed[0].size else []
            except _UNREADABLE as error:
                left_out[source] = InputError(f"{source.in_words} is left out: {error}")
        if not entries:
            others = "; so are all the other inputs" if len(sources) > 1 else ""
            raise InputError(f"{left_out[sources[0]]}{others}")
        warn_of(resized, "image", "Scaled the boxes of {} annotated at another size")
        return MatchedBoxes(self._placed(entries), left_out, self.threads)

    def _entries_of(self, source: Source, images: Sequence[Path]) -> list[Entry]:
        if source.has_frames or source.given_as:
            raise InputError("annotations are of single images, not of videos, pages or pipes")
        if not images:
            namesake = self._by_name.get(source.path.name)
            doubt = f"; its {namesake} is another file, or may be" if namesake else ""
            raise InputError(f"{self.path} does not annotate it{doubt}")
        return [entry for image in images for entry in self._entries[image]]

    def _placed(self, entries: Sequence[Entry]) -> dict[Path, Detections]:
        entries, samples, found = distinct_entries(entries), dict[Path, Sample](), {}
        for entry, sample in zip(entries, place_on_images(entries), strict=True):
            own, earlier = (
                sample.where(np.isin(sample.labels, self.labels)),
                samples.get(entry.image),
            )
            samples[entry.image] = own.with_boxes_of(earlier) if earlier else own
        usable = Dataset.from_samples(samples.values(), str(self.path))
        for path, sample in zip(samples, usable, strict=True):
            class_ids = np.array([self.labels.index(label) for label in sample.labels], int)
            inside = sample.boxes.clip(0, sample.image_size * 2)
            found[path] = Detections.of_boxes(inside, self.labels, class_ids)
        return found


@dataclass(frozen=True)
class MatchedBoxes:
    """The boxes of each input that has annotations, and why each of the others has none."""

    found: dict[Path, Detections]
    left_out: dict[Source, InputError]
    threads: int

    def detect_many(
        self, images: Iterable[Path], *, executor: object, on_error: Callable[[Exception], None]
    ) -> Iterator[Detections]:
        """As a detector's. Each image is decoded, so that a damaged one does not end the run."""

        def boxes(path: Path) -> Detections | Exception:
            try:
                read_image(path)
            except _UNREADABLE as error:
                return error
            return self.found[path]

        for result in map_ahead(boxes, images, self.threads):
            if isinstance(result, Exception):
                on_error(result)
            yield result if isinstance(result, Detections) else Detections.of_boxes([])


@listing_once()
def _read_entries(path: Path) -> list[Entry]:
    """Those of every split. YOLO's reader starts from the images, so it needs help without them."""
    try:
        catalog = find_catalog(path)
    except InputError:
        if entries := yolo.without_images(path):
            return entries
        raise
    entries = catalog.read(list(catalog.splits), path)
    if catalog.format == "YOLO":
        entries = [entry for entry in entries if entry.image.is_file()]
        if not any(entry.shapes for entry in entries):
            entries = yolo.without_images(path) or entries
    if not entries:
        raise InputError(f"{path} ({catalog.format}) lists no annotated images")
    return entries
