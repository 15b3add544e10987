"""Where the work on each image runs, and who hears of its progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.detector import Detector
from lowrank_dpm.model import Model
from lowrank_dpm.parallel.executors import map_shared
from lowrank_dpm.parallel.threads import map_all, usable_cores
from lowrank_dpm.support.checks import check_number

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def crop_backend() -> Backend:
    """Crops of objects are small and all differ in size, which suits no accelerator."""
    return get_backend("numpy")


def cpu_kernel(function: Callable[..., Any], reorders: bool = True) -> Callable[..., Any]:
    """Compile a loop that allocates nothing, and keep it for later runs.

    Unless it `reorders` its arithmetic for speed, it rounds as NumPy would.
    """
    return cast(Any, crop_backend()).kernel(function, fastmath=reorders and {"reassoc", "contract"})


@dataclass(frozen=True)
class Workers:
    """The arguments of `train` and `calibrate` that have no effect on the model."""

    backend: str | Backend = "numpy"
    threads: int = 1
    executor: Executor | None = None
    progress: Callable[[str, int, int], None] | None = None

    @staticmethod
    def checked(
        backend: str | Backend,
        threads: int | None,
        executor: Executor | None,
        progress: Callable[[str, int, int], None] | None,
    ) -> "Workers":
        if threads is not None:
            check_number("threads", threads, 1, 4096, whole=True)
        get_backend(backend)
        return Workers(backend, threads or usable_cores(), executor, progress)

    def detector(self, models: Model | Sequence[Model], **options: Any) -> Detector:
        """On one thread, as the workers already take an image each."""
        return Detector(models, self.backend, threads=1, **options)

    def naming(self, subject: str) -> "Workers":
        """The same workers, whose tasks say what they are for."""

        def report(task: str, done: int, total: int) -> None:
            self.report(f"{task} ({subject})", done, total)

        return replace(self, progress=report)

    def map(
        self, function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
    ) -> Iterator[Result]:
        return map_shared(function, shared, items, executor=self.executor, threads=self.threads)

    def on_threads(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """For jobs that are too short to be sent to an executor."""
        return map_all(function, items, self.threads)

    def report(self, task: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(task, done, total)

    def follow(self, task: str, results: Iterable[Result], total: int) -> list[Result]:
        """All the results, with a report before the first and after each."""
        self.report(task, 0, total)
        done = []
        for result in results:
            done.append(result)
            self.report(task, len(done), total)
        return done

    def gather(
        self,
        task: str,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
    ) -> list[Result]:
        return self.follow(task, self.map(function, shared, items), len(items))
