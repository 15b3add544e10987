"""Make the sample photograph and the sample data set, from the photographs in scikit-image's wheel.

    python -m recipes.samples skimage/data lowrank_dpm/bundled/samples

Each scene is a piece of one photograph, with coins from another pasted on it. The test scenes share
no coin and no background with the training scenes.
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from lowrank_dpm.boxes import iou

SIZE = np.array([320, 240])

# The coins of coins.png, row by row. A threshold on brightness gave these boxes, but for the last
# of the lower rows, which touch the bright edge and are model-labelled.
COINS = [
    *[(22, 35, 67, 74), (81, 39, 120, 74), (132, 28, 179, 74)],
    *[(192, 30, 240, 73), (255, 34, 297, 72), (305, 16, 365, 72)],
    *[(25, 104, 67, 146), (84, 107, 122, 145), (133, 110, 174, 145)],
    *[(185, 105, 227, 145), (245, 95, 296, 144), (317, 105, 357, 145)],
    *[(25, 177, 63, 217), (80, 175, 124, 217), (135, 179, 174, 217)],
    *[(189, 170, 237, 217), (251, 172, 297, 217), (315, 156, 380, 218)],
    *[(18, 233, 75, 288), (92, 244, 136, 288), (144, 236, 202, 288)],
    *[(219, 240, 270, 288), (275, 239, 327, 289), (335, 248, 381, 289)],
]
SPLITS = {
    "train": (
        10,
        COINS[:12],
        ["brick.png", "camera.png", "chelsea.png", "grass.png", "rocket.jpg"],
    ),
    "test": (4, COINS[12:], ["coffee.png", "gravel.png"]),
}


def scene(
    background: Image.Image, coins: Sequence[Image.Image], rng: np.random.Generator
) -> tuple[Image.Image, list[list[int]]]:
    """Six coins that do not touch, each at a size, an angle and a brightness of its own."""
    corner = rng.integers(0, background.size - SIZE)
    image, boxes = background.crop((*corner, *(corner + SIZE))), []
    while len(boxes) < 6:
        side = int(rng.integers(40, 70))
        left, top = rng.integers(0, SIZE - side).tolist()
        box = [left, top, left + side, top + side]
        if boxes and iou(np.array([box]), np.array(boxes)).any():
            continue
        coin = coins[rng.integers(len(coins))].resize((side, side), Image.Resampling.BICUBIC)
        coin = coin.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC)
        disc = Image.new("L", coin.size)
        ImageDraw.Draw(disc).ellipse((1, 1, side - 2, side - 2), 255)
        coin = ImageEnhance.Brightness(coin).enhance(rng.uniform(0.7, 1.2))
        image.paste(coin, (left, top), disc.filter(ImageFilter.GaussianBlur(0.6)))
        boxes.append(box)
    return image, boxes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photographs", type=Path, help="scikit-image's folder `data`")
    parser.add_argument("output", type=Path)
    given, rng = parser.parse_args(), np.random.default_rng(0)
    photograph = Image.open(given.photographs / "coins.png")
    for split, (count, places, names) in SPLITS.items():
        (folder := given.output / "scenes" / split).mkdir(parents=True, exist_ok=True)
        rows = [["filename", "label", "x1", "y1", "x2", "y2"]]
        for number in range(count):
            background = Image.open(given.photographs / names[number % len(names)]).convert("L")
            image, boxes = scene(background, [*map(photograph.crop, places)], rng)
            image.save(folder / f"{number}.jpg", quality=65, optimize=True)
            rows += [[f"{split}/{number}.jpg", "coin", *box] for box in boxes]
        with folder.with_suffix(".csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
    photograph.save(given.output / "coins.jpg", quality=90, optimize=True)


if __name__ == "__main__":
    main()
