"""Images with no objects that photo collections lack: pages of text, screens and patterns."""

import string
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from lowrank_dpm.datasets import Sample

SIZE = WIDTH, HEIGHT = 500, 375
Drawing = Callable[[np.random.Generator], Image.Image]

_TYPEFACES = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSerif",
    "DejaVuSansMono",
    "STIXGeneral",
    "cmss10",
)
_PROSE = "        eeeeettttaaaoooiiinnnssshhrrdllcumwfgypbvk" * 4 + "TAISWBMP,,..(1920"
"""Letters and spaces, about as often as English has them."""


def drawn_images(count: int, seed: int = 0, kinds: Sequence[Drawing] = ()) -> list[Sample]:
    """These kinds in turn, or else pages, screens and patterns."""
    samples, kinds = [], kinds or (page, screen, pattern)
    for index in range(count):
        rng, draw = np.random.default_rng([seed, index]), kinds[index % len(kinds)]
        image = draw(rng)
        if rng.random() < 0.4:  # As a camera or a scanner would see it.
            image = image.rotate(rng.normal(0, 3), Image.Resampling.BILINEAR, fillcolor=_pale(rng))
            image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1)))
            noisy = rng.normal(np.asarray(image), rng.uniform(0, 5))
            image = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
        samples.append(Sample.of(np.array(image), f"drawn {draw.__name__} {index}", []))
    return samples


def dense_print(rng: np.random.Generator) -> Image.Image:
    """A piece of a printed page, with nothing but text in one of Matplotlib's typefaces."""
    from matplotlib import get_data_path

    size, spacing = np.exp(rng.uniform(np.log(10), np.log(36))), rng.uniform(1.05, 1.6)
    font = ImageFont.load_default(size)
    if rng.random() < 0.75:
        font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/{rng.choice(_TYPEFACES)}.ttf", size)
    paper, ink = ("white", "black") if rng.random() < 0.7 else _paper_and_ink(rng)
    image = Image.new("RGB", SIZE, paper)
    for top in np.arange(0, HEIGHT, size * spacing):
        line = "".join(rng.choice(list(_PROSE), int(2.6 * WIDTH / size)))
        ImageDraw.Draw(image).text((4, top), " ".join(line.split()), ink, font)
    return image


def page(rng: np.random.Generator) -> Image.Image:
    paper, ink = _paper_and_ink(rng)
    image, columns = Image.new("RGB", SIZE, paper), rng.integers(1, 4)
    margin = int(rng.integers(4, 50))
    edges = np.linspace(margin, WIDTH - margin, columns + 1)
    size = np.exp(rng.uniform(np.log(6), np.log(44)))
    for left, right in zip(edges[:-1], edges[1:] - 10, strict=True):
        _write(ImageDraw.Draw(image), (left, margin, right, HEIGHT - margin), size, ink, rng)
    return image


def screen(rng: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", SIZE, _paper_and_ink(rng)[0])
    canvas = ImageDraw.Draw(image)
    for side in np.sort(rng.uniform(0.04, 0.9, rng.integers(6, 30)) ** 2)[::-1]:
        paper, ink = _paper_and_ink(rng) if side > 0.1 else (_any(rng), _any(rng))
        sides = np.maximum(side * rng.uniform(0.5, 1.5, 2) * SIZE, 12)
        corner = rng.random(2) * (SIZE - sides)
        box = (*corner, *(corner + sides))
        radius = int(min(rng.choice([0, 0, 4, 30]), sides.min() / 2 - 3))
        canvas.rounded_rectangle(box, radius, paper, ink)
        if rng.random() < 0.7:
            _write(canvas, np.add(box, (4, 4, -4, -4)), rng.uniform(7, 16), ink, rng)
        else:  # A table or a chart.
            for x in np.linspace(box[0], box[2], rng.integers(3, 9))[1:-1]:
                canvas.line((x, rng.uniform(*box[1::2]), x, box[3]), ink, int(rng.integers(1, 9)))
            for y in np.linspace(box[1], box[3], rng.integers(2, 9)):
                canvas.line((box[0], y, box[2], y), ink)
    return image


def pattern(rng: np.random.Generator) -> Image.Image:
    """Stripes, checks, grids, dots, rings, bricks or blobs."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] - rng.uniform(0, HEIGHT, (2, 1, 1))
    angle = rng.choice([0, np.pi / 2, np.pi / 4, rng.uniform(0, np.pi)])
    periods = np.exp(rng.uniform(np.log(6), np.log(90)) + rng.normal(0, 0.3, 2))
    u = (x * np.cos(angle) + y * np.sin(angle)) / periods[0]
    v = (y * np.cos(angle) - x * np.sin(angle)) / periods[1]
    width = rng.uniform(0.1, 0.5)
    noise = Image.fromarray(rng.random((int(HEIGHT / periods[0]), int(WIDTH / periods[0]))))
    kinds = (
        u % 1 < width,
        (np.floor(u) + np.floor(v)) % 2,
        (u % 1 < width / 2) | (v % 1 < width / 2),
        np.hypot(u % 1 - 0.5, v % 1 - 0.5) < width,
        np.hypot(u, v) % 1 < width,
        ((u / 2 + np.floor(v) / 2) % 1 < width / 4) | (v % 1 < width / 2),
        np.asarray(noise.resize(SIZE, Image.Resampling.BICUBIC)) > 0.5,
    )
    colours = _paper_and_ink(rng) if rng.random() < 0.5 else (_any(rng), _any(rng))
    chosen = np.array(colours, np.uint8)[kinds[rng.integers(len(kinds))].astype(int)]
    return Image.fromarray(chosen).filter(ImageFilter.GaussianBlur(0.5))


def _write(canvas: ImageDraw.ImageDraw, box, size: float, ink, rng: np.random.Generator) -> None:
    """Paragraphs of made-up words, with a heading now and then."""
    left, top, right, bottom = box
    letters = list(string.ascii_lowercase * 4 + "aeiou" * 12 + string.ascii_uppercase + "0123.,")
    while top + size < bottom:
        own = size * (1.8 if rng.random() < 0.06 else 1)
        count = (right - left) / own * 2 * (rng.uniform(0.2, 1) if rng.random() < 0.2 else 1)
        line = "".join(
            " " if rng.random() < 0.17 else rng.choice(letters) for _ in range(int(count))
        )
        bold = int(own > 18 and rng.random() < 0.4)
        canvas.text((left, top), line, ink, ImageFont.load_default(own), stroke_width=bold)
        top += own * (2.4 if rng.random() < 0.1 else 1.25)


def _any(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.integers(0, 256, 3).tolist())


def _pale(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple((rng.integers(190, 256) - rng.integers(0, rng.choice([1, 30]), 3)).tolist())


def _paper_and_ink(rng: np.random.Generator) -> tuple[tuple[int, ...], tuple[int, ...]]:
    pale, dark = _pale(rng), tuple(255 - value for value in _pale(rng))
    return (pale, dark) if rng.random() < 0.8 else (dark, pale)
