"""The one rule that turns an array of any library, shape and dtype into 8-bit RGB."""

from typing import Any, Protocol

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj

from lowrank_dpm.images.errors import ImageError
from lowrank_dpm.images.white import find_white

_FAR_OVER_WHITE = 10**6


class Array(Protocol):
    """An array of NumPy, CuPy, JAX or another library that follows the array API."""

    @property
    def shape(self) -> tuple[Any, ...]: ...

    @property
    def dtype(self) -> Any: ...


def normalize_array(array: Any) -> Any:
    """An array as uint8 (rows, columns, 3), in the same library and on the same device.

    The shape is (rows, columns), or that and 1 to 4 channels: grey, grey and alpha, RGB or RGBA.
    White is the lowest of 1 (floats and booleans only), 255, 1023, 4095 and 65535 that holds all
    but hot pixels and highlights, which are clipped. The image is laid over white, unless its
    alpha is the same everywhere.

    A NumPy result is writable and C-contiguous.
    """
    image = eight_bits(array)
    if image.shape[2] in (2, 4):
        image = _over_white(image[..., :-1], image[..., -1:])
    if image.shape[2] == 1:
        image = array_namespace(image).concat([image] * 3, axis=2)
    # Compiled kernels would need another copy of themselves for read-only or strided input.
    return np.require(image, None, ["C", "W"]) if isinstance(image, np.ndarray) else image


def eight_bits(array: Any) -> Any:
    """An array as uint8 (rows, columns, channels). Alpha is scaled apart from the colours."""
    array_size(array)
    array = np.asarray(array) if isinstance(array, np.ndarray) else array
    xp = array_namespace(array)
    planes = array[..., None] if array.ndim == 2 else array
    if array.dtype == xp.uint8:
        return planes
    if not xp.isdtype(array.dtype, ("bool", "integral", "real floating")):
        raise _bad_array(array, "convert it to uint8")
    if planes.shape[2] in (1, 3):
        return _to_bytes(planes, array)
    colours, alpha = _to_bytes(planes[..., :-1], array), _to_bytes(planes[..., -1:], array)
    return xp.concat([colours, alpha], axis=2)


def array_size(array: Any) -> tuple[int, int]:
    """The rows and columns of an array, after checking that it has the shape of an image."""
    if not isinstance(array, np.ndarray) and not is_array_api_obj(array):
        raise ImageError(f"an image is a path, a PIL image or an array, not {type(array).__name__}")
    shape = array.shape
    if len(shape) == 4:
        raise _bad_array(array, "give one image of the stack, or the stack to detect_many")
    if len(shape) not in (2, 3):
        raise _bad_array(array, "expected (rows, columns) or (rows, columns, channels)")
    if 0 in shape:
        raise _bad_array(array, "it is empty; check the crop or the read that made it")
    if len(shape) == 3 and shape[2] > 4:
        if shape[0] <= 4:
            raise _bad_array(array, "put the channels last, with moveaxis(image, 0, -1)")
        raise _bad_array(array, "expected 1 to 4 channels; give a stack to detect_many")
    return shape[0], shape[1]


def _bad_array(array: Any, mend: str) -> ImageError:
    return ImageError(
        f"an array of shape {tuple(array.shape)} and dtype {array.dtype} is not an image: {mend}"
    )


def _to_bytes(values: Any, whole: Any) -> Any:
    """Scale some channels of the array `whole` so that white is 255."""
    xp = array_namespace(values)
    if values.dtype == xp.bool:
        return xp.astype(values, xp.uint8) * 255
    lowest, highest = float(xp.min(values)), float(xp.max(values))
    if not np.isfinite([lowest, highest]).all():
        raise _bad_array(whole, "it holds NaN or infinity; replace them, as with nan_to_num")
    if lowest < 0:
        raise _bad_array(
            whole, f"it holds negative values, down to {lowest:g}; undo any normalising, or clip it"
        )
    if highest > _FAR_OVER_WHITE:  # It might not fit in float32.
        values = xp.clip(values, None, _FAR_OVER_WHITE)
    white = find_white(values, highest)
    if white is None:
        raise _bad_array(whole, f"its values reach {highest:g}; scale them to 0..255")
    scaled = xp.astype(values, xp.float32)
    scaled *= 255 / white
    if highest > white:
        scaled = xp.clip(scaled, None, 255.0)
    scaled += 0.5
    return xp.astype(scaled, xp.uint8)


def _over_white(image: Any, alpha: Any) -> Any:
    xp = array_namespace(image)
    # A constant fourth channel hides nothing; screen captures fill theirs with zeros.
    if xp.min(alpha) == xp.max(alpha):
        return image
    ink = xp.astype(255 - image, xp.uint16) * xp.astype(alpha, xp.uint16)
    return 255 - xp.astype((ink + 127) // 255, xp.uint8)
