"""The image or the video on standard input."""

import os
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from lowrank_dpm.support.errors import InputError

STANDARD_INPUT = "-"

# MPEG-TS, Matroska and WebM, FLV, Y4M, NUT, Ogg, MPEG-PS and bare H.264.
_STREAMED = re.compile(rb"\x47[\x00-\x48]|\x1aE\xdf\xa3|FLV|YUV4|nut/|OggS|\0\0\x01\xba|\0\0\0\x01")
# MP4 and QuickTime but not HEIC or AVIF, then AVI and WMV. Their index may come last.
_STORED = re.compile(
    rb"(?s).{4}(ftyp(?!hei|hev|mif1|msf1|avi[fs])|moov|mdat|wide)|RIFF.{4}AVI |0&\xb2u"
)
_START_BYTES = 16

_copies: list[TemporaryDirectory[str]] = []


def standard_input() -> Path:
    """A copy of all that comes; or, for a video that can be read as it comes, a name of no file."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("- stands for standard input, but nothing is piped to it")
    start = sys.stdin.buffer.peek(_START_BYTES)  # type: ignore[union-attr]
    if not start:
        raise InputError("standard input is empty")
    if _STREAMED.match(start):
        return Path(os.devnull, "stdin.mp4")
    _copies.append(TemporaryDirectory(prefix="lowrank-dpm-"))
    suffix = ".mp4" if _STORED.match(start) else ".png" if start.startswith(b"\x89PNG") else ".jpg"
    path = Path(_copies[-1].name, f"stdin{suffix}")
    with path.open("wb") as copy:
        shutil.copyfileobj(sys.stdin.buffer, copy)
    return path


def forget_standard_input() -> None:
    """A process that dies of a signal would not remove the copy."""
    while _copies:
        _copies.pop().cleanup()
