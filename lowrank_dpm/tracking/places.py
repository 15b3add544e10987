"""The lines and zones at which objects are counted."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from lowrank_dpm.images import ImageError
from lowrank_dpm.support.errors import InputError

ALL = "all"
"""The name under which the whole view is counted, as if it were a zone."""

_FARTHEST = 1e6


class Place:
    """Its points are complex numbers, x + iy in pixels, since those turn by multiplying."""

    edges: list[tuple[complex, complex]]

    def __init__(self, name: str, coordinates: ArrayLike) -> None:
        self.name = name
        try:
            numbers = np.asarray(coordinates, float).reshape(-1, 2)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{name} must be pairs of numbers x,y, not {coordinates!r}") from None
        if not (abs(numbers) <= _FARTHEST).all():
            raise InputError(f"{name} has a coordinate that is NaN or over {_FARTHEST:,.0f}")
        self.points = [complex(x, y) for x, y in numbers]
        if numbers.any() and (abs(numbers) <= 1).all():
            raise InputError(f"{name} must be in pixels, not in shares of the frame")

    def crossing(self, start: complex | None, end: complex | None) -> int:
        """1 for a step in, -1 for one out, and otherwise 0. None stands for out of view."""
        raise NotImplementedError

    def nearest(self, point: complex) -> complex:
        """The nearest point of an edge."""
        feet = (a + (b - a) * min(max(((point - a) / (b - a)).real, 0), 1) for a, b in self.edges)
        return min(feet, key=lambda foot: abs(foot - point))

    def is_clear(self, point: complex, clearance: float) -> bool:
        return abs(self.nearest(point) - point) > clearance

    def check_in_view(self, size: tuple[int, int]) -> None:
        corners = np.array([(point.imag, point.real) for point in self.points])
        if (corners.max(axis=0) <= 0).any() or (corners.min(axis=0) >= size).any():
            raise ImageError(f"{self.name} is not inside the frame of {size[1]}x{size[0]} pixels")


class Line(Place):
    def __init__(self, name: str, coordinates: ArrayLike) -> None:
        super().__init__(name, coordinates)
        if len(self.points) != 2 or self.points[0] == self.points[1]:
            raise InputError(f"{name} needs two different ends, as in 600,0,600,432")
        self.edges = [(self.points[0], self.points[1])]

    @property
    def inwards(self) -> complex:
        """A step of one pixel in: to the right, if the line runs down."""
        edge = self.points[1] - self.points[0]
        return -1j * edge / abs(edge)

    def crossing(self, start: complex | None, end: complex | None) -> int:
        return 0 if start is None or end is None else _crossing(start, end, *self.points)


class Zone(Place):
    def __init__(self, name: str, coordinates: ArrayLike) -> None:
        super().__init__(name, coordinates)
        pairs = zip(self.points, self.points[1:] + self.points[:1], strict=True)
        self.edges = [(a, b) for a, b in pairs if a != b]
        if any(len({*a, *b}) == 4 and _crossing(*a, *b) for a, b in combinations(self.edges, 2)):
            raise InputError(f"{name} crosses itself: give its corners in their order around it")
        self._area = abs(sum((a.conjugate() * b).imag for a, b in self.edges)) / 2
        if self._area < 1:
            raise InputError(
                f"{name} needs three or more corners around an area, as in 0,0,300,0,300,432,0,432"
            )

    def crossing(self, start: complex | None, end: complex | None) -> int:
        return self._holds(end) - self._holds(start)

    def is_clear(self, point: complex, clearance: float) -> bool:
        """Inside a narrow zone, it is enough to be about halfway to the middle."""
        room = self._area / sum(abs(b - a) for a, b in self.edges) / 2
        return super().is_clear(point, min(clearance, room) if self._holds(point) else clearance)

    def _holds(self, point: complex | None) -> bool:
        """Whether an odd number of edges lie to its right."""
        if point is None:
            return False
        edges = ((a - point, b - point) for a, b in self.edges)
        level = ((a, b) for a, b in edges if (a.imag > 0) != (b.imag > 0))
        return sum((a.conjugate() * b).imag * (b - a).imag > 0 for a, b in level) % 2 == 1


def places_of(lines: Iterable[ArrayLike], zones: Iterable[ArrayLike]) -> list[Place]:
    return [*_numbered(Line, lines), *_numbered(Zone, zones)]


def _numbered(kind: type[Place], several: Iterable[ArrayLike]) -> Iterator[Place]:
    noun = kind.__name__.lower()
    for number, coordinates in enumerate(several, 1):
        if np.isscalar(coordinates):
            raise InputError(f"{noun}s must be a list with a list of numbers for each {noun}")
        yield kind(f"{noun} {number}", coordinates)


def _crossing(start: complex, end: complex, first: complex, last: complex) -> int:
    """1 if a step passes between two points from the right to the left of who walks along them."""
    before, after = (((at - first) * (last - first).conjugate()) for at in (start, end))
    if (before.imag < 0) == (after.imag < 0):
        return 0
    met = before + (after - before) * before.imag / (before.imag - after.imag)
    return (1 if after.imag < 0 else -1) * (0 <= met.real <= abs(last - first) ** 2)
