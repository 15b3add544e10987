"""The search for objects that must not be missed: it also turns the image, and looks past its edge.

A model knows whole, upright objects. One that the frame cuts in half looks whole again, or nearly,
once the image is mirrored at that edge.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
from PIL import Image

from lowrank_dpm.backend import Backend
from lowrank_dpm.boxes import Detections, clip, side_lengths, turned_boxes
from lowrank_dpm.detector.many import paired_with_frames
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.images import Frame
from lowrank_dpm.model import Model

_MARGIN = 0.9
"""The width of the mirrored border, in heights of a model's smallest window."""
_REDUCTION = 3
"""Objects over twice that width are sought on copies that are each so many times smaller."""
_LEAST_INSIDE, _WHOLE = 0.3, 0.8
"""A box with a share between these inside the image is cut. With less, it is a reflection."""
CUT_TOWARDS_FLOOR, _RISE_PER_OCTAVE = 0.8, 0.33
"""A small cut object needs a score this share of the way from the operating point to the floor. A
large one shows more detail, and a false one would spoil more, so its threshold rises again."""
_SMALL = 1 / 8
"""Of the side of the image."""
_LIKELY, _SURE = 0.3, 0.75
"""Leads over the operating point, in units of its height over the floor. With the first a detection
counts at any turn, and with the second it shows which way is up."""
_REPEAT = 0.7
"""Only so close a box from another view is dropped, as the rest of a looser one may hold a face."""

Detect = Callable[[np.ndarray], Detections]


