"""The search for objects that must not be missed: it also turns the image, and looks past its edge.

A model knows whole, upright objects. One that the frame cuts in half looks whole again, or nearly,
once the image is mirrored at that edge.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from lowrank_dpm.backend import Backend
from lowrank_dpm.boxes import Detections, clip, side_lengths, turned_boxes
from lowrank_dpm.detector.variant import no_detections
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.model import Model
from lowrank_dpm.scores import ConfidenceCurves
from lowrank_dpm.stages.verifier import Verification

_MARGIN = 0.9
"""The width of the mirrored border, in heights of a model's smallest window."""
_REDUCTION = 3
"""Objects over twice that width are sought on copies that are each so many times smaller."""
LEAST_INSIDE, _WHOLE = 0.3, 0.8
"""A box with a share between these inside the image is cut. With less, it is a reflection."""
CUT_TOWARDS_FLOOR, _RISE_PER_OCTAVE = 0.8, 0.33
"""A small cut object needs a score this share of the way from the operating point to the floor. A
large one shows more detail, and a false one would spoil more, so its threshold rises again."""
_VIDEO_CAUTION = 0.1
"""Most frames of a video are not searched whole, so a faint object has fewer chances. To make up
for that, it needs only this much more than a cut one."""
_SMALL = 1 / 8
"""Of the side of the image."""
_VERIFIED_SIZES = 1 / 160, 1 / 40, 1 / 20, 1 / 10
_VERIFIED_CAUTIONS = 0.45, -0.1, -0.1, 0.1
"""By an object's share of that side, how much more lead it needs if its model has a verifier. That
leaves few false boxes near the floor. But a tiny one has very many places to be false in, and a
large one spoils more."""
LIKELY, SURE = 0.3, 0.75
"""Leads over the operating point, in units of its height over the floor. With the first a detection
counts at any turn, and with the second it shows which way is up."""
_REPEAT = 0.7
"""Only so close a box from another view is dropped, as the rest of a looser one may hold a face."""

Detect = Callable[[np.ndarray], Detections]


