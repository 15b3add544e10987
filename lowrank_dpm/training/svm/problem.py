"""What is to be learned: the usable objects, the components' shapes, and the resolved settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lowrank_dpm.datasets import Sample
from lowrank_dpm.model import Features, Model
from lowrank_dpm.training.data.appearance import range_of_angles
from lowrank_dpm.training.data.copies import plain_copies
from lowrank_dpm.training.data.crops import stretched
from lowrank_dpm.training.data.grey import GreySample, in_grey
from lowrank_dpm.training.data.layout import (
    CELL_SIZE,
    MANY_IMAGES,
    Grouping,
    Window,
    choose_enlargement,
    choose_windows,
    group_objects,
)
from lowrank_dpm.training.data.objects import Objects, TrainingSet
from lowrank_dpm.training.settings import TrainingSettings
from lowrank_dpm.training.svm.components import STEPS_PER_OCTAVE, assemble
from lowrank_dpm.training.svm.mining import BACKGROUND_OVERLAP, CLEAR_BACKGROUND_OVERLAP
from lowrank_dpm.training.svm.mixture import Learner
from lowrank_dpm.training.svm.mixture_search import MixtureSearch, mixture_searches
from lowrank_dpm.training.workers import crop_backend

_COST_PER_TURN = 0.6
_ANGLES, _ANGLE_WINDOW = 60, (6, 6)
"""The objects' angles are measured on so many, at this size."""
_HANDFUL = 4
"""The thresholds that suit so few images assume the plain cost, which fits all their objects."""
_SMALL_SHARE, _SMALLER_STILL = 0.1, 1.3
"""Few objects have less area than those at this quantile, divided by that."""


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    """What stays fixed while one label is learned.

    Attributes:
        training_set: The images and objects.
        settings: As the caller gave them, with None for what the data decides.
        features: What the filters weigh.
        objects: Those of the training set, after each turn that is learned.
        grouping: Which component each object starts in.
        windows: One for each group, followed by those of the tilted copies.
        enlargement: The factor by which images are enlarged, so that small objects fill a window.
    """

    training_set: TrainingSet
    settings: TrainingSettings
    features: Features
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
        """In a small set each turn of an object is another to fit, and costs as much."""
        is_small = _HANDFUL < len(self.training_set.data) < MANY_IMAGES
        factor = _COST_PER_TURN * len(self.turns) if is_small else 1
        return self.settings.c_for(self.object_count, factor)

    @property
    def turns(self) -> list[int]:
        """The numbers of quarter turns after which the objects are learned."""
        return np.unique(self.objects.turns).tolist()

    @cached_property
    def swing(self) -> float:
        """The most degrees by which copies are rotated to fill the angles between quarter turns."""
        if len(self.turns) < 4:
            return 0
        own = self.training_set
        copies = plain_copies(own.objects, own.objects.numbers).sample(_ANGLES, self.random(5))
        crops = (
            stretched(pixels, box, 0, _ANGLE_WINDOW)
            for sample, in_image in copies.by_image(own.data)
            for pixels in [sample.read()]
            for box in in_image.boxes
        )
        return range_of_angles(np.array(list(crops)))

    @property
    def is_hard(self) -> bool:
        """Whether the model has no colour and there are very many images.

        Its features then part objects from the background least well, so it gets more early rounds.
        """
        return self.features is Features.HOG and len(self.training_set.data) >= MANY_IMAGES

    @property
    def background_overlap(self) -> float:
        """A window is a negative if it overlaps every object by less than this.

        Among objects of several shapes, a window on half of a wide one looks much like a window on
        all of a narrow one. A hard problem cannot tell those apart, so is given fewer of them.
        """
        is_ambiguous = self.is_hard and self.grouping.by == "shape"
        return CLEAR_BACKGROUND_OVERLAP if is_ambiguous else BACKGROUND_OVERLAP

    @cached_property
    def usual_step(self) -> float:
        """The finest scale that many objects need. A large set has time for every scale."""
        if len(self.training_set.data) >= MANY_IMAGES:
            return -math.inf
        areas = np.prod(self.windows, axis=1)[self.grouping.groups] * CELL_SIZE**2
        small = np.quantile(self.objects.sides.prod(axis=1) / areas, _SMALL_SHARE)
        return STEPS_PER_OCTAVE * math.log2(small / _SMALLER_STILL) / 2

    def seen(self, image: int, lap: int) -> Sample:
        """An image as it is learned from in one pass over them all.

        A model without colour has no variant for grey images, whose gradients may differ much from
        those of the strongest channel. So it learns from some grey copies.
        """
        sample = self.training_set.data[image]
        serves_both = self.features is Features.HOG and self.settings.serves_grey
        return GreySample.like(sample) if serves_both and (image + lap) % 3 == 0 else sample

    def for_grey(self) -> "TrainingProblem":
        """The same without colour, on grey copies of the images."""
        copies = replace(self.training_set, data=in_grey(self.training_set.data))
        return replace(self, training_set=copies, features=Features.HOG)

    def model(self, learners: Sequence[Learner]) -> Model:
        components = [learner.component for learner in learners]
        model = assemble(components, self.settings.mirror, self.enlargement, self.features)
        return replace(model, label=self.label)

    def crop_search(self, learners: Sequence[Learner]) -> MixtureSearch:
        return mixture_searches([self.model(learners)], self.settings.mirror, crop_backend())[0]

    def random(self, *purpose: int) -> np.random.Generator:
        """A generator that does not depend on what was drawn before, so that a run can resume."""
        return np.random.default_rng([self.settings.seed, *purpose])


def pose_problem(
    training_set: TrainingSet, settings: TrainingSettings, features: Features, turns: Sequence[int]
) -> TrainingProblem:
    objects = training_set.objects.turned(turns)
    grouping = group_objects(objects, settings.components)
    windows = choose_windows(objects, grouping, settings.window_cells)
    enlargement = choose_enlargement(
        objects, grouping.groups, windows, training_set.most_pixels, len(training_set.data)
    )
    windows += [windows[np.bincount(grouping.groups).argmax()]] * len(settings.tilt_sides)
    return TrainingProblem(
        training_set, settings, features, objects, grouping, windows, enlargement
    )
