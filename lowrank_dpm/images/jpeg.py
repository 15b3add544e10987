"""Decoding a JPEG only if all of it is there.

Pillow hides the warnings by which libjpeg tells that data ran out. simplejpeg stops at the first
warning, even at the harmless ones that the files of many cameras cause. So simplejpeg reads the
ordinary files, and Pillow the others, once simplejpeg has found their data to be complete.
"""

import io
import re
from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin

from lowrank_dpm.images.errors import damaged
from lowrank_dpm.images.opening import file_bytes

_START, _END, _SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_HUFFMAN_TABLES = re.compile(rb"\xff\xc4(..)", re.S)
_FIRST_METADATA = b"\xff\xe0"
_COEFFICIENTS, _ALL_COEFFICIENTS = 64, b"\0\x3f\0"
_LEFT_OVER = "extraneous bytes before marker 0xd9"
_HOLE = bytes(1024)
_SAMPLING = 128
"""Looking at only every so many bytes for a hole keeps ordinary files quick."""
_MISSING = 128, (128, 128, 128), (127, 127, 127, 127)
"""The grey with which libjpeg fills the blocks that it has no data for, in each mode."""


def decode_jpeg(jpeg: Any, is_upright: bool) -> np.ndarray | Image.Image:
    """The pixels as they are stored. `jpeg` may have been set to load as a smaller draft."""
    content = file_bytes(jpeg, jpeg.tile[0][2])
    may_have_hole = _HOLE[::_SAMPLING] in content[::_SAMPLING]
    with suppress(KeyError, ValueError):
        if not may_have_hole and simplejpeg.decode_jpeg_header(content)[1::-1] == jpeg.size:
            # Pillow is the quicker at turning, and takes RGBX without a copy.
            mode = {"RGB": "RGB" if is_upright else "RGBX", "L": "GRAY"}[jpeg.mode]
            pixels = simplejpeg.decode_jpeg(content, mode)
            return Image.frombuffer(mode, jpeg.size, pixels) if mode == "RGBX" else pixels
    is_progressive = "progressive" in jpeg.info
    data, end, finished = _without_metadata(content, is_progressive)
    if not is_progressive and _HOLE in data.rstrip(b"\0\xff") and not _zeros_are_flat(data):
        raise damaged("some of its data is zero bytes")
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(content[:end] + _END))
    scale = round(max(image.size) / max(jpeg.size))
    image.draft(jpeg.mode, (max(image.width // scale, 1), max(image.height // scale, 1)))
    corner = image.getpixel((image.width - 1, image.height - 1))
    if not content.startswith(_END, end) or _HOLE in data or corner in _MISSING:
        if finished < _COEFFICIENTS * len(image.getbands()):
            raise damaged("it lacks its last scans")
        _check_complete(data.rstrip(b"\xff"))
    return image


def _without_metadata(content: bytes, progressive: bool) -> tuple[bytes, int, int]:
    """The tables and scans alone, where they end, and how many coefficients the scans finish.

    Segments are skipped by their lengths, so a thumbnail's markers are never seen.
    """
    kept, end, finished = [_START], 2, 0
    while (marker := _MARKER.search(content, end)) and marker[0] not in (_START, _END):
        end = marker.end() + max(int.from_bytes(content[marker.end() : marker.end() + 2]), 2)
        segment = content[marker.start() : end]
        if marker[0] == _SCAN and len(segment) >= 10:
            # Some phones write nonsense in these bytes where they mean nothing.
            first, last, bits = coefficients = segment[-3:] if progressive else _ALL_COEFFICIENTS
            finished += segment[4] * (last + 1 - first) * (bits % 16 == 0)
            following = _MARKER.search(content, end)
            start, end = end, following.start() if following else len(content)
            segment = segment[:-3] + coefficients + content[start:end]
        if marker[0] < _FIRST_METADATA:
            kept.append(segment)
    return b"".join(kept), end, finished


def _check_complete(data: bytes) -> None:
    """Zeros at the end are padding, or flat blocks which then end exactly where the zeros do."""
    unpadded = data.rstrip(b"\0")
    unpadded += b"\0" * unpadded.endswith(b"\xff")  # This zero is a part of the byte before it.
    warning = _warning(unpadded)
    is_whole = not warning or (_LEFT_OVER in warning and _HOLE not in unpadded)
    if not is_whole and (_warning(data) or not _warning(data[:-1])):
        raise damaged("some of its data is zero bytes" if _HOLE in data else "its data ends early")


def _zeros_are_flat(data: bytes) -> bool:
    """Whether the all-zero code of each AC table ends a block. If not, zeros decode as noise."""
    first_symbols = []
    for tables in _HUFFMAN_TABLES.finditer(data):
        start, end = tables.end(), tables.start(1) + int.from_bytes(tables[1])
        while (symbols := start + 17) < min(end, len(data)):
            first_symbols += [data[symbols]] if data[start] >= 16 else []
            start = symbols + sum(data[start + 1 : symbols])
    return not any(first_symbols)


def _warning(data: bytes) -> str:
    try:
        simplejpeg.decode_jpeg(data + _END, min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return ""
