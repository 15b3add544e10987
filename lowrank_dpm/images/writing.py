"""Writing copies of image files in a format that suits the original, with a comment in them."""

import html
import io
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, GifImagePlugin, Image, PngImagePlugin

from lowrank_dpm.images.opening import opened
from lowrank_dpm.images.pages import count_pages
from lowrank_dpm.images.reading import read_image
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import atomic_path, write_whole

_JPEG, _PNG, _TIFF = (".jpg", ".jpeg"), (".png", ".apng"), (".tif", ".tiff")
_ANIMATIONS = {"GIF": (".gif",), "PNG": _PNG, "WEBP": (".webp",), "AVIF": (".webp",)}
_LONGEST_JPEG_SIDE = 65_500
_SMALL_TIFF_BYTES = 2**31
"""Half of what a plain TIFF can hold, since later pages may be larger than the first."""
_TRANSPARENT_INDEX, _CLEAR_AFTER_SHOWING = 255, 2
_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Label="{}"/>'
    "</rdf:RDF></x:xmpmeta>"
)


def copy_suffix(path: Path) -> str:
    """The suffix for a copy of an image file: its own where that suits, in the same case.

    An animation keeps its format (but AVIF becomes WebP), and pages become a TIFF. A still JPEG,
    PNG or GIF stays one, as does a WebP or TIFF with alpha. Any other becomes a PNG if it has
    alpha, and otherwise a JPEG, as does a file that cannot be read. Only headers are read.
    """
    kind, has_alpha, frames = None, False, 1
    if path.is_file():
        with suppress(ImportError, InputError, OSError), opened(path) as (image, _):
            kind, has_alpha, frames = image.format, image.has_transparency_data, count_pages(image)
    if frames > 1 or kind == "GIF":
        suitable = _ANIMATIONS.get(kind or "", _TIFF)
    else:
        suitable = (*_PNG, *_TIFF, ".webp") if has_alpha else (*_JPEG, *_PNG)
    return path.suffix if path.suffix.lower() in suitable else suitable[0]


def save_image(image: Image.Image, path: Path, comment: str) -> None:
    """Write an RGB or RGBA image, as `write_frames` does. A JPEG is laid over white."""
    if path.suffix.lower() not in _JPEG:
        with write_frames(path, comment) as add:
            return add(image)
    if image.mode != "RGB" or max(image.size) > _LONGEST_JPEG_SIDE:
        image = Image.fromarray(read_image(image))
        image.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
    # Given a file, Pillow would not notice that a full disk took only a part of its last write.
    image.save(content := io.BytesIO(), "JPEG", comment=comment, quality=90, subsampling=0)
    write_whole(path, content.getvalue())


@contextmanager
def write_frames(path: Path, comment: str, pages: int = 1) -> Iterator[Callable[..., None]]:
    """Yield a function that adds an RGB or RGBA image to an animation or a TIFF.

    Add at least one. The file appears only when it is whole.

    Each image's time and the number of loops come from its `info`, where `read_frames` puts them
    for `frame.original`, and where `read_as_shown`, drawing and blurring leave them.

    Args:
        path: Its suffix chooses GIF, PNG, WebP or TIFF; see `copy_suffix`.
        comment: ASCII text for `read_comment`. No other metadata is written.
        pages: How many are to come, by which a large TIFF becomes a BigTIFF.
    """
    suffix = path.suffix.lower()
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        if suffix in _TIFF:
            with _tiff_pages(file, comment, pages) as add:
                yield add
        elif suffix == ".gif":
            yield lambda image: _add_to_gif(file, image, comment)
            file.write(b";")
        else:
            frames: list[Image.Image] = []
            yield frames.append
            _save_png_or_webp(file, frames, comment, suffix)


def read_comment(path: Path) -> str | None:
    """The comment of an image file; None if it has none, or is no image file that can be read."""
    if path.is_file():
        with suppress(ImportError, InputError, OSError), opened(path) as (image, _):
            if image.format == "TIFF":
                return image.getexif().get(ExifTags.Base.ImageDescription)
            if image.format == "WEBP":
                label = re.search(rb'xmp:Label="(.*?)"', image.info.get("xmp", b""), re.S)
                return html.unescape(label[1].decode("latin-1")) if label else None
            comment = image.info.get("Comment") or image.info.get("comment")
            return comment.decode("latin-1") if isinstance(comment, bytes) else comment
    return None


@contextmanager
def _tiff_pages(file: IO[bytes], comment: str, pages: int) -> Iterator[Callable[..., None]]:
    import tifffile

    writer: Any = None

    def add(image: Image.Image) -> None:
        nonlocal writer
        pixels = np.asarray(image)
        is_big = pages * pixels.nbytes > _SMALL_TIFF_BYTES
        writer = writer or stack.enter_context(tifffile.TiffWriter(file, bigtiff=is_big))
        writer.write(
            pixels,
            photometric="rgb",
            compression="zlib",
            predictor=True,
            description=comment,
            metadata=None,
            maxworkers=1,
        )

    with ExitStack() as stack:
        yield add


def _add_to_gif(file: IO[bytes], image: Image.Image, comment: str) -> None:
    """Pillow's own `save` would hold every frame in memory, and give RGBA a coarse palette."""
    frame = image.convert("RGB").quantize(_TRANSPARENT_INDEX)
    frame.putpalette(bytes(frame.getpalette() or ()).ljust(3 * 256, b"\0"))
    if image.mode == "RGBA":
        frame.paste(_TRANSPARENT_INDEX, mask=Image.fromarray(np.asarray(image)[..., 3] < 128))
    options: Any = {key: image.info[key] for key in ("duration", "loop") if key in image.info}
    options |= {"transparency": _TRANSPARENT_INDEX, "disposal": _CLEAR_AFTER_SHOWING}
    if not file.tell():
        file.writelines(GifImagePlugin.getheader(frame, info=options | {"comment": comment})[0])
    file.writelines(GifImagePlugin.getdata(frame, include_color_table=True, **options))


def _save_png_or_webp(
    file: IO[bytes], frames: list[Image.Image], comment: str, suffix: str
) -> None:
    if any(frame.mode == "RGBA" for frame in frames):
        frames = [frame.convert("RGBA") for frame in frames]
    first, options = frames[0], dict[str, Any]()
    if len(frames) > 1:
        # A PNG may start with a still, for programs that show no animations.
        played = frames[bool(first.info.get("default_image")) :]
        options = {"save_all": True, "append_images": frames[1:], "loop": first.info.get("loop", 0)}
        options["duration"] = [frame.info.get("duration", 0) for frame in played]
    if suffix == ".webp":
        xmp = _XMP.format(html.escape(comment)).encode()
        first.save(file, "WEBP", xmp=xmp, lossless=True, method=1, quality=25, **options)
    else:
        (text := PngImagePlugin.PngInfo()).add_text("Comment", comment)
        first.save(file, "PNG", pnginfo=text, compress_level=3, **options)
