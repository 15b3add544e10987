"""Sharing many images among threads, or among the batches of a GPU."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, TypeAlias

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
    """Threads only decode. Consecutive images of one variant go through its engine together."""
    failures: list[Exception] = []

    def until_failure() -> Iterator[Array | Exception]:
        """As in a plain loop, what came before a failing source is still delivered."""
        try:
            yield from map_ahead(_decoded, images, threads)
        except Exception as error:
            failures.append(error)

    def variant_of(pixels: Array | Exception) -> Variant | None:
        return None if isinstance(pixels, Exception) else variant_for(pixels)

    for variant, run in groupby(until_failure(), variant_of):
        if variant is None:
            yield from run
        else:
            waiting = deque[Array]()
            for candidates in variant.engine.search_many(noting(run, waiting)):
                yield variant.stages(variant.boxes(candidates), waiting.popleft())
    if failures:
        raise failures[0]


def _decoded(image: Pending) -> Array | Exception:
    return image() if callable(image) else image
