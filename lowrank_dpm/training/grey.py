"""The start of a colour model's weights for grey images."""

from dataclasses import replace

import numpy as np

from lowrank_dpm.model import CHANNELS
from lowrank_dpm.model.channels import TEXTURE
from lowrank_dpm.training.checkpoint import TrainingState
from lowrank_dpm.training.examples import no_examples
from lowrank_dpm.training.mixture import Learner

_REPEATED_ROUNDS = 3


def without_colour(finished: TrainingState) -> TrainingState:
    """The same mixture, blind to colour, and set back to go through the last rounds again.

    Its examples must be found anew. What colour rejected with ease is now hard, and is not cached.
    """
    kept = np.ones(CHANNELS, np.float32)
    kept[TEXTURE] = 0
    learners = []
    for learner in finished.learners:
        own = learner.component
        blind = replace(own, root=own.root * kept, parts=own.parts * kept, box_predictor=None)
        learners.append(Learner(blind, no_examples(blind), learner.group, learner.share))
    # The first round takes no positives of its own.
    rounds = max(finished.rounds - _REPEATED_ROUNDS, 1)
    return TrainingState(learners, finished.groups, rounds, finished.visits)
