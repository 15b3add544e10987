"""Ending quietly on Ctrl-C and its kin, with no file left half written.

A signal becomes an exception wherever the program happens to be, and there it can be lost: Python
drops exceptions in finalisers and C callbacks, and NumPy clears some without a trace. So the signal
is repeated until the process has ended or the command has accepted it.
"""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REPEAT_SECONDS = 0.05


class Stopped(KeyboardInterrupt):
    """A signal has asked the process to end."""


@dataclass
class _State:
    """Plain values, because a handler that waited for a lock might wait for its own thread."""

    first_signal: int | None = None
    is_accepted: bool = False
    is_repeat_due: bool = False


_state = _State()


def is_stopping() -> bool:
    """Whether a signal came. Imports and compilers turn its exception into errors of their own."""
    return _state.first_signal is not None


def accept_signal() -> None:
    """Let the command finish its files after catching `Stopped`. A new signal still ends it."""
    _state.is_accepted = True


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """Unwind the block on a signal, and then die of it, which also stops a shell's loop."""
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)
    sys.unraisablehook = _report_unless_stopping
    try:
        yield
    finally:
        accept_signal()
        if is_stopping():
            with suppress(OSError, Stopped):
                sys.stdout.flush()
        for number in _SIGNALS:
            if signal.getsignal(number) == _stop:
                signal.signal(number, signal.SIG_DFL)
        if _state.first_signal is not None:
            signal.raise_signal(_state.first_signal)


def _stop(number: int, _: object) -> None:
    if _state.first_signal is None:
        _state.first_signal = number
        threading.Thread(target=_repeat, args=[number], daemon=True).start()
    elif _state.is_repeat_due:
        _state.is_repeat_due = False
        is_cleaning_up = sys.exception() is not None
        if is_cleaning_up or _state.is_accepted:
            return
    raise Stopped


def _repeat(number: int) -> None:
    while True:
        time.sleep(_REPEAT_SECONDS)
        if _state.is_accepted:
            return
        if not _state.is_repeat_due:
            _state.is_repeat_due = True
            _signal_main_thread(number)


def _signal_main_thread(number: int) -> None:
    """On Unix, a signal to another thread would not end the main thread's wait."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)


def _report_unless_stopping(unraisable: Any) -> None:
    if not is_stopping():
        sys.__unraisablehook__(unraisable)
