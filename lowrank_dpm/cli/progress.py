"""Progress on standard error: bars on a terminal, and an occasional line in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic
from typing import TypeAlias

from lowrank_dpm.cli.messages import say
from lowrank_dpm.support.words import printable

Progress: TypeAlias = Callable[[str, int, int], None]

_SECONDS_BETWEEN_LINES = 15


@dataclass
class _RunningTask:
    started: float
    first: int
    """What was done at the start; a resumed task starts part of the way."""
    done: int = 0
    state: str = ""
    warm: bool = False


class _Unfinished(dict[str, _RunningTask]):
    """The tasks under way. A long one may report between the short ones that it is made of."""

    def note(self, name: str, done: int, total: int) -> None:
        if name not in self or done < self[name].done:
            self[name] = _RunningTask(monotonic(), done)
        task = self[name]
        task.done, task.state = done, f"{done}/{total}"
        if done >= total:
            del self[name]
        elif done > task.first:
            seconds = (monotonic() - task.started) * (total - done) / (done - task.first)
            task.state += f", {timedelta(seconds=round(seconds))} left"
            if not task.warm:  # The first step also waits for compilers and workers.
                task.started, task.first, task.warm = monotonic(), done, True


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Yield the callback that the library's long functions take."""
    if not sys.stderr.isatty():
        yield _as_lines()
        return
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TextColumn("{task.fields[state]}", markup=False),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=5,
        # Results that share the terminal must scroll above the bar; others must stay in their pipe.
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks = _Unfinished()
    lines: dict[str, progress.TaskID] = {}

    def show(name: str, done: int, total: int) -> None:
        tasks.note(name, done, total)
        if name in tasks:
            if name not in lines:
                lines[name] = bars.add_task(printable(name), state="")
            bars.update(lines[name], completed=done, total=total, state=tasks[name].state)
        elif name in lines:
            bars.remove_task(lines.pop(name))

    with bars:
        yield show


def _as_lines() -> Progress:
    tasks, said = _Unfinished(), monotonic()

    def show(name: str, done: int, total: int) -> None:
        nonlocal said
        tasks.note(name, done, total)
        if tasks and monotonic() - said >= _SECONDS_BETWEEN_LINES:
            said = monotonic()
            say("; ".join(f"{each}: {task.state}" for each, task in tasks.items()))

    return show
