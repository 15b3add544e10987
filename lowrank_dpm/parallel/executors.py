"""Mapping a function over threads, processes or a cluster, with one large shared argument."""

import hashlib
import pickle
import tempfile
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lowrank_dpm.parallel.threads import in_order, map_ahead, usable_cores
from lowrank_dpm.support.errors import InputError

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_KEPT = 4
"""A pool never tells its workers that a map has ended, so they keep only the latest few values."""
_kept: OrderedDict[str, Any] = OrderedDict()
_keeping = threading.Lock()


def map_shared(
    function: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item],
    *,
    executor: Executor | None = None,
    threads: int = 1,
) -> Iterator[Result]:
    """`function(shared, item)` for each item: lazily, in order, with bounded work in flight.

    Args:
        function: Must not change `shared`, and may run again for an item whose worker died. It
            travels with every item, so for processes it is a small, picklable function.
        shared: Is pickled once, and unpickled once in each worker process.
        items: Paths among them should be absolute, as workers may run in another folder.
        executor: Any `concurrent.futures` executor, or a Dask client. It is left running.
        threads: How many of this process's threads to use if there is no executor.
    """
    if executor is None:
        return map_ahead(partial(function, shared), items, threads)
    if isinstance(executor, ThreadPoolExecutor):
        return in_order(
            lambda item: executor.submit(function, shared, item), items, _limit(executor)
        )
    if any(kind.__module__.startswith("distributed.") for kind in type(executor).__mro__):
        from lowrank_dpm.parallel.dask import map_on_dask

        return map_on_dask(function, shared, items, executor)
    if not hasattr(executor, "submit"):
        raise InputError(
            f"an executor is a concurrent.futures.Executor or a Dask client, not {executor!r}"
        )
    return _map_on_pool(function, pickle.dumps(shared), items, executor)


def _limit(executor: Executor) -> Callable[[], int]:
    """A task waits behind each that runs. No standard pool tells its size publicly."""
    workers = getattr(executor, "_max_workers", None) or usable_cores()
    return lambda: 2 * workers + 1


class _NotHere:
    """The answer of a worker that has no way to get the shared value."""


def _map_on_pool(
    function: Callable[[Any, Item], Result],
    pickled: bytes,
    items: Iterable[Item],
    executor: Executor,
) -> Iterator[Result]:
    """A pool cannot address its workers, so each fetches the shared value from a file.

    One on another machine sees no such file, and its item is sent again with the value attached.
    """
    call = partial(_call_with_kept, function, hashlib.sha256(pickled).hexdigest())
    sent: deque[Item] = deque()
    with tempfile.TemporaryDirectory(prefix="lowrank-dpm-", ignore_cleanup_errors=True) as folder:
        file = Path(folder, "shared")
        file.write_bytes(pickled)

        def submit(item: Item) -> Future[Any]:
            sent.append(item)
            return executor.submit(call, file, item)

        with closing(in_order(submit, items, _limit(executor))) as results:
            for result in results:
                item = sent.popleft()
                # The item may have gone out before the value did, so ask once more without it.
                for source in (file, pickled):
                    if result is _NotHere:
                        result = executor.submit(call, source, item).result()
                yield result


def _call_with_kept(
    function: Callable[[Any, Item], Any], digest: str, source: Path | bytes, item: Item
) -> Any:
    with _keeping:
        if digest not in _kept:
            try:
                pickled = source if isinstance(source, bytes) else source.read_bytes()
            except OSError:
                return _NotHere
            if hashlib.sha256(pickled).hexdigest() != digest:
                return _NotHere
            _kept[digest] = pickle.loads(pickled)
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
        _kept.move_to_end(digest)
        shared = _kept[digest]
    return function(shared, item)
