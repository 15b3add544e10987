"""Drawn scenes of many like objects, which vary in size, angle, overlap, clutter and lighting."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from lowrank_dpm.datasets import Sample

_SPRITE = 96


def scattered_objects(seed: int) -> Sample:
    """A scene and the box of each object whose middle shows."""
    rng = np.random.default_rng(seed)
    side = rng.uniform(16, 40)
    size = np.rint(side * rng.uniform(13, 18, 2)).astype(int)
    ground, ink, second = _apart(rng)
    image = _mottled(rng, size, ground, rng.choice([3, 10, 25]), side * rng.uniform(0.2, 2))
    shape, aspect = seed % len(_SHAPES), rng.choice([1, 1, 1.4, 2.2])
    angle, angle_spread = rng.choice([0, 90]), rng.choice([4, 15, 180], p=[0.45, 0.3, 0.25])
    size_spread, perspective = rng.choice([0.04, 0.1, 0.17]), rng.choice([0, 0, 0.6])
    colour_spread, spacing = rng.choice([5, 15, 40]), rng.uniform(0.75, 1.1)
    wanted, clutter = rng.choice([15, 60, 150]), rng.choice([0, 15, 60])

    for _ in range(clutter):
        other = (shape + rng.integers(1, len(_SHAPES))) % len(_SHAPES)
        sprite = _sprite(rng, other, *rng.integers(0, 256, (2, 3)))
        sides = side * np.exp(rng.normal(0, 0.5, 2))
        _paste(image, sprite, rng.random(2) * size, sides, rng.uniform(0, 360))
    boxes, centres = [], np.empty((0, 2))
    for centre in rng.uniform(side / 4, size - side / 4, (8 * wanted, 2)):
        own = side * np.exp(rng.normal(0, size_spread) + perspective * (centre[1] / size[1] - 0.5))
        sides = own * aspect ** np.array([0.5, -0.5]) * np.exp(rng.normal(0, 0.05, 2))
        reach = np.full(2, sides[0] * 0.85) if angle_spread > 90 else sides[:: -1 if angle else 1]
        if len(boxes) < wanted and (np.hypot(*((centres - centre) / reach).T) > spacing).all():
            colours = rng.normal([ink, second], colour_spread).clip(0, 255).astype(int)
            turn = angle + rng.uniform(-angle_spread, angle_spread)
            boxes.append(_paste(image, _sprite(rng, shape, *colours), centre, sides, turn))
            centres = np.vstack([centres, centre])

    y, x = np.mgrid[: size[1], : size[0]] / size.max() - 0.5
    light = np.exp(np.dstack([x, y]) @ rng.normal(0, rng.choice([0.1, 0.6]), 2))[..., None]
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1)))) * light
    pixels = rng.normal(pixels, rng.uniform(1, 6)).clip(0, 255).astype(np.uint8)
    return Sample.of(pixels, f"scattered {seed}", boxes)


def _apart(rng: np.random.Generator) -> np.ndarray:
    """Three colours, of which the first two can be told apart."""
    while np.linalg.norm(np.subtract(*(colours := rng.integers(20, 236, (3, 3)))[:2])) < 80:
        pass
    return colours


def _mottled(rng, size, colour, strength: float, grain: float) -> Image.Image:
    rows, columns = np.maximum(np.divide(size[::-1], grain), 2).astype(int)
    coarse = rng.normal(rng.normal(colour, strength, (rows, columns, 3)), strength / 3)
    small = Image.fromarray(coarse.clip(0, 255).astype(np.uint8))
    return small.resize(tuple(size), Image.Resampling.BICUBIC)


def _sprite(rng, shape: int, ink, second) -> Image.Image:
    sprite, mask = _mottled(rng, (_SPRITE, _SPRITE), ink, 12, 16), Image.new("L", (_SPRITE,) * 2)
    outline, mark = _SHAPES[shape]
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    dents = 1 + sum(
        rng.normal(0, 0.025) * np.cos(k * angles + rng.uniform(0, 7)) for k in (2, 3, 5)
    )
    radii = np.minimum(outline(angles) * dents, 1 / _square(angles, 30))
    corners = (1 + radii * np.stack([np.cos(angles), np.sin(angles)])).T * _SPRITE / 2
    ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), 255)
    canvas = ImageDraw.Draw(sprite)
    canvas.polygon(corners.ravel().tolist(), outline=tuple(int(0.6 * v) for v in ink), width=4)
    if mark is not None:
        canvas.ellipse((np.add(mark, rng.normal(0, 0.03)) * _SPRITE).tolist(), tuple(second))
    sprite.putalpha(mask)
    return sprite


def _paste(image: Image.Image, sprite: Image.Image, centre, sides, angle: float) -> np.ndarray:
    sprite = sprite.resize(tuple(np.maximum(2 * sides, 4).astype(int)))
    sprite = sprite.rotate(angle, Image.Resampling.BILINEAR, expand=True).reduce(2)
    corner = np.rint(centre - np.divide(sprite.size, 2)).astype(int)
    image.paste(sprite, tuple(corner), sprite)
    return np.tile(corner, 2) + sprite.getchannel("A").point(lambda v: v > 127).getbbox()


def _square(angles: np.ndarray, power: float) -> np.ndarray:
    return (abs(np.cos(angles)) ** power + abs(np.sin(angles)) ** power) ** (1 / power)


_SHAPES = [
    (np.ones_like, None),
    (np.ones_like, (0.3, 0.3, 0.7, 0.7)),
    (lambda angles: 1 / _square(angles, 6), None),
    (lambda angles: 1 / _square(angles, 3), (0.05, 0.2, 0.45, 0.8)),
    (lambda angles: 0.78 + 0.22 * np.cos(5 * angles), (0.4, 0.4, 0.6, 0.6)),
    (lambda angles: 0.8 + 0.2 * np.cos(3 * angles), None),
]
"""The radius at each angle, and the box of a mark in the second colour."""
