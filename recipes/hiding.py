"""How many annotated faces the settings of `--blur` hide, as in docs/faces.md.

python -m recipes.hiding --wider WIDER_val --every 3 --deface
python -m recipes.hiding faces/training.xml faces/testing.xml
python -m recipes.hiding --faceless landscapes/*.jpg
python -m recipes.hiding --video clip.mp4

`--deface` needs deface, onnx and onnxruntime.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import lowrank_dpm as dpm
from lowrank_dpm.boxes import best_overlaps, clip, side_lengths, turned_boxes
from lowrank_dpm.datasets import Sample
from lowrank_dpm.video import Video
from recipes.wider import wider_faces

_HIDDEN = 0.7
"""A face is hidden if this share of its box is blurred."""
_HEIGHTS = 24, 40, 80, np.inf
"""WIDER's faces count from the first, and are also counted in these ranges."""


class Hider(NamedTuple):
    """From an image to boxes, and from its shape and those to a mask of what is blurred."""

    find: Callable[[np.ndarray], np.ndarray]
    mask: Callable[[tuple[int, ...], np.ndarray], np.ndarray]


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


def blurred_by(blur: Callable[[np.ndarray], ArrayLike], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels of a fine checkerboard that a blur takes over halfway to grey."""
    board = np.zeros((*shape[:2], 3), np.uint8)
    board[0::2, 0::2] = board[1::2, 1::2] = 255
    return np.abs(np.asarray(blur(board))[..., 0] - 127.5) < 64


def our_mask(shape: tuple[int, ...], boxes: np.ndarray) -> np.ndarray:
    return blurred_by(lambda board: dpm.blur_detections(board, boxes), shape)


def our_hiding(model: str) -> Hider:
    detector = dpm.Detector(model, threads=1).for_hiding()
    return Hider(lambda pixels: detector.detect(pixels).boxes, our_mask)


def deface_hiding() -> Hider:
    """With the defaults of its command."""
    from deface.centerface import CenterFace
    from deface.deface import anonymize_frame

    def blur(boxes: np.ndarray, board: np.ndarray) -> np.ndarray:
        found = np.column_stack([boxes, np.ones(len(boxes))])
        anonymize_frame(found, board, 1.3, "blur", True, False, None, 0)
        return board

    detect = CenterFace()
    return Hider(
        lambda pixels: detect(pixels, threshold=0.2)[0][:, :4],
        lambda shape, boxes: blurred_by(partial(blur, boxes), shape),
    )


def measure_on_wider(name: str, hider: Hider, samples: Sequence[Sample]) -> None:
    hider.find(samples[0].read())
    hidden, heights, elsewhere, false, seconds = [], [], [], 0, 0.0
    for sample in samples:
        pixels, start = sample.read(), time.process_time()
        boxes = hider.find(pixels)
        seconds += time.process_time() - start
        blurred = hider.mask(pixels.shape, boxes)
        own = side_lengths(sample.boxes)[:, 1]
        faces = sample.boxes[own >= _HEIGHTS[0]]
        hidden += [blurred[pixels_of(face)].mean() >= _HIDDEN for face in faces]
        heights += own[own >= _HEIGHTS[0]].tolist()
        near = sample.boxes + np.outer(own, (-1, -1, 1, 1))
        elsewhere.append(np.mean(blurred & ~mask_of(pixels.shape, near, 0)))
        false += np.count_nonzero(best_overlaps(boxes, sample.boxes)[1] == 0)
    ranges, count = np.digitize(heights, _HEIGHTS[1:]), len(samples)
    by_height = np.bincount(ranges, hidden) / np.bincount(ranges)
    print(f"{name}: {np.mean(hidden):.1%} of {len(hidden)} faces in {count} images are hidden")
    print(*(f"  from {h} pixels: {s:.1%}" for h, s in zip(_HEIGHTS, by_height, strict=False)))
    print(f"  blurred over a face's height away from any face: {np.mean(elsewhere):.2%}")
    print(
        f"  an image has {false / count:.1f} false blurs, and takes {seconds / count:.3f} s of CPU"
    )


def compare_in_video(detector: dpm.Detector, path: Path) -> None:
    """Of the usual detections at the sizes of `--blur`, how many its search of a video covers."""
    smallest = min(model.min_size for model in detector.models) / 2
    each, hidden = dpm.Detector(detector.models, min_size=smallest), []
    with Video(path) as video:
        for frame, found in detector.for_hiding().detect_frames(video):
            blurred = our_mask(frame.pixels.shape, found.boxes)
            boxes = each.detect(frame.pixels).boxes
            hidden += [blurred[pixels_of(box)].mean() >= _HIDDEN for box in boxes]
    print(f"{path}: {sum(hidden)} of {len(hidden)} hidden before any box is held")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what the settings of --blur hide.")
    parser.add_argument("annotations", type=Path, nargs="*")
    parser.add_argument("--video", type=Path, help="Compare with a search of every frame.")
    parser.add_argument("--faceless", type=Path, nargs="+", help="Count the blurs in these photos.")
    parser.add_argument("--model", default="face")
    parser.add_argument("--wider", type=Path, help="Measure on this folder's held-out events.")
    parser.add_argument("--every", type=int, default=1, help="Take one in so many of those images.")
    parser.add_argument("--deface", action="store_true", help="Measure that there too.")
    arguments = parser.parse_args()
    if arguments.wider:
        samples = wider_faces(arguments.wider, held_out=True)[:: arguments.every]
        if arguments.deface:
            measure_on_wider("deface", deface_hiding(), samples)
        return measure_on_wider(arguments.model, our_hiding(arguments.model), samples)
    if arguments.video:
        return compare_in_video(dpm.Detector(arguments.model), arguments.video)
    detector = dpm.Detector(arguments.model).for_hiding()
    if arguments.faceless:
        counts = [len(found) for found in detector.detect_many(arguments.faceless)]
        return print(f"false blurs: {np.mean(counts):.1f} on average, of {sorted(counts)}")
    hidden, elsewhere = defaultdict(list), []
    for sample in (each for path in arguments.annotations for each in dpm.load_dataset(path)):
        for name, pixels, faces in views(sample.read(), sample.boxes[~sample.ignore]):
            blurred = our_mask(pixels.shape, detector.detect(pixels).boxes)
            for face in clip(faces, pixels.shape)[0]:
                hidden[name].append(blurred[pixels_of(face)].mean() >= _HIDDEN)
            if name == "upright":
                elsewhere.append(np.mean(blurred & ~mask_of(pixels.shape, sample.boxes, 1)))
    for name, flags in hidden.items():
        print(f"{name}: {sum(flags)} of {len(flags)} hidden")
    print(f"blurred over a face's size away from any face: {np.mean(elsewhere):.1%}")


if __name__ == "__main__":
    main()
