"""What is to be learned: the usable objects, the templates' shapes, and the resolved settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.model import Component
from lowrank_dpm.training.copies import tilt_sides
from lowrank_dpm.training.latent import Rule, fitting_scales
from lowrank_dpm.training.layout import (
    Grouping,
    Window,
    choose_enlargement,
    choose_windows,
    group_objects,
)
from lowrank_dpm.training.searcher import Searcher
from lowrank_dpm.training.settings import Settings
from lowrank_dpm.training.survey import Survey
from lowrank_dpm.training.templates import blank_template

CROP_BACKEND = "numpy"
"""Crops of objects are small and all differ in size, which suits no accelerator."""


@dataclass(frozen=True)
class Problem:
    """What stays fixed during training.

    Attributes:
        survey: The pictures and objects.
        settings: As they were given.
        grouping: The objects' first groups.
        windows: One for each group, followed by those of the tilted copies.
        enlargement: The model's.
    """

    survey: Survey
    settings: Settings
    grouping: Grouping
    windows: list[Window]
    enlargement: float

    @property
    def object_count(self) -> int:
        return len(self.grouping.groups)

    @property
    def c(self) -> float:
        return self.settings.c_for(self.object_count)

    def searcher(
        self, templates: Sequence[Component], backend: str | Backend = CROP_BACKEND
    ) -> Searcher:
        return Searcher(templates, self.settings.mirror, self.enlargement, backend)

    def random(self, *purpose: int) -> np.random.Generator:
        """A generator that does not depend on what was drawn before, so that a run can resume."""
        return np.random.default_rng([self.settings.seed, *purpose])


def pose_problem(survey: Survey, settings: Settings) -> Problem:
    objects = survey.objects
    grouping = group_objects(objects, settings.components)
    windows = choose_windows(objects, grouping)
    enlargement = choose_enlargement(objects, grouping.groups, windows, survey.most_pixels)

    blanks = [blank_template(window) for window in windows]
    rule = Rule(Searcher(blanks, False, enlargement, CROP_BACKEND))
    places = zip(objects.boxes, objects.picture_shapes.tolist(), strict=True)
    fits = np.array([fitting_scales(rule, box, shape)[1].any() for box, shape in places])
    survey = survey.without(~fits, "boxes too small or too odd in shape for the model's windows")

    kept, groups = np.unique(grouping.groups[fits], return_inverse=True)
    windows = [windows[group] for group in kept]
    windows += [windows[np.bincount(groups).argmax()]] * len(tilt_sides(settings))
    return Problem(survey, settings, Grouping(groups, grouping.by), windows, enlargement)
