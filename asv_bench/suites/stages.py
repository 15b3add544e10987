"""Each stage by itself: a picture of VOC's size, and the bundled car model at its floor."""

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.backend import Backend, Search
from lowrank_dpm.boxes import BoxMaker
from lowrank_dpm.search.hits import ranked
from lowrank_dpm.search.scan import Scanner, plan_passes

from .workloads import BACKENDS, SEARCHES, picture, synchronize, usable_backend

_BOXES = 2000


class _Stage:
    params: tuple[list[str], ...] = (BACKENDS,)
    param_names: tuple[str, ...] = ("backend",)

    def prepare(self, backend: str) -> None:
        self.backend: Backend = usable_backend(backend)
        self.model, self.picture = dpm.load_model("car"), picture()
        self.shape = self.picture.shape[:2]
        [(self.plan, [self.scan])] = plan_passes(self.shape, [Scanner(self.model)])

    def make_search(self, name: str) -> Search:
        if name == "exact":
            return self.backend.exact_search(self.model)
        return self.backend.cascade_search(self.model, name)


class Features(_Stage):
    def setup(self, backend: str) -> None:
        self.prepare(backend)
        self.time_hog(backend)
        self.time_pyramid(backend)

    def time_hog(self, backend: str) -> None:
        self.result = self.backend.hog(self.picture, 8)
        synchronize(backend)

    def time_pyramid(self, backend: str) -> None:
        self.result = self.backend.pyramid(self.picture, self.plan)
        synchronize(backend)


class Searches(_Stage):
    """Each sample has a new pyramid, because a cascade leaves its projection in the one it gets."""

    params = (BACKENDS, SEARCHES)
    param_names = ("backend", "search")
    number, warmup_time = 1, 0

    def setup(self, backend: str, search: str) -> None:
        self.prepare(backend)
        self.search = self.make_search(search)
        self.search(self.backend.pyramid(self.picture, self.plan), self.scan, self.model.floor)
        self.pyramid = self.backend.pyramid(self.picture, self.plan)
        synchronize(backend)

    def time_search(self, backend: str, search: str) -> None:
        self.search(self.pyramid, self.scan, self.model.floor)
        synchronize(backend)


class Boxes(_Stage):
    """On a fixed number of the best hypotheses, however many of them pass the floor."""

    def setup(self, backend: str) -> None:
        self.prepare(backend)
        pyramid = self.backend.pyramid(self.picture, self.plan)
        hits, _ = self.make_search("exact")(pyramid, self.scan, -np.inf)
        self.hits, self.make_boxes = ranked(hits).where(np.arange(_BOXES)), BoxMaker(self.model)
        boxes, _, inside = self.make_boxes(self.hits, self.shape)
        self.boxes = boxes[inside]
        self.time_suppression(backend)

    def time_prediction(self, backend: str) -> None:
        self.make_boxes(ranked(self.hits), self.shape)

    def time_suppression(self, backend: str) -> None:
        self.backend.suppress(self.boxes, self.model.overlap)
        synchronize(backend)
