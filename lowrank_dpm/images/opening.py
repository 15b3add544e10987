"""Recognising an image file by its content, and opening it without decoding it."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import IO, Any, TypeAlias

from PIL import Image, JpegImagePlugin, features

from lowrank_dpm.images.errors import ImageError, blaming, decoding
from lowrank_dpm.images.tiff import TiffFile
from lowrank_dpm.support.extras import import_extra

Encoded: TypeAlias = bytes | bytearray | memoryview
"""The content of an image file."""

# How the files start that each of Pillow's plugins reads.
_SIGNATURES = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG\r\n\x1a\n",
    "Bmp": rb"BM",
    "Gif": rb"GIF8[79]a",
    "Ppm": rb"P[1-6f]",
    "Tiff": rb"(II|MM)([*+]\0|\0[*+])",
    "WebP": rb"RIFF....WEBP",
    "Jpeg2K": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "Avif": rb"....ftyp.*avi[fs]",
    "Heif": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
}
_SIGNATURE_BYTES = 64


@contextmanager
def opened(
    source: str | PathLike[str] | Encoded | Image.Image,
) -> Iterator[tuple[Image.Image, str]]:
    """The undecoded image, and what to call it in messages."""
    if isinstance(source, Image.Image):
        name = str(getattr(source, "filename", "") or "the PIL image")
        if is_unloaded(source) and getattr(source, "fp", None) is None:
            raise ImageError(f"{name}: the image was closed before it was loaded; give its path")
        with blaming(name):
            image = _reopened(source) if is_unloaded(source, "TIFF") else source
        yield image, name
        return
    name = "the bytes" if isinstance(source, Encoded) else os.fspath(source)
    with (
        io.BytesIO(bytes(source))
        if isinstance(source, Encoded)
        else Path(source).open("rb") as file
    ):
        with blaming(name):
            image = identify(file if file.seekable() else io.BytesIO(file.read()), name)
        yield image, name


def is_unloaded(image: Image.Image, *formats: str) -> bool:
    """Whether the pixels are still to be read from a file, of one of the formats if any."""
    return (not formats or image.format in formats) and bool(getattr(image, "tile", None))


def file_bytes(image: Any, start: int = 0, count: int = -1) -> bytes:
    """Some or all of the file of an image that is not yet loaded."""
    position = image.fp.tell()
    image.fp.seek(start)
    content = image.fp.read(count)
    image.fp.seek(position)
    return content


def identify(file: IO[bytes], name: str = "") -> Image.Image:
    """`Image.open` without its check of the pixel limit, which is under ours and is global."""
    start = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    if not start:
        raise ImageError("the file is empty")
    kind = next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start, re.S)), None)
    if kind is None:
        raise ImageError(f"not an image in a known format (it starts with {start[:12]!r})")
    if kind == "Avif" and "avif" not in features.get_supported_modules():
        raise ImageError("this Pillow cannot read AVIF; install a newer one")
    if kind == "Heif":
        reader = import_extra("pillow_heif", "heic", f"reading {name}").HeifImageFile
    elif kind == "Tiff":
        reader = TiffFile
    elif kind == "Jpeg" and name.lower().endswith(".mpo"):
        # What phones append to a .jpg in the same way is a preview, a depth map or a gain map.
        reader = JpegImagePlugin.jpeg_factory
    else:
        reader = getattr(import_module(f"PIL.{kind}ImagePlugin"), f"{kind}ImageFile")
    with decoding():
        return reader(file)


def _reopened(tiff: Any) -> Image.Image:
    """The same page without a file name. Given one, Pillow maps sideways TIFFs to wrong rows."""
    with decoding():
        tiff.fp.seek(0)
        page = TiffFile(tiff.fp)
        page.seek(tiff.tell())
    return page
