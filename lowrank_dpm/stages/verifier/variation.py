"""Changes to a verifier's crops, which keep it from learning them by heart.

Objects and false alarms are varied alike, or the network would tell them apart by that.
"""

import numpy as np
from PIL import Image

_GREY, _LEANING, _CUT = 0.2, 0.3, 0.08
"""The shares of crops that lose their colour, are rotated, and are mirrored near their middle."""
_MOST_LEAN, _TINT, _BRIGHTNESS = 20, 0.07, 0.2
_COVERED, _BLENDED, _BLURRED = 0.4, 0.25, 0.2
"""The shares of crops that get a patch of a false alarm, a faint copy of one, and less detail."""
_PATCH_SIDES = 6, 18


def varied_once(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The changes that take too long to make at each use of a crop."""
    grey, leaning, cut, lean, *logs = rng.random(4).tolist() + rng.normal(size=4).tolist()
    gains = np.exp(_BRIGHTNESS * logs[0] + _TINT * np.array(logs[1:]) * (grey > _GREY / 2))
    mixing = np.tile((0.299, 0.587, 0.114, 0), (3, 1)) if grey < _GREY else np.eye(3, 4)
    image = Image.fromarray(crop).convert("RGB", tuple((gains[:, None] * mixing).ravel().tolist()))
    if leaning < _LEANING:
        image = image.rotate(_MOST_LEAN * (2 * lean - 1), Image.Resampling.BILINEAR)
    crop = np.asarray(image)
    if cut < _CUT:
        turns, kept = rng.integers(4), round(len(crop) * rng.uniform(0.48, 0.65))
        rest = np.rot90(crop, turns)[:kept]
        crop = np.rot90(np.pad(rest, [(0, len(crop) - kept), (0, 0), (0, 0)], "symmetric"), -turns)
    return crop


def vary_batch(crops: np.ndarray, false_alarms: np.ndarray, rng: np.random.Generator) -> None:
    """Change crops in place. Each has a false alarm to take pixels from."""
    covered, blended, blurred = rng.random((3, len(crops)))
    sides = rng.integers(*_PATCH_SIDES, (len(crops), 2), endpoint=True)
    starts = rng.integers(crops.shape[1] - sides, endpoint=True)
    for row in np.flatnonzero(covered < _COVERED):
        (top, left), (height, width) = starts[row].tolist(), sides[row].tolist()
        crops[row, top : top + height, left : left + width] = false_alarms[row, :height, :width]
    rows = blended < _BLENDED
    crops[rows] = (3 * crops[rows].astype(np.uint16) + false_alarms[rows]) // 4
    rows = blurred < _BLURRED
    sums = crops[rows].astype(np.uint16)
    sums = sums[:, :-2] + 2 * sums[:, 1:-1] + sums[:, 2:]
    crops[rows, 1:-1, 1:-1] = (sums[:, :, :-2] + 2 * sums[:, :, 1:-1] + sums[:, :, 2:] + 8) // 16
