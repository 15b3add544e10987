"""Seeded models and images for tests that run on a bare clone."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from lowrank_dpm.boxes import Detections
from lowrank_dpm.channels import COLOUR_CHANNELS
from lowrank_dpm.model import CHANNELS, Cascade, Component, ComponentCascade, Context, Model
from lowrank_dpm.model.cascade import open_stages
from lowrank_dpm.stages import refiner


def random_image(rows, columns, seed=0):
    """Coloured blobs with some grain, so that every scale has structure."""
    rng = np.random.default_rng(seed)
    layers = (
        ndimage.gaussian_filter(rng.standard_normal((rows, columns, 3)), (blur, blur, 0)) * blur
        for blur in (0.5, 2, 6)
    )
    return np.clip(128 + 110 * sum(layers), 0, 255).astype(np.uint8)


def in_grey(image):
    return image.mean(axis=2, keepdims=True).astype(np.uint8).repeat(3, axis=2)


def random_model(seed=0, windows=((4, 5), (6, 3)), parts=3, part_shape=(6, 6), **settings):
    """Scores on `random_image` spread by a few tenths around -1."""
    rng = np.random.default_rng(seed)
    counts = np.broadcast_to(parts, len(windows))

    def filters(*shape):
        weights = rng.normal(0, 0.02, (*shape, CHANNELS))
        return weights - weights.mean(axis=(-3, -2), keepdims=True) * (np.arange(CHANNELS) < 31)

    components = [
        Component(
            root=filters(*window),
            parts=filters(count, *part_shape),
            anchors=rng.integers(
                0, np.maximum(2 * np.array(window) - part_shape, 0) + 1, (count, 2)
            ),
            deformations=rng.uniform((0.01, -0.01), (0.04, 0.01), (count, 2, 2)),
            bias=-1.0 - 0.05 * count,
            scale_prior=rng.normal(0, 0.03, 2),
            box_predictor=rng.normal(0, 0.02, (4, 2 * count + 3)),
        )
        for window, count in zip(windows, counts, strict=True)
    ]
    settings = {"label": "thing", "levels_per_octave": 3, "padding": np.max(windows, 0)} | settings
    return Model(components=components, **settings)


def with_second_look(model, seed=0):
    """The model with colour, box voting and a box refiner."""
    weights = np.random.default_rng(seed).normal(0, 0.01, (4, refiner.INPUTS + 1))
    return replace(model, channels=COLOUR_CHANNELS, box_voting=True, box_refiner=weights)


def with_contexts(models, seed=0):
    """The models, each rescored by all of them."""
    labels, rng = [model.label for model in models], np.random.default_rng(seed)
    contexts = (
        Context(labels, rng.normal(0, 0.3, len(labels) + 9), -0.9, 0.6, 1.25) for _ in models
    )
    return [replace(model, context=own) for model, own in zip(models, contexts, strict=True)]


def detections_of(boxes, labels="thing", scores=None):
    """Best first, with a model for each label in the order of their first use."""
    count = len(boxes := np.reshape(boxes, (-1, 4)).astype(np.float32))
    labels = np.broadcast_to(labels, count)
    class_ids = np.array([list(dict.fromkeys(labels)).index(label) for label in labels], int)
    scores = np.float32(-np.arange(count) if scores is None else scores)
    return Detections(boxes, scores, class_ids, labels, 0 * class_ids, np.empty((count, 0, 4)))


def with_open_cascade(model, seed=0):
    """The model with random low-rank roots and part orders, and every threshold switched off."""
    rng = np.random.default_rng(seed)
    basis = np.zeros((CHANNELS, 8))
    basis[:31, :7], basis[31, 7] = np.linalg.qr(rng.standard_normal((31, 7)))[0], 1
    # The first plane has a rank at which dense correlation is the cheaper form.
    planes = np.array([0, 0, 0, 0, 1, 2, 2, 4, 7])
    components = [
        ComponentCascade(
            root_planes=planes,
            root_vertical=rng.normal(0, 0.2, (len(planes), component.window[0])),
            root_horizontal=rng.normal(0, 0.2, (len(planes), component.window[1])),
            root_bias=0.1,
            stages=open_stages(rng.permutation(len(component.parts))),
        )
        for component in model.components
    ]
    limit = 64 if model.max_displacement is None else model.max_displacement
    return replace(model, cascade=Cascade(-10.0, basis, limit, components))


def planted_examples(count, planes=3, positives=0.5):
    """Noise of (count, planes, 4, 5), and the labels that a filter of rank 1 gives it."""
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((planes, 4, 1)) * rng.standard_normal((planes, 1, 5))
    examples = rng.standard_normal((count, planes, 4, 5), np.float32) + 1
    scores = (examples * truth).sum(axis=(1, 2, 3))
    return examples, np.where(scores > np.quantile(scores, 1 - positives), 1, -1)
