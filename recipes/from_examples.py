"""Learn from three boxes in each image, beside OpenCV's matchTemplate, as in docs/examples.md.

python -m recipes.from_examples --dots single_image_dataset counting-examples.json
python -m recipes.from_examples --boxes bccd/test.json RBC
python -m recipes.from_examples --drawn 2000 2030

It needs opencv-python-headless. The JSON file has the boxes in each image, by the image's name.
"""

import argparse
import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

import lowrank_dpm as dpm
from lowrank_dpm.backend import get_backend
from lowrank_dpm.datasets import Sample
from lowrank_dpm.images import read_image
from recipes.scattered import scattered_objects

_CORRELATIONS = np.arange(0.2, 0.95, 0.025)
_OVERLAP = 0.25


class Case(NamedTuple):
    name: str
    pixels: np.ndarray
    examples: np.ndarray
    dots: np.ndarray


def dotted(folder: Path, examples: Path) -> Iterator[Case]:
    for name, boxes in json.loads(examples.read_text()).items():
        dots = np.argwhere(read_image(folder / "dots" / f"{name}_gt.png").any(axis=2))[:, ::-1]
        yield Case(name, read_image(folder / "images" / f"{name}.png"), np.array(boxes), dots + 0.5)


def boxed(samples: Iterable[Sample]) -> Iterator[Case]:
    """The examples are three whole objects, chosen at random. An image needs six objects."""
    rng = np.random.default_rng(0)
    for sample in samples:
        pixels, boxes = sample.read(), sample.boxes
        is_whole = np.c_[boxes[:, :2] > 2, boxes[:, 2:] + 2 < pixels.shape[1::-1]].all(axis=1)
        if len(boxes) >= 6 and is_whole.sum() >= 3:
            yield Case(sample.name, pixels, rng.permutation(boxes[is_whole])[:3], centres(boxes))


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def figures(case: Case, boxes: np.ndarray) -> tuple[float, float]:
    """F1, and the count's error. A find is right within half an example of a dot, one to one."""
    half = (case.examples[:, 2:] - case.examples[:, :2]).mean(axis=0) / 2
    is_near = (np.abs(centres(boxes)[:, None] - case.dots) <= half).all(axis=2)
    hits = (maximum_bipartite_matching(sparse.csr_array(is_near)) >= 0).sum()
    return 200 * hits / (len(boxes) + len(case.dots)), 100 * (len(boxes) / len(case.dots) - 1)


def ours(case: Case) -> np.ndarray:
    model = dpm.train_from_examples(case.pixels, case.examples, threads=1)
    return dpm.Detector(model, threads=1).detect(case.pixels).boxes


def matched(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """The peaks of each example's normalised correlation in colour, after our NMS."""
    import cv2

    cv2.setNumThreads(1)
    boxes, scores = [], []
    for left, top, right, bottom in np.rint(case.examples).astype(int):
        template = case.pixels[top:bottom, left:right]
        table = cv2.matchTemplate(case.pixels, template, cv2.TM_CCOEFF_NORMED)
        is_peak = (table == ndimage.maximum_filter(table, 3)) & (table > _CORRELATIONS[0])
        corners = np.argwhere(is_peak)[:, ::-1]
        boxes.append(np.c_[corners, corners + template.shape[1::-1]])
        scores.append(table[is_peak])
    order = np.argsort(-np.concatenate(scores))
    kept, best = get_backend("numpy").nms(np.concatenate(boxes)[order].astype(float), _OVERLAP)
    return best, np.concatenate(scores)[order][kept]


def timed(function, case: Case):
    start = time.process_time()
    return function(case), time.process_time() - start


def compare(cases: list[Case]) -> None:
    ours(cases[0]), matched(cases[0])  # Loads the kernels.
    own, theirs = [], []
    for case in cases:
        boxes, seconds = timed(ours, case)
        own.append((*figures(case, boxes), seconds))
        (boxes, scores), seconds = timed(matched, case)
        theirs.append([(*figures(case, boxes[scores > t]), seconds) for t in _CORRELATIONS])
    best = np.mean(theirs, axis=0)[:, 0].argmax()
    rows = np.hstack([own, np.array(theirs)[:, best]])
    summary = np.median(np.abs(rows), axis=0)
    summary[::3] = rows[:, ::3].mean(axis=0)
    print(f"F1, count's error and CPU seconds: ours; matchTemplate at {_CORRELATIONS[best]:.3f}")
    names = [f"{case.name} ({len(case.dots)})" for case in cases]
    for name, row in zip([*names, f"all {len(cases)}"], [*rows, summary], strict=True):
        print(f"{name:<40}", (" {:6.1f} {:+6.1f}% {:5.2f}" * 2).format(*row))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    kinds = parser.add_mutually_exclusive_group(required=True)
    kinds.add_argument("--dots", nargs=2, type=Path, metavar=("FOLDER", "EXAMPLES"))
    kinds.add_argument("--boxes", nargs=2, metavar=("DATA", "LABEL"))
    kinds.add_argument("--drawn", nargs=2, type=int, metavar=("FIRST_SEED", "END"))
    given = parser.parse_args()
    if given.dots:
        compare(list(dotted(*given.dots)))
    elif given.boxes:
        data, label = given.boxes
        compare(list(boxed(sample.only(label) for sample in dpm.load_dataset(data))))
    else:
        compare(list(boxed(map(scattered_objects, range(*given.drawn)))))


if __name__ == "__main__":
    main()
