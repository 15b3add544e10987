"""Training, calibration and the proximal solver, on seeded data that is made here."""

from dataclasses import replace

import numpy as np
from PIL import Image

import lowrank_dpm as dpm

from .workloads import BACKENDS, sample_path, usable_backend

_HEAD, _BELOW_IT = (165, 55, 285, 195), (0, 220, 512, 512)
"""In the sample image."""


def _heads(count: int) -> dpm.Dataset:
    """The sample's head, at several sizes and tilts, on turned copies of the rest of it."""
    rng, images, boxes = np.random.default_rng(0), [], []
    with Image.open(sample_path()) as photo:
        head, rest = photo.crop(_HEAD), photo.crop(_BELOW_IT)
    for _ in range(count):
        image = rest.rotate(rng.uniform(0, 360)).resize((320, 240))
        width, x, y = rng.integers((70, 0, 0), (110, 200, 100)).tolist()
        height = width * head.height // head.width
        image.paste(head.rotate(rng.uniform(-10, 10)).resize((width, height)), (x, y))
        images.append(np.array(image))
        boxes.append([(x, y, x + width, y + height)])
    return dpm.Dataset(images, boxes, "face")


class _Long:
    """A first run, in a process of its own, fills the cache of kernels."""

    number, repeat, rounds, warmup_time = 1, 3, 1, 0


class Training(_Long):
    """Sixteen images of 320x240, without the cascade."""

    params = ([0, 8],)
    param_names = ("parts",)

    def setup_cache(self) -> None:
        self.setup(8)
        self.time_train(8)

    def setup(self, parts: int) -> None:
        self.data = _heads(16)

    def time_train(self, parts: int) -> None:
        dpm.train(self.data, parts=parts, cascade=False, threads=1)

    def peakmem_train(self, parts: int) -> None:
        self.time_train(parts)


class Calibration(_Long):
    """The bundled face model, on 60 images of 320x240."""

    def setup_cache(self) -> None:
        self.setup()
        self.time_calibrate()

    def setup(self) -> None:
        self.model, self.data = replace(dpm.load_model("face"), cascade=None), _heads(60)

    def time_calibrate(self) -> None:
        dpm.calibrate(self.model, self.data, threads=1)

    def peakmem_calibrate(self) -> None:
        self.time_calibrate()


class ProximalSolver:
    """Windows of 8 planes and 10x10 cells, as a root has. The array library chooses the threads."""

    params = (BACKENDS, [1000, 8000])
    param_names = ("backend", "examples")

    def setup(self, backend: str, examples: int) -> None:
        self.backend, rng = usable_backend(backend), np.random.default_rng(0)
        truth = rng.standard_normal((8, 10, 2)) @ rng.standard_normal((8, 2, 10))
        self.examples = rng.standard_normal((examples, *truth.shape), np.float32)
        self.labels = np.sign(np.tensordot(self.examples, truth, 3) + rng.normal(0, 9, examples))
        self.time_200_iterations()
        self.time_rank_2()

    def time_200_iterations(self, *_: object) -> None:
        self.learn(mu=0.01, iterations=200, tolerance=1e-15)

    def time_rank_2(self, *_: object) -> None:
        self.learn(rank=2)

    def learn(self, **settings: float) -> None:
        dpm.learn_low_rank_filter(self.examples, self.labels, backend=self.backend, **settings)
