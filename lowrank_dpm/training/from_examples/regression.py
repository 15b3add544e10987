"""The filter that varies least over the background, while the objects score alike.

It is a ridge regression on whitened features. It needs no negatives, so an object that has no box
does no harm.
"""

import numpy as np

from lowrank_dpm.training.from_examples.windows import Windows
from lowrank_dpm.training.whitening import Whitening

_EXAMPLE_PENALTY, _FIND_PENALTY = 0.7, 2.0
"""In units of a whitened window's squared length. The lower, the closer a window is fitted."""


class Regression:
    """Its scores are in standard deviations of the background, so those of any two compare.

    Attributes:
        weights: The flat filter.
        learned_score: The median score of the examples and the finds.
        held_out_scores: What each of them would score if it had been left out.
    """

    def __init__(self, whitening: Whitening, examples: Windows, finds: Windows) -> None:
        self._learned = examples.joined(finds)
        features = self._learned.features
        cells = features.reshape(len(features), 1, -1, len(whitening.mean)) + whitening.mean
        whitened = whitening.filters(cells).reshape(features.shape)
        kernel = (whitened @ features.T).astype(float)
        penalties = np.repeat([_EXAMPLE_PENALTY, _FIND_PENALTY], [examples.size, finds.size])
        inverse = np.linalg.inv(kernel + np.diag(kernel.diagonal().mean() * penalties))
        shares = inverse.sum(axis=1)
        spread = np.sqrt(shares @ kernel @ shares)
        self.weights = (shares / spread).astype(np.float32) @ whitened
        # What the filter would lose without each window has a closed form.
        errors = shares / inverse.diagonal()
        self._influences = (inverse * errors[:, None] / spread).astype(np.float32) @ whitened
        self.learned_score = float(np.median(kernel @ shares) / spread)
        self.held_out_scores = (1 - errors) / spread

    def held_out(self, finds: Windows) -> Windows:
        """The finds best first, each with the score that it would have had it not been learned."""
        learned = finds.matches(self._learned)
        own = np.vecdot(self._influences[learned], finds.features)
        scores = finds.scores - np.where(learned >= 0, own, 0)
        return finds._replace(scores=scores).where(np.argsort(-scores, kind="stable"))
