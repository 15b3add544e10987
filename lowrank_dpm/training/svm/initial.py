"""The first positives: objects stretched to their windows, and turned to face one way."""

import numpy as np

from lowrank_dpm.channels import ORIENTATIONS, Features
from lowrank_dpm.datasets import Sample
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.training.data.appearance import cluster
from lowrank_dpm.training.data.copies import Copies, plain_copies, tilted_copies
from lowrank_dpm.training.data.crops import stretched
from lowrank_dpm.training.data.layout import CELL_SIZE, Window
from lowrank_dpm.training.svm.examples import Examples, as_bytes, make_examples, positive_keys
from lowrank_dpm.training.svm.problem import TrainingProblem
from lowrank_dpm.training.workers import Workers, crop_backend

_MOST_TILTED = 1000


def first_positives(
    problem: TrainingProblem, most: int, workers: Workers
) -> tuple[list[Examples], np.ndarray]:
    """Examples for each window, from at most so many objects, and each object's group.

    An object that was left out of a clustering by appearance has the group -1.
    """
    objects, groups = problem.objects, problem.grouping.groups
    count, rng = groups.max() + 1, problem.random()
    # Otherwise a lean would be the first thing that tells objects apart.
    upright = plain_copies(objects, groups)._replace(angles=-objects.angles)
    quota = max(most // len(problem.windows), 1)
    by_group = [upright.where(groups == group).sample(quota, rng) for group in range(count)]
    if problem.grouping.by == "appearance":
        by_group = [upright.sample(quota * count, rng)]
        groups = np.full_like(groups, -1)
    tilted = [
        tilted_copies(objects, group, side * problem.settings.tilt).sample(
            min(quota, _MOST_TILTED), rng
        )
        for group, side in enumerate(problem.settings.tilt_sides, count)
    ]

    positives, done, has_edges = [], 0, False
    total = sum(len(copies.objects) for copies in by_group + tilted)
    for index, copies in enumerate(by_group + tilted):
        # The examples come back by image.
        copies = copies.where(np.argsort(copies.images, kind="stable"))
        is_tilted = index >= len(by_group)
        mirror = problem.settings.mirror and not is_tilted
        shared = problem.windows[copies.groups[0]], mirror, problem.features
        batches = []
        for batch in workers.map(_stretched, shared, copies.by_image(problem.training_set.data)):
            batches.append(batch)
            done += len(batch)
            workers.report("Sorting objects", done, total)
        views = np.concatenate(batches)
        has_edges |= bool(views[..., :ORIENTATIONS].any())
        clustered = problem.grouping.by == "appearance" and not is_tilted
        clusters, sides = cluster(views, count if clustered else 1, problem.features)
        if clustered:
            groups[copies.objects] = clusters
        cells, geometry = views[np.arange(len(views)), sides], np.zeros((len(views), 1))
        keys = positive_keys(copies.images)
        examples = make_examples(as_bytes(cells - problem.features.lowest), geometry, keys, 1)
        positives += [examples.where(clusters == each) for each in range(clusters.max() + 1)]
    if not has_edges:
        raise InputError("the images are flat in and around every box: there is nothing to learn")
    return positives, groups


def _stretched(shared: tuple[Window, bool, Features], job: tuple[Sample, Copies]) -> np.ndarray:
    """Features (copies, views, rows, columns, channels); the second view is the mirror image."""
    (window, mirror, features), pixels, copies = shared, job[0].read(), job[1]
    views = []
    for box, angle, turns in zip(copies.boxes, copies.angles, copies.turns, strict=True):
        crop = stretched(pixels, box, angle, window, turns)
        sides = [crop, crop[:, ::-1]] if mirror else [crop]
        views.append([crop_backend().hog(side, CELL_SIZE, features) for side in sides])
    return np.array(views, np.float16)
