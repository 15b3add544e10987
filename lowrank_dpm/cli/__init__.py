"""The process of the `lowrank-dpm` command.

Commands import the library inside their functions, so that `--help` does not wait for NumPy.
"""

import gc
import os
import sys
from typing import NoReturn

from lowrank_dpm.cli.signals import ending_on_signals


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
