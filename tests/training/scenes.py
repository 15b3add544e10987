"""Seeded images of a lopsided emblem on clutter, which a model learns in a second or two."""

from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageDraw

import lowrank_dpm as dpm
from lowrank_dpm.training.held_out.results import HeldOut
from lowrank_dpm.training.svm.schedule import plan_rounds
from lowrank_dpm.training.workers import Workers
from tests.synthetic import random_image, random_model


def emblem(width, height):
    """An F in a frame, so that its mirror image is another shape."""
    image = Image.new("RGB", (120, 120), (235, 225, 205))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 119, 119), outline=(20, 20, 50), width=8)
    draw.line([(35, 102), (35, 28), (100, 28)], fill=(140, 10, 10), width=16)
    draw.line([(35, 70), (80, 50)], fill=(10, 10, 140), width=14)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def scene(seed, sizes=((60, 60),), shape=(110, 130)):
    """An image with emblems of these widths and heights side by side, and their boxes."""
    rng = np.random.default_rng(seed)
    image, boxes = random_image(shape[0], shape[1] * max(len(sizes), 1), seed), []
    for slot, (width, height) in enumerate(sizes):
        x = slot * shape[1] + rng.integers(4, shape[1] - width - 3)
        y = rng.integers(4, shape[0] - height - 3)
        image[y : y + height, x : x + width] = emblem(width, height)
        boxes.append((x, y, x + width, y + height))
    return image, boxes


def scenes(count, first_seed=0, **layout):
    images, boxes = zip(*(scene(first_seed + k, **layout) for k in range(count)), strict=True)
    return dpm.Dataset(images, boxes, "emblem")


def first_and_last_rounds(*arguments):
    """For tests of what surrounds the rounds: one with roots alone, and the last two."""
    planned = plan_rounds(*arguments)
    return [planned[0], *planned[-2:]]


def quickly(data, label=None, **settings):
    return dpm.train(data, label, **{"parts": 2, "cascade": False, "threads": 1} | settings)


def average_precision(model, data):
    return dpm.evaluate(dpm.Detector(model, threads=1), data, metric="all-point").mean_ap


def file_bytes(model, folder):
    model.save(folder / "model.npz")
    return (folder / "model.npz").read_bytes()


def held_out_of(label, data, found):
    """Made-up detections in the data, by a model whose operating point is -0.5."""
    problem = SimpleNamespace(training_set=SimpleNamespace(data=data))
    return HeldOut(random_model(label=label, operating_point=-0.5), found, problem, Workers())
