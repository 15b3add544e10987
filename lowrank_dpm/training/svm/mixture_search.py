"""The search with a current mixture, and the examples that it finds."""

from collections.abc import Sequence

import numpy as np

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.engine import Candidates, Engine, PreparedImage, SearchOptions
from lowrank_dpm.engine.geometry import anchor_positions
from lowrank_dpm.model import CHANNELS, Model
from lowrank_dpm.selection import BoxMaker
from lowrank_dpm.training.mirroring import cut_windows
from lowrank_dpm.training.svm.components import STEPS_PER_OCTAVE
from lowrank_dpm.training.svm.examples import Examples, geometry_features, make_examples

ByComponent = list[tuple[int, Examples]]
"""Batches of examples, each with the index of the component that learns from it."""


def mixture_searches(
    models: Sequence[Model], mirror: bool, backend: str | Backend
) -> list["MixtureSearch"]:
    """A search for each model, on one engine. It is exact unless the model has a cascade."""
    engine = get_backend(backend).compile(models, SearchOptions(threads=1))
    return [MixtureSearch(engine, index, 2 if mirror else 1) for index in range(len(models))]


class MixtureSearch:
    """One model of an engine. It can be pickled, and shared by threads.

    Attributes:
        sides: 2 if the model has a mirror pair for each component; or else 1.
    """

    def __init__(self, engine: Engine, index: int, sides: int) -> None:
        self.engine, self.model, self.sides = engine, engine.models[index], sides
        self.scanner, self.boxes = engine.scanners[index], BoxMaker(self.model)
        self.windows = np.array([component.window for component in self.model.components])

    def examples(
        self,
        image: PreparedImage,
        found: Candidates,
        keys: np.ndarray,
        sign: int,
        shrunk: float = 0,
    ) -> ByComponent:
        """Candidates as examples; those of a pair's second component are mirrored back.

        The image may be one that was `shrunk` by some steps.
        """
        batches = []
        for index in np.unique(found.components).tolist():
            learned, is_mirror_image = divmod(index, self.sides)
            own, pair = found.where(found.components == index), (index - is_mirror_image, index)
            at = own.hypotheses(image.scan)
            root, parts = (
                cut_windows(image, pair, index, at, placements).reshape(len(at.rows), -1, CHANNELS)
                for placements in (None, own.placements)
            )
            corners = np.stack([own.rows, own.columns], axis=1)[:, None]
            shifts = (
                anchor_positions(corners, self.model.components[index].anchors) - own.placements
            )
            shifts[..., 1] *= -1 if is_mirror_image else 1
            geometry = geometry_features(shifts, own.steps + shrunk >= STEPS_PER_OCTAVE)
            cells = np.hstack([root, parts])
            cells -= self.model.features.lowest
            own_keys = keys[found.components == index]
            batches.append((learned, make_examples(cells, geometry, own_keys, sign)))
        return batches
