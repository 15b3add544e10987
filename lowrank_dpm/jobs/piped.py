"""The image or the video on standard input or in a named pipe."""

import os
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import fitted

STANDARD_INPUT = "-"

# MPEG-TS, AVCHD, Matroska, FLV, Y4M, NUT, Ogg, IVF, MXF, DV, bare MPEG, multipart, fragmented MP4.
_STREAMED = re.compile(
    rb"(?s)\x47[\x00-\x48]|.{4}\x47.{191}\x47.{191}\x47|\x1aE\xdf\xa3|FLV|YUV4|nut/|OggS|DKIF"
    rb"|\x06\x0e\x2b\x34|\x1f\x07\0|\0{2,3}\x01(?!.ftyp|\0.\0)|\s*--\S|.{4}ftyp.*mvex"
)
# MP4 and QuickTime but not HEIC or AVIF, then AVI and WMV. Their index may come last.
_STORED = re.compile(
    rb"(?s).{4}(ftyp(?!hei|hev|mif1|msf1|avi[fs])|moov|mdat|wide)|RIFF.{4}AVI |0&\xb2u"
)
_IMAGES = {
    b"\xff\xd8": ("jpeg", rb"\xff\xd9[\0\r\n]*\xff\xd8\xff"),
    b"\x89P": ("png", rb"IEND\xaeB`\x82\x89PNG"),
    b"P6": ("ppm", rb"(?s).P6\n\d+ \d+\n255\n"),
    b"P5": ("pgm", rb"(?s).P5\n\d+ \d+\n255\n"),
    b"BM": ("bmp", rb"(?s).BM.{4}\0{4}.{4}\x28\0\0\0"),
}
"""By the start of an image, its format and the sign that another follows it."""
_PARTS = re.compile(
    rb"(?s)MPF\0.{8,30}?(?:\xb0\x01\0\x04\0{3}\x01\0{3}|\x01\xb0\x04\0\x01\0{3})(.)"
)
"""The number of images that belong to one photo, with its preview or its gain map."""
_START_BYTES = 2048


class Pipe:
    """A pipe whose start can be looked at before it is read.

    It goes past Python's buffer, since a thread that waits in that would make Python abort at exit.
    """

    def __init__(self, raw: Any) -> None:
        self._raw, self._start = raw, bytearray()
        self.image_format, self._next_image = _IMAGES.get(self.peek(2)[:2], ("", b""))

    def peek(self, size: int) -> bytes:
        """At least so many bytes, unless the pipe ends first."""
        while len(self._start) < size and (more := self._raw.read(size - len(self._start))):
            self._start += more
        return bytes(self._start)

    def read(self, size: int = 1 << 16) -> bytes:
        piece = bytes(self._start[:size])
        del self._start[:size]
        return piece or self._raw.read(size)

    def has_several_images(self) -> bool:
        """Thumbnails, which lie in a JPEG's first segments, and a photo's parts do not count."""
        start, searched = self.peek(_START_BYTES), 0
        while self._next_image and len(start) > searched:
            at, searched = 2, len(start)
            while re.match(rb"\xff[\xe0-\xef]", start[at : at + 2]):
                at += 2 + int.from_bytes(start[at + 2 : at + 4])
            stated, listed = _PARTS.search(start, 0, at), start.count(b'Mime="image/jpeg"', 0, at)
            parts = max(1, ord(stated[1]) if stated else 1, listed)
            if len(re.findall(self._next_image, start[at:])) >= parts:
                return True
            start = self.peek(2 * searched)
        return False


def read_pipe(given: str, held: ExitStack) -> tuple[Path, Pipe | None]:
    """A copy of all that comes; or a name of no file, and a video that can be read as it comes.

    `held` closes the pipe and removes the copy.
    """
    if given != STANDARD_INPUT:
        stem, pipe = Path(given).stem, Pipe(held.enter_context(Path(given).open("rb", 0)))  # noqa: SIM115
    elif sys.stdin is None or sys.stdin.isatty():
        raise InputError("- stands for standard input, but nothing is piped to it")
    else:
        stem, pipe = "stdin", Pipe(sys.stdin.buffer.raw)  # type: ignore[union-attr]
        if not pipe.peek(1):
            raise InputError("standard input is empty")
    if _STREAMED.match(start := pipe.peek(_START_BYTES)) or pipe.has_several_images():
        return fitted(Path(os.devnull, f"{stem}.mp4")), pipe
    folder = held.enter_context(TemporaryDirectory(prefix="lowrank-dpm-"))
    suffix = ".mp4" if _STORED.match(start) else ".png" if pipe.image_format == "png" else ".jpg"
    with (path := fitted(Path(folder, stem + suffix))).open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return path, None
