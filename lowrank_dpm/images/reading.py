"""Files, their bytes, PIL images and arrays as upright 8-bit RGB."""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from array_api_compat import is_array_api_obj
from PIL import Image

from lowrank_dpm.images.errors import ImageError, blaming
from lowrank_dpm.images.normalizing import Array, array_size, eight_bits, is_stack, normalize_array
from lowrank_dpm.images.opening import Encoded, opened
from lowrank_dpm.images.orientation import stated_orientation, stored_size, upright_size
from lowrank_dpm.images.pages import count_pages, seek_main_page, seek_pages
from lowrank_dpm.images.pixels import decode_upright, detached, in_srgb, searched_pixels
from lowrank_dpm.support.arrays import to_host

ImageSource: TypeAlias = str | PathLike[str] | Encoded | Image.Image | Array
SizeCheck: TypeAlias = Callable[[int, int], None]

MAX_PIXELS = 100_000_000
_NOT_ARRAYS = str | PathLike | Encoded | Image.Image


class Frame(NamedTuple):
    """An upright uint8 RGB image, its number from 0, and its seconds from the start.

    A page has no time.
    """

    pixels: np.ndarray
    number: int
    time: float | None

    @property
    def original(self) -> Any:
        """The image to draw on, blur or crop, so that the copy looks like the frame."""
        return self.pixels


class FileFrame(Frame):
    """A frame of an image file.

    Its `original` is an upright PIL image with its transparency, and in `info` its colour profile,
    its `duration` in milliseconds and the animation's `loop`.
    """

    _decoded: tuple[Any, dict[Any, Any]]

    @cached_property
    def original(self) -> Image.Image:
        return detached(*self._decoded)


def read_image(source: ImageSource, check_size: SizeCheck | None = None) -> np.ndarray:
    """The upright image as a writable, C-contiguous uint8 array of (rows, columns, 3).

    `source` is never modified, but an array that is already in this form is returned itself. Of a
    file with several pages or frames it is the first, with a warning: see `read_frames`.

    Colour profiles are ignored. A TIFF of three or four bands that is tagged as grey, as GDAL
    writes it, is read as RGB; one of more bands is refused. So is a file that is cut short,
    whatever Pillow's `LOAD_TRUNCATED_IMAGES` says, or that ends in the zeros of an interrupted
    download, unless its format has no compression. A JPEG that only lacks its end marker, has stray
    bytes or a faulty header, or is followed by a motion photo's video is read. A PIL image gives
    its current frame, and one that is already loaded is taken as it is.

    Args:
        source: A path, a PIL image, an array that `normalize_array` accepts, or a file's content
            as `bytes`, a `bytearray` or a `memoryview`.
        check_size: Given the upright rows and columns before anything is decoded or allocated;
            it refuses an image by raising. The default refuses more than `MAX_PIXELS`.

    Raises:
        ImageError: The image is damaged, of an unknown kind or too large.
        OSError: The file cannot be opened.
    """
    image = as_image(source, check_size)
    return normalize_array(to_host(image))


def as_image(source: ImageSource, check_size: SizeCheck | None = None) -> Any:
    """As `read_image`, except that an array stays in its library, on its device and read-only."""
    if not isinstance(source, _NOT_ARRAYS):
        _check_size(array_size(source), check_size, "the array")
        is_rgb = type(source) is np.ndarray and (source.dtype, source.shape[2:]) == (np.uint8, (3,))
        return np.ascontiguousarray(source) if is_rgb else normalize_array(source)
    with _main_page(source, check_size) as (image, name, upright):
        pixels = searched_pixels(upright)
        # Whoever opens a PIL image chooses its frame.
        frames = 1 if isinstance(source, Image.Image) else count_pages(image)
    if frames > 1:
        warnings.warn(
            f"{name}: only one of its {frames} pages or frames was read; "
            "lowrank_dpm.images.read_frames gives them all",
            stacklevel=2,
        )
    return pixels


def read_as_shown(source: ImageSource) -> Image.Image:
    """A new, upright image in sRGB that looks like the source: RGBA if any of it is transparent.

    Any other is RGB. Of the metadata it keeps only the timing of an animation's frame.
    """
    return in_srgb(read_detached(source))


