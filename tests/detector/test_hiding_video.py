"""The detector for hiding searches little of most frames, and still finds a face in each."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lowrank_dpm as dpm
from lowrank_dpm.boxes import clip
from lowrank_dpm.detector.hiding.crops import Crops, mirrored_crop
from lowrank_dpm.images import Frame
from tests.detector.test_hiding import is_hidden, scaled, turned
from tests.synthetic import random_image, random_model, with_second_look

ROWS, COLUMNS, COUNT = 270, 400, 16
GROUND = random_image(300, 2000)


@pytest.fixture(scope="module")
def careful():
    return dpm.Detector("face", threads=1).for_hiding()


def scene(left=0, face=None, zoom=0.4, opacity=1, turns=0, size=(ROWS, COLUMNS)):
    """The ground from a column on, with a face's centre at (x, y); and that face's box."""
    image = Image.fromarray(GROUND[: size[0], left : left + size[1]])
    if face is None:
        return np.asarray(image), None
    pixels, box = turned(*scaled(zoom), turns)
    corner = np.rint(face - (box[:2] + box[2:]) / 2).astype(int)
    mask = Image.new("L", pixels.shape[:2], round(255 * opacity))
    image.paste(Image.fromarray(pixels), tuple(corner.tolist()), mask)
    box = box + np.tile(corner, 2)
    [inside], _ = clip(box[None], size)
    is_plain = opacity == 1 and np.prod(inside[2:] - inside[:2]) >= np.prod(box[2:] - box[:2]) / 2
    return np.asarray(image), inside if is_plain else None


CLIPS = {
    "small and moving": lambda t: scene(0, (60 + 7 * t, 80 + 3 * t), 0.33),
    "fast": lambda t: scene(t, (200 + 150 * np.sin(t), 130 + 60 * np.cos(2 * t))),
    "approaching": lambda t: scene(0, (200, 130), 0.35 * 1.13**t),
    "entering": lambda t: scene(0, (6 * t - 40, 120), 0.6),
    "entering slowly": lambda t: scene(0, (200, ROWS + 6 - t)),
    "cut": lambda t: scene(3 * t, (100 + 4 * t, 0), 0.6),
    "small, in one frame": lambda t: scene(2 * t, (150, 90) if t == 5 else None, 0.35),
    "large, in one frame": lambda t: scene(2 * t, (200, 140) if t == 7 else None, 1.5),
    "fading in": lambda t: scene(t, (80 + 5 * t, 100), opacity=min(t / 9, 1)),
    "after the last interval": lambda t: scene(0, (90, 99), opacity=min(max(t - 9, 0) / 6, 1)),
    "in a fast pan": lambda t: scene(90 * t, (700 - 90 * t, 150)),
    "in a shot of two frames": lambda t: (
        scene(900, (300, 70)) if t in (3, 4) else scene(500 * (t > 4))
    ),
    "sideways, entering": lambda t: scene(0, (20 * t - 90, 130), 0.8, turns=3),
    "sideways, after a cut": lambda t: (
        scene(900, (90, 90), turns=1) if t > 4 else scene(0, (99, 99))
    ),
}


@pytest.mark.parametrize("name", CLIPS)
def test_the_face_is_found_in_every_frame(careful, name):
    views = list(map(CLIPS[name], range(COUNT)))
    frames = [Frame(pixels, number, number / 25) for number, (pixels, _) in enumerate(views)]
    results = list(careful.detect_frames(frames))
    assert all(given is frame for given, (frame, _) in zip(frames, results, strict=True))
    pairs = zip(views, results, strict=True)
    hidden = {f.number: is_hidden(box, found) for (_, box), (f, found) in pairs if box is not None}
    assert hidden == dict.fromkeys(hidden, True) != {}


def test_a_calm_video_is_seldom_searched_whole(careful, monkeypatch):
    searched, search = [], Crops.search

    def counted(crops, detect, turn):
        searched.append((turn == 0) * sum(image.size for image in crops.images))
        return search(crops, detect, turn)

    monkeypatch.setattr(Crops, "search", counted)
    views = (scene(t, (100 + t, 100), size=(300, 900)) for t in range(25))
    frames = (Frame(pixels, number, number / 25) for number, (pixels, _) in enumerate(views))
    results = careful.detect_frames(frames)
    next(results)
    first = sum(searched)
    assert all(len(found) for _, found in results)
    assert (sum(searched) - first) / 24 < first / 4


def test_the_frames_before_a_failure_are_delivered(careful):
    def frames():
        yield from (Frame(scene(0, (99, 99))[0], number, number / 25) for number in range(4))
        raise OSError("the disk failed")

    counts = []
    with pytest.raises(OSError, match="disk"):
        counts.extend(len(found) for _, found in careful.detect_frames(frames()))
    assert len(counts) == 4 and all(counts)


@pytest.mark.parametrize("sizes", [{}, {"min_size": 20, "max_size": 45}, {"min_size": 900}])
def test_frames_of_any_size_with_any_models(sizes):
    models = [with_second_look(random_model()), random_model(1, [(3, 7)], label="wide")]
    models = [replace(model, operating_point=-0.8, overlap=0.2) for model in models]
    careful = dpm.Detector(models, threshold=-0.8, threads=1, **sizes).for_hiding()
    shapes = [(1, 1), (1, 1), (9, 40), (9, 40), (31, 27), (31, 27), (31, 27)]
    frames = [Frame(random_image(*shape, n), n, n / 25) for n, shape in enumerate(shapes)]
    for frame, (same, found) in zip(frames, careful.detect_frames(frames), strict=True):
        assert same is frame and (found.scores > -0.8).all()
        assert_allclose(clip(found.boxes, frame.pixels.shape)[0], found.boxes)


def test_a_crop_is_of_the_mirrored_image():
    rng, pixels = np.random.default_rng(0), random_image(7, 9)
    mirrored = np.pad(pixels, ((30, 30), (30, 30), (0, 0)), "symmetric")
    for corner, sides in zip(
        *rng.integers((-15, 1), 18, (300, 2, 2)).transpose(2, 0, 1), strict=True
    ):
        x1, y1, x2, y2 = (area := np.concat([corner, corner + sides])) + 30
        assert_array_equal(mirrored_crop(pixels, area), mirrored[y1:y2, x1:x2])
