"""Mirror pairs: two components that are each other's mirror image, and so share their samples."""

from dataclasses import replace

import numpy as np

from lowrank_dpm.engine import Engine, PreparedImage
from lowrank_dpm.engine.geometry import Hypotheses
from lowrank_dpm.model import Component, Model, mirrored

MirrorPair = tuple[int, ...]
"""A component's index, and its mirror image's if the model has that too."""

SCORING_FIELDS = ("root", "parts", "anchors", "deformations", "bias", "scale_prior")


def mirror_image(component: Component, colour: bool = False) -> Component:
    """The component that scores a mirrored image as this one scores the image."""
    last_column = 2 * component.window[1] - component.parts.shape[2]
    predictor = component.box_predictor
    if predictor is not None:
        columns = np.append(np.tile((-1, 1), len(component.parts) + 1), 1)
        predictor = predictor[[2, 1, 0, 3]] * np.outer((-1, 1, -1, 1), columns)
    return replace(
        component,
        root=mirrored(component.root, colour),
        parts=mirrored(component.parts, colour),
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
        wanted = mirror_image(model.components[first], model.colour)
        twin = [k for k in waiting if _score_alike(wanted, model.components[k])][:1]
        pairs.append((first, *twin))
        waiting = [k for k in waiting if k not in twin]
    return pairs


def cut_windows(
    engine: Engine,
    image: PreparedImage,
    pair: MirrorPair,
    component: int,
    at: Hypotheses,
    placements: np.ndarray | None = None,
) -> np.ndarray:
    """`Engine.features`, turned to face as the pair's first component does."""
    cells = engine.features(image, component, at, placements)
    return cells if component == pair[0] else mirrored(cells, engine.models[image.model].colour)
