"""Hypotheses, and those among them that scored over the threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowrank_dpm.arrays import Array
from lowrank_dpm.model import Model


class Hypotheses(NamedTuple):
    """Root positions of one component, sorted by scale (an index into the scan), row and column."""

    scales: Array
    rows: Array
    columns: Array

    def where(self, keep: Array) -> "Hypotheses":
        return Hypotheses(self.scales[keep], self.rows[keep], self.columns[keep])


class Hits(NamedTuple):
    """What a search returns, as host arrays in any order.

    Attributes:
        steps: (n,), the scale of each, as in `Scan.steps`.
        rows: (n,), of the root's corner.
        columns: (n,), likewise.
        components: (n,).
        scores: (n,) float32.
        placements: (n, most parts of a component, 2), the row and column of each part. They are
            most of a hit's bytes, and a large picture has millions of hits, so they may be int32.
    """

    steps: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    components: np.ndarray
    scores: np.ndarray
    placements: np.ndarray

    def where(self, keep: np.ndarray) -> "Hits":
        return Hits(*(values[keep] for values in self))


def most_parts(model: Model) -> int:
    return max(len(component.parts) for component in model.components)


def join_hits(model: Model, batches: Sequence[Hits]) -> Hits:
    none = np.empty(0, np.int64)
    placements = np.empty((0, most_parts(model), 2), np.int32)
    empty = Hits(none, none, none, none, np.empty(0, np.float32), placements)
    return Hits(*(np.concatenate(columns) for columns in zip(empty, *batches, strict=True)))


def ranked(hits: Hits) -> Hits:
    """The best component at each position, by falling score; ties go to the earlier position."""
    order = np.lexsort((hits.components, -hits.scores, hits.columns, hits.rows, hits.steps))
    places = np.stack([hits.steps, hits.rows, hits.columns])[:, order]
    is_best = np.ones(len(order), bool)
    is_best[1:] = (places[:, 1:] != places[:, :-1]).any(axis=0)
    order = order[is_best]
    return hits.where(order[np.argsort(-hits.scores[order], kind="stable")])
