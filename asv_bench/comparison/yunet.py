"""YuNet (Wu, Peng and Yu 2023), a small neural face detector, on one thread of ONNX Runtime."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from lowrank_dpm.boxes import iou

STRIDES = (8, 16, 32)
THRESHOLD, OVERLAP = 0.6, 0.3


class Faces(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray


class YuNet:
    """From RGB pixels to boxes. The file must take any size, as yunet_s_dynamic.onnx does."""

    def __init__(self, model: Path, threshold: float = THRESHOLD) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session, self._threshold = onnxruntime.InferenceSession(model, options), threshold

    def network(self, planes: np.ndarray) -> list[np.ndarray]:
        names = [f"{output}_{stride}" for stride in STRIDES for output in ("cls", "obj", "bbox")]
        return self._session.run(names, {"input": planes})

    def __call__(self, pixels: np.ndarray) -> Faces:
        outputs = self.network(planes := as_planes(pixels))
        by_stride = (
            decode(*outputs[3 * index :][:3], stride, planes.shape[3], self._threshold)
            for index, stride in enumerate(STRIDES)
        )
        boxes, scores = map(np.concatenate, zip(*by_stride, strict=True))
        waiting, kept = np.argsort(-scores), []
        while len(waiting):
            kept.append(waiting[0])
            waiting = waiting[1:][iou(boxes[waiting[0]], boxes[waiting[1:]]) <= OVERLAP]
        return Faces(boxes[kept], scores[kept])


def as_planes(pixels: np.ndarray) -> np.ndarray:
    rows, columns = pixels.shape[:2]
    padded = -(-np.array([rows, columns]) // STRIDES[-1]) * STRIDES[-1]
    planes = np.zeros((1, 3, *padded), np.float32)
    planes[0, :, :rows, :columns] = pixels.transpose(2, 0, 1)[::-1]
    return planes


def decode(
    is_face: np.ndarray,
    is_object: np.ndarray,
    offsets: np.ndarray,
    stride: int,
    width: int,
    threshold: float,
) -> Faces:
    """Each cell gives a box's centre, from its own corner, and the logarithms of its sides."""
    scores = np.sqrt(is_face.ravel() * is_object.ravel())
    cells = np.flatnonzero(scores > threshold)
    chosen = offsets.reshape(-1, 4)[cells]
    centres = np.transpose(np.divmod(cells, width // stride)[::-1]) + chosen[:, :2]
    halves = np.exp(chosen[:, 2:]) / 2
    return Faces(np.hstack([centres - halves, centres + halves]) * stride, scores[cells])
