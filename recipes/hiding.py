"""How many annotated faces the settings of `--blur` hide, as in docs/faces.md.

python -m recipes.hiding faces/training.xml faces/testing.xml
python -m recipes.hiding --video clip.mp4
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.boxes import clip, side_lengths, turned_boxes
from lowrank_dpm.jobs.blur import MARGIN
from lowrank_dpm.video import Video

_HIDDEN = 0.7
"""A face is hidden if this share of its box is blurred."""


def pixels_of(box: np.ndarray) -> tuple[slice, slice]:
    x1, y1, x2, y2 = np.maximum(box, 0).round().astype(int)
    return slice(y1, y2), slice(x1, x2)


def mask_of(shape: tuple[int, ...], boxes: np.ndarray, margin: float) -> np.ndarray:
    mask = np.zeros(shape[:2], bool)
    for box in boxes + margin * side_lengths(boxes) * (-1, -1, 1, 1):
        mask[pixels_of(box)] = True
    return mask


def views(pixels: np.ndarray, faces: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """The image as it is, turned, and cut through the middle of each face; with the faces."""
    yield "upright", pixels, faces
    turned, boxes = pixels, faces
    for _ in range(3):
        turned, boxes = np.rot90(turned), turned_boxes(boxes, turned.shape[1])
        yield "turned", turned, boxes
    for face in faces:
        x, y = ((face[:2] + face[2:]) // 2).astype(int)
        yield "cut by the top", pixels[y:], face[None] - (0, y, 0, y)
        yield "cut by the bottom", pixels[:y], face[None]
        yield "cut by the side", pixels[:, x:], face[None] - (x, 0, x, 0)


def compare_in_video(detector: dpm.Detector, path: Path) -> None:
    """Of the usual detections at the sizes of `--blur`, how many its search of a video covers."""
    smallest = min(model.min_size for model in detector.models) / 2
    each, hidden = dpm.Detector(detector.models, min_size=smallest), []
    with Video(path) as video:
        for frame, found in detector.for_hiding().detect_frames(video):
            blurred = mask_of(frame.pixels.shape, found.boxes, MARGIN)
            boxes = each.detect(frame.pixels).boxes
            hidden += [blurred[pixels_of(box)].mean() >= _HIDDEN for box in boxes]
    print(f"{path}: {sum(hidden)} of {len(hidden)} hidden before any box is held")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what the settings of --blur hide.")
    parser.add_argument("annotations", type=Path, nargs="*")
    parser.add_argument("--video", type=Path, help="Compare with a search of every frame.")
    parser.add_argument("--model", default="face")
    arguments = parser.parse_args()
    if arguments.video:
        return compare_in_video(dpm.Detector(arguments.model), arguments.video)
    detector = dpm.Detector(arguments.model).for_hiding()
    hidden, elsewhere = defaultdict(list), []
    for sample in (each for path in arguments.annotations for each in dpm.load_dataset(path)):
        for name, pixels, faces in views(sample.read(), sample.boxes[~sample.ignore]):
            blurred = mask_of(pixels.shape, detector.detect(pixels).boxes, MARGIN)
            for face in clip(faces, pixels.shape)[0]:
                hidden[name].append(blurred[pixels_of(face)].mean() >= _HIDDEN)
            if name == "upright":
                elsewhere.append(np.mean(blurred & ~mask_of(pixels.shape, sample.boxes, 1)))
    for name, flags in hidden.items():
        print(f"{name}: {sum(flags)} of {len(flags)} hidden")
    print(f"blurred over a face's size away from any face: {np.mean(elsewhere):.1%}")


if __name__ == "__main__":
    main()
