"""What a filter is to ignore: all that the images show, objects included."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lowrank_dpm.channels import TEXTURE, TRUNCATION
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.engine.geometry import plan_passes
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.from_examples.template import Template
from lowrank_dpm.training.from_examples.tiles import Tile
from lowrank_dpm.training.whitening import Background, Whitening
from lowrank_dpm.training.workers import crop_backend

_RIDGE, _COLOUR_RIDGE = 0.02, 0.005
_FADING = 0.3
"""Covariances are shrunk at this rate with their offset in cells. One image says little about far
ones, and would whiten away what its objects have in common."""
_AMPLE_CELLS = 20_000


def whitening_for(template: Template, tiles: Sequence[Tile]) -> Whitening:
    blank = np.zeros((*template.window, TRUNCATION))
    model = replace(template, turns=False).model("", blank, blank[0, 0], 0)
    engine, levels = crop_backend().compile([model], SearchOptions(threads=1)), []
    for tile in tiles:
        [(plan, _)] = plan_passes(tile.pixels.shape[:2], engine.scanners, divisible=False)
        levels += engine.build_pyramid(tile.pixels, plan).levels()
    if not (levels := sorted((level for level in levels if level.size), key=np.size)):
        raise InputError("the images are too narrow around the examples to learn from")
    cells = np.cumsum([level[..., 0].size for level in levels])
    levels = levels[: np.searchsorted(cells, _AMPLE_CELLS) + 1]
    if 2 * cells[-1] < _AMPLE_CELLS:
        levels += [template.features.mirrored(level) for level in levels]
    background = Background.of([level[..., :TRUNCATION] for level in levels], template.window)

    offsets = np.indices(background.covariances.shape[:2]).T - np.subtract(template.window, 1)
    faded = background.covariances * np.exp(-_FADING * np.hypot(*offsets.T))[..., None, None]
    ridges = np.full(TRUNCATION, _RIDGE)
    ridges[TEXTURE] = _COLOUR_RIDGE
    rows, columns = template.window
    faded[rows - 1, columns - 1] += np.diag(ridges)
    return Whitening(Background(background.mean, faded.astype(np.float32)), template.window, 0)
