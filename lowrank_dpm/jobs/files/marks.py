"""Images and videos that carry a mark. Only a file with the same mark is replaced unasked."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from lowrank_dpm.images.opening import opened
from lowrank_dpm.jobs.files.checks import check_not_inputs
from lowrank_dpm.jobs.hiding import AddFrame
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import atomic_path
from lowrank_dpm.video import VIDEO_SUFFIXES, Video

_LONGEST_JPEG_SIDE = 65_500
_SMALL_TIFF_BYTES = 2**31
"""Half of what a plain TIFF can hold, since later pages may be larger than the first."""


class Mark(NamedTuple):
    """A kind of file that this program writes: the comment in it, and what to call several."""

    comment: str
    plural: str

    def save(self, image: Image.Image, path: Path) -> None:
        """Write a PNG or a JPEG, as the path's suffix says."""
        with atomic_path(path) as temporary:
            if path.suffix.lower() == ".png":
                text = PngImagePlugin.PngInfo()
                text.add_text("Comment", self.comment)
                image.save(temporary, "PNG", pnginfo=text, compress_level=3)
            else:
                image.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
                image.save(temporary, "JPEG", comment=self.comment, quality=90, subsampling=0)

    @contextmanager
    def write_pages(self, path: Path, pages: int) -> Iterator[AddFrame]:
        """A marked TIFF. Pillow's animations would merge equal frames, and hold all in memory."""
        import tifffile

        with atomic_path(path) as temporary, ExitStack() as stack:
            writer = None

            def add(image: Image.Image, _: float) -> None:
                nonlocal writer
                pixels = np.asarray(image)
                writer = writer or stack.enter_context(
                    tifffile.TiffWriter(
                        temporary, bigtiff=pages * pixels.nbytes > _SMALL_TIFF_BYTES
                    )
                )
                writer.write(
                    pixels,
                    photometric="rgb",
                    compression="zlib",
                    predictor=True,
                    description=self.comment,
                    metadata=None,
                    maxworkers=1,
                )

            yield add

    def is_on(self, path: Path) -> bool:
        return _comment(path) == self.comment

    def check_places(self, paths: Sequence[Path], inputs: Iterable[Path], force: bool) -> None:
        """Raise unless the paths may be written. By force any file may, but never an input."""
        check_not_inputs(paths, inputs)
        for parent in {parent for path in paths for parent in path.parents}:
            if parent.exists() and not parent.is_dir():
                raise InputError(f"{parent} is a file, where {self.plural} need a folder")
        for path in paths:
            if not path.exists() or self.is_on(path):
                continue
            # A link to a file of another kind may lead to a model or to annotations.
            if not path.is_file() or Path(os.path.realpath(path)).suffix != path.suffix:
                raise InputError(
                    f"{path} is in the way of the {self.plural}; choose another folder"
                )
            if not force and path.stat().st_size:
                raise InputError(
                    f"{path} exists and is not one of our {self.plural}; "
                    "choose another folder, or replace it with --force"
                )


DRAWN = Mark("Drawn by lowrank-dpm", "drawings")
BLURRED = Mark("Blurred by lowrank-dpm", "blurred copies")
CROPPED = Mark("Cut out by lowrank-dpm", "crops")
REVIEWED = Mark("Mistakes drawn by lowrank-dpm", "drawings of mistakes")


def earlier_outputs(
    folders: Iterable[Path | None], arguments: Sequence[str]
) -> Callable[[Path], bool]:
    """A test for the files of an earlier run, which are no input to `detect . --draw out`."""
    given = [Path(argument).resolve() for argument in arguments]
    places = [folder.resolve() for folder in folders if folder is not None]
    places = [place for place in places if not any(path.is_relative_to(place) for path in given)]
    comments = DRAWN.comment, BLURRED.comment, CROPPED.comment
    return lambda path: (
        any(path.resolve().is_relative_to(place) for place in places) and _comment(path) in comments
    )


def _comment(path: Path) -> object:
    if not path.is_file():
        return None
    try:
        if path.suffix.lower() in VIDEO_SUFFIXES:
            with Video(path) as video:
                return video.comment
        with opened(path) as (image, _):
            if image.format == "TIFF":
                return image.getexif().get(ExifTags.Base.ImageDescription)
            comment = image.info.get("Comment") or image.info.get("comment")
            return comment.decode("latin-1") if isinstance(comment, bytes) else comment
    except (ImportError, InputError, OSError):
        return None
