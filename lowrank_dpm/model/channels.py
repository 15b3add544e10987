"""The feature channels that a model's filters weigh."""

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

_MIRRORED_ORIENTATIONS = np.r_[9:-1:-1, 17:9:-1, 18, 26:18:-1]
MIRRORED_CHANNELS = {
    False: np.r_[_MIRRORED_ORIENTATIONS, 29, 30, 27, 28, TRUNCATION],
    True: np.r_[_MIRRORED_ORIENTATIONS, TEXTURE.start : CHANNELS],
}
"""Without colour and with it, the channel that each one becomes in the mirrored image."""


def mirrored(cells: np.ndarray, colour: bool = False) -> np.ndarray:
    """Features or filters (..., columns, channels) as they are for the mirrored image."""
    return cells[..., ::-1, MIRRORED_CHANNELS[colour]]


def on_padding(filters: np.ndarray) -> np.ndarray:
    """The response of filters (..., rows, columns, channels) to padding alone."""
    return filters[..., TRUNCATION].sum(axis=(-2, -1))
