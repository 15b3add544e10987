"""The mean colour of each cell, which a colour model has in place of HOG's texture channels.

Two opponent channels give the hue, and their length the chroma. A linear filter on those three can
prefer any one hue, or grey. They are divided by the intensity, so that shade changes them little.
"""

from array_api_compat import array_namespace

from lowrank_dpm.channels import COLOUR_WEIGHT
from lowrank_dpm.support.arrays import Array

DARK = 0.1
"""Added to the intensity, since the hue of a dark cell is mostly noise."""
HALF_CHROMA = 0.25
"""The chroma at which its feature is half way to its limit. Faint tints matter most."""


def colour_features(means: Array) -> Array:
    """The four features of cells whose mean red, green and blue (..., 3) are from 0 to 1."""
    xp = array_namespace(means)
    red, green, blue = (means[..., index] for index in range(3))
    intensity = (red + green + blue) / 3
    red_green, yellow_blue = red - green, (red + green) / 2 - blue
    chroma = xp.sqrt(red_green * red_green + yellow_blue * yellow_blue)
    gain = 1 / (chroma + HALF_CHROMA * (intensity + DARK))
    features = [red_green * gain, yellow_blue * gain, chroma * gain, intensity - 0.5]
    return COLOUR_WEIGHT * xp.stack(features, axis=-1)


def cell_means(image: Array, cell_size: int, rows: int, columns: int) -> Array:
    """(rows, columns, 3), for the cells inside the outermost ring, as HOG has them."""
    xp = array_namespace(image)
    inner = image[cell_size : (rows + 1) * cell_size, cell_size : (columns + 1) * cell_size, :]
    blocks = xp.reshape(xp.astype(inner, xp.int32), (rows, cell_size, columns, cell_size, 3))
    return xp.astype(xp.sum(blocks, axis=(1, 3)), xp.float32) / (255 * cell_size**2)
