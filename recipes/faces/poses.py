"""Sorting faces among the components, by a network that learns poses from the faces of VOC2007."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from lowrank_dpm.datasets import Sample
from lowrank_dpm.stages.crops import CropShape, jittered
from lowrank_dpm.support.convnet import fit_convnet

PROFILE_YAW = 0.25
_TURNED_YAW = 0.12
_MOST_YAW = 0.6
_NAMES = np.array(["frontal", "turned", "profile"])
_CROP, _MIDDLE = CropShape(cells=12, cell_size=4, margin=0.45), slice(8, -8)
"""The network sees the middle, which stays whole when the crop is rotated."""
_LAYERS = (4, 2, 16), (3, 2, 32), (3, 1, 32), (3, 2, 64), (3, 1, 64), (1, 1, 2)
_UNITS = np.array([PROFILE_YAW, 20])
"""Of its outputs: the yaw, and the angle in degrees."""
_COPIES, _EXAMPLES_SEEN, _MOST_ROTATION = 40, 300_000, 35


class Poses:
    """Gives a sample's faces their poses and angles. It learns from samples and their yaws."""

    def __init__(self, samples: Sequence[Sample], yaws: Sequence[np.ndarray]) -> None:
        rng = np.random.default_rng(0)
        pairs = [pair for own in zip(samples, yaws, strict=True) for pair in _examples(*own, rng)]
        crops, targets = map(np.array, zip(*pairs, strict=True))

        def batches(size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            while True:
                rows = rng.integers(len(crops), size=size)
                yield crops[rows], targets[rows] / _UNITS

        self._network = fit_convnet(
            batches,
            _LAYERS,
            _EXAMPLES_SEEN,
            lambda outputs, wanted: (outputs - wanted).clip(-0.5, 0.5).astype(np.float32),
            rng,
            lambda function, items: list(map(function, items)),
            lambda *_: None,
        )

    def __call__(self, sample: Sample) -> Sample:
        if sample.ignore.all():
            return sample
        yaws, angles = np.zeros((2, len(sample.boxes)))
        yaws[~sample.ignore], angles[~sample.ignore] = self.estimates(sample.where(~sample.ignore))
        poses = _NAMES[np.digitize(np.abs(yaws), (_TURNED_YAW, PROFILE_YAW))]
        return replace(sample, poses=poses, angles=angles * (poses != "profile"))

    def estimates(self, sample: Sample) -> np.ndarray:
        """Rows of yaws and of angles, each a mean over the face and its mirror image."""
        pixels = sample.read()
        crops = np.array([_CROP.around(pixels, box)[_MIDDLE, _MIDDLE] for box in sample.boxes])
        return ((self._network(crops) - self._network(crops[:, :, ::-1])) / 2 * _UNITS).T


def _examples(
    sample: Sample, yaws: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Copies of each face that are moved, rotated, blurred and mirrored, with their targets."""
    pixels, side = sample.read(), _CROP.side
    for row in np.flatnonzero(~sample.ignore):
        for box in jittered(sample.boxes[[row]], _COPIES, [0.05], rng):
            rotation, detail = rng.uniform(-1, 1) * _MOST_ROTATION, int(rng.integers(30, side + 1))
            image = Image.fromarray(_CROP.around(pixels, box))
            image = image.rotate(-rotation, Image.Resampling.BILINEAR)
            crop = np.asarray(image.resize((detail, detail)).resize(image.size))[_MIDDLE, _MIDDLE]
            target = np.clip(yaws[row], -_MOST_YAW, _MOST_YAW), sample.angles[row] + rotation
            sign = rng.choice((-1, 1))
            yield crop[:, ::sign], sign * np.array(target)
