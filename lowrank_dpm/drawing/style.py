"""The colours and the lettering of all drawings."""

import math
from functools import lru_cache

from PIL import ImageFont

BACKGROUND, GRID, TEXT = "#20242b", "#434a55", "#e8e8e8"
COLOURS = (
    "#35e06f",
    "#ff9f1c",
    "#4cc9f0",
    "#ff70c8",
    "#f9f43b",
    "#b9a0ff",
    "#ff6b5e",
    "#2ee6d6",
    "#d9b38c",
    "#e8e8e8",
)
"""All are light enough to stand out on black and to carry black text."""
_PIXELS_PER_STROKE = 250


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def stroke_for(size: tuple[int, int]) -> int:
    """Lines and letters grow with the image, so that they look the same once it fits a screen."""
    return max(2, round(math.sqrt(math.prod(size)) / _PIXELS_PER_STROKE))


@lru_cache(maxsize=16)
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def one_line(text: str) -> str:
    return " ".join(text.split())
