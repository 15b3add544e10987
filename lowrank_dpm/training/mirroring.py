"""Mirror pairs: two components that are each other's mirror image, and so share their samples."""

from dataclasses import replace

import numpy as np

from lowrank_dpm.boxes import mirrored_moves
from lowrank_dpm.engine import PreparedImage
from lowrank_dpm.engine.geometry import Hypotheses
from lowrank_dpm.model import Component, Features, Model

MirrorPair = tuple[int, ...]
"""A component's index, and its mirror image's if the model has that too."""

SCORING_FIELDS = ("root", "parts", "anchors", "deformations", "bias", "scale_prior")


def mirror_image(component: Component, features: Features) -> Component:
    """The component that scores a mirrored image as this one scores the image."""
    last_column = 2 * component.window[1] - component.parts.shape[2]
    predictor = component.box_predictor
    if predictor is not None:
        columns = np.append(np.tile((-1, 1), len(component.parts) + 1), 1)
        predictor = mirrored_moves(predictor.T).T * columns
    return replace(
        component,
        root=features.mirrored(component.root),
        parts=features.mirrored(component.parts),
        anchors=component.anchors * (1, -1) + (0, last_column),
        deformations=component.deformations * ((1, 1), (1, -1)),
        box_predictor=predictor,
    )


def _score_alike(one: Component, other: Component) -> bool:
    pairs = ((getattr(one, name), getattr(other, name)) for name in SCORING_FIELDS)
    return all(np.shape(a) == np.shape(b) and np.allclose(a, b, atol=1e-5) for a, b in pairs)


def find_mirror_pairs(model: Model) -> list[MirrorPair]:
    waiting, pairs = list(range(len(model.components))), []
    while waiting:
        first = waiting.pop(0)
        wanted = mirror_image(model.components[first], model.features)
        twin = [k for k in waiting if _score_alike(wanted, model.components[k])][:1]
        pairs.append((first, *twin))
        waiting = [k for k in waiting if k not in twin]
    return pairs


def cut_windows(
    image: PreparedImage,
    pair: MirrorPair,
    component: int,
    at: Hypotheses,
    placements: np.ndarray | None = None,
) -> np.ndarray:
    """`PreparedImage.features`, turned to face as the pair's first component does."""
    cells = image.features(component, at, placements)
    return cells if component == pair[0] else image.model.features.mirrored(cells)
