"""A step's time, and the record of what it prints. It needs no package beyond Python's own."""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from threading import Timer
from time import time
from typing import Any, Self

CHECKOUT = Path(__file__).resolve().parents[2]
GRACE = 60.0
"""Seconds for the work in hand when the time is up. After those, the step is taken to hang."""


class Step:
    """Within it, what is printed also goes to the file at once."""

    def __init__(self, seconds: float, output: Path | None = None) -> None:
        self.end, self._output, self._stack = time() + seconds, output, ExitStack()
        self._streams: list[Any] = [sys.stdout]
        self._child: subprocess.Popen | None = None

    def __enter__(self) -> Self:
        if self._output is not None:
            self._output.parent.mkdir(parents=True, exist_ok=True)
            self._streams.append(self._stack.enter_context(self._output.open("a", -1, "utf-8")))
        self._stack.enter_context(redirect_stdout(self))
        watchdog = Timer(self.end + GRACE - time(), self._give_up)
        self._stack.callback(watchdog.cancel)
        watchdog.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._end_child()
        self._stack.close()

    def write(self, text: str) -> None:
        for stream in self._streams:
            stream.write(text)
            stream.flush()

    def flush(self) -> None:
        """`write` has done that."""

    def deadlines(self, count: int) -> Iterator[float]:
        """For each of so many tasks in turn, an even share of the time that is then left."""
        return (time() + (self.end - time()) / left for left in range(count, 0, -1))

    def rows(
        self, tasks: Sequence[Any], measure: Callable[[Any, float], list[Any]], columns: int
    ) -> Iterator[list[Any]]:
        """Each task's `names`, and what is measured by its deadline. The last cell is a result."""
        for task, deadline in zip(tasks, self.deadlines(len(tasks)), strict=True):
            try:
                cells = measure(task, deadline) if time() < self.end else ["not reached"]
            except Exception as error:  # The next row may well work.
                traceback.print_exc()
                cells = [f"FAILED: {' '.join(repr(error).replace('|', '/').split())[:300]}"]
            yield [*task.names, *[""] * (columns - len(task.names) - len(cells)), *cells]

    def run(self, command: Sequence[str], **environment: str) -> int:
        """Run a command in the checkout, print what it prints, and give its status."""
        paths = CHECKOUT, CHECKOUT / "backends", *os.environ.get("PYTHONPATH", "").split(os.pathsep)
        environment |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1"}
        self._child = child = subprocess.Popen(
            command,
            cwd=CHECKOUT,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        # Not by lines: a test's name comes before its result, and tells which one hangs.
        while chunk := child.stdout.read1():
            self.write(chunk.decode(errors="replace"))
        child.stdout.close()
        return child.wait()

    def _end_child(self) -> None:
        if self._child is not None and self._child.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def _give_up(self) -> None:
        """A thread that waits for a kernel cannot be interrupted, so the process must go."""
        self.write("\nFAILED: the work in hand did not end in time\n")
        self._end_child()
        os._exit(1)
