"""The backends, images and detectors that the benchmarks share."""

import numpy as np
from PIL import Image, ImageOps

import lowrank_dpm as dpm
from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.engine import FAST_SEARCHES
from lowrank_dpm.images import list_images, read_image
from lowrank_dpm.model.loading import BUNDLED

BACKENDS = ["numpy", "cupy", "jax"]
SEARCHES = ["exact", *FAST_SEARCHES]
SIZES = {"VOC": (375, 500), "VGA": (480, 640), "1080p": (1080, 1920), "12 MP": (3000, 4000)}


def usable_backend(name: str) -> Backend:
    """asv skips a benchmark whose setup raises NotImplementedError."""
    try:
        return get_backend(name)
    except (ImportError, RuntimeError) as error:
        raise NotImplementedError(error) from error


def synchronize(backend: str) -> None:
    """Wait for the work that a backend has queued."""
    if backend == "cupy":
        import cupy

        cupy.cuda.runtime.deviceSynchronize()
    elif backend == "jax":
        import jax

        jax.block_until_ready(jax.live_arrays())


def sample_path() -> str:
    return str(list_images(BUNDLED)[0])


def image(size: str = "VOC") -> np.ndarray:
    """The sample image. Large sizes repeat it, so that all have as much detail per pixel."""
    rows, columns = SIZES[size]
    tile = Image.fromarray(read_image(sample_path()))
    tile = np.asarray(ImageOps.fit(tile, (min(columns, 640), min(rows, 480))))
    return np.pad(tile, ((0, rows - tile.shape[0]), (0, columns - tile.shape[1]), (0, 0)), "wrap")


def detector(
    models: str | list[str], backend: str = "numpy", search: str = "auto", threads: int = 1
) -> dpm.Detector:
    """At the models' floors, where a cascade has the most to do."""
    usable_backend(backend)
    return dpm.Detector(models, backend, search, threads=threads).at_floor()
