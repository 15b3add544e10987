"""Colour of 16 bits. Pillow keeps the high byte, which is nearly empty in 10-bit data."""

from typing import Any

import numpy as np

from lowrank_dpm.images.opening import file_bytes

_PNG_DEPTH_AT = 24
_JP2_DEPTH_AFTER_NAME, _JP2_HEADER_BYTES, _J2K_DEPTH_AT = 14, 1024, 42


def decode_deep_colour(image: Any) -> Any:
    """The uint16 pixels of an unloaded image; the image itself if Pillow reads it whole."""
    if image.format == "PPM" and image.tile[0][3] == ("RGB", 65535):
        raster, shape = file_bytes(image, image.tile[0][2]), (image.height, image.width, 3)
        if file_bytes(image, 0, 2) == b"P3":
            return np.fromstring(raster, np.uint16, sep=" ").reshape(shape)
        return np.frombuffer(raster, ">u2", np.prod(shape)).reshape(shape)
    if image.mode not in ("RGB", "RGBA") or not _has_16_bits(image):
        return image
    import imagecodecs

    decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
    return decode(file_bytes(image))


def _has_16_bits(image: Any) -> bool:
    """Only Pillow composes an animation, and it scales a JPEG 2000 of fewer bits rightly."""
    if image.format == "JPEG2000":
        header = file_bytes(image, 0, _JP2_HEADER_BYTES)
        at = header.find(b"ihdr") + _JP2_DEPTH_AFTER_NAME if image.codec == "jp2" else _J2K_DEPTH_AT
        return header[at : at + 1] == b"\x0f"
    is_still_png = image.format == "PNG" and not image.is_animated
    return is_still_png and file_bytes(image, _PNG_DEPTH_AT, 1) == b"\x10"
