"""Thread pools for kernels that release the GIL, safe to use after a fork."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import loky

Item = TypeVar("Item")
Result = TypeVar("Result")

_pools: dict[tuple[int, int], ThreadPoolExecutor] = {}
_state = threading.local()


def usable_cores() -> int:
    """The cores that this process may run on, or as many as a container's quota keeps busy."""
    return loky.cpu_count()


def _pool(threads: int) -> ThreadPoolExecutor:
    # A forked child inherits the parent's pools without their threads, so it needs its own.
    key = os.getpid(), threads
    if key not in _pools:
        mark = (_state, "in_pool", True)
        _pools.setdefault(key, ThreadPoolExecutor(threads, "lowrank-dpm", setattr, mark))
    return _pools[key]


def _runs_inline(threads: int) -> bool:
    """A pool's thread does its own subtasks: waiting for the pool could wait forever."""
    return threads == 1 or getattr(_state, "in_pool", False)


def map_all(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """The results in order. The caller's thread works too, so short jobs wait for no one."""
    if len(items) < 2 or _runs_inline(threads):
        return [function(item) for item in items]
    # A helper that is cancelled stays in the pool's queue for a while. It must not keep the
    # function's buffers alive, so it reaches the function only through this list.
    waiting, results = deque(enumerate(partial(function, item) for item in items)), {}

    def work() -> None:
        while True:
            try:
                index, task = waiting.popleft()
            except IndexError:
                return
            results[index] = task()

    helpers = [_pool(threads).submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        waiting.clear()
        # Helpers write to buffers that the caller owns, so they must end even after an error.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error
    return [results[index] for index in range(len(items))]


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """The results lazily and in order, with a bounded number of items in flight."""
    if _runs_inline(threads):
        yield from map(function, items)
    else:
        pool = _pool(threads)
        yield from in_order(lambda item: pool.submit(function, item), items, lambda: threads + 2)


def in_order(
    submit: Callable[[Item], Future[Result]],
    items: Iterable[Item],
    limit: Callable[[], int],
    wait: Callable[[Future[Result]], Result] = Future.result,
) -> Generator[Result, None, None]:
    """Submit the items and yield their results in order, with at most `limit()` outstanding."""
    in_flight: deque[Future[Result]] = deque()
    source = iter(items)
    try:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception:
                # As in a plain loop, what came before a failing source is still delivered.
                while in_flight:
                    yield wait(in_flight.popleft())
                raise
            in_flight.append(submit(item))
            while len(in_flight) >= limit():
                yield wait(in_flight.popleft())
        while in_flight:
            yield wait(in_flight.popleft())
    finally:
        for future in in_flight:
            future.cancel()


def noting(items: Iterable[Item], waiting: deque[Item]) -> Iterator[Item]:
    """Keeps each item until its result comes. `tee` would keep dozens of frames longer."""
    for item in items:
        waiting.append(item)
        yield item
