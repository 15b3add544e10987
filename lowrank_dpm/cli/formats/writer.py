"""What every format is given, and does."""

from collections.abc import Iterable
from typing import NamedTuple, TextIO

import numpy as np

from lowrank_dpm.cli.inputs import Source
from lowrank_dpm.detections import Detections

PIXEL_DECIMALS, SCORE_DECIMALS = 2, 5


class Result(NamedTuple):
    """The detections in a picture, or in the frame of a video that has this number and time."""

    source: Source
    shape: tuple[int, ...]
    found: Detections
    frame: int | None = None
    time: float | None = None


class Writer:
    """A format: the lines of its start, of each result and of its end."""

    def start(self, stream: TextIO) -> None:
        self._stream = stream
        self._write(self.header())

    def add(self, result: Result) -> None:
        self._write(self.lines(result))

    def finish(self) -> None:
        self._write(self.footer())

    def header(self) -> Iterable[str]:
        return ()

    def lines(self, result: Result) -> Iterable[str]:
        raise NotImplementedError

    def footer(self) -> Iterable[str]:
        return ()

    def _write(self, lines: Iterable[str]) -> None:
        self._stream.write("".join(f"{line}\n" for line in lines))
        self._stream.flush()


def rounded(values: np.ndarray, decimals: int) -> list:
    """Plain floats that print short; float32 ones would not."""
    return values.astype(float).round(decimals).tolist()
