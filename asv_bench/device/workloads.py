"""The backend, the photos and the detectors that the options name."""

from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import lowrank_dpm as dpm
from asv_bench.compare import choose_images
from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.engine import FAST_SEARCHES, Search
from lowrank_dpm.images import ImageError, read_image
from lowrank_dpm.model import Model
from lowrank_dpm.model.loading import BUNDLED, model_file

_FEW_PHOTOS = 8


class Workload(NamedTuple):
    source: str
    models: list[Model]
    search: str

    @property
    def names(self) -> list[str]:
        return [self.source, self.search]

    def detector(self, backend: str | Backend, threshold: float | None = None) -> dpm.Detector:
        return dpm.Detector(self.models, backend, self.search, threshold).at_floor()


def backend_named(name: str) -> Backend:
    if name != "shim":
        return get_backend(name)
    from lowrank_dpm_cupy import CupyBackend
    from tests.backends.lowrank_dpm_cupy.shim import Cupy

    return CupyBackend(Cupy(checked=False), np)


def workloads_of(options: Namespace) -> list[Workload]:
    """Each detector under each search. The default search comes first, as it matters most."""
    detectors = {source: _models(source) for source in options.model}
    searches = options.search or dict.fromkeys([Search.COARSE_TO_FINE, "exact", *FAST_SEARCHES])
    return [
        Workload(source, models, str(search))
        for search in searches
        for source, models in detectors.items()
        if options.search or all(_has(model, Search(search)) for model in models)
    ]


def _models(source: str) -> list[Model]:
    folder = model_file(source)
    files = sorted(folder.glob("*.npz")) if folder.is_dir() else []
    return [model for file in files or [source] for model in dpm.load_models(file)]


def _has(model: Model, search: Search) -> bool:
    if not search.prunes or model.cascade is None:
        return not search.prunes
    return not search.refines or model.cascade.coarse_to_fine is not None


def photos_of(options: Namespace) -> list[np.ndarray]:
    """Decoded. A few also come mirrored, grey and narrow, which take other paths."""
    photos = [
        pixels
        for path in choose_images(options.images or [BUNDLED], options.count)
        if (pixels := _shrunk(path, options.side)) is not None
    ]
    if not photos:
        raise ValueError("none of the images can be read")
    if len(photos) < _FEW_PHOTOS:
        for each in photos[:]:
            views = each[:, ::-1], each[..., 1], each[:, : each.shape[1] * 2 // 3 + 1]
            photos += map(read_image, views)
    return photos[: options.count]


def _shrunk(path: Path, side: int) -> np.ndarray | None:
    try:
        image = Image.fromarray(read_image(path))
    except (ImageError, ImportError) as error:
        print(f"Left out: {error}")
        return None
    image.thumbnail((side, side))
    return np.array(image)
