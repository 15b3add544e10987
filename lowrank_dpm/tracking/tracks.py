"""Joining the detections of successive frames into tracks, and counting where those go."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from lowrank_dpm.boxes import Detections, coverage
from lowrank_dpm.tracking.motion import Motions
from lowrank_dpm.tracking.places import ALL, Place

_MOST_SURPRISE = 11.0
"""A track takes no detection that is less likely than this, as `Motions.surprise` measures it."""
_WEAK_PENALTY, _UNPROVED_PENALTY = 4.0, 2.0
"""Added to the surprise, so that strong detections and proved tracks are matched first."""
_NESTED = 0.7
"""Two boxes may be of one object if this share of either lies in the other."""
_PROOF_FRAMES, _PROOF_SECONDS = 3, 0.19
"""A track is an object once it has had strong detections in so many frames, and for so long."""
_HIDDEN_SECONDS, _MISSED_SECONDS = 2.0, 0.3
"""How long a track waits for a detection: an object that should be in view, and any other."""
_CLEARANCE, _LINGERING = 0.15, 0.5
"""A crossing counts once the centre is past the edge by this share of the box's shorter side.
The next must wait until it has been further from the edge, so that swaying there counts once."""


@dataclass
class _Track:
    label: str
    identity: int = 0
    """0 until the track is proved."""
    strong_frames: int = 0
    strong_seconds: float = 0
    unseen_seconds: float = 0
    centre: complex | None = None
    undecided: Counter[str] = field(default_factory=Counter)
    """For each place, the steps in less the steps out since the centre was last clear of it."""
    lingering: set[str] = field(default_factory=set)
    """The places that it has crossed, and is still near."""
    passages: list[tuple[str, bool]] = field(default_factory=lambda: [(ALL, True)])
    """Those that are not yet counted: a place's name, and whether the object went in."""

    def move(self, centre: complex, box: np.ndarray, places: Sequence[Place]) -> None:
        """A box jitters, and the filtered centre overshoots a stop, so both must be clear."""
        x1, y1, x2, y2 = box.tolist()
        both, side = (centre, complex(x1 + x2, y1 + y2) / 2), min(x2 - x1, y2 - y1)

        def is_clear(place: Place, share: float) -> bool:
            return all(place.is_clear(point, share * side) for point in both)

        for place in places:
            self.undecided[place.name] += place.crossing(self.centre, centre)
            if place.name in self.lingering and is_clear(place, _LINGERING):
                self.lingering.remove(place.name)
            is_open = self.undecided[place.name] and place.name not in self.lingering
            if is_open and is_clear(place, _CLEARANCE):
                self.passages.append((place.name, self.undecided.pop(place.name) > 0))
                self.lingering.add(place.name)
        self.centre = centre

    def end(self, places: Sequence[Place]) -> None:
        """Who vanishes just past a line, as through a door, has crossed it."""
        for place in places:
            steps = self.undecided[place.name], place.crossing(self.centre, None)
            self.passages += [(place.name, step > 0) for step in steps if step]
        self.passages.append((ALL, False))


class Tracks:
    """The objects of one video.

    Attributes:
        counts: By label, name of place, and whether they went in.
    """

    def __init__(self, places: Sequence[Place]) -> None:
        self.counts = Counter[tuple[str, str, bool]]()
        self._places, self._tracks, self._motions = places, list[_Track](), Motions()
        self._last_identity = 0

    def update(
        self, found: Detections, is_strong: np.ndarray, seconds: float, shape: Sequence[int]
    ) -> np.ndarray:
        """Each detection's identity, or 0, in a frame so many seconds after the last.

        Only a strong detection starts a track, but a weak one may continue it (Zhang et al. 2022).
        """
        is_strong = is_strong & ~_may_repeat_a_better(found)
        self._end_lost(shape)
        self._motions.advance(min(seconds, _HIDDEN_SECONDS))
        for track in self._tracks:
            track.unseen_seconds += seconds
        rows, matched = self._match(found, is_strong)
        self._motions.correct(rows, found.boxes[matched])

        new = np.setdiff1d(np.flatnonzero(is_strong), matched)
        rows = np.concat([rows, len(self._tracks) + np.arange(len(new))])
        self._tracks += map(_Track, found.labels[new].tolist())
        self._motions.add(found.boxes[new])

        identities = np.zeros(len(found), np.int64)
        for row, index in zip(rows, [*matched, *new], strict=True):
            track = self._tracks[row]
            track.unseen_seconds = 0
            if is_strong[index] and not track.identity:
                self._prove(track, seconds)
            track.move(complex(*self._motions.centres[row]), found.boxes[index], self._places)
            self._count(track)
            identities[index] = track.identity
        return identities

    def _match(self, found: Detections, is_strong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest pairs, as indices of tracks and of detections."""
        from scipy.optimize import linear_sum_assignment  # Slow to load.

        labels = np.array([track.label for track in self._tracks], str)
        is_unproved = np.array([not track.identity for track in self._tracks], bool)
        penalties = _WEAK_PENALTY * ~is_strong + _UNPROVED_PENALTY * is_unproved[:, None]
        gains = _MOST_SURPRISE - self._motions.surprise(found.boxes) - penalties
        gains = np.maximum(gains, 0) * (labels[:, None] == found.labels)
        rows, columns = linear_sum_assignment(gains, maximize=True)
        is_pair = gains[rows, columns] > 0
        return rows[is_pair], columns[is_pair]

    def _prove(self, track: _Track, seconds: float) -> None:
        track.strong_seconds += seconds if track.strong_frames else 0
        track.strong_frames += 1
        if track.strong_frames >= _PROOF_FRAMES and track.strong_seconds >= _PROOF_SECONDS:
            track.identity = self._last_identity = self._last_identity + 1

    def _end_lost(self, shape: Sequence[int]) -> None:
        centres = self._motions.centres
        is_kept = ((centres > 0) & (centres < shape[1::-1])).all(axis=1)
        for row, track in enumerate(self._tracks):
            patience = _HIDDEN_SECONDS if track.identity and is_kept[row] else _MISSED_SECONDS
            is_kept[row] = track.unseen_seconds <= patience
            if not is_kept[row]:
                track.end(self._places)
                self._count(track)
        self._tracks = list(compress(self._tracks, is_kept))
        self._motions.keep(is_kept)

    def _count(self, track: _Track) -> None:
        """What an object did before it was proved counts too."""
        if track.identity and track.passages:
            self.counts.update((track.label, *passage) for passage in track.passages)
            track.passages.clear()


def _may_repeat_a_better(found: Detections) -> np.ndarray:
    """NMS keeps a large box around a better, smaller one, which must not become a second object."""
    covered = coverage(found.boxes[:, None], found.boxes) > _NESTED
    is_better = (found.scores > found.scores[:, None]) & (found.labels == found.labels[:, None])
    return ((covered | covered.T) & is_better).any(axis=1)
