"""Running a calibration's work on pictures, and telling of its progress."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from lowrank_dpm.backend import Backend
from lowrank_dpm.cluster import map_shared


@dataclass(frozen=True)
class Workers:
    backend: str | Backend
    threads: int
    executor: Executor | None
    progress: Callable[[str, int, int], None] | None

    def map(
        self, task: str, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any]
    ) -> list[Any]:
        results = map_shared(function, shared, items, executor=self.executor, threads=self.threads)
        return self.follow(task, results, len(items))

    def follow(self, task: str, results: Iterable[Any], total: int) -> list[Any]:
        tell = self.progress or (lambda *_: None)
        tell(task, 0, total)
        done = []
        for result in results:
            done.append(result)
            tell(task, len(done), total)
        return done
