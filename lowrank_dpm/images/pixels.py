"""From an opened image to its upright pixels: those that are searched, and those that are shown."""

import io
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from lowrank_dpm.images.deep_colour import decode_deep_colour
from lowrank_dpm.images.errors import ImageError, decoding
from lowrank_dpm.images.jpeg import decode_jpeg
from lowrank_dpm.images.normalizing import eight_bits, normalize_array
from lowrank_dpm.images.opening import is_unloaded
from lowrank_dpm.images.orientation import UPRIGHT
from lowrank_dpm.images.tiff import decode_tiff
from lowrank_dpm.images.zeros import check_for_zeros

_BAND_PIXELS = 250_000
_PLAYBACK = "duration", "loop", "default_image"
_PROFILES = "icc_profile", "nclx_profile"
_WIDE_PRIMARIES = 9, 11, 12
"""The numbers by which a HEIC names those of BT.2020, DCI-P3 and Display P3."""
_PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def decode_upright(image: Any, orientation: int) -> Any:
    """The current frame as an array, or as an 8-bit PIL image, which may be `image` itself."""
    if 0 in image.size:
        raise ImageError(f"the image is empty, with size {image.size}")
    with decoding():
        check_for_zeros(image)
        pixels = image
        if is_unloaded(image, "JPEG", "MPO"):
            pixels = decode_jpeg(image, is_upright=orientation == 1)
        elif is_unloaded(image):
            pixels = decode_tiff(image) if image.format == "TIFF" else decode_deep_colour(image)
        if isinstance(pixels, Image.Image):
            pixels.load()
            if image.format == "TIFF":
                orientation = 1  # Pillow turns these as it loads them.
            if pixels.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits.
                pixels = np.asarray(pixels)
    return _as_pil(pixels).transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else pixels


def searched_pixels(upright: Any) -> np.ndarray:
    """Uint8 RGB, laid over white, whatever the colour profile says."""
    if isinstance(upright, np.ndarray):
        return normalize_array(upright)
    image = upright if upright.mode == "RGBX" else _rgb_or_rgba(upright)
    if image.mode == "RGBA" or image.width * image.height <= _BAND_PIXELS:
        return normalize_array(np.asarray(_rgb_or_rgba(image)))
    # Each band stays in the cache. All at once, Pillow would make two more whole copies.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(_BAND_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        band = pixels[top : top + rows]
        content = image.crop((0, top, image.width, top + len(band))).tobytes("raw", "RGB")
        band[...] = np.frombuffer(content, np.uint8).reshape(band.shape)
    return pixels


def detached(upright: Any, info: Mapping[Any, Any]) -> Image.Image:
    """A PIL copy with only that part of the file's `info` which decides how it looks and plays."""
    copy = upright.copy() if isinstance(upright, Image.Image) else _as_pil(upright)
    copy = copy.copy() if copy.readonly else copy  # Pillow may share the memory of an array.
    kept: dict[Any, Any] = {key: info[key] for key in (*_PLAYBACK, *_PROFILES) if key in info}
    copy.info = kept | {key: value for key, value in copy.info.items() if key == "transparency"}
    return copy


def in_srgb(image: Image.Image) -> Image.Image:
    """A detached image as RGB, or as RGBA if any of it is transparent. It may be reused."""
    plain = _rgb_or_rgba(image)
    shown = plain if plain.mode == "RGB" else plain.convert("RGB")
    # Viewers too ignore a profile that is broken, or is meant for other channels.
    with suppress(ImageCms.PyCMSError, KeyError, OSError, TypeError):
        mode = {"P": "RGB", "PA": "RGB"}.get(image.mode, image.mode.rstrip("AaX"))
        if (profile := _icc_profile(image.info)) and (transform := _to_srgb(profile, mode)):
            shown = transform.point(image if mode == image.mode else shown.convert(mode))
    if plain.mode == "RGBA":
        lowest, highest = (alpha := plain.getchannel("A")).getextrema()
        # Screen captures fill their fourth channel with zeros, but a frame may really be empty.
        if lowest != 255 and (highest or "duration" in image.info):
            shown.putalpha(alpha)
    shown.info = {key: image.info[key] for key in _PLAYBACK if key in image.info}
    return shown


@lru_cache(maxsize=8)
def _to_srgb(content: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to do. Many cameras state sRGB, and converting to it takes long."""
    profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
    if _PROFILE_MODES[profile.profile.xcolor_space] != mode:
        return None
    srgb, shareable = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
    transform = ImageCms.buildTransform(profile, srgb, mode, "RGB", flags=shareable)
    if mode != "RGB":
        return transform
    colours = 15 * np.indices((18, 18, 18), np.uint8).reshape(3, 18, -1).T
    moved = np.asarray(transform.point(Image.fromarray(colours)), int) - colours
    return transform if abs(moved).max() > 1 else None


def _icc_profile(info: Mapping[Any, Any]) -> bytes:
    """Empty if there is none. A HEIC may state only its primaries, which go with sRGB's curve."""
    stated = info.get("nclx_profile", {})
    if info.get("icc_profile") or stated.get("color_primaries") not in _WIDE_PRIMARIES:
        return info.get("icc_profile") or b""
    import imagecodecs

    white, *primaries = (
        (stated[f"color_primary_{name}_x"], stated[f"color_primary_{name}_y"], 1)
        for name in ("white", "red", "green", "blue")
    )
    steps = np.linspace(0, 1, 256, dtype=np.float32)
    curve = np.where(steps < 0.04045, steps / 12.92, ((steps + 0.055) / 1.055) ** 2.4)
    return imagecodecs.cms_profile(
        "rgb", whitepoint=white, primaries=sum(primaries, ()), transferfunction=curve
    )


def _rgb_or_rgba(image: Image.Image) -> Image.Image:
    mode = "RGBA" if image.has_transparency_data else "RGB"
    with decoding():
        image = image.convert("LA") if image.mode == "La" else image
        return image if image.mode == mode else image.convert(mode)


def _as_pil(pixels: Any) -> Image.Image:
    if isinstance(pixels, Image.Image):
        return pixels
    pixels = eight_bits(pixels)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
