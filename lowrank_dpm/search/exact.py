"""The exhaustive search: every component at every position and scale."""

import numpy as np
from array_api_compat import array_namespace

from lowrank_dpm.arrays import constant, to_host
from lowrank_dpm.features.pyramid import Pyramid
from lowrank_dpm.model import Model
from lowrank_dpm.search.filtering import place_part, responses_within, rest_positions
from lowrank_dpm.search.hits import Hits, join_hits, most_parts
from lowrank_dpm.search.scan import Scan


class ExactSearch:
    def __init__(self, model: Model) -> None:
        self.model = model

    def __call__(self, pyramid: Pyramid, scan: Scan, threshold: float) -> tuple[Hits, None]:
        tried = np.argwhere(scan.bounds.any(axis=2))
        batches = [self._search(pyramid, scan, index, scale, threshold) for index, scale in tried]
        return join_hits(self.model, batches), None

    def _search(
        self, pyramid: Pyramid, scan: Scan, index: int, scale: int, threshold: float
    ) -> Hits:
        model, component = self.model, self.model.components[index]
        coarse, fine = pyramid[scan.root_levels[scale]], pyramid[scan.part_levels[scale]]
        xp = array_namespace(coarse)
        top, bottom, left, right = bounds = tuple(scan.bounds[index, scale].tolist())
        rows, columns = (constant(axis, coarse) for axis in np.mgrid[top:bottom, left:right])

        scores = responses_within(coarse, component.root[None], bounds)[..., 0]
        scores = scores + float(scan.offsets[index, scale])
        places = []
        for weights, anchor, deformation in zip(
            component.parts, component.anchors, component.deformations, strict=True
        ):
            rests = rest_positions(rows, columns, anchor)
            term, *place = place_part(
                fine, weights, deformation, rests, model.padding, model.max_displacement
            )
            scores = scores + term
            places.append(xp.stack(place, axis=2))

        found = scores > threshold
        count = int(xp.count_nonzero(found))
        placements = np.zeros((count, most_parts(model), 2), np.int64)
        for part, where in enumerate(places):
            placements[:, part] = to_host(where[found])
        return Hits(
            np.full(count, scan.steps[scale]),
            to_host(rows[found]),
            to_host(columns[found]),
            np.full(count, index),
            to_host(scores[found]),
            placements,
        )
