"""`map_shared` on a Dask cluster. Imported only once a Dask client has been given."""

import asyncio
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client, Worker, WorkerPlugin, get_worker

from lowrank_dpm.parallel.threads import in_order

_RECOUNT_SECONDS = 2.0
_WATCH_SECONDS = 0.5
_TRIES = 3
_plugins: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


class _SharedValue(WorkerPlugin):
    """The scheduler gives a plugin to every worker, and to each that joins later.

    Scattered data would die with its workers, and Dask drops and resends the copies of a result.
    """

    def __init__(self, shared: Any) -> None:
        self._pickled = pickle.dumps(shared)
        self._rebuilt: list[Any] = []

    def setup(self, worker: Worker) -> None:
        self._lock = threading.Lock()

    def value(self) -> Any:
        """Rebuilt by the first task, as `setup` would stall the worker's event loop."""
        with self._lock:
            if not self._rebuilt:
                self._rebuilt.append(pickle.loads(self._pickled))
            return self._rebuilt[0]


def _run(function: Callable[[Any, Any], Any], plugin: str, item: Any) -> Any:
    shared: Any = get_worker().plugins[plugin]
    return function(shared.value(), item)


class _Limit:
    """Twice the cluster's threads, counted again now and then because workers come and go."""

    def __init__(self, client: Client) -> None:
        self._client, self._threads, self._next_count = client, 0, 0.0

    def __call__(self) -> int:
        if time.monotonic() >= self._next_count:
            self._threads = sum(self._client.nthreads().values())
            self._next_count = time.monotonic() + _RECOUNT_SECONDS
        return 2 * max(self._threads, 1) + 1


def map_on_dask(
    function: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any], cluster: Any
) -> Iterator[Any]:
    """As `map_shared`. `cluster` is a client, or the executor that its `get_executor` made."""
    # The executor's own futures fail if a worker dies while its result is being fetched. It tells
    # its client and its choice of workers only through private attributes.
    is_client = isinstance(cluster, Client)
    client, options = (cluster, {}) if is_client else (cluster._client, cluster._kwargs)
    plugin = f"lowrank-dpm-{uuid.uuid4().hex}"

    def submit(item: Any) -> Future[Any]:
        # As an argument, the item's tuples, lists and strings would be read as a task graph.
        task = partial(_run, function, plugin, item)
        future = client.submit(task, key=f"lowrank_dpm-{uuid.uuid4().hex}", **options)
        return asyncio.run_coroutine_threadsafe(_fetch(future), client.loop.asyncio_loop)

    try:
        _send(client, plugin, _SharedValue(shared))
        yield from in_order(submit, items, _Limit(client), partial(_result, client))
    finally:
        _release(client, plugin)


async def _fetch(future: Any) -> Any:
    """Fetching each result only in its turn would hold a cluster to one round trip at a time."""
    try:
        # Fetches share one request. If that were cancelled, all the client's later ones would be.
        return await asyncio.shield(future)
    finally:
        future.release()


def _result(client: Client, future: Future[Any]) -> Any:
    """Dask never ends a task that was submitted just as its scheduler went away."""
    while not future.done():
        if client.status != "running":
            raise ConnectionError("the Dask client has lost its scheduler")
        wait([future], _WATCH_SECONDS)
    return future.result()


def _send(client: Client, plugin: str, value: _SharedValue) -> None:
    """Sending fails if a worker dies just then; by the next try the scheduler has dropped it."""
    _plugins.setdefault(client, set()).add(plugin)
    for tries_left in reversed(range(_TRIES)):
        try:
            client.register_plugin(value, name=plugin)
            return
        except OSError:
            if not tries_left or client.status != "running":
                raise


def release_shared_values(client: Client) -> None:
    """Free what unfinished maps hold on the cluster, which would outlive the client."""
    for plugin in list(_plugins.get(client, ())):
        _release(client, plugin)


def _release(client: Client, plugin: str) -> None:
    _plugins[client].discard(plugin)
    # A client that has closed or lost its scheduler must not hide the error that ended the map.
    if client.status == "running":
        with suppress(OSError, ValueError):
            client.unregister_worker_plugin(plugin)
