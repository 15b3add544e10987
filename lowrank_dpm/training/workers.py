"""Where the work on each picture runs, and who hears of its progress."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TypeVar

from lowrank_dpm.backend import Backend
from lowrank_dpm.cluster import map_shared

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """The arguments of `train` that have no effect on the model."""

    backend: str | Backend = "numpy"
    threads: int = 1
    executor: Executor | None = None
    progress: Callable[[str, int, int], None] | None = None

    def map(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
    ) -> Iterator[Result]:
        return map_shared(function, shared, items, executor=self.executor, threads=self.threads)

    def report(self, task: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(task, done, total)
