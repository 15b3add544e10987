"""From an opened image to its upright pixels: those that are searched, and those that are shown."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

from lowrank_dpm.images.deep_colour import decode_deep_colour
from lowrank_dpm.images.errors import ImageError, decoding
from lowrank_dpm.images.jpeg import load_jpeg
from lowrank_dpm.images.normalizing import eight_bits, normalize_array
from lowrank_dpm.images.opening import is_unloaded
from lowrank_dpm.images.orientation import UPRIGHT, stored_size
from lowrank_dpm.images.zeros import check_for_zeros

_BAND_PIXELS = 250_000
_PLAYBACK = "duration", "loop", "default_image"
_PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def upright_image(image: Any, orientation: int) -> Image.Image:
    """The current frame, loaded, with at most 8 bits a channel. It may be `image` itself."""
    if 0 in image.size:
        raise ImageError(f"the image is empty, with size {image.size}")
    check_for_zeros(image)
    if (deep := decode_deep_colour(image)) is None:
        if image.format == "TIFF":
            orientation = 1  # Pillow turns these as it loads them.
        if is_unloaded(image, "TIFF"):
            _allocate(image)
        elif is_unloaded(image, "JPEG", "MPO"):
            image = load_jpeg(image)
        with decoding():
            image.load()
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits.
            deep = np.asarray(image)
    if deep is not None:
        image = from_array(deep)
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image


def from_array(array: np.ndarray) -> Image.Image:
    """An array of any dtype as an 8-bit image with the same channels."""
    pixels = eight_bits(array)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def searched_pixels(upright: Image.Image) -> np.ndarray:
    """Uint8 RGB, laid over white, whatever the colour profile says."""
    image = _rgb_or_rgba(upright)
    if image.mode == "RGBA" or image.width * image.height <= _BAND_PIXELS:
        return normalize_array(np.asarray(image))
    # Each band stays in the cache. All at once, Pillow would make two more whole copies.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(_BAND_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        band = pixels[top : top + rows]
        band[...] = image.crop((0, top, image.width, top + len(band)))
    return pixels


def detached(upright: Image.Image, opened: Any) -> Image.Image:
    """A copy with only that metadata of the opened image which decides how it looks and plays."""
    # Pillow leaves one page's profile in `info` for the next.
    is_stale = opened.format == "TIFF" and ExifTags.Base.InterColorProfile not in opened.tag_v2
    copy = upright.copy()
    copy.info = {key: copy.info[key] for key in (*_PLAYBACK, "transparency") if key in copy.info}
    copy.info["icc_profile"] = None if is_stale else opened.info.get("icc_profile")
    return copy


def in_srgb(image: Image.Image) -> Image.Image:
    """A detached image as RGB, or as RGBA if any of it is transparent."""
    shown = (plain := _rgb_or_rgba(image)).convert("RGB")
    # Viewers too ignore a profile that is broken, or is meant for other channels.
    with suppress(ImageCms.PyCMSError, KeyError, OSError, TypeError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info.get("icc_profile") or b""))
        mode = _PROFILE_MODES[profile.profile.xcolor_space]
        if mode == {"P": "RGB", "PA": "RGB"}.get(image.mode, image.mode.rstrip("AaX")):
            colours = image if mode == image.mode else shown.convert(mode)
            srgb = ImageCms.createProfile("sRGB")
            shown = ImageCms.buildTransform(profile, srgb, mode, "RGB").point(colours)
    if plain.mode == "RGBA":
        lowest, highest = (alpha := plain.getchannel("A")).getextrema()
        # Screen captures fill their fourth channel with zeros, but a frame may really be empty.
        if lowest != 255 and (highest or "duration" in image.info):
            shown.putalpha(alpha)
    shown.info = {key: image.info[key] for key in _PLAYBACK if key in image.info}
    return shown


def _rgb_or_rgba(image: Image.Image) -> Image.Image:
    mode = "RGBA" if image.has_transparency_data else "RGB"
    with decoding():
        image = image.convert("LA") if image.mode == "La" else image
        return image if image.mode == mode else image.convert(mode)


def _allocate(tiff: Any) -> None:
    """Pillow applies its own pixel limit again if it has to allocate a TIFF's memory.

    The public ways around that, `MAX_IMAGE_PIXELS` and a warning filter, are process-wide, so this
    sets the internal `im`. `test_pillows_lower_limit_does_not_apply` fails if that stops working.
    """
    tiff.im = Image.new(tiff.mode, stored_size(tiff)[::-1]).im
