"""From decoded frames to what a player shows on an ordinary screen, with FFmpeg's filters."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import numpy as np

TICK = Fraction(1, 10**9)

_KIND = attrgetter(
    "width", "height", "format.name", "rotation", "colorspace", "color_range", "color_trc"
)
# The colour tags are the numbers of ITU-T H.273.
_UNSTATED, _PQ, _HLG = 2, 16, 18
_WIDE_GAMUTS = (9, 11, 12)
_KNEE_AND_WHITE = {_HLG: (0.67, 0.75), _PQ: (0.535, 0.58)}
"""Shares of the signal's range. All that is over the knee is squeezed in below paper white."""


def shown(
    av: Any, frames: Iterable[Any], stretch: str, finds_combing: bool
) -> Iterator[tuple[np.ndarray, float]]:
    """The upright RGB pixels and the seconds of each frame, whose stamp must count `TICK`s.

    Args:
        stretch: The width of a pixel over its height, as an expression of FFmpeg's.
        finds_combing: Whether to look for interlacing that is not stated. It delays by two frames.
    """
    is_interlaced = False

    def kind(frame: Any) -> object:
        nonlocal is_interlaced  # It stays so, since the filter needs each frame's neighbours.
        is_interlaced |= frame.interlaced_frame
        return _KIND(frame), frame.color_primaries, is_interlaced

    for _, alike in groupby(frames, kind):
        first, graph = next(alike), av.filter.Graph()
        graph.threads, matrix, colours = 1, _display_matrix(first), _colour_filters(first)
        may_be_combed = finds_combing and not is_interlaced and first.format.name.startswith("yuv")
        deinterlaces = (is_interlaced or may_be_combed) and min(first.width, first.height) >= 8
        filters = [
            f"buffer=video_size={first.width}x{first.height}:pix_fmt={first.format.name}"
            f":time_base={TICK}:colorspace={first.colorspace}:range={first.color_range}",
            "idet=intl_thres=1.2" if may_be_combed else "null",
            "bwdif=mode=send_frame:deint=interlaced" if deinterlaces else "null",
            *colours,
            f"scale=w=max(1,round(iw*{stretch})):h=ih:eval=frame:flags=bilinear",
            "format=rgb24",
            "buffersink",
        ]
        graph.link_nodes(*(graph.add(*each.split("=", 1)) for each in filters)).configure()
        for frame in chain([first], alike, [None]):
            if frame is not None and not colours:  # FFmpeg refuses tags that it does not know.
                frame.color_primaries = frame.color_trc = _UNSTATED
            graph.push(frame)
            with suppress(av.BlockingIOError, av.EOFError):
                while rgb := graph.pull():
                    yield _upright(rgb.to_ndarray(), matrix), rgb.time


def _colour_filters(frame: Any) -> list[str]:
    convert = "scale=intent=relative_colorimetric:out_primaries=bt709"
    deep = "format=rgba64le"  # Converted straight to any other, the hues come out wrong.
    if frame.color_trc not in _KNEE_AND_WHITE:
        return [convert, deep] if frame.color_primaries in _WIDE_GAMUTS else []
    # The conversion alone would clip highlights, and its other intents darken the whole image.
    knee, white = (f"lerp(minval,maxval,{share})" for share in _KNEE_AND_WHITE[frame.color_trc])
    squeezed = f"lerp({white},{knee},exp(({knee}-val)/({white}-{knee})))"
    return [f"lutyuv=y=if(lt(val,{knee}),val,{squeezed})", f"{convert}:out_transfer=bt709", deep]


def _display_matrix(frame: Any) -> np.ndarray:
    """The matrix by which a stored (x, y) is multiplied to show it."""
    with suppress(KeyError, ValueError):  # PyAV 18 fails on data that it has no name for, as EXIF.
        stated = bytes(frame.side_data["DISPLAYMATRIX"])
        return np.frombuffer(stated, np.int32).reshape(3, 3)[:2, :2].astype(float)
    turn = np.exp(1j * np.radians(frame.rotation))
    return np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])


def _upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels, matrix = pixels.swapaxes(0, 1), matrix[::-1]
    across, down = np.where(matrix.diagonal() < 0, -1, 1)
    return np.ascontiguousarray(pixels[::down, ::across])
