"""How the frames of a video move, and where they show something that has not been seen before.

Both are measured in square blocks, on grey copies that are each half the size of the one before.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

BLOCK = 8
_REACH = 2
"""A block is matched so many pixels around the motion that the next smaller copy shows."""
_MOVES = np.array(sorted(product(range(-_REACH, _REACH + 1), repeat=2), key=np.linalg.norm))
_NOISE, _LEAST_CONTRAST = 1, 16
"""In grey levels. As for HOG, a change counts relative to the contrast, down to the second."""


def grey_blocks(pixels: np.ndarray) -> np.ndarray:
    """int16 brightness, with the last row and column repeated to fill whole blocks."""
    grey = (pixels[..., 0] + 2 * pixels[..., 1].astype(np.int16) + pixels[..., 2]) >> 2
    return np.pad(grey, [(0, -side % BLOCK) for side in grey.shape], "edge")


def compare(
    greys: Sequence[np.ndarray], earlier: Sequence[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each copy, (2, rows, columns) how far down and right each block moved, and `novelty`."""
    results, motion = [], np.zeros((2, 1, 1), np.int64)
    for grey, before in zip(greys[::-1], earlier[::-1], strict=True):
        rows, columns = (side // BLOCK for side in grey.shape)
        above = np.ix_(np.arange(rows) // 2, np.arange(columns) // 2)
        guess = 2 * motion[:, above[0] % motion.shape[1], above[1] % motion.shape[2]]
        motion = _matched(grey, before, guess)
        moved = _patches(before, motion, 0).transpose(2, 0, 3, 1).reshape(grey.shape)
        results.append((motion, novelty(grey, moved)))
    return results[::-1]


def novelty(grey: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each block, the most by which a block's worth of pixels at or beside it has changed.

    It is 0 for a shift of half a pixel, and about 0.3 where a face has come into view. An object
    has edges both ways, so a plain surface or a straight edge counts for little.
    """
    darkest, brightest = _extremes(grey, np.minimum), _extremes(grey, np.maximum)
    low, high = ((grey + darkest) >> 1) - _NOISE, ((grey + brightest + 1) >> 1) + _NOISE
    excess, wider = np.maximum(np.maximum(other - high, low - other), 0), _with_border(grey)
    down, across = wider[2:, 1:-1] - wider[:-2, 1:-1], wider[1:-1, 2:] - wider[1:-1, :-2]
    change = np.minimum.reduce([_sums(each) for each in (excess, abs(down), abs(across))])
    shares = change / (_sums(brightest - darkest) + _LEAST_CONTRAST * BLOCK**2)
    shares = np.maximum(shares[1::2], shares[:-1:2])
    return np.maximum(shares[:, 1::2], shares[:, :-1:2])


def _matched(grey: np.ndarray, before: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The motion near a guess, or else none at all, after which each block differs least."""
    own, patches = _blocks(grey), _patches(before, guess, _REACH)
    tried = [patches[y : y + BLOCK, x : x + BLOCK] for y, x in _REACH - _MOVES]
    errors = [abs(own - each).sum((0, 1), np.int16) for each in (*tried, _blocks(before))]
    best = np.argmin(errors, axis=0)
    return (guess + _MOVES.T.take(best, axis=1, mode="clip")) * (best < len(_MOVES))


def _blocks(grey: np.ndarray) -> np.ndarray:
    """(y, x, rows, columns), so that sums over a block add long runs."""
    return grey.reshape(len(grey) // BLOCK, BLOCK, -1, BLOCK).transpose(1, 3, 0, 2).copy()


def _patches(grey: np.ndarray, motion: np.ndarray, margin: int) -> np.ndarray:
    """The same of where each block came from, with a margin."""
    corners = BLOCK * np.indices(motion.shape[1:]) - motion
    places = corners[:, None] + np.arange(-margin, BLOCK + margin)[:, None, None]
    y, x = (each.clip(0, side - 1) for each, side in zip(places, grey.shape, strict=True))
    return grey.take(y[:, None] * grey.shape[1] + x)


def _with_border(values: np.ndarray) -> np.ndarray:
    values = np.concat([values[:1], values, values[-1:]])
    return np.concat([values[:, :1], values, values[:, -1:]], axis=1)


def _extremes(values: np.ndarray, choose: np.ufunc) -> np.ndarray:
    """Of each 3x3 neighbourhood."""
    values = _with_border(values)
    values = choose(choose(values[:-2], values[2:]), values[1:-1])
    return choose(choose(values[:, :-2], values[:, 2:]), values[:, 1:-1])


def _sums(values: np.ndarray) -> np.ndarray:
    """Over squares of a block's size, at every half block from the top left corner to the last."""
    for _ in range(2):
        halves = values.reshape(-1, BLOCK // 2, values.shape[1]).sum(axis=1, dtype=np.int16)
        halves = np.concat([halves[:1], halves, halves[-1:]])
        values = np.ascontiguousarray((halves[:-1] + halves[1:]).T)
    return values
