"""The detector. `Detector.detect` shows the five steps from an image to its objects."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, Self

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.boxes import Detections
from lowrank_dpm.detector.hiding.following import FrameSearch
from lowrank_dpm.detector.hiding.sizes import VERIFIED_TOWARDS_FLOOR, Sizes
from lowrank_dpm.detector.hiding.thorough import CUT_TOWARDS_FLOOR, Detect, ThoroughSearch
from lowrank_dpm.detector.levels import Levels
from lowrank_dpm.detector.many import (
    Pending,
    check_several,
    in_batches,
    on_threads,
    paired_with_frames,
)
from lowrank_dpm.detector.monochrome import is_monochrome
from lowrank_dpm.detector.variant import Variant, no_detections
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.engine.geometry import plan_passes
from lowrank_dpm.images import MAX_PIXELS, Frame, ImageError, ImageSource, as_image, image_size
from lowrank_dpm.model import Model
from lowrank_dpm.model.loading import ModelSource, load_models
from lowrank_dpm.model.model_set import with_labels
from lowrank_dpm.parallel.executors import map_shared
from lowrank_dpm.stages.verifier import Verification
from lowrank_dpm.support.arrays import Array, to_host
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError, MissingExtraError


class Detector:
    """Finds the objects of one or more models, which share one feature pyramid.

    A detector can be pickled, called from many threads at once, and on the CPU used after a fork.

    Args:
        model: A `Model`, a `ModelSet`, a bundled name or a path; or a list of them.
        backend: A name from `available_backends()`, or a `Backend`.
        search: "exact", "coarse_to_fine", "cascade", "neighborhood" or "flex3d". "auto" is
            "coarse_to_fine" for a model that was calibrated for it, and "neighborhood" for other
            calibrated ones. It is "exact" for the rest, and at a threshold under the floor.
        threshold: Only higher scores are returned. None: each model's operating point.
        min_size: The height in pixels of the smallest object to look for. Under a model's own
            `min_size` it enlarges the image; over it, it saves time.
        max_size: The height of the largest.
        overlap: NMS drops a box if a better one covers more than this share. None: the model's.
        components: The indices of the components to try. None: all.
        threads: CPU threads. None: the cores that this process may use.
        labels: Run only the models that have these labels. None: all.
        confidence: In place of `threshold`, only detections that are right with a higher
            probability are returned. It reaches no lower than each model's floor.

    Attributes:
        models: The loaded models, in the order of `Detections.class_ids`.
        searches: The search that each of them gets.
    """

    def __init__(
        self,
        model: ModelSource | Sequence[ModelSource],
        backend: str | Backend = "numpy",
        search: str = "auto",
        threshold: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        overlap: float | None = None,
        components: Sequence[int] | None = None,
        threads: int | None = None,
        labels: str | Sequence[str] | None = None,
        confidence: float | None = None,
    ) -> None:
        options = SearchOptions(
            search, threshold, min_size, max_size, overlap, components, threads, confidence
        )
        is_one = isinstance(model, Model | str | PathLike) or not isinstance(model, Iterable)
        sources: Any = [model] if is_one else model
        models = [each for source in sources for each in load_models(source)]
        if labels is not None:
            models = with_labels(models, [labels] if isinstance(labels, str) else labels)
        if not models:
            raise InputError("a detector needs at least one model")
        self._compile(models, get_backend(backend), options)

    def detect(self, image: ImageSource) -> Detections:
        """The objects in an image, given as a path, a file's bytes, a PIL image or an RGB array."""
        pixels = self._read(image)
        variant = self._variant_for(pixels)
        candidates = variant.engine.search(pixels)
        found = variant.boxes(candidates)
        return variant.stages(found, pixels)

    def _read(self, image: ImageSource) -> Array:
        name = image if isinstance(image, str | PathLike) else "the image"
        return as_image(image, partial(self._check_size, str(name)))

    def _variant_for(self, pixels: Array) -> Variant:
        has_choice = any(model.grey for model in self.models)
        return self._for_grey if has_choice and is_monochrome(pixels) else self._usual

    @cached_property
    def _for_grey(self) -> Variant:
        return Variant(
            self._backend, [model.for_grey() for model in self.models], self._usual.engine.options
        )

    def _compile(self, models: Sequence[Model], backend: Backend, options: SearchOptions) -> None:
        self.models, self._backend, self.options = tuple(models), backend, options
        for model in models:  # That variant is compiled when it is needed, but refused at once.
            options.search_for(model.for_grey())
        self._usual = Variant(backend, models, options)
        self.searches = tuple(search.value for search in self._usual.engine.searches)
        self._enlargement, self._in_batches = self._usual.enlargement, backend.works_in_batches

    @classmethod
    def _of(cls, models: Sequence[Model], backend: Backend, options: SearchOptions) -> Self:
        detector = cls.__new__(cls)
        detector._compile(models, backend, options)
        return detector

    def _with(self, **changes: Any) -> Self:
        return self._of(self.models, self._backend, replace(self.options, **changes))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self.models, self._backend, self.options)

    def __repr__(self) -> str:
        pairs = zip(self.models, self.searches, strict=True)
        return f"<Detector of {', '.join(f'{model.label} ({search})' for model, search in pairs)}>"

    def at_floor(self) -> "Detector":
        """The detector that evaluation uses: at each model's floor, unless it has a threshold."""
        return self if self.options.has_threshold else self._with(towards_floor=1.0)

    def for_hiding(self) -> "Detector":
        """A detector that misses less, at the price of time and of more false alarms.

        It also finds objects that the frame cuts, and those of an image that lies on its side or
        upside down. Unless this one has a `threshold`, that lies about halfway from the operating
        point to the floor. Unless it has a `min_size`, it finds objects of half the usual size too.
        Its `detect_frames` searches a video where it changes, and follows what it finds.
        """
        return HidingDetector._of(
            self.models, self._backend, replace(self.options, towards_floor=0.5)
        )

    def for_tracking(self, rows: int) -> "Detector":
        """The detector that a `Tracker` uses on frames of this height.

        Unless this one has a `threshold`, it also gives the weak detections that continue a track.
        Unless it has a `min_size`, objects down to a tenth of the frame's height are found, but
        none under 48 pixels or half the usual size.
        """
        smallest = max(rows / 10, 48)
        models = [
            model.enlarged(min(max(model.min_size / smallest, 1), 2)) for model in self.models
        ]
        return self._of(models, self._backend, replace(self.options, towards_floor=0.75))

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the models, each once."""
        return tuple(dict.fromkeys(model.label for model in self.models))

    def detect_many(
        self,
        images: Iterable[ImageSource],
        *,
        executor: Executor | None = None,
        on_error: Callable[[Exception], None] | None = None,
    ) -> Iterator[Detections]:
        """The objects in each image: lazily, in order, and with a bounded number in memory.

        Args:
            images: What `detect` takes, one after another.
            executor: A `concurrent.futures` executor or a Dask client to share the images among.
                Its workers open paths themselves, and use one thread an image unless `threads`
                was given.
            on_error: Is given the error of an image that cannot be read, in place of its being
                raised. That image's result is then empty.
        """
        if isinstance(images, str | PathLike):
            name = repr(str(images))
            call = (
                f"detect_many(list_images({name}))" if Path(images).is_dir() else f"detect({name})"
            )
            raise InputError(f"detect_many takes several images: use {call}")
        check_several(images, "detect_many")

        def finish(result: Detections | Exception) -> Detections:
            if isinstance(result, Detections):
                return result
            if on_error is None:
                raise result
            on_error(result)
            return no_detections(self._backend, self.models)

        if executor is None:
            results = self._detect_here(images)
        else:
            # An executor already runs a task on each core.
            worker = self._with(threads=self.options.threads or 1)
            sent = map(self._sendable, images)
            results = map_shared(Detector._detect_sent, worker, sent, executor=executor)
        return (finish(result) for result in results)

    def detect_frames(
        self, frames: Iterable[Frame], *, executor: Executor | None = None, at_once: bool = False
    ) -> Iterator[tuple[Frame, Detections]]:
        """Each frame of one video or document, with its objects.

        Args:
            frames: In their order.
            executor: As for `detect_many`.
            at_once: Whether to give each result before the next frame is read, as a live source
                needs. Reading ahead is faster.
        """
        if at_once:
            return ((frame, self.detect(frame.pixels)) for frame in frames)
        return paired_with_frames(frames, partial(self.detect_many, executor=executor))

    def pyramid(self, image: ImageSource) -> Levels:
        """The HOG levels that `detect` searches, by falling image size and rising cell size.

        The list also has their `scales` and `cell_sizes`.
        """
        pixels = self._read(image)
        engine = self._variant_for(pixels).engine
        [(plan, _)] = plan_passes(tuple(pixels.shape[:2]), engine.scanners, divisible=False)
        return Levels(
            engine.build_pyramid(pixels, plan).levels(),
            [2 ** (-level.step / plan.steps_per_octave) for level in plan.levels],
            [level.cell_size for level in plan.levels],
        )

    def _detect_here(self, images: Iterable[ImageSource]) -> Iterator[Detections | Exception]:
        threads, in_batch = self._usual.engine.threads, self._in_batches

        def pending(image: ImageSource) -> Pending:
            """Files are left for threads to decode. Any other source may change once passed."""
            if isinstance(image, str | PathLike | bytes):
                return partial(self._try_reading, image)
            pixels, reads_ahead = self._try_reading(image), in_batch or threads > 1
            is_held = reads_ahead and not isinstance(pixels, Exception)
            return self._backend.hold(pixels) if is_held else pixels

        if in_batch:
            return in_batches(map(pending, images), self._variant_for, threads)
        return on_threads(map(pending, images), self.detect, threads, self._enlargement)

    def _sendable(self, image: ImageSource) -> Path | bytes | Array | Exception:
        if isinstance(image, str | PathLike):
            return Path(image).absolute()
        if isinstance(image, bytes):
            return image
        pixels = self._try_reading(image)
        return pixels if isinstance(pixels, Exception) else to_host(pixels).copy()

    def _detect_sent(self, image: Path | bytes | Array | Exception) -> Detections | Exception:
        pixels = self._try_reading(image) if isinstance(image, Path | bytes) else image
        return pixels if isinstance(pixels, Exception) else self.detect(pixels)

    def _try_reading(self, image: ImageSource) -> Array | Exception:
        try:
            return self._read(image)
        except (ImageError, OSError, MissingExtraError) as error:
            return error

    def _check_size(self, name: str, rows: int, columns: int) -> None:
        if rows * columns * self._usual.enlargement**2 <= MAX_PIXELS:
            return
        size, limit = (
            f"{name}: {columns}x{rows} pixels",
            f"the limit of {MAX_PIXELS // 10**6} megapixels",
        )
        if rows * columns > MAX_PIXELS:
            raise ImageError(f"{size} is over {limit} at any min_size; shrink or crop the image")
        room = math.sqrt(MAX_PIXELS / (rows * columns))
        fitting = max(scanner.min_size_for(room) for scanner in self._usual.engine.scanners)
        raise ImageError(
            f"{size}, enlarged {self._usual.enlargement:.1f} times, is over {limit}; "
            f"the smallest min_size that fits is {fitting}"
        )


class HidingDetector(Detector):
    """What `Detector.for_hiding` gives. It runs the five steps on several views of each image."""

    def _compile(self, models: Sequence[Model], backend: Backend, options: SearchOptions) -> None:
        super()._compile(models, backend, options.with_default_threshold(0))
        finer = [model.enlarged(2) for model in models]

        def down_to(towards_floor: float) -> _ViewDetector:
            lowest = options.with_default_threshold(towards_floor)
            is_lower = any(options.threshold_for(m) < lowest.threshold_for(m) for m in models)
            return _ViewDetector._of(
                finer, backend, options if options.has_threshold and is_lower else lowest
            )

        self._close = down_to(max(options.towards_floor, CUT_TOWARDS_FLOOR))
        is_verified = all(map(Verification.is_in, models))
        for_new = down_to(VERIFIED_TOWARDS_FLOOR) if is_verified else self._close
        self.searches = self._close.searches
        self._sizes = Sizes(for_new.limited, self._close.limited, finer, options)
        sure = _ViewDetector._of(finer, backend, options.with_default_threshold(0))
        detects = super().detect, sure.detect, self._close.detect
        self._search = ThoroughSearch(*detects, models, options, backend)
        self.options, self._enlargement, self._in_batches = options, self._close._enlargement, False

    def detect(self, image: ImageSource) -> Detections:
        return self._search(to_host(self._read(image)))

    def detect_frames(
        self, frames: Iterable[Frame], *, executor: Executor | None = None, at_once: bool = False
    ) -> Iterator[tuple[Frame, Detections]]:
        if executor is not None and not at_once:
            return super().detect_frames(frames, executor=executor)
        return self._following(frames, at_once)

    def _following(
        self, frames: Iterable[Frame], at_once: bool
    ) -> Iterator[tuple[Frame, Detections]]:
        def size_if_timed(frame: Frame) -> tuple[int, int] | None:
            return None if frame.time is None else image_size(frame.pixels)

        for size, run in groupby(frames, size_if_timed):
            if size is None:  # Pages have nothing to do with each other.
                yield from super().detect_frames(run, at_once=at_once)
            else:
                self._check_size("the image", *size)
                yield from FrameSearch(self._search, self._sizes, self._backend, size)(run, at_once)

    def pyramid(self, image: ImageSource) -> Levels:
        return self._close.pyramid(self._read(image))

    def _check_size(self, name: str, rows: int, columns: int) -> None:
        """Searches that can take a pyramid piece by piece may pass the limit as they enlarge."""
        super()._check_size(name, rows, columns)
        if any(search.compares_scales for search in self._usual.engine.searches):
            self._close._check_size(name, rows, columns)


class _ViewDetector(Detector):
    def _read(self, image: ImageSource) -> Array:
        """A view is made from an image that has been checked."""
        return image

    def limited(self, min_size: float | None, max_size: float) -> Detect:
        return self._with(min_size=min_size, max_size=max_size).detect


def hog(image: ImageSource, cell_size: int = 8, backend: str | Backend = "numpy") -> Array:
    """The HOG features of an image: float32 (rows, columns, 32), as an array of the backend.

    There are round(side / cell_size) - 2 cells along each side. Channels 0 to 17 are signed
    orientations, 18 to 26 unsigned ones, 27 to 30 gradient energy, and 31 is zero. With the backend
    "jax" it can be called under `jax.jit` and `jax.vmap`.
    """
    check_number("cell_size", cell_size, 1, 64, whole=True)
    chosen = get_backend(backend)
    return chosen.hog(chosen.read(image), int(cell_size))
