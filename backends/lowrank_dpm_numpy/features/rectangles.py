"""Rectangles of cells or pixels, and merging those that are cheaper to compute as one."""

from typing import NamedTuple

from lowrank_dpm_numpy.compiler.jit import inline, routine
from lowrank_dpm_numpy.compiler.simd_types import Pointer

_LOOK_BACK = 64
"""Each is compared with only so many earlier ones, which keeps the time linear."""


class Rectangle(NamedTuple):
    """Half-open."""

    top: int
    bottom: int
    left: int
    right: int


@inline
def area(own: Rectangle) -> int:
    return (own.bottom - own.top) * (own.right - own.left)


@inline
def union(one: Rectangle, other: Rectangle) -> Rectangle:
    return Rectangle(
        min(one.top, other.top),
        max(one.bottom, other.bottom),
        min(one.left, other.left),
        max(one.right, other.right),
    )


@inline
def overlap(own: Rectangle, top: int, bottom: int, left: int, right: int) -> Rectangle:
    top, left = max(top, own.top), max(left, own.left)
    return Rectangle(top, max(min(bottom, own.bottom), top), left, max(min(right, own.right), left))


@inline
def within(cells: Rectangle, rows: int, columns: int) -> Rectangle:
    """Cut to a level, keeping a cell of it, so that its edge is where it was."""
    top, left = min(max(cells.top, 0), rows - 1), min(max(cells.left, 0), columns - 1)
    return Rectangle(
        top, min(max(cells.bottom, top + 1), rows), left, min(max(cells.right, left + 1), columns)
    )


@inline
def are_cheaper_united(one: Rectangle, other: Rectangle) -> bool:
    return area(union(one, other)) <= area(one) + area(other)


@routine
def _merge_once(rectangles: Pointer, count: int, largest: int, owners: Pointer) -> int:
    merged = 0
    for index in range(count):
        new, owner = rectangles[index], merged
        for earlier in range(merged - 1, max(merged - _LOOK_BACK, 0) - 1, -1):
            old = rectangles[earlier]
            if are_cheaper_united(old, new) and area(union(old, new)) <= largest:
                new, owner = union(old, new), earlier
                break
        rectangles[owner], owners[index] = new, owner
        merged += owner == merged
    return merged


@routine
def merge(rectangles: Pointer, count: int, largest: int, owners: Pointer) -> int:
    """Put fewer rectangles, of up to the `largest` area, in their place, and count them.

    `owners` gets the index of the one that covers each, and needs room for twice as many. Those
    that have grown are merged again, so a crowded level ends up whole.
    """
    grown = _merge_once(rectangles, count, largest, owners)
    merged = _merge_once(rectangles, grown, largest, owners + count)
    for index in range(count):
        owners[index] = owners[count + owners[index]]
    return merged
