"""The error for an image that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from lowrank_dpm.support.errors import InputError


class ImageError(InputError):
    """A file or an array that cannot be read as an image."""


def damaged(cause: str) -> ImageError:
    return ImageError(f"the image is truncated or damaged ({cause})")


@contextmanager
def decoding() -> Iterator[None]:
    """For calls to decoders, which tell of a bad file by exceptions of every class."""
    try:
        yield
    except (ImageError, ImportError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageError(str(error)) from error
    except Exception as error:
        if str(error) == "unknown pixel mode":
            raise ImageError(
                "this kind of TIFF pixel cannot be read; save it with 8 or 16 bits of RGB or grey"
            ) from error
        raise damaged(" ".join(str(error).split()) or type(error).__name__) from error


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the file's name before the message of an `ImageError`."""
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{name}: {error}") from error
