"""Checks a user's arguments, reads the images, and calls an engine."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from array_api_compat import is_array_api_obj
from PIL import Image

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.engine import Detections, Pending, SearchOptions
from lowrank_dpm.engine.base import hold
from lowrank_dpm.images import MAX_PIXELS, ImageError, ImageSource, as_image
from lowrank_dpm.model import Model
from lowrank_dpm.model.loading import ModelSource, load_models
from lowrank_dpm.model.model_set import with_labels
from lowrank_dpm.parallel.executors import map_shared
from lowrank_dpm.support.arrays import Array
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError, MissingExtraError

_MOST_CHANNELS = 4
_HIDING_PIXELS = 12_000_000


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
    ) -> None:
        options = SearchOptions(search, threshold, min_size, max_size, overlap, components, threads)
        is_one = isinstance(model, Model | str | PathLike) or not isinstance(model, Iterable)
        sources: Any = [model] if is_one else model
        models = [each for source in sources for each in load_models(source)]
        if labels is not None:
            models = with_labels(models, [labels] if isinstance(labels, str) else labels)
        if not models:
            raise InputError("a detector needs at least one model")
        self.models = tuple(models)
        self._compile(get_backend(backend), options)

    def _compile(self, backend: Backend, options: SearchOptions) -> None:
        self.options, self._engine = options, backend.compile(self.models, options)
        self.searches = self._engine.searches

    def _with(self, **changes: Any) -> "Detector":
        changed = copy.copy(self)
        changed._compile(self._engine.backend, replace(self.options, **changes))
        return changed

    def __repr__(self) -> str:
        pairs = zip(self.models, self.searches, strict=True)
        return f"<Detector of {', '.join(f'{model.label} ({search})' for model, search in pairs)}>"

    def at_floor(self) -> "Detector":
        """The detector that evaluation uses: at each model's floor, unless it has a threshold."""
        return self if self.options.threshold is not None else self._with(towards_floor=1.0)

    def for_hiding(self) -> "Detector":
        """A detector that misses less, at the price of time and of more false alarms.

        Unless this one has a `threshold`, it lies halfway from the operating point to the floor.
        Unless it has a `min_size`, objects of half the usual size are found too, as far as the
        enlarged image stays within 12 megapixels.
        """
        return self._with(towards_floor=0.5, finer_up_to=_HIDING_PIXELS)

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the models, each once."""
        return tuple(dict.fromkeys(model.label for model in self.models))

    def detect(self, image: ImageSource) -> Detections:
        """The objects in an image, given as a path, a PIL image or an RGB array."""
        return self._engine.detect(self._read(image))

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
            return self._engine.no_detections()

        if executor is None:
            results = self._engine.detect_many(map(self._pending, images))
        else:
            # An executor already runs a task on each core.
            worker = self._with(threads=self.options.threads or 1)
            sent = map(self._sendable, images)
            results = map_shared(Detector._detect_sent, worker, sent, executor=executor)
        return (finish(result) for result in results)

    def pyramid(self, image: ImageSource) -> list[Array]:
        """The HOG levels that `detect` searches, by falling image size and rising cell size."""
        pixels = self._read(image)
        return self._engine.engine_for(pixels).levels(pixels)

    def _pending(self, image: ImageSource) -> Pending:
        """Files are left for threads to decode. Any other source may close once it is passed."""
        read = partial(self._try_reading, image)
        return read if isinstance(image, str | PathLike) else read()

    def _sendable(self, image: ImageSource) -> Path | Array | Exception:
        is_path = isinstance(image, str | PathLike)
        return Path(image).absolute() if is_path else hold(self._try_reading(image))  # type: ignore[arg-type]

    def _detect_sent(self, image: Path | Array | Exception) -> Detections | Exception:
        pixels = self._try_reading(image) if isinstance(image, Path) else image
        return pixels if isinstance(pixels, Exception) else self._engine.detect(pixels)

    def _read(self, image: ImageSource) -> Array:
        name = image if isinstance(image, str | PathLike) else "the image"
        return as_image(image, partial(self._check_size, str(name)))

    def _try_reading(self, image: ImageSource) -> Array | Exception:
        try:
            return self._read(image)
        except (ImageError, OSError, MissingExtraError) as error:
            return error

    def _check_size(self, name: str, rows: int, columns: int) -> None:
        enlargement = self._engine.enlargement
        if rows * columns * enlargement**2 <= MAX_PIXELS:
            return
        size, limit = (
            f"{name}: {columns}x{rows} pixels",
            f"the limit of {MAX_PIXELS // 10**6} megapixels",
        )
        if rows * columns > MAX_PIXELS:
            raise ImageError(f"{size} is over {limit} at any min_size; shrink or crop the image")
        room = math.sqrt(MAX_PIXELS / (rows * columns))
        fitting = max(scanner.min_size_for(room) for scanner in self._engine.scanners)
        raise ImageError(
            f"{size}, enlarged {enlargement:.1f} times, is over {limit}; "
            f"the smallest min_size that fits is {fitting}"
        )


def check_several(images: Any, caller: str) -> None:
    """One image could be iterated too, and each of its rows taken for an image."""
    if is_array_api_obj(images):
        # Three axes are a stack of grey images only if the last cannot be colour channels.
        shape = tuple(images.shape)
        if len(shape) > 3 or (len(shape) == 3 and shape[2] > _MOST_CHANNELS):
            return
        given = f"an array of shape {shape} is one"
    elif isinstance(images, bytes | Image.Image) or not isinstance(images, Iterable):
        given = f"was given one {type(images).__name__}"
    else:
        return
    raise InputError(f"{caller} takes several images, but {given}: give a list, such as [image]")


def hog(image: ImageSource, cell_size: int = 8, backend: str | Backend = "numpy") -> Array:
    """The HOG features of an image: float32 (rows, columns, 32), as an array of the backend.

    There are round(side / cell_size) - 2 cells along each side. Channels 0 to 17 are signed
    orientations, 18 to 26 unsigned ones, 27 to 30 gradient energy, and 31 is zero.
    """
    check_number("cell_size", cell_size, 1, 64, whole=True)
    return (
        get_backend(backend)
        .compile([], SearchOptions(threads=1))
        .hog(as_image(image), int(cell_size))
    )
