"""The feature channels that a model's filters weigh."""

from enum import IntEnum
from functools import cached_property

import numpy as np

ORIENTATIONS = 18
HALF_TURN = ORIENTATIONS // 2

HOG_CHANNELS = (
    *(f"signed_{index}" for index in range(ORIENTATIONS)),
    *(f"unsigned_{index}" for index in range(HALF_TURN)),
    *(f"texture_{index}" for index in range(4)),
    "truncation",
)
CHANNELS = len(HOG_CHANNELS)
TRUNCATION = HOG_CHANNELS.index("truncation")
"""The channel that is 0 inside the image and 1 in the padding around it."""
PADDING_CELL = (np.arange(CHANNELS) == TRUNCATION).astype(np.float32)

TEXTURE = slice(ORIENTATIONS + HALF_TURN, TRUNCATION)
"""The channels that a colour model has other features in. They add least to the orientations, and
with the same number of channels every search serves both kinds of model."""
COLOUR_CHANNELS = (
    *HOG_CHANNELS[: TEXTURE.start],
    *("red_green", "yellow_blue", "chroma", "lightness"),
    "truncation",
)

COLOUR_WEIGHT = 0.5
"""The limit of a colour feature, which makes it vary about as much as an orientation does."""

_MIRRORED_ORIENTATIONS = np.r_[9:-1:-1, 17:9:-1, 18, 26:18:-1]


class Features(IntEnum):
    """What a cell holds. Kernels take the number."""

    HOG = 0
    COLOUR = 1

    @property
    def channels(self) -> tuple[str, ...]:
        return (HOG_CHANNELS, COLOUR_CHANNELS)[self]

    @cached_property
    def mirror_channels(self) -> np.ndarray:
        """The channel that each one becomes in the mirrored image."""
        last_four = ([29, 30, 27, 28], [27, 28, 29, 30])[self]
        return np.r_[_MIRRORED_ORIENTATIONS, last_four, TRUNCATION]

    @cached_property
    def lowest(self) -> np.ndarray:
        """Each channel's least value. Only features of colour have a sign."""
        is_signed = np.isin(self.channels, ("red_green", "yellow_blue", "lightness"))
        return np.where(is_signed, -COLOUR_WEIGHT, 0).astype(np.float32)

    def mirrored(self, cells: np.ndarray) -> np.ndarray:
        """Features or filters (..., columns, channels) as they are for the mirrored image."""
        return cells[..., ::-1, self.mirror_channels]


def on_padding(filters: np.ndarray) -> np.ndarray:
    """The response of filters (..., rows, columns, channels) to padding alone."""
    return filters[..., TRUNCATION].sum(axis=(-2, -1))
