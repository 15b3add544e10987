"""Which of the images in a file are its pages or frames: thumbnails and masks are not."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from lowrank_dpm.images.errors import ImageError, decoding
from lowrank_dpm.images.tiff import NoPageError, is_tiff_page

_MPO_ENTRIES = 0xB002


def seek_pages(image: Any) -> Iterator[None]:
    """Move to each page in turn, without decoding it if the format allows."""
    found = False
    for index in count():
        try:
            if not _seek(image, index):
                break
        except NoPageError:
            continue
        if _is_page(image, index):
            found = True
            yield
    if not found:
        _seek(image, 0)
        yield


def seek_main_page(image: Any) -> None:
    """Move past the thumbnail with which some TIFFs start."""
    if image.format == "TIFF":
        next(seek_pages(image))


def count_pages(image: Any) -> int:
    """A damaged page counts, as the last. The image may be left on any page."""
    if image.format not in ("TIFF", "MPO"):
        try:
            with decoding():
                return getattr(image, "n_frames", 1)
        except ImageError:
            return 2  # The first could be opened.
    pages = 0
    try:
        for _ in seek_pages(image):
            pages += 1
    except ImageError:
        pages += 1
    return pages


def _seek(image: Any, index: int) -> bool:
    """False past the last image."""
    with decoding():
        try:
            image.seek(index)
        except EOFError:
            # Where the header states the number, a missing frame is damage.
            if image.format != "TIFF" and index < getattr(image, "n_frames", 1):
                raise
            return False
    return True


def _is_page(image: Any, index: int) -> bool:
    if image.format == "TIFF":
        return is_tiff_page(image)
    if image.format == "MPO":
        return "Thumbnail" not in image.mpinfo[_MPO_ENTRIES][index]["Attribute"]["MPType"]
    return True
