"""The thorough search of a video, which spends its time on what changes.

Each octave of sizes is searched at once where a frame shows something new, and at intervals
wherever it has changed at all. What is found, however faintly, is followed in small crops: into
the later frames, and back through those since the last interval.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, pairwise

import numpy as np

from lowrank_dpm.backend import Backend
from lowrank_dpm.boxes import Detections, best_overlaps, coverage, side_lengths
from lowrank_dpm.detector.hiding.changes import BLOCK, compare, grey_blocks, novelty
from lowrank_dpm.detector.hiding.sizes import Sizes
from lowrank_dpm.detector.hiding.thorough import LEAST_INSIDE, LIKELY, SURE, ThoroughSearch
from lowrank_dpm.images import Frame, as_image
from lowrank_dpm.support.arrays import to_host

_INTERVAL_FRAMES, _INTERVAL_SECONDS, _LIVE_SECONDS = 10, 0.6, 0.4
"""Live frames cannot be gone back to, so their interval is within the time that a box is held."""
_CHANGED, _CHANGED_IF_TURNED = 0.03, 0.15
"""The novelty, beside how a block last looked, for which it is searched at an interval."""
_NEW, _MOST_NEW, _ABRUPT = 0.1, 24, 0.3
"""Between intervals, so many of the blocks over the first are searched, and all over the last."""
_CUT, _CUT_SHARE = 0.08, 0.3
"""The shot has changed if that share of the blocks is so new. Sky and black bars never are."""
_CALM_FRAMES = 3
"""An object that moves with its blocks, and does not change, is searched for only this often."""
_FADING, _FAINTEST = 0.05, -1.0
"""A lost object moves with its blocks. Its lead falls by the first a frame, down to the second."""
_SAME, _COVERED = 0.4, 0.5
"""The IoU of one object's boxes in two frames, and the overlap for NMS within a frame."""


@dataclass
class _Seen:
    """A frame, its halved copies and their greys, how those moved, and the objects at each turn."""

    frame: Frame
    copies: list[np.ndarray]
    greys: list[np.ndarray]
    motions: Sequence[np.ndarray] = ()
    found: dict[int, Detections] = field(default_factory=dict)


