"""Identities and totals, from detections that follow a script."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowrank_dpm import Detections, Detector, Tracker, draw_counts, draw_detections
from lowrank_dpm.support.errors import InputError
from tests.synthetic import random_model

UPRIGHT, SQUARE = (300, 0, 300, 400), (200, 100, 400, 100, 400, 300, 200, 300)
MODELS = [random_model(label=label, operating_point=0) for label in ("a", "b")]


class Scene:
    """A tracker of 600x400 frames, whose detector finds the 40x100 boxes that `play` is given."""

    def __init__(self, lines=(), zones=(), scale=1):
        self.scale, self.time, self.frame = scale, 0, np.zeros((400 * scale, 600 * scale), np.uint8)
        detector = Detector(MODELS)
        detector.for_tracking = lambda rows: self
        self.tracker = Tracker(detector, scale * np.array(lines), scale * np.array(zones))

    def detect(self, image):
        return self.found

    def play(self, *paths, rate=10, score=1, classes=0):
        """A path has a centre x + iy for each frame, or NaN. Gives each frame's identities."""
        identities = []
        for centres in np.array(paths, complex).T:
            boxes = np.c_[centres.real, centres.imag][:, [0, 1, 0, 1]] + (-20, -50, 20, 50)
            found = Detections.of_boxes(np.nan_to_num(boxes) * self.scale, ["a", "b"], classes)
            self.found = replace(found, scores=found.scores * score)[~np.isnan(centres)]
            self.time += 1 / rate
            self.tracked = self.tracker.detect(self.frame, self.time)
            identities.append(self.tracked.track_ids.tolist())
        return identities

    def total(self, place, label="a"):
        return next(each[2:] for each in self.tracker.totals if each[:2] == (label, place))


def walk(*points, rate=10, speed=80):
    """At `speed` pixels a second. A real number is an x at the middle height."""
    points = [point if isinstance(point, complex) else point + 200j for point in points]
    legs = zip(points, points[1:], strict=False)  # noqa: RUF007
    return np.concat([np.linspace(a, b, round(abs(b - a) * rate / speed) + 1) for a, b in legs])


def away(seconds):
    return [np.nan] * round(10 * seconds)


@given(st.sampled_from([2, 5, 12, 30, 60]), st.integers(1, 5), st.integers(0, 99))
def test_totals_depend_on_neither_the_frame_rate_nor_the_size(rate, scale, seed):
    path = walk(100, 500, rate=rate)
    path += np.random.default_rng(seed).normal(0, 3, (len(path), 2)) @ [1, 1j]
    (scene := Scene([UPRIGHT], [SQUARE], scale)).play(path, rate=rate)
    assert [scene.total(place) for place in ("all", "line 1", "zone 1")] == [(1, 0), (1, 0), (1, 1)]


@given(st.floats(0, 2 * np.pi))
def test_in_is_to_the_left_of_who_walks_along_the_line(angle):
    turn, middle = np.exp(1j * angle), 300 + 200j
    a, b = middle - 100j * turn, middle + 100j * turn
    scene = Scene([(a.real, a.imag, b.real, b.imag), (b.real, b.imag, a.real, a.imag)])
    scene.play(walk(middle - 90 * turn, middle + 90 * turn))
    assert (scene.total("line 1"), scene.total("line 2")) == ((1, 0), (0, 1))


@pytest.mark.parametrize(
    ("sway", "end", "expected"),
    [(4, 500, (1, 0)), (18, 500, (1, 0)), (18, 300, (1, 0)), (4, 100, (0, 0)), (18, 100, (1, 1))],
)
def test_who_lingers_on_an_edge_counts_once(sway, end, expected):
    scene = Scene([UPRIGHT], [(300, 0, 600, 0, 600, 400, 300, 400)])
    scene.play(
        [*walk(100, 300), *(300 + 200j + sway * np.sin(np.arange(200) / 3)), *walk(300, end)]
    )
    assert scene.total("line 1") == scene.total("zone 1") == expected


def test_going_and_coming_back_count_and_passing_beside_a_line_does_not():
    scene = Scene([UPRIGHT, (300, 0, 300, 120)])
    scene.play(walk(200, 400, 200, speed=40))
    assert [scene.total(place) for place in ("all", "line 1", "line 2")] == [(1, 0), (1, 1), (0, 0)]


def test_crossings_count_before_an_object_is_proved_and_just_before_it_vanishes():
    for path in (walk(297, 400), walk(200, 307)):
        (scene := Scene([UPRIGHT])).play([*path, *away(3)])
        assert (scene.total("all"), scene.total("line 1")) == ((1, 1), (1, 0))


@pytest.mark.parametrize(
    ("zone", "path", "expected"),
    [
        (SQUARE, walk(250, 350), (1, 0)),
        (SQUARE, [*walk(250, 350), *away(3)], (1, 1)),
        (np.reshape(SQUARE, (4, 2))[::-1], walk(50, 550), (1, 1)),
        ((292, 0, 308, 0, 308, 400, 292, 400), walk(200, 400, speed=40), (1, 1)),
        ((150, 50, 450, 50, 450, 350, 300, 100, 150, 350, 150, 50), walk(50, 550), (2, 2)),
    ],
    ids=["appears", "vanishes", "anticlockwise", "narrow", "concave and closed"],
)
def test_zones(zone, path, expected):
    (scene := Scene(zones=[zone])).play(path)
    assert scene.total("zone 1") == expected


