"""Which way up an image is stored."""

import os
import struct
from typing import Any

from PIL import ExifTags, Image

from lowrank_dpm.images.errors import decoding
from lowrank_dpm.images.opening import is_unloaded

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The orientations by what makes the image upright: first swap the axes, then reverse them.
SWAPS_AXES, REVERSES_Y, REVERSES_X = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)


def stated_orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8."""
    with decoding():
        try:
            tags = (_png_metadata(image) if is_unloaded(image, "PNG") else image).getexif()
            orientation = tags.get(ExifTags.Base.Orientation)
        except (SyntaxError, ValueError, struct.error):
            return 1  # Viewers too show an image with unreadable EXIF as it is stored.
    return orientation if orientation in UPRIGHT else 1


def stored_size(image: Any) -> tuple[int, int]:
    """The rows and columns before the image is turned."""
    if is_unloaded(image, "TIFF"):  # Pillow reports the upright size of these.
        return image.tag_v2[ExifTags.Base.ImageLength], image.tag_v2[ExifTags.Base.ImageWidth]
    return image.height, image.width


def upright_size(image: Image.Image, orientation: int) -> tuple[int, int]:
    """The rows and columns after it is turned."""
    is_sideways = orientation in SWAPS_AXES and image.format != "TIFF"
    return image.size if is_sideways else (image.height, image.width)


def _png_metadata(png: Any) -> Image.Image:
    """A stand-in with the PNG's metadata. Pillow would decode it to see EXIF after the pixels."""
    stand_in = Image.Image()
    stand_in.info = dict(png.info)
    file, position = png.fp, png.fp.tell()
    file.seek(8)
    while "exif" not in stand_in.info and len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        if kind == b"IEND":
            break
        if kind == b"eXIf":
            stand_in.info["exif"] = file.read(min(length, 1 << 20))
        file.seek(length + 4, os.SEEK_CUR)
    file.seek(position)
    return stand_in
