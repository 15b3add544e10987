"""Learning from a few boxes, where what has no box is unknown rather than background."""

from lowrank_dpm.training.from_examples.boxes import train_from_examples
from lowrank_dpm.training.from_examples.rounds import Choices, learn_from_examples
