"""What the tests of executors send to workers, which must be able to import it."""

import os
import signal
from pathlib import Path

import numpy as np


class Counted:
    """A factor that notes each process in which it is unpickled."""

    def __init__(self, factor, log):
        self.factor, self.log = factor, log
        log.touch()

    def __setstate__(self, state):
        self.__dict__.update(state)
        with self.log.open("a") as file:
            file.write(f"{os.getpid()}\n")

    def rebuilt_in(self):
        return [int(line) for line in self.log.read_text().split()]


def scaled(shared, item):
    return shared.factor * item


def dying_once(shared, item):
    """The worker that first gets item 7 is killed in the middle of it."""
    flag = Path(f"{shared.log}-died")
    if item == 7 and not flag.exists():
        flag.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return scaled(shared, item)


def with_process(shared, item):
    return scaled(shared, item), os.getpid()


def assert_same_detections(found, expected):
    assert sum(map(len, expected)) > 0
    for ours, theirs in zip(found, expected, strict=True):
        for name in ("boxes", "scores", "labels", "components", "parts"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
