"""Noticing the zero bytes of an interrupted download in formats whose decoders take them as data.

In a format without compression they are black pixels, and cannot be told from those.
"""

import io
import struct
from typing import Any

from PIL import ExifTags

from lowrank_dpm.images.errors import damaged
from lowrank_dpm.images.opening import file_bytes, identify

_LONG_RUN = 128


def check_for_zeros(image: Any) -> None:
    """Raise if the image is not yet loaded, and zeros stand where its file should have data."""
    if getattr(image, "fp", None) is None:
        return
    if image.format == "TIFF" and image.info.get("compression") == "jpeg":
        _check_strips(image)
    # Once a file: HEIC lets go of it after the first frame read, which may have any number.
    elif image.format in _CHECKS and (image.tell() == 0 or image.format == "HEIF"):
        content = file_bytes(image)
        if bytes(_LONG_RUN) in content or content.endswith(b"\0"):
            _CHECKS[image.format](content, image.info.get("exif") or b"")


def _check_strips(tiff: Any) -> None:
    """Each strip or tile is a JPEG, and ends with a marker. Other codecs notice the zeros."""
    tags, tag = tiff.tag_v2, ExifTags.Base
    starts = tags.get(tag.StripOffsets) or tags.get(tag.TileOffsets, ())
    lengths = tags.get(tag.StripByteCounts) or tags.get(tag.TileByteCounts, ())
    for start, length in zip(starts, lengths, strict=False):
        if _trailing_zeros(file_bytes(tiff, start, length)) >= _LONG_RUN:
            raise damaged("its end is zero bytes")


def _check_png(content: bytes, _: bytes) -> None:
    # Pillow skips the checksums of the pixels when it loads.
    identify(io.BytesIO(content)).verify()


def _check_webp(content: bytes, exif: bytes) -> None:
    """Flat ground can be coded as zeros, but then the decoder needs them to the last."""
    content = content[: 8 + int.from_bytes(content[4:8], "little")]
    zeros = _trailing_zeros(content) - _trailing_zeros(exif)
    if zeros >= _LONG_RUN:
        changed = content[: -(zeros // 8)].ljust(len(content), b"\xa5")
        if _last_frame(content) == _last_frame(changed):
            raise damaged("its end is zero bytes")


def _last_frame(content: bytes) -> bytes | None:
    image: Any = identify(io.BytesIO(content))
    try:
        image.seek(image.n_frames - 1)
        return image.tobytes()
    except (EOFError, OSError):
        return None


def _check_boxes(content: bytes, exif: bytes) -> None:
    """AVIF and HEIC keep their pixels, and perhaps padded EXIF after those, in `mdat` boxes."""
    start = 0
    while start + 16 <= len(content):
        length, kind, long_length = struct.unpack_from(">I4sQ", content, start)
        end = start + max({0: len(content), 1: long_length}.get(length, length), 8)
        zeros = _trailing_zeros(content[start:end]) if kind == b"mdat" else 0
        if zeros - _trailing_zeros(exif) >= _LONG_RUN:
            raise damaged("its end is zero bytes")
        start = end


def _trailing_zeros(data: bytes) -> int:
    return len(data) - len(data.rstrip(b"\0"))


_CHECKS = {"PNG": _check_png, "WEBP": _check_webp, "AVIF": _check_boxes, "HEIF": _check_boxes}