class ThoroughSearch:
    """Runs two detectors on views of an image.

    Args:
        quick: At the usual sizes and threshold. It looks for signs that the image is turned.
        close: For smaller objects, and at the lower threshold that is allowed for cut ones.
        options: The caller's.
    """

    def __init__(
        self,
        quick: Detect,
        close: Detect,
        models: Sequence[Model],
        options: SearchOptions,
        backend: Backend,
    ) -> None:
        self._quick, self._close, self._nms = quick, close, backend.nms
        self._threshold = -np.inf if options.threshold is None else options.threshold
        self._confidence = options.confidence or 0
        own = [min(options.threshold_for(m), options.default_threshold(m)) for m in models]
        self._whole_thresholds = np.array(own)
        self._points = np.array([model.operating_point for model in models])
        self._spans = np.maximum(self._points - [model.floor for model in models], 0.1)
        windows = (model.min_size * max(model.enlargement, 1) for model in models)
        self._margin = round(_MARGIN * max(options.min_size or 0, *windows))

    def __call__(self, pixels: np.ndarray) -> tuple[Detections, set[int]]:
        """The objects at any turn, and the quarter turns after which some are likely to be real.

        Weak detections are mostly false, so they count only upright and at the likeliest turn.
        """
        views = [self._in_turn(pixels, 0, self._with_cut_objects)]
        is_upright = self._lead(views[0]) > _SURE
        look = self._quick if is_upright else self._with_cut_objects
        views += [self._in_turn(pixels, turn, look) for turn in (1, 2, 3)]
        leads = list(map(self._lead, views))
        likeliest = int(np.argmax(leads))
        if likeliest and is_upright:
            views[likeliest] = self._in_turn(pixels, likeliest, self._with_cut_objects)
        kept = [
            found if turn in (0, likeliest) else found[self._leads(found) > _LIKELY]
            for turn, found in enumerate(views)
        ]
        return self._result(kept), {turn for turn in (1, 2, 3) if leads[turn] > _LIKELY}

    def in_frames(
        self, frames: Iterable[Frame], read: Callable[[np.ndarray], np.ndarray], many: Callable
    ) -> Iterator[tuple[Frame, Detections]]:
        """A camera seldom turns, so only the first of a run of frames is searched at every turn.

        Args:
            read: Checks a frame's pixels.
            many: Maps its keyword `detect` over the pixels of the other frames.
        """

        def detect_in(turns: Collection[int], pixels: np.ndarray) -> Detections:
            return self._in_turns(turns, read(pixels))

        earlier = set[int]()
        for run in map(itemgetter(1), groupby(frames, _run_of)):
            first = next(run)
            found, turns = self(read(first.pixels))
            yield first, found
            detect, earlier = partial(detect_in, sorted(turns | earlier)), turns
            yield from paired_with_frames(run, partial(many, detect=detect))

    def _in_turns(self, turns: Collection[int], pixels: np.ndarray) -> Detections:
        """The objects that are upright, or would be after one of these numbers of quarter turns."""
        return self._result([self._in_turn(pixels, k, self._with_cut_objects) for k in (0, *turns)])

    def _result(self, views: Sequence[Detections]) -> Detections:
        found = self._merged(views)
        return found[(found.scores > self._threshold) & (found.confidence >= self._confidence)]

    def _leads(self, found: Detections) -> np.ndarray:
        return (found.scores - self._points[found.class_ids]) / self._spans[found.class_ids]

    def _lead(self, found: Detections) -> float:
        return self._leads(found).max(initial=-np.inf)

    def _in_turn(self, pixels: np.ndarray, turns: int, detect: Detect) -> Detections:
        found = detect(view := np.ascontiguousarray(np.rot90(pixels, turns)))
        for step in range(-turns % 4):
            found = found.moved(partial(turned_boxes, width=view.shape[1 - step % 2]))
        return found

    def _with_cut_objects(self, pixels: np.ndarray) -> Detections:
        small = max(self._margin / _MARGIN, _SMALL * math.sqrt(pixels.shape[0] * pixels.shape[1]))
        views = []
        for factor, reduced in self._reductions(pixels):
            padded = np.pad(reduced, [(self._margin,) * 2] * 2 + [(0, 0)], "symmetric")
            found = self._close(padded).moved(partial(self._unpadded, factor))
            clipped, wanted = clip(found.boxes, pixels.shape)
            sides = side_lengths(found.boxes)[:, :2]
            shares = side_lengths(clipped)[:, :2] / sides
            size, inside = sides.max(axis=1), shares.prod(axis=1)
            allowance = CUT_TOWARDS_FLOOR - _RISE_PER_OCTAVE * np.log2(np.maximum(size / small, 1))
            # A corner is mirrored twice, which makes anything look like a face.
            allowance[(allowance < 0) | (shares < _WHOLE).all(axis=1)] = 0
            is_cut = (
                (inside >= _LEAST_INSIDE) & (inside < _WHOLE) & (self._leads(found) > -allowance)
            )
            if factor == 1:
                is_over = found.scores > self._whole_thresholds[found.class_ids]
                wanted &= is_cut | ((inside >= _WHOLE) & is_over)
            else:
                wanted &= is_cut & (size > 2 * self._margin * factor / _REDUCTION)
            views.append(replace(found, boxes=clipped.astype(np.float32))[wanted])
        return self._merged(views)

    def _unpadded(self, factor: int, boxes: np.ndarray) -> np.ndarray:
        return (boxes - self._margin) * factor

    def _reductions(self, pixels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        factor = 1
        yield factor, pixels
        while min(pixels.shape[:2]) > 2 * self._margin:
            factor *= _REDUCTION
            pixels = np.asarray(Image.fromarray(pixels).reduce(_REDUCTION))
            yield factor, pixels

    def _merged(self, views: Sequence[Detections]) -> Detections:
        found = Detections.joined(views)
        keep = np.zeros(len(found), bool)
        for index in np.unique(found.class_ids):
            rows = np.flatnonzero(found.class_ids == index)
            keep[rows[self._nms(found.boxes[rows].astype(float), _REPEAT)[0]]] = True
        return found[keep]


def _run_of(frame: Frame) -> tuple[float, int]:
    """Runs are shorter than the time for which `blur_video` holds a box. A page is a run."""
    return (0, frame.number) if frame.time is None else (frame.time // 0.4, frame.number // 25)
