"""Look-up-table HOG (Yan et al. 2014, section 6), equal to voc-release's on 8-bit images."""

from functools import cache

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.channels import CHANNELS, HALF_TURN, ORIENTATIONS, TEXTURE, Features
from lowrank_dpm.engine.features.colour import cell_means, colour_features
from lowrank_dpm.support.arrays import Array, constant, device, pick, window

ENERGY_EPSILON = 1e-4
CAP = 0.2
TEXTURE_WEIGHT = 0.2357

_ANGLES = np.arange(HALF_TURN) * np.pi / HALF_TURN
DIRECTIONS = np.rint(1e4 * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])).astype(np.int32)
"""x and y of the nine directions, at the four decimals that the published models were made with."""


def grid_side(pixels: int, cell_size: int) -> int:
    """Histogram cells along an axis. The features lack the outermost one on each side."""
    return (2 * pixels + cell_size) // (2 * cell_size)


@cache
def gradient_tables() -> tuple[np.ndarray, np.ndarray]:
    """Orientation and magnitude of every gradient, indexed by (dy + 255, dx + 255).

    The paper's third table, the contrast-insensitive orientation, is the first modulo 9.
    """
    dy, dx = np.mgrid[-255:256, -255:256].astype(np.int32)
    products = dx[..., None] * DIRECTIONS[0] + dy[..., None] * DIRECTIONS[1]
    nearest = np.abs(products).argmax(axis=-1)
    opposite = np.take_along_axis(products, nearest[..., None], axis=-1)[..., 0] < 0
    orientation = (nearest + HALF_TURN * opposite).astype(np.int8)
    return orientation, np.sqrt((dx * dx + dy * dy).astype(np.float32))


def _gradients(image: Array, rows: int, columns: int) -> tuple[Array, Array]:
    """Orientation and magnitude at pixels 1 to rows - 2 and 1 to columns - 2."""
    xp = array_namespace(image)
    pixels = xp.astype(image, xp.int32)
    dx = pixels[1:-1, 2:, :] - pixels[1:-1, :-2, :]
    dy = pixels[2:, 1:-1, :] - pixels[:-2, 1:-1, :]
    strongest = xp.argmax(dx * dx + dy * dy, axis=2, keepdims=True)
    dx, dy = (xp.take_along_axis(d, strongest, axis=2)[..., 0] + 255 for d in (dx, dy))
    # Where the grid overhangs the image, the last gradient votes again.
    y = constant(np.minimum(np.arange(rows - 2), dx.shape[0] - 1)[:, None], image)
    x = constant(np.minimum(np.arange(columns - 2), dx.shape[1] - 1), image)
    dx, dy = pick(dx, y, x), pick(dy, y, x)
    orientation, magnitude = gradient_tables()
    return pick(constant(orientation, image), dy, dx), pick(constant(magnitude, image), dy, dx)


def _share_between_rows(votes: Array, cell_size: int) -> Array:
    """Split each run of `cell_size` rows between the two cell centres that it lies between."""
    xp = array_namespace(votes)
    runs = xp.reshape(votes, (-1, cell_size, votes.shape[1]))
    later = (np.arange(cell_size) + cell_size // 2 + 0.5) / cell_size - 0.5
    shares = xp.matmul(constant(np.stack([later, 1 - later]).astype(np.float32), votes), runs)
    return shares[:-1, 0, :] + shares[1:, 1, :]


def _histograms(image: Array, cell_size: int, rows: int, columns: int) -> Array:
    xp = array_namespace(image)
    start = cell_size // 2 - cell_size - 1
    runs = (start, start + (rows + 1) * cell_size, start, start + (columns + 1) * cell_size)
    orientation, magnitude = (
        window(values, runs) for values in _gradients(image, rows * cell_size, columns * cell_size)
    )
    planes = []
    for index in range(ORIENTATIONS):
        votes = xp.where(orientation == index, magnitude, xp.zeros_like(magnitude))
        planes.append(_share_between_rows(_share_between_rows(votes, cell_size).T, cell_size).T)
    return xp.stack(planes, axis=2)


def normalized_planes(histograms: Array) -> list[Array]:
    """From histograms (orientations, rows, ..., columns), the features of all but the outer ring.

    They come as runs of channels (n, rows, ..., columns): signed, unsigned, and texture.
    """
    xp = array_namespace(histograms)
    folded = histograms[:HALF_TURN, ...] + histograms[HALF_TURN:, ...]
    energy: Array = sum(xp.unstack(folded * folded))
    pairs = energy[:-1, ...] + energy[1:, ...]
    scale = 1 / xp.sqrt(pairs[..., :-1] + pairs[..., 1:] + ENERGY_EPSILON)
    blocks = scale[1:, ..., 1:], scale[:-1, ..., 1:], scale[1:, ..., :-1], scale[:-1, ..., :-1]
    signed, unsigned = (
        [xp.clip(each[:, 1:-1, ..., 1:-1] * block, max=CAP) for block in blocks]
        for each in (histograms, folded)
    )
    texture = xp.stack([sum(xp.unstack(capped)) for capped in signed])
    return [0.5 * sum(signed), 0.5 * sum(unsigned), TEXTURE_WEIGHT * texture]


def normalize(histograms: Array) -> Array:
    """The features of all but the outermost ring of (rows, columns, orientations) histograms."""
    xp = array_namespace(histograms)
    planes = normalized_planes(xp.moveaxis(histograms, 2, 0))
    truncation = xp.zeros_like(planes[0][:1, ...])
    return xp.moveaxis(xp.concat([*planes, truncation]), 0, 2)


def with_colour(cells: Array, means: Array) -> Array:
    """HOG features, with those of the cells' mean colours in place of their texture."""
    channels = cells[..., : TEXTURE.start], colour_features(means), cells[..., TEXTURE.stop :]
    return array_namespace(cells).concat(channels, axis=-1)


def hog(image: Array, cell_size: int, features: Features = Features.HOG) -> Array:
    """The (rows, columns, channels) float32 features of a (height, width, 3) uint8 image."""
    xp = array_namespace(image)
    rows, columns = (grid_side(side, cell_size) for side in image.shape[:2])
    if min(rows, columns) < 3:
        shape = (max(rows - 2, 0), max(columns - 2, 0), CHANNELS)
        return xp.zeros(shape, dtype=xp.float32, device=device(image))
    cells = normalize(_histograms(image, cell_size, rows, columns))
    if features is Features.HOG:
        return cells
    return with_colour(cells, cell_means(image, cell_size, *cells.shape[:2]))
