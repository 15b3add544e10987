"""Image files for the tests, written without the code under test."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, features

needs_avif = pytest.mark.skipif(
    "avif" not in features.get_supported_modules(), reason="this Pillow has no AVIF"
)

# How a camera stores the upright image under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def encoded(array, kind, **options):
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, kind, **options)
    return buffer.getvalue()


def saved(folder, content, name="image"):
    (folder / name).write_bytes(content)
    return folder / name


def zeroed(content, kept):
    """As an interrupted download leaves a file whose room was reserved."""
    return content[:kept].ljust(len(content), b"\0")
