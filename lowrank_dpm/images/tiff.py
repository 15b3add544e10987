"""TIFFs. Pillow walks through their pages, and tifffile decodes those that Pillow cannot."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from lowrank_dpm.images.errors import ImageError, damaged

_TAG = ExifTags.Base
_GREY, _RGB, _PLANES = 1, 2, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_REDUCED_OR_MASK = 0b101
"""Bits of NewSubfileType."""
_REDUCED = 2
"""A value of the older SubfileType."""


class NoPageError(ImageError):
    """A thumbnail or a mask that Pillow cannot read."""


def is_tiff_page(tiff: Any) -> bool:
    kind = tiff.tag_v2.get(_TAG.NewSubfileType)
    is_flagged = isinstance(kind, int) and kind & _REDUCED_OR_MASK
    return not is_flagged and tiff.tag_v2.get(_TAG.SubfileType) != _REDUCED


class TiffFile(TiffImagePlugin.TiffImageFile):
    """Also opens colour of any depth, and three or four bands that GDAL has tagged as grey."""

    def _setup(self) -> None:
        """Pillow's step from a page's tags to its mode, which refuses what it cannot decode."""
        tags = self.tag_v2
        kind, bands = tags.get(_TAG.PhotometricInterpretation), tags.get(_TAG.SamplesPerPixel, 1)
        is_deep = tags.get(_TAG.BitsPerSample, (8,))[0] > 8
        is_odd_colour = kind == _RGB and (is_deep or tags.get(_TAG.PlanarConfiguration) == _PLANES)
        self.needs_tifffile = is_odd_colour or (kind == _GREY and bands in (3, 4))
        if self.needs_tifffile:  # Pillow is told of plain RGB or RGBA, and never decodes it.
            extra = tags.pop(_TAG.ExtraSamples, None) or (0,)
            alpha = bands > 3 and extra[-1 if kind == _GREY else 0] in (_PREMULTIPLIED, _ALPHA)
            tags[_TAG.PhotometricInterpretation], tags[_TAG.SamplesPerPixel] = _RGB, 3 + alpha
            tags[_TAG.BitsPerSample], tags[_TAG.SampleFormat] = (8,), (1,)
            tags[_TAG.PlanarConfiguration] = 1
        self.info.pop("icc_profile", None)  # That of the page before.
        try:
            super()._setup()
        except Exception as error:
            # Only now are its tags at hand: after a failure, Pillow returns to the last page.
            if is_tiff_page(self):
                raise
            raise NoPageError("it starts with a thumbnail or mask of an unknown kind") from error


def decode_tiff(tiff: Any) -> np.ndarray | Image.Image:
    """The page's pixels. Pillow turns those that it loads, but an array is as it is stored."""
    if not tiff.needs_tifffile:
        # Pillow applies its own pixel limit again if it has to allocate a TIFF's memory. The
        # public ways around that, `MAX_IMAGE_PIXELS` and a warning filter, are process-wide.
        size = tiff.tag_v2[_TAG.ImageWidth], tiff.tag_v2[_TAG.ImageLength]
        tiff.im = Image.new(tiff.mode, size).im
        return tiff
    import tifffile

    with tifffile.TiffFile(tiff.fp, offset=0) as file:
        # Asking for a page by number would walk through all the pages before it.
        file.filehandle.seek(tiff.tag_v2.offset)
        page = tifffile.TiffPage(file, tiff.tell())
        # tifffile would fill what is missing with zeros.
        if np.add(page.dataoffsets, page.databytecounts).max() > file.filehandle.size:
            raise damaged("its data ends early")
        pixels = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, 2)
    pixels = pixels.reshape(*pixels.shape[:2], -1)[..., : len(tiff.mode)]
    if tiff.mode == "RGBA" and _PREMULTIPLIED in page.extrasamples:
        alpha = pixels[..., 3:].astype(np.float32)
        pixels[..., :3] = np.minimum(pixels[..., :3] / np.maximum(alpha, 1e-9), 1) * alpha.max()
    return pixels
