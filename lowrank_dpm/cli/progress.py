"""Progress on standard error: bars on a terminal, and an occasional line in a log."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from time import monotonic

from lowrank_dpm.cli.messages import say
from lowrank_dpm.support.words import printable

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def showing_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield the callback that the library's long functions take."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, Task, TextColumn

    bars = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.fields[state]}"),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=5,
        speed_estimate_period=math.inf,  # A step of training takes minutes.
        get_time=monotonic,
        # Results that share the terminal must scroll above the bar; others must stay in their pipe.
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks, said = dict[str, Task](), monotonic()

    def show(name: str, done: int, total: int) -> None:
        nonlocal said
        if name in tasks and not tasks[name].completed <= done < total:
            bars.remove_task(tasks.pop(name).id)
        if done < total:
            if name not in tasks:
                bars.add_task(printable(name), completed=done, state="")
            task = tasks.setdefault(name, bars.tasks[-1])
            bars.update(task.id, completed=done, total=total)
            left = task.time_remaining and f", {timedelta(seconds=task.time_remaining)} left"
            bars.update(task.id, state=f"{done}/{total}{left or ''}")
        if tasks and not sys.stderr.isatty() and monotonic() - said >= _SECONDS_BETWEEN_LINES:
            said = monotonic()
            say("; ".join(f"{each}: {task.fields['state']}" for each, task in tasks.items()))

    with bars if sys.stderr.isatty() else nullcontext():
        yield show
