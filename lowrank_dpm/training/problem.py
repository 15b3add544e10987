"""What is to be learned: the usable objects, the components' shapes, and the resolved settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lowrank_dpm.model import Model
from lowrank_dpm.training.components import assemble
from lowrank_dpm.training.layout import (
    MANY_IMAGES,
    Grouping,
    Window,
    choose_enlargement,
    choose_windows,
    group_objects,
)
from lowrank_dpm.training.mining import BACKGROUND_OVERLAP, CLEAR_BACKGROUND_OVERLAP
from lowrank_dpm.training.mixture import Learner
from lowrank_dpm.training.mixture_search import MixtureSearch, mixture_searches
from lowrank_dpm.training.objects import Objects, TrainingSet
from lowrank_dpm.training.settings import TrainingSettings

CROP_BACKEND = "numpy"
"""Crops of objects are small and all differ in size, which suits no accelerator."""


@dataclass(frozen=True)
class TrainingProblem:
    """What stays fixed while one label is learned.

    Attributes:
        training_set: The images and objects.
        settings: As they were given.
        colour: Whether the features have colour.
        objects: Those of the training set, after each turn that is learned.
        grouping: Their first groups.
        windows: One for each group, followed by those of the tilted copies.
        enlargement: The model's.
    """

    training_set: TrainingSet
    settings: TrainingSettings
    colour: bool
    objects: Objects
    grouping: Grouping
    windows: list[Window]
    enlargement: float

    @property
    def label(self) -> str:
        return self.training_set.label

    @property
    def object_count(self) -> int:
        return len(self.training_set.objects.boxes)

    @property
    def c(self) -> float:
        return self.settings.c_for(self.object_count)

    @property
    def is_hard(self) -> bool:
        """Whether gradients alone must tell objects from the background of very many images.

        Only such a model gains from more early rounds.
        """
        return not self.colour and len(self.training_set.data) >= MANY_IMAGES

    @property
    def background_overlap(self) -> float:
        """Where shapes vary, a near miss of one object looks like the whole of another."""
        is_ambiguous = self.is_hard and self.grouping.by == "shape"
        return CLEAR_BACKGROUND_OVERLAP if is_ambiguous else BACKGROUND_OVERLAP

    def model(self, learners: Sequence[Learner]) -> Model:
        components = [learner.component for learner in learners]
        model = assemble(components, self.settings.mirror, self.enlargement, self.colour)
        return replace(model, label=self.label)

    def crop_search(self, learners: Sequence[Learner]) -> MixtureSearch:
        return mixture_searches([self.model(learners)], self.settings.mirror, CROP_BACKEND)[0]

    def random(self, *purpose: int) -> np.random.Generator:
        """A generator that does not depend on what was drawn before, so that a run can resume."""
        return np.random.default_rng([self.settings.seed, *purpose])


def pose_problem(
    training_set: TrainingSet, settings: TrainingSettings, colour: bool, turns: Sequence[int]
) -> TrainingProblem:
    objects = training_set.objects.turned(turns)
    grouping = group_objects(objects, settings.components)
    windows = choose_windows(objects, grouping, settings.window_cells)
    enlargement = choose_enlargement(
        objects, grouping.groups, windows, training_set.most_pixels, len(training_set.data)
    )
    windows += [windows[np.bincount(grouping.groups).argmax()]] * len(settings.tilt_sides)
    return TrainingProblem(training_set, settings, colour, objects, grouping, windows, enlargement)