class ThoroughSearch:
    """Runs three detectors on views of an image.

    Args:
        quick: At the usual sizes and threshold. It looks for signs that the image is turned.
        finer: For smaller objects too. It looks for those signs if nothing upright is sure.
        close: At those sizes, and at the lower threshold that is allowed for cut objects.
        options: The caller's.
    """

    def __init__(
        self,
        quick: Detect,
        finer: Detect,
        close: Detect,
        models: Sequence[Model],
        options: SearchOptions,
        backend: Backend,
    ) -> None:
        self._quick, self._finer, self._close, self._nms = quick, finer, close, backend.nms
        self.nothing = no_detections(backend, models)
        self._threshold = -np.inf if options.threshold is None else options.threshold
        self._confidence = options.confidence or 0
        own = [min(options.threshold_for(m), options.default_threshold(m)) for m in models]
        self._whole_thresholds = np.array(own)
        self._is_verified = np.array(list(map(Verification.is_in, models)))
        self._curves = ConfidenceCurves(model.confidence_curve for model in models)
        self._points = np.array([model.operating_point for model in models])
        self._spans = np.maximum(self._points - [model.floor for model in models], 0.1)
        windows = (model.min_size * max(model.enlargement, 1) for model in models)
        self._margin = round(_MARGIN * max(options.min_size or 0, *windows))

    def __call__(self, pixels: np.ndarray) -> Detections:
        """The objects at any turn.

        Weak detections are mostly false, so they count only upright and at the likeliest turn.
        """
        closely = partial(self._with_cut_objects, self._close)
        views = [closely(pixels)]
        is_upright = self.lead(views[0]) > SURE
        look = self._quick if is_upright else partial(self._with_cut_objects, self._finer)
        views += [in_turn(pixels, turn, look) for turn in (1, 2, 3)]
        if likeliest := int(np.argmax(list(map(self.lead, views)))):
            views[likeliest] = in_turn(pixels, likeliest, closely)
        kept = [
            found if turn in (0, likeliest) else found[self.leads(found) > LIKELY]
            for turn, found in enumerate(views)
        ]
        return self.result(kept)

    def result(self, views: Sequence[Detections]) -> Detections:
        found = self.merged(views)
        return found[(found.scores > self._threshold) & (found.confidence >= self._confidence)]

    def leads(self, found: Detections) -> np.ndarray:
        return (found.scores - self._points[found.class_ids]) / self._spans[found.class_ids]

    def with_leads(self, found: Detections, leads: np.ndarray) -> Detections:
        scores = self._points[found.class_ids] + leads * self._spans[found.class_ids]
        confidence = self._curves(scores, found.class_ids)
        return replace(found, scores=scores.astype(np.float32), confidence=confidence)

    def lead(self, found: Detections) -> float:
        return self.leads(found).max(initial=-np.inf)

    def wanted(
        self, found: Detections, shape: Sequence[int], over: float = 0, in_video: bool = False
    ) -> Detections:
        """Those of a mirrored view that score enough, clipped. `over` asks for larger cut ones."""
        side = math.sqrt(shape[0] * shape[1])
        small, leads = max(self._margin / _MARGIN, _SMALL * side), self.leads(found)
        clipped, is_wanted = clip(found.boxes, shape)
        sides = side_lengths(found.boxes)[:, :2]
        shares = side_lengths(clipped)[:, :2] / sides
        size, inside = sides.max(axis=1), shares.prod(axis=1)
        allowance = CUT_TOWARDS_FLOOR - _RISE_PER_OCTAVE * np.log2(np.maximum(size / small, 1))
        # A corner is mirrored twice, which makes anything look like a face.
        allowance[(allowance < 0) | (shares < _WHOLE).all(axis=1)] = 0
        is_cut = (inside >= LEAST_INSIDE) & (inside < _WHOLE) & (leads > -allowance)
        is_verified, spans = self._is_verified[found.class_ids], self._spans[found.class_ids]
        caution = np.interp(np.log(size / side), np.log(_VERIFIED_SIZES), _VERIFIED_CAUTIONS)
        thresholds = self._whole_thresholds[found.class_ids] + is_verified * caution * spans
        is_over = found.scores > thresholds
        is_cut &= is_over | ~is_verified  # A verifier has learned from cut objects too.
        is_over |= in_video & ~is_verified & (allowance > 0) & (leads > _VIDEO_CAUTION - allowance)
        is_whole = (inside >= _WHOLE) & is_over
        is_wanted &= is_cut & (size > over) if over else is_cut | is_whole
        return replace(found, boxes=clipped.astype(np.float32))[is_wanted]

    def _with_cut_objects(self, detect: Detect, pixels: np.ndarray) -> Detections:
        views = []
        for factor, reduced in self._reductions(pixels):
            padded = np.pad(reduced, [(self._margin,) * 2] * 2 + [(0, 0)], "symmetric")
            found = detect(padded).moved(partial(self._unpadded, factor))
            over = 0 if factor == 1 else 2 * self._margin * factor / _REDUCTION
            views.append(self.wanted(found, pixels.shape, over))
        return self.merged(views)

    def _unpadded(self, factor: int, boxes: np.ndarray) -> np.ndarray:
        return (boxes - self._margin) * factor

    def _reductions(self, pixels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        factor = 1
        yield factor, pixels
        while min(pixels.shape[:2]) > 2 * self._margin:
            factor *= _REDUCTION
            pixels = np.asarray(Image.fromarray(pixels).reduce(_REDUCTION))
            yield factor, pixels

    def merged(self, views: Sequence[Detections], overlap: float = _REPEAT) -> Detections:
        found = Detections.joined(views)
        keep = np.zeros(len(found), bool)
        for index in np.unique(found.class_ids):
            rows = np.flatnonzero(found.class_ids == index)
            keep[rows[self._nms(found.boxes[rows].astype(float), overlap)[0]]] = True
        return found[keep]


def in_turn(pixels: np.ndarray, turns: int, detect: Detect) -> Detections:
    """What is found after some quarter turns, with its boxes turned back."""
    # Pillow turns an image several times as fast as NumPy.
    view = np.asarray(Image.fromarray(pixels).rotate(90 * turns, expand=True)) if turns else pixels
    found = detect(view)
    for step in range(-turns % 4):
        found = found.moved(partial(turned_boxes, width=view.shape[1 - step % 2]))
    return found