def test_people_who_pass_each_other_keep_their_identities_while_one_is_hidden():
    front, back = walk(100, 500), walk(500, 100)
    back[20:31] = np.nan
    identities = (scene := Scene([UPRIGHT])).play(front, back)
    assert identities[:3] == [[], [], [1, 2]] and identities[25] == [1] and identities[-1] == [1, 2]
    assert (scene.total("all"), scene.total("line 1")) == ((2, 0), (1, 1))


def test_weak_detections_continue_a_track_and_start_none():
    scene = Scene()
    scene.play(walk(100, 150))
    assert scene.play(walk(158, 500), walk(158 + 60j, 500 + 60j), score=-0.2) == [[1]] * 44


def test_a_second_box_on_an_object_is_no_second_object_unless_its_label_differs():
    paths, scores = (walk(100, 200), walk(104, 204)), np.array([1, 0.5])
    assert Scene().play(*paths, score=scores)[-1] == [1]
    assert Scene().play(*paths, score=scores, classes=np.array([0, 1]))[-1] == [1, 2]


def test_flashes_are_no_objects_and_labels_do_not_mix():
    scene = Scene([UPRIGHT])
    assert not any(scene.play([*walk(290, 298), *away(1)] * 5))
    scene.play(walk(100, 250))
    assert scene.play(walk(258, 400), classes=1)[-1] == [2]
    assert (scene.total("line 1", "a"), scene.total("line 1", "b")) == ((0, 0), (1, 0))


def test_dropped_frames_and_a_long_pause_lose_nobody():
    scene = Scene([UPRIGHT])
    scene.play(walk(100, 252))
    assert scene.play([348 + 200j], rate=1 / 1.2) == [[1]] and scene.total("line 1") == (1, 0)
    with np.errstate(over="raise"):
        assert scene.play(away(0.2), rate=1e-6) == [[], []] and scene.total("all") == (1, 1)
    with pytest.raises(InputError, match="time"):
        scene.tracker.detect(scene.frame, 0)


@pytest.mark.parametrize(
    ("places", "words"),
    [
        ({"lines": UPRIGHT}, "a list of numbers for each line"),
        ({"lines": [(1, 2, 3)]}, "line 1 must be pairs"),
        ({"lines": [UPRIGHT, (5, 5, 5, 5)]}, "line 2 needs two different ends"),
        ({"lines": [(0.5, 0, 0.5, 1)]}, "in pixels"),
        ({"lines": [(np.nan, 0, 5, 9)]}, "NaN"),
        ({"lines": [(600, 0, 600, 400)]}, "not inside the frame of 600x400"),
        ({"zones": [()]}, "three or more corners"),
        ({"zones": [(0, 0, 90, 90)]}, "three or more corners"),
        ({"zones": [(0, 0, 50, 50, 90, 90)]}, "around an area"),
        ({"zones": [(0, 0, 90, 0, 0, 90, 80, 90)]}, "crosses itself"),
    ],
)
def test_bad_places_are_named(places, words):
    with pytest.raises(InputError, match=words):
        Tracker(Detector(MODELS), **places).detect(np.zeros((400, 600), np.uint8), 0)


def test_supervision_gets_confidences_and_identities():
    (scene := Scene()).play(walk(100, 140), walk(400, 440), classes=np.array([0, 1]))
    theirs = replace(scene.tracked, confidence=np.float32([0.9, 0.6])).to_supervision()
    assert theirs.tracker_id.tolist() == [1, 2] and theirs.confidence == pytest.approx([0.9, 0.6])
    assert (theirs.xyxy == scene.tracked.boxes).all() and theirs.class_id.tolist() == [0, 1]
    assert theirs.data["class_name"].tolist() == ["a", "b"]
    assert scene.found.to_supervision().tracker_id is None
    assert len(scene.found[:0].to_supervision()) == 0


def test_drawings_show_places_counts_and_identities():
    scene = Scene([UPRIGHT], [(400, 100, 550, 100, 400, 300)])
    before = np.array(draw_counts(scene.frame, scene.tracker))
    assert before[350, 300].any() and before[250, 400].any() and not before[350, 100].any()
    assert before[200, 312].any() and not before[200, 288].any()  # The arrow points in.
    scene.play(walk(250, 350))
    changed = (np.array(draw_counts(scene.frame, scene.tracker)) != before).any(axis=2)
    assert changed[:60].any() and not changed[60:].any()
    others = (replace(scene.tracked, track_ids=np.array([n])) for n in (1, 11))  # Of one colour.
    assert len({draw_detections(scene.frame, each).tobytes() for each in others}) == 2


@pytest.mark.parametrize(("rows", "smallest"), [(240, 48), (576, 57.6), (1080, 80)])
def test_tracking_looks_for_objects_of_a_tenth_of_the_frame(rows, smallest):
    model = replace(MODELS[0], enlargement=MODELS[0].min_size / 80)
    assert Detector(model).for_tracking(rows).models[0].min_size == pytest.approx(smallest)
