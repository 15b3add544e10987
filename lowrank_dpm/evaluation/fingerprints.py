"""Telling whether images are those that a model was trained on, from a few letters of each."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from lowrank_dpm.model import Model

_LETTERS = 10
_MOST_RECORDED = 500
"""Of more images, those with the lowest digests are recorded, which is a fair sample."""


def digest_of(pixels: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()


def record_of(digests: Iterable[str]) -> str:
    """What a model keeps of its training images."""
    return " ".join(sorted({digest[:_LETTERS] for digest in digests})[:_MOST_RECORDED])


def records_in(models: Sequence[Model]) -> list[list[str]]:
    trainings = (model.provenance.get("training") for model in models)
    texts = {str(each.get("fingerprints", "")) for each in trainings if isinstance(each, dict)}
    return [text.split() for text in texts if text.strip()]


def trained_share(records: Sequence[list[str]], digests: Sequence[str]) -> float:
    """The largest share of these images that any one record was trained on."""
    shares = [0.0]
    for record in records:
        last = record[-1] if len(record) >= _MOST_RECORDED else "z"
        if sampled := [digest[:_LETTERS] for digest in digests if digest[:_LETTERS] <= last]:
            shares.append(float(np.isin(sampled, record).mean()))
    return max(shares)
