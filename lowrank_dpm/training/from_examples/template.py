"""The window in which one kind of object is learned, and the model that a filter for it becomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from lowrank_dpm.channels import HALF_TURN, ORIENTATIONS, TRUNCATION, Features
from lowrank_dpm.model import Component, Model
from lowrank_dpm.training.workers import crop_backend

LEVELS_PER_OCTAVE = 4
_OBJECT_CELLS = 36
_LONGEST_SIDE = 16
_MARGIN = 1
"""The cells that a window has more than its object along each axis. They show its outline."""
_USUAL_SPREAD = 1.5
"""The standard deviation of objects' sizes, in levels, beyond that of the examples."""
_SIZE_COST, _FURTHEST = 0.06, 2
"""The share of the typical score that an object loses at one standard deviation from the usual
size, and at how many the search ends."""
_MOST_ENLARGEMENT = 16
_OVERLAP = 0.25
_FINE_CELL = 10
"""Cells that cover fewer pixels of the image have 4 pixels a side, and others 8."""


class _View(NamedTuple):
    """The template at one angle.

    Attributes:
        window: Rows and columns that hold the turned window.
        sides: Those of the turned object.
        sampling: (the template's cells, this window's cells), which turns cells back.
        channels: The channel that each of the template's becomes.
    """

    window: tuple[int, int]
    sides: np.ndarray
    sampling: np.ndarray
    channels: np.ndarray


