"""The door for images: files, PIL images and arrays all become upright 8-bit RGB."""

from lowrank_dpm.images.errors import ImageError
from lowrank_dpm.images.listing import IMAGE_SUFFIXES, list_images
from lowrank_dpm.images.normalizing import normalize_array
from lowrank_dpm.images.reading import (
    MAX_PIXELS,
    Frame,
    ImageSource,
    SizeCheck,
    as_image,
    count_frames,
    digest_of,
    image_size,
    is_several,
    read_as_shown,
    read_frames,
    read_image,
    stored_form,
)

__all__ = [
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "Frame",
    "ImageError",
    "ImageSource",
    "SizeCheck",
    "as_image",
    "count_frames",
    "digest_of",
    "image_size",
    "is_several",
    "list_images",
    "normalize_array",
    "read_as_shown",
    "read_frames",
    "read_image",
    "stored_form",
]
