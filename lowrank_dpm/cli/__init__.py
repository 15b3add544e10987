"""The process of the `lowrank-dpm` command, which ends quietly on Ctrl-C and its kin.

Commands import the library inside their functions, so that `--help` does not wait for NumPy.
"""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_RETRY_SECONDS = 0.05


class Stopped(KeyboardInterrupt):
    """A signal has asked the process to end."""


_received: list[int] = []
_holding = threading.Event()


def main() -> NoReturn:
    """Run the command line of this process, and exit."""
    # Importing and compiling make millions of lasting objects, which each collection would visit.
    gc.set_threshold(50_000)
    with ending_on_signals():
        from lowrank_dpm.cli.app import run

        status = run()
        try:
            sys.stdout.flush()
        except OSError:
            # This failure has been dealt with, and Python would report it again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def is_stopping() -> bool:
    """Whether a signal came. Imports and compilers turn its exception into errors of their own."""
    return bool(_received)


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """Unwind the block on a signal, and then die of it, which also stops a shell's loop."""
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)
    sys.unraisablehook = _stop_again
    try:
        yield
    finally:
        ending = _received[:1]
        for number in _SIGNALS:
            if signal.getsignal(number) == _stop:
                signal.signal(number, signal.SIG_DFL)
        for received in ending:
            with suppress(OSError):
                sys.stdout.flush()
            signal.raise_signal(received)


@contextmanager
def signals_held(wanted: bool) -> Iterator[None]:
    """Let a first signal wait for the end of the block, so that it leaves nothing half written."""
    if wanted:
        _holding.set()
    try:
        yield
    finally:
        _holding.clear()
    if wanted and _received:
        raise Stopped


def _stop(number: int, _: object) -> None:
    _received.append(number)
    if not _holding.is_set() or len(_received) > 1:
        raise Stopped


def _stop_again(unraisable: Any) -> None:
    """Python drops an exception in a finaliser or a C callback, and Numba runs many of both."""
    if isinstance(unraisable.exc_value, Stopped):
        threading.Timer(_RETRY_SECONDS, _signal_main_thread).start()
    elif not _received:
        sys.__unraisablehook__(unraisable)


def _signal_main_thread() -> None:
    """On Unix, a signal to another thread would not end the main thread's wait."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, _received[0])
    else:
        signal.raise_signal(_received[0])
