"""A Kalman filter for each of some boxes, whose steps may be of any length.

A box is its centre and the logarithms of its sides. Each of the four has its own value and rate.
Errors in the centre are measured in the box's size, so that no constant is in pixels.
"""

import numpy as np

_DETECTION_ERROR = np.array([0.08, 0.1, 0.2, 0.1])
_USUAL_RATE = np.array([2.0, 0.6, 0.1, 0.1])
"""The standard deviations of a detection, and of the change in a second."""
_STEADY_SECONDS = 14.0
"""A rate tells little of what it will be after this time."""
_SWAY = 0.1
"""How far a box strays from its course in a second, as the camera shakes or the pose changes."""


class Motions:
    """The states (n, 4, 2) are values and rates, and their covariances are (n, 4, 2, 2)."""

    def __init__(self) -> None:
        self._states, self._covariances = np.empty((0, 4, 2)), np.empty((0, 4, 2, 2))

    @property
    def centres(self) -> np.ndarray:
        return self._states[:, :2, 0]

    def add(self, boxes: np.ndarray) -> None:
        states, covariances = np.zeros((len(boxes), 4, 2)), np.zeros((len(boxes), 4, 2, 2))
        states[..., 0] = _values(boxes)
        covariances[..., 0, 0], covariances[..., 1, 1] = _DETECTION_ERROR**2, _USUAL_RATE**2
        self._states = np.concat([self._states, states])
        self._covariances = np.concat([self._covariances, covariances])

    def keep(self, rows: np.ndarray) -> None:
        self._states, self._covariances = self._states[rows], self._covariances[rows]

    def advance(self, seconds: float) -> None:
        step = np.array([[1, seconds], [0, 1]])
        drift = np.array([[seconds**2 / 3, seconds / 2], [seconds / 2, 1]]) / _STEADY_SECONDS
        noise = np.multiply.outer(_USUAL_RATE**2, drift)
        noise[:, 0, 0] += _SWAY**2
        self._states = self._states @ step.T
        self._covariances = step @ self._covariances @ step.T + seconds * noise

    def surprise(self, boxes: np.ndarray) -> np.ndarray:
        """(n, boxes): minus the log likelihood of each box; 0 for an exact and certain forecast."""
        errors = (_values(boxes) - self._states[:, None, :, 0]) / self._units()[:, None]
        variances = self._covariances[:, None, :, 0, 0] + _DETECTION_ERROR**2
        return (errors**2 / variances + np.log(variances / _DETECTION_ERROR**2)).sum(axis=2) / 2

    def correct(self, rows: np.ndarray, boxes: np.ndarray) -> None:
        covariances = self._covariances[rows]
        gains = covariances[..., 0] / (covariances[..., 0, 0] + _DETECTION_ERROR**2)[..., None]
        self._states[rows] += gains * (_values(boxes) - self._states[rows, :, 0])[..., None]
        self._covariances[rows] -= gains[..., None] * covariances[..., None, 0, :]

    def _units(self) -> np.ndarray:
        size = np.exp(self._states[:, 2:, 0].mean(axis=1, keepdims=True))
        return np.where([True, True, False, False], size, 1)


def _values(boxes: np.ndarray) -> np.ndarray:
    first, last = boxes[:, :2].astype(float), boxes[:, 2:].astype(float)
    return np.hstack([(first + last) / 2, np.log(np.maximum(last - first, 1))])
