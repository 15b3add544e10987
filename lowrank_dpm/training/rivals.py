"""Which labels never cover one object, according to the annotations."""

from collections import Counter
from collections.abc import Sequence

from lowrank_dpm.datasets import Dataset
from lowrank_dpm.engine.finishing import SAME_OBJECT
from lowrank_dpm.evaluation.matching import best_overlaps

_SLIPS = 0.01
"""This share of the rarer label's boxes may lie on the other's, as a slip in the annotations."""


def find_rivals(data: Dataset, labels: Sequence[str]) -> dict[str, tuple[str, ...]]:
    counts, shared = Counter[str](), Counter[tuple[str, str]]()
    for sample in data:
        counts.update(names := sample.labels.tolist())
        for label in set(names).intersection(labels):
            overlaps = best_overlaps(sample.boxes, sample.only(label).boxes)[1]
            shared.update(
                (label, other) for other in sample.labels[overlaps >= SAME_OBJECT].tolist()
            )

    def are_rivals(one: str, other: str) -> bool:
        together = max(shared[one, other], shared[other, one])
        return one != other and together <= _SLIPS * min(counts[one], counts[other])

    return {one: tuple(other for other in labels if are_rivals(one, other)) for one in labels}
