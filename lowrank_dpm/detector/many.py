"""Sharing many images among threads, or among the batches of a GPU."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from array_api_compat import is_array_api_obj

from lowrank_dpm.boxes import Detections
from lowrank_dpm.detector.variant import Variant
from lowrank_dpm.images import Frame, is_several
from lowrank_dpm.parallel.threads import map_ahead, noting
from lowrank_dpm.support.arrays import Array
from lowrank_dpm.support.errors import InputError

Pending: TypeAlias = Array | Exception | Callable[[], Array | Exception]
"""An image's pixels, or the error of reading it, or a function that decodes it and gives either."""

_SMALL_IMAGE = 1_500_000
"""Images up to this many pixels get a thread each. Larger ones take turns on all the threads, so
that memory does not multiply."""
BATCH_IMAGES, BATCH_PIXELS = 8, 8_000_000
"""A batch ends when it reaches either. The pixels are those of the enlarged images."""


class _Batch(NamedTuple):
    """Some images or errors, and the places among them of those that each variant searches."""

    images: list[Array | Exception]
    places: dict[Variant, list[int]]


def check_several(images: Any, caller: str) -> None:
    if is_several(images):
        return
    if is_array_api_obj(images):
        given = f"an array of shape {tuple(images.shape)} is one"
    else:
        given = f"was given one {type(images).__name__}"
    raise InputError(f"{caller} takes several images, but {given}: give a list, such as [image]")


def paired_with_frames(
    frames: Iterable[Frame], detect_many: Callable[[Iterable[Array]], Iterator[Any]]
) -> Iterator[tuple[Frame, Detections]]:
    waiting = deque[Frame]()
    results = detect_many(frame.pixels for frame in noting(frames, waiting))
    return ((waiting.popleft(), found) for found in results)


def on_threads(
    images: Iterable[Pending],
    detect: Callable[[Array], Detections],
    threads: int,
    enlargement: float,
) -> Iterator[Detections | Exception]:
    def start(image: Pending) -> Detections | Array | Exception:
        if isinstance(pixels := _decoded(image), Exception):
            return pixels
        is_small = math.prod(pixels.shape[:2]) * enlargement**2 <= _SMALL_IMAGE
        return detect(pixels) if is_small else pixels

    for done in map_ahead(start, images, threads):
        yield done if isinstance(done, Detections | Exception) else detect(done)


def in_batches(
    images: Iterable[Pending], variant_for: Callable[[Array], Variant], threads: int
) -> Iterator[Detections | Exception]:
    """Threads only decode. Each batch is started before the host waits for the one before it."""
    failures: list[Exception] = []

    def until_failure() -> Iterator[Array | Exception]:
        """As in a plain loop, what came before a failing source is still delivered."""
        try:
            yield from map_ahead(_decoded, images, threads)
        except Exception as error:
            failures.append(error)

    started: Iterable[Detections | Exception] = ()
    for following in map(_started, _batches(until_failure(), variant_for)):
        yield from started
        started = following
    yield from started
    if failures:
        raise failures[0]


def _batches(
    images: Iterable[Array | Exception], variant_for: Callable[[Array], Variant]
) -> Iterator[_Batch]:
    """Each variant is searched apart, so a batch is longer if it has grey and colour images."""
    batch, pixels = _Batch([], defaultdict(list)), 0.0
    for image in images:
        if not isinstance(image, Exception):
            batch.places[variant := variant_for(image)].append(len(batch.images))
            pixels += math.prod(image.shape[:2]) * variant.enlargement**2
        batch.images.append(image)
        shares = max(len(batch.places), 1)
        if len(batch.images) >= shares * BATCH_IMAGES or pixels >= shares * BATCH_PIXELS:
            yield batch
            batch, pixels = _Batch([], defaultdict(list)), 0.0
    yield batch


def _started(batch: _Batch) -> Iterator[Detections | Exception]:
    """Queues the searches at once. Only reading the results waits for them."""
    images = {variant: [batch.images[at] for at in own] for variant, own in batch.places.items()}
    searched = {variant: list(variant.engine.search_many(own)) for variant, own in images.items()}

    def results() -> Iterator[Detections | Exception]:
        done: dict[int, Detections] = {}
        for variant, places in batch.places.items():
            found = list(map(variant.boxes, searched.pop(variant)))
            done.update(zip(places, variant.stages_of_batch(found, images[variant]), strict=True))
        yield from (done.get(place, image) for place, image in enumerate(batch.images))

    return results()


def _decoded(image: Pending) -> Array | Exception:
    return image() if callable(image) else image