@dataclass(frozen=True, eq=False)
class Template:
    """Features are flat rows of all the channels but truncation.

    Attributes:
        sides: The object's height and width in cells.
        cell_size: Pixels per cell.
        step: The pyramid step of the median example.
        spread: The standard deviation of objects' steps.
        features: What the cells hold.
        turns: Whether objects lie at any angle. They are then sought at each of HOG's orientations.
    """

    sides: np.ndarray
    cell_size: int
    step: int
    spread: float
    features: Features
    turns: bool

    @staticmethod
    def of(boxes: np.ndarray, features: Features, turns: bool) -> "Template":
        logs = np.log2(boxes[:, 2:] - boxes[:, :2])[:, ::-1]
        sizes = logs.mean(axis=1)
        shapes = logs - sizes[:, None]
        if turns:
            # A box around a slanted object is larger than the object, but has its diagonal.
            shape = shapes[most_elongated(boxes)]
            sizes = np.log2(np.hypot(*(2**logs).T) / np.hypot(*(2**shape)))
        else:
            shape = shapes.mean(axis=0)
        cells = min(np.sqrt(_OBJECT_CELLS), _LONGEST_SIDE / 2 ** shape.max())
        cell_size = 4 if 2 ** np.median(sizes) / cells < _FINE_CELL else 8
        steps = LEVELS_PER_OCTAVE * (sizes - np.log2(cells * cell_size))
        step, spread = round(np.median(steps)), np.hypot(steps.std(), _USUAL_SPREAD)
        sides = cells * 2 ** (shape + (np.median(steps) - step) / LEVELS_PER_OCTAVE)
        return Template(sides, cell_size, step, spread, features, turns)

    @property
    def window(self) -> tuple[int, int]:
        rows, columns = np.maximum(np.rint(self.sides + _MARGIN), 3).astype(int).tolist()
        return rows, columns

    @property
    def _reach(self) -> int:
        """How many levels are searched on either side of the median example's."""
        most = self.step + LEVELS_PER_OCTAVE * np.log2(_MOST_ENLARGEMENT)
        return round(min(_FURTHEST * self.spread, most))

    @property
    def finest_cell(self) -> float:
        """The pixels of the image along the side of a cell, at the finest level."""
        return self.cell_size * 2 ** ((self.step - self._reach) / LEVELS_PER_OCTAVE)

    @cached_property
    def _views(self) -> list[_View]:
        return [self._view(turn) for turn in range(ORIENTATIONS if self.turns else 1)]

    def _view(self, turn: int) -> _View:
        cos, sin = np.cos(angle := turn * np.pi / HALF_TURN), np.sin(angle)
        rotation = np.array([[cos, sin], [-sin, cos]])
        # These are the bounds of a turned ellipse.
        window, sides = np.sqrt(
            np.square(np.vstack([self.window, self.sides])) @ np.square(rotation)
        )
        rows, columns = np.rint(window).astype(int).tolist()
        offsets = (_centred(self.window) @ rotation.T)[:, None] - _centred((rows, columns))
        # Lanczos's kernel blurs little, so that no angle scores much lower than another.
        sampling = (np.sinc(offsets) * np.sinc(offsets / 2) * (abs(offsets) < 2)).prod(axis=2)
        channels = np.r_[
            np.roll(range(ORIENTATIONS), -turn),
            ORIENTATIONS + np.roll(range(HALF_TURN), -turn),
            ORIENTATIONS + HALF_TURN : TRUNCATION,
        ]
        return _View((rows, columns), sides, sampling.astype(np.float32), channels)

    def cells_around(self, image: Image.Image, box: np.ndarray) -> np.ndarray:
        """The features (rows, columns, channels) of the upright window on a box."""
        size = (np.array(self.window[::-1]) + 2) * self.cell_size  # Features lack the outer ring.
        zoom = self.cell_size * np.sqrt(self.sides.prod() / np.prod(box[2:] - box[:2]))
        corner = (box[:2] + box[2:] - size / zoom) / 2
        low = np.maximum(np.ceil(-corner * zoom), 0).astype(int)
        high = np.minimum(np.floor((image.size - corner) * zoom), size).astype(int)
        source = np.clip(np.r_[corner + low / zoom, corner + high / zoom], 0, image.size * 2)
        crop = image.resize(tuple(high - low), Image.Resampling.BILINEAR, tuple(source))
        whole = np.pad(np.asarray(crop), [*np.c_[low, size - high][::-1], (0, 0)], "edge")
        return crop_backend().hog(whole, self.cell_size, self.features)

    def upright(self, view: int, cells: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The features of windows (n, rows, columns, channels), less the mean and turned back.

        What lies outside the image counts as the mean.
        """
        own = self._views[view]
        centred = cells[..., :TRUNCATION] - mean * (1 - cells[..., TRUNCATION:])
        flat = centred.reshape(len(cells), -1, TRUNCATION).astype(np.float32)
        return (own.sampling @ flat[..., own.channels]).reshape(len(cells), -1)

    def model(
        self, label: str, weights: np.ndarray, mean: np.ndarray, typical: float, bias: float = 0
    ) -> Model:
        """The model that scores `weights @ upright(...) + bias`, less the cost of an odd size."""
        components = []
        for view in self._views:
            root = np.empty((*view.window, TRUNCATION + 1))
            turned = view.sampling.T @ weights.reshape(-1, TRUNCATION)
            root[..., view.channels] = turned.reshape(*view.window, -1)
            root[..., TRUNCATION] = root[..., :TRUNCATION] @ mean
            inwards = (1 - view.sides / view.window)[::-1] / 2
            components.append(
                Component(
                    root,
                    parts=np.empty((0, 1, 1, TRUNCATION + 1)),
                    anchors=np.empty((0, 2)),
                    deformations=np.empty((0, 2, 2)),
                    bias=bias - root[..., TRUNCATION].sum(),
                    box_predictor=np.c_[np.zeros((4, 2)), np.r_[inwards, -inwards]],
                )
            )
        deviations = np.arange(-self._reach, self._reach + 1) / self.spread
        return Model(
            label,
            tuple(components),
            padding=tuple(np.min([view.window for view in self._views], axis=0) // 2),
            cell_size=self.cell_size,
            levels_per_octave=LEVELS_PER_OCTAVE,
            overlap=_OVERLAP,
            enlargement=self.cell_size / self.finest_cell,
            size_prior=tuple(-_SIZE_COST * typical * deviations**2),
            channels=self.features.channels,
            box_voting=True,
        )


def most_elongated(boxes: np.ndarray) -> int:
    """Of the boxes around objects at any angle, the one that is nearest to their own shape."""
    return int(np.abs(np.diff(np.log(boxes[:, 2:] - boxes[:, :2]))).argmax())


def _centred(window: tuple[int, int]) -> np.ndarray:
    """The row and column of each cell, from the middle."""
    return np.indices(window).reshape(2, -1).T - (np.array(window) - 1) / 2
