"""Each stage by itself: an image of VOC's size, and the bundled car model at its floor."""

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.model import CASCADES

from .workloads import BACKENDS, image, synchronize, usable_backend

_BOXES = 2000


class _Stage:
    params: tuple[list[str], ...] = (BACKENDS,)
    param_names: tuple[str, ...] = ("backend",)

    def prepare(self, backend: str, search: str = "exact") -> None:
        self.model, self.pixels = dpm.load_model("car"), image()
        options = SearchOptions(search, self.model.floor, threads=1)
        self.engine = usable_backend(backend).compile([self.model], options)


class Features(_Stage):
    def setup(self, backend: str) -> None:
        self.prepare(backend)
        self.time_hog(backend)
        self.time_pyramid(backend)

    def time_hog(self, backend: str) -> None:
        self.result = self.engine.backend.hog(self.pixels, 8)
        synchronize(backend)

    def time_pyramid(self, backend: str) -> None:
        self.result = self.engine.prepare(self.pixels)
        synchronize(backend)


class Searches(_Stage):
    """Each sample has new features, because a cascade leaves its projection with those it gets."""

    params = (BACKENDS, ["exact", *CASCADES])
    param_names = ("backend", "search")
    number, warmup_time = 1, 0

    def setup(self, backend: str, search: str) -> None:
        self.prepare(backend, search)
        self.engine.prepare(self.pixels)[0].search(self.model.floor)
        [self.image] = self.engine.prepare(self.pixels)
        synchronize(backend)

    def time_search(self, backend: str, search: str) -> None:
        self.image.search(self.model.floor)


class Boxes(_Stage):
    """On a fixed number of the best hypotheses, however many of them pass the floor."""

    def setup(self, backend: str) -> None:
        self.prepare(backend)
        found = self.engine.prepare(self.pixels)[0].search(-np.inf)
        self.found = found.ranked().where(np.arange(_BOXES))
        self.make_boxes = self.engine.backend.box_maker(self.model)
        boxes, _, inside = self.make_boxes(self.found, self.pixels.shape[:2])
        self.boxes = boxes[inside]
        self.time_nms(backend)

    def time_prediction(self, backend: str) -> None:
        self.make_boxes(self.found.ranked(), self.pixels.shape[:2])

    def time_nms(self, backend: str) -> None:
        self.engine.backend.nms(self.boxes, self.model.overlap)