class FrameSearch:
    """For one run of frames that have times and are of one shape."""

    def __init__(
        self, search: ThoroughSearch, sizes: Sizes, backend: Backend, shape: tuple[int, ...]
    ) -> None:
        self._search, self._sizes, self._backend, self._shape = search, sizes, backend, shape
        self._octaves = range(sizes.octave_of(1.5 * min(shape[:2])) + 1)
        self._looks: dict[tuple[int, int], np.ndarray] = {}
        """By octave and turn, each block as it was when an interval last searched it."""
        self._unsearched: Sequence[np.ndarray | float] = [0.0 for _ in self._octaves]
        """By octave, the novelty that each block has gathered lately."""
        self._turn, self._next_turns = 0, cycle((1, 2, 3))
        self._is_sure, self._is_new_shot = False, True

    def __call__(
        self, frames: Iterable[Frame], at_once: bool
    ) -> Iterator[tuple[Frame, Detections]]:
        """Unless `at_once`, results wait for the end of their interval."""
        waiting, before, count, start = list[_Seen](), None, _INTERVAL_FRAMES, 0.0
        seconds = _LIVE_SECONDS if at_once else _INTERVAL_SECONDS
        try:
            for frame in frames:
                seen, time, count = self._prepared(frame), frame.time or 0, count + 1
                if is_due := count >= _INTERVAL_FRAMES or round(time - start, 3) >= seconds:
                    count, start = 0, time
                self._search_frame(seen, before, is_due)
                waiting.append(before := seen)
                if is_due or at_once:
                    finished, waiting = waiting, []
                    yield from self._followed_back(finished)
        except Exception:  # As in a plain loop, what came before a failure is still delivered.
            yield from self._ended(waiting)
            raise
        yield from self._ended(waiting)

    def _ended(self, waiting: Sequence[_Seen]) -> Iterator[tuple[Frame, Detections]]:
        """The last frame ends an interval too."""
        for last in waiting[-1:]:
            self._search_frame(last, last, is_due=True)
        return self._followed_back(waiting)

    def _prepared(self, frame: Frame) -> _Seen:
        copies = [to_host(as_image(frame.pixels))]
        while len(copies) < self._sizes.finest_grey + len(self._octaves):
            copies.append(to_host(self._backend.halved(copies[-1])))
        return _Seen(frame, copies, list(map(grey_blocks, copies[self._sizes.finest_grey :])))

    def _search_frame(self, seen: _Seen, before: _Seen | None, is_due: bool) -> None:
        motions, new = zip(*compare(seen.greys, (before or seen).greys), strict=True)
        seen.motions = seen.motions or motions
        is_cut, has_lost = np.mean(new[0] > _CUT) > _CUT_SHARE, False
        if is_cut:
            self._is_sure, self._is_new_shot = False, True
        found = defaultdict[int, list[Detections]](lambda: [self._search.nothing])
        lost = {}
        for turn, known in before.found.items() if before and not is_cut else ():
            expected = self._moved(known, motions, 1)
            is_calm = (self._at(expected, new) < _CHANGED) & bool(seen.frame.number % _CALM_FRAMES)
            followed = self._sizes.near(seen.copies, expected[~is_calm], turn)
            found[turn] += [followed, expected[is_calm]]
            lost[turn] = _apart(expected[~is_calm], followed)
            has_lost |= self._search.lead(lost[turn]) > LIKELY
        for octave, mask in enumerate(self._new_blocks(new, has_lost)):
            if is_due or is_cut:
                mask = mask | self._changed(seen, octave, 0, _CHANGED)
            for turn in {0, self._turn} if mask.any() else ():
                found[turn].append(self._sizes.in_blocks(seen.copies, octave, mask, turn))
        self._is_sure |= self._search.lead(Detections.joined(found[self._turn])) > SURE
        if is_due:
            self._try_other_turns(seen, found)
        seen.found = {}
        for turn, several in found.items():
            own = self._distinct(several)
            own = own if turn in (0, self._turn) else own[self._search.leads(own) > LIKELY]
            if len(own := self._with_lost(own, lost.get(turn, own))):
                seen.found[turn] = own

    def _new_blocks(self, new: Sequence[np.ndarray], takes_all: bool) -> list[np.ndarray]:
        """For each octave, the blocks that cannot wait. A lost object may be in any new one."""
        totals = [earlier / 2 + own for earlier, own in zip(self._unsearched, new, strict=True)]
        ranked = np.sort(np.concat([each.ravel() for each in totals]))
        least = _NEW if takes_all else max(_NEW, ranked[-_MOST_NEW:][0])
        masks = [(total >= least) | (own > _ABRUPT) for total, own in zip(totals, new, strict=True)]
        self._unsearched = [total * ~mask for total, mask in zip(totals, masks, strict=True)]
        return masks

    def _changed(self, seen: _Seen, octave: int, turn: int, least: float) -> np.ndarray:
        """The blocks that are not as they were when this last gave them."""
        grey, look = seen.greys[octave], self._looks.get((octave, turn))
        if look is None:
            look, least = grey, -1
        mask = novelty(grey, look) > least
        self._looks[octave, turn] = np.where(mask.repeat(BLOCK, 0).repeat(BLOCK, 1), grey, look)
        return mask

    def _try_other_turns(self, seen: _Seen, found: dict[int, list[Detections]]) -> None:
        """The first octave is most of the work, so after a shot's first interval one turn gets it.

        Once a shot has shown which way is up, only that turn is tried, and without that octave.
        """
        chosen = next(self._next_turns)
        for turn in ({chosen} if self._is_sure else {1, 2, 3}) - {self._turn}:
            gets_first = not self._is_sure and (self._is_new_shot or turn == chosen)
            for octave in self._octaves[0 if gets_first else 1 :]:
                if (mask := self._changed(seen, octave, turn, _CHANGED_IF_TURNED)).any():
                    found[turn].append(self._sizes.in_blocks(seen.copies, octave, mask, turn))
        self._is_new_shot = False
        leads = [self._search.lead(Detections.joined(found[turn])) for turn in range(4)]
        if max(leads) > max(SURE if self._is_sure else LIKELY, leads[self._turn]):
            self._turn = int(np.argmax(leads))
            self._looks.clear()

    def _followed_back(self, waiting: Sequence[_Seen]) -> Iterator[tuple[Frame, Detections]]:
        for later, seen in pairwise(waiting[::-1]):
            for turn, known in later.found.items():
                own = seen.found.get(turn, self._search.nothing)
                expected = _apart(self._moved(known, later.motions, -1), own)
                own = self._distinct([own, self._sizes.near(seen.copies, expected, turn)])
                seen.found[turn] = self._with_lost(own, expected)
        for seen in waiting:
            wanted = (
                self._search.wanted(own, self._shape, in_video=True) for own in seen.found.values()
            )
            yield seen.frame, self._search.result([self._search.nothing, *wanted])

    def _with_lost(self, found: Detections, expected: Detections) -> Detections:
        lost = _apart(expected, found)
        leads = np.minimum(self._search.leads(lost), LIKELY) - _FADING
        return self._distinct([found, self._search.with_leads(lost, leads)[leads > _FAINTEST]])

    def _distinct(self, several: Sequence[Detections]) -> Detections:
        found = self._search.merged(several, _COVERED)
        return found[coverage(found.boxes, np.array([0, 0, *self._shape[1::-1]])) >= LEAST_INSIDE]

    def _moved(self, found: Detections, motions: Sequence[np.ndarray], sign: int) -> Detections:
        in_pixels = [each * 2 ** (self._sizes.finest_grey + n) for n, each in enumerate(motions)]
        moves = sign * self._at(found, in_pixels).reshape(-1, 2)[:, [1, 0, 1, 0]]
        parts = found.parts + moves[:, None].astype(np.float32)
        return replace(found, boxes=found.boxes + moves.astype(np.float32), parts=parts)

    def _at(self, found: Detections, by_octave: Sequence[np.ndarray]) -> np.ndarray:
        """For each object, the value of its octave's block under its centre."""
        octaves = self._sizes.octave_of(side_lengths(found.boxes).max(axis=1))
        values = []
        for box, octave in zip(found.boxes, np.minimum(octaves, len(by_octave) - 1), strict=True):
            grid, side = by_octave[octave], BLOCK * 2 ** (self._sizes.finest_grey + octave)
            block = ((box[1::-1] + box[:1:-1]) // (2 * side)).astype(int)
            values.append(grid[..., *block.clip(0, np.subtract(grid.shape[-2:], 1))])
        return np.array(values)


def _apart(found: Detections, others: Detections) -> Detections:
    return found[best_overlaps(found.boxes, others.boxes)[1] < _SAME]
