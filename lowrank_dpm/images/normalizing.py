"""The one rule that turns an array of any library, shape and dtype into 8-bit RGB."""

from typing import Any, Protocol

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_torch_array

from lowrank_dpm.images.errors import ImageError
from lowrank_dpm.images.white import find_white
from lowrank_dpm.support.arrays import to_host

_FAR_OVER_WHITE = 10**6
_MOST_CHANNELS = 4


class Array(Protocol):
    """An array of NumPy, CuPy, JAX, PyTorch or another library that follows the array API."""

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

    A PyTorch tensor may have its channels first. One on the CPU gives a NumPy array, so that
    PyTorch's threads are never started. A NumPy result is writable and C-contiguous.

    Floats may overshoot 1 or 255 by half, as they do after bicubic resizing. Hot pixels may be 1%
    of those that are not black, if they cover no more than half of any 8x8 tile. Highlights of up
    to 16 in an image of 0 to 1, and pixels of exactly 65535, may be a quarter. Alpha is scaled by
    the same rule, apart from the colours. NaN, infinite and negative values are refused.

    A tensor's channels come first if its first axis has up to 4 entries and its last has more. An
    array on a GPU is read after the work on its library's current stream.
    """
    image = eight_bits(array)
    if image.shape[2] in (2, 4):
        image = _over_white(image[..., :-1], image[..., -1:])
    if image.shape[2] == 1:
        image = array_namespace(image).concat([image] * 3, axis=2)
    if not isinstance(image, np.ndarray):
        return image
    if image[..., 0].flags.c_contiguous:  # Planes, which a plain copy interleaves far more slowly.
        image = np.stack(np.unstack(image, axis=2), axis=2)
    # Compiled kernels would need another copy of themselves for read-only or strided input.
    return np.require(image, None, ["C", "W"])


def eight_bits(array: Any) -> Any:
    """An array as uint8 (rows, columns, channels). Alpha is scaled apart from the colours."""
    array_size(array)
    values = _tensor_values(array) if is_torch_array(array) else array
    values = np.asarray(values) if isinstance(values, np.ndarray) else values
    planes = values[..., None] if values.ndim == 2 else values
    # The wrapper of NumPy's namespace would take a fifteenth of the command's start-up.
    xp = np if isinstance(values, np.ndarray) else array_namespace(values)
    if planes.dtype == xp.uint8:
        return planes
    if not xp.isdtype(planes.dtype, ("bool", "integral", "real floating")):
        raise _bad_array(array, "convert it to uint8")
    if planes.shape[2] in (1, 3):
        return _to_bytes(planes, array)
    colours, alpha = _to_bytes(planes[..., :-1], array), _to_bytes(planes[..., -1:], array)
    return xp.concat([colours, alpha], axis=2)


def array_size(array: Any) -> tuple[int, int]:
    """The rows and columns of an array, after checking that it has the shape of an image."""
    if not isinstance(array, np.ndarray) and not is_array_api_obj(array):
        mend = "; give what its read() returns" if hasattr(array, "read") else ""
        raise ImageError(
            "an image is a path, the bytes of a file, a PIL image or an array, "
            f"not {type(array).__name__}{mend}"
        )
    shape = _shape_with_channels_last(array)
    if len(shape) == 4:
        raise _bad_array(array, "give one image of the stack, or the stack to detect_many")
    if len(shape) == 1 and str(array.dtype).endswith("uint8"):
        raise _bad_array(array, "give an encoded file as bytes, or pixels in rows and columns")
    if len(shape) not in (2, 3):
        raise _bad_array(array, "expected (rows, columns) or (rows, columns, channels)")
    if 0 in shape:
        raise _bad_array(array, "it is empty; check the crop or the read that made it")
    if len(shape) == 3 and shape[2] > _MOST_CHANNELS:
        if shape[0] <= _MOST_CHANNELS:
            raise _bad_array(array, "put the channels last, with moveaxis(image, 0, -1)")
        raise _bad_array(array, "expected 1 to 4 channels; give a stack to detect_many")
    return shape[0], shape[1]


def is_stack(array: Any) -> bool:
    """Whether an array holds several images. Three axes do only if none can be the channels."""
    shape = _shape_with_channels_last(array)
    return len(shape) > 3 or (len(shape) == 3 and shape[2] > _MOST_CHANNELS)


def _has_channels_first(array: Any) -> bool:
    """That is PyTorch's custom. In any other library it may as well be a stack of grey images."""
    shape = array.shape
    return is_torch_array(array) and len(shape) == 3 and shape[0] <= _MOST_CHANNELS < shape[2]


def _shape_with_channels_last(array: Any) -> tuple[int, ...]:
    shape = tuple(array.shape)
    return (*shape[1:], shape[0]) if _has_channels_first(array) else shape


def _tensor_values(tensor: Any) -> Any:
    """With the channels last, without gradients, and in a dtype that can be computed with."""
    values = (tensor.permute(1, 2, 0) if _has_channels_first(tensor) else tensor).detach()
    if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16 or float8.
        values = values.float()
    if values.is_cpu:
        return to_host(values)
    # PyTorch cannot compare unsigned integers that are wider than a byte.
    return values.long() if values.itemsize > 1 and not values.is_signed() else values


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