def read_detached(source: ImageSource) -> Image.Image:
    """The same before `in_srgb`, with its colours as they are stored."""
    if not isinstance(source, _NOT_ARRAYS):
        _check_size(array_size(source), None, "the array")
        return detached(to_host(eight_bits(source)), {})
    with _main_page(source, None) as (image, _, upright):
        return detached(upright, image.info)


def read_frames(path: str | PathLike[str] | Encoded) -> Iterator[FileFrame]:
    """Each page of a document or frame of an animation, lazily. Any other image is one frame.

    A damaged file yields the frames before the damage, and then raises `ImageError`.

    Those are the pages of a TIFF, the images of a HEIC, the views of an `.mpo` file, and the frames
    of a GIF, PNG, WebP or AVIF. Thumbnails and masks are not. A frame's `original` is a PIL image
    with its profile, transparency and timing, for drawing on and for `write_frames`.
    """
    with opened(path) as (image, name), blaming(name):
        time = 0.0
        for number, _ in enumerate(seek_pages(image)):
            # A PNG has one orientation, and finding it means walking through the whole file.
            if number == 0 or image.format != "PNG":
                orientation = stated_orientation(image)
            _check_size(upright_size(image, orientation), None, f"frame {number}")
            upright = decode_upright(image, orientation)
            is_timed = image.format in ("GIF", "PNG", "WEBP", "AVIF")
            frame = FileFrame(searched_pixels(upright), number, time / 1000 if is_timed else None)
            # Pillow decodes the next frame over this one, so what `pixels` lacks is copied now.
            if upright is image:
                is_plain = image.mode == "RGB" and not image.has_transparency_data
                upright = frame.pixels if is_plain else image.copy()
            frame._decoded = upright, dict(image.info)
            yield frame
            time += image.info.get("duration", 0)


def count_frames(path: str | PathLike[str] | Encoded) -> int:
    """How many pages or frames a file has, without decoding them."""
    with opened(path) as (image, name), blaming(name):
        return count_pages(image)


def image_size(source: ImageSource) -> tuple[int, int]:
    """The rows and columns of the upright image, without decoding it."""
    if not isinstance(source, _NOT_ARRAYS):
        return array_size(source)
    with opened(source) as (image, name), blaming(name):
        return upright_size(image, _main_orientation(image, source))


def is_several(images: Any) -> bool:
    """Whether iterating gives images. One image may be iterable too, by its rows or its bytes."""
    # NumPy's arrays of strings or objects are lists of paths or of images.
    if is_array_api_obj(images) and getattr(images.dtype, "kind", "") not in ("O", "U"):
        return is_stack(images)
    return isinstance(images, Iterable) and not isinstance(images, _NOT_ARRAYS | io.IOBase)


def stored_form(path: str | PathLike[str]) -> tuple[tuple[int, int], int]:
    """A file's rows and columns as stored, and the EXIF orientation that makes it upright.

    This is the image as programs see it that ignore EXIF. The orientation is from 1 to 8.
    """
    with opened(path) as (image, name), blaming(name):
        orientation = _main_orientation(image, path)
        return stored_size(image), orientation


@contextmanager
def _main_page(source: Any, check_size: SizeCheck | None) -> Iterator[tuple[Any, str, Any]]:
    """The opened image, its name and its upright pixels."""
    with opened(source) as (image, name):
        with blaming(name):
            orientation = _main_orientation(image, source)
        _check_size(upright_size(image, orientation), check_size, name)
        with blaming(name):
            yield image, name, decode_upright(image, orientation)


def _main_orientation(image: Image.Image, source: ImageSource) -> int:
    """Move a file, but not the caller's own image, to its main page; give its orientation."""
    if not isinstance(source, Image.Image):
        seek_main_page(image)
    return stated_orientation(image)


def _check_size(size: tuple[int, int], check_size: SizeCheck | None, name: str) -> None:
    rows, columns = size
    if check_size is not None:
        check_size(rows, columns)
    elif rows * columns > MAX_PIXELS:
        raise ImageError(
            f"{name}: {columns}x{rows} pixels is over the limit of {MAX_PIXELS // 10**6} "
            "megapixels; shrink or crop the image"
        )


def digest_of(pixels: np.ndarray) -> str:
    """The same for equal pixels, whatever file they came from."""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()
