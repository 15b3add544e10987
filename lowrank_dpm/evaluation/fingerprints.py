"""Telling whether images are those that a model was trained on, from a few letters of each."""

from collections.abc import Iterable, Sequence

import numpy as np

from lowrank_dpm.datasets import Dataset
from lowrank_dpm.images import digest_of
from lowrank_dpm.model import Model
from lowrank_dpm.support.checks import as_dict

_LETTERS = 8
_MOST_RECORDED = 1500
"""Of more images, those with the lowest digests are recorded, which is a fair sample."""
_MOST_COMPARED = 100


def record_of(digests: Iterable[str]) -> str:
    """What a model keeps of its training images."""
    return " ".join(sorted({digest[:_LETTERS] for digest in digests})[:_MOST_RECORDED])


def trained_share(models: Sequence[Model], data: Dataset) -> float:
    """The largest share of a sample of the images that any of the models was trained on."""
    trainings = (as_dict(model.provenance).get("training") for model in models)
    texts = {str(as_dict(each).get("fingerprints", "")) for each in trainings}
    if not (records := [text.split() for text in texts if text.strip()]):
        return 0.0
    images = data[:: len(data) // _MOST_COMPARED + 1]
    digests, shares = [digest_of(sample.read())[:_LETTERS] for sample in images], [0.0]
    for record in records:
        is_whole = len(record) < _MOST_RECORDED
        if comparable := [digest for digest in digests if is_whole or digest <= record[-1]]:
            shares.append(float(np.isin(comparable, record).mean()))
    return max(shares)
