"""Cutting detections out of their image."""

import numpy as np
from PIL import Image

from lowrank_dpm.boxes import Detections
from lowrank_dpm.images import ImageSource
from lowrank_dpm.images.pixels import in_srgb
from lowrank_dpm.images.reading import read_detached


def crop_detections(image: ImageSource, found: Detections) -> list[Image.Image]:
    """A new, upright sRGB image of what lies in each box: RGBA if the image has transparency."""
    whole = read_detached(image)
    # Converting colours takes long, so only the crops are. Transparency is judged on the whole.
    if has_alpha := whole.has_transparency_data:
        whole = in_srgb(whole)
    crops = [whole.crop(covered_pixels(box, whole)) for box in found.boxes]
    return crops if has_alpha else list(map(in_srgb, crops))


def covered_pixels(box: np.ndarray, image: Image.Image) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of the image's pixels that a box touches."""
    corners = np.clip([np.floor(box[:2]), np.ceil(box[2:])], 0, image.size)
    return tuple(corners.astype(int).ravel().tolist())
