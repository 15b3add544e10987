"""Ending quietly on Ctrl-C and its kin, with no file left half written.

A signal becomes an exception wherever the program happens to be, and there it can be lost: Python
drops exceptions in finalisers and C callbacks, and NumPy clears some without a trace. So the signal
is repeated until the process has ended or the command has accepted it. Nor may a reader
of the output that has stopped reading, such as a pager, keep the process from ending.
"""

import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_REPEAT_SECONDS = 0.05
_PATIENCE_SECONDS = 3
"""How long an output may stay full after a signal, before the rest of it is discarded."""
_HAS_UNIX_THREADS = hasattr(signal, "pthread_kill")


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
    if _HAS_UNIX_THREADS:
        signal.signal(signal.SIGURG, lambda *_: None)
    # Python writes each signal's number to this at once, even if the main thread sleeps on.
    arrivals, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_see_to_the_end, args=[arrivals], daemon=True).start()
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
    elif _state.is_repeat_due:
        _state.is_repeat_due = False
        is_cleaning_up = sys.exception() is not None
        if is_cleaning_up or _state.is_accepted:
            return
    raise Stopped


def _see_to_the_end(arrivals: socket.socket) -> None:
    while (number := arrivals.recv(1)[0]) not in _SIGNALS:
        pass
    last_had_room = dict.fromkeys([1, 2] if _HAS_UNIX_THREADS else [], time.monotonic())
    while True:
        time.sleep(_REPEAT_SECONDS)
        if not is_stopping():  # It came to another thread, or just before the main one's wait.
            _wake([threading.main_thread()])
        elif not (_state.is_accepted or _state.is_repeat_due):
            _state.is_repeat_due = True
            _signal_main_thread(number)
        for output, since in last_had_room.items():
            if not _is_full(output):
                last_had_room[output] = time.monotonic()
            elif time.monotonic() - since > _PATIENCE_SECONDS:
                os.dup2(os.open(os.devnull, os.O_WRONLY), output)
                _wake(threading.enumerate())


def _is_full(output: int) -> bool:
    with suppress(OSError):
        return not select.select([], [output], [], 0)[1]
    return False


def _wake(threads: Iterable[threading.Thread]) -> None:
    """Interrupt their system calls, which Python then makes again, after any pending handler."""
    for thread in threads if _HAS_UNIX_THREADS else ():
        if thread.ident and thread.is_alive():
            signal.pthread_kill(thread.ident, signal.SIGURG)


def _signal_main_thread(number: int) -> None:
    """On Unix, a signal to another thread would not end the main thread's wait."""
    if _HAS_UNIX_THREADS:
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)


def _report_unless_stopping(unraisable: Any) -> None:
    if not is_stopping():
        sys.__unraisablehook__(unraisable)
