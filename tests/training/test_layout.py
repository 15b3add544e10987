import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from lowrank_dpm.images import MAX_PIXELS
from lowrank_dpm.model import Features
from lowrank_dpm.training.data.appearance import cluster, range_of_angles
from lowrank_dpm.training.data.copies import all_copies
from lowrank_dpm.training.data.layout import (
    choose_enlargement,
    choose_windows,
    group_objects,
)
from lowrank_dpm.training.data.objects import Objects
from lowrank_dpm.training.settings import TrainingSettings
from lowrank_dpm.training.svm.schedule import ALL, plan_rounds


def objects_of(sizes, poses=""):
    count = len(sizes)
    boxes = np.hstack([np.zeros((count, 2)), sizes])
    poses = np.broadcast_to(poses, count)
    numbers, zeros = np.arange(count), np.zeros(count, int)
    return Objects(numbers // 2, np.full((count, 2), 5000), boxes, poses, zeros, numbers, zeros)


@given(
    sizes=st.lists(st.tuples(st.integers(1, 4000), st.integers(1, 4000)), min_size=1, max_size=30),
    components=st.none() | st.integers(1, 16),
)
def test_any_boxes_give_groups_with_members_and_valid_windows(sizes, components):
    objects = objects_of(sizes)
    grouping = group_objects(objects, components)
    windows = choose_windows(objects, grouping)
    assert np.bincount(grouping.groups).all() and len(windows) == grouping.groups.max() + 1
    assert len(windows) <= (components or 6) and np.min(windows) >= 1 and np.max(windows) <= 64
    assert 1 <= choose_enlargement(objects, grouping.groups, windows, 10**6, 9) <= 4
    assert 12e6 * choose_enlargement(objects, grouping.groups, windows, 12e6, 9) ** 2 <= MAX_PIXELS


def test_a_rare_shape_is_not_mixed_into_a_common_one():
    groups = group_objects(objects_of([(40, 120)] * 16 + [(120, 40)] * 4), None).groups
    assert groups.tolist() == [1] * 16 + [0] * 4


@given(rows=st.integers(20, 40), columns=st.integers(20, 40), turns=st.integers(0, 3))
def test_a_turned_box_holds_the_same_pixels(rows, columns, turns):
    image = np.arange(rows * columns).reshape(rows, columns)
    objects = objects_of([(9, 5)])
    objects = objects._replace(
        image_shapes=np.array([image.shape]), boxes=objects.boxes + (3, 7) * 2
    )
    turned = objects.turned([turns])
    x1, y1, x2, y2 = turned.boxes[0].astype(int)
    assert tuple(turned.image_shapes[0]) == np.rot90(image, turns).shape
    assert (np.rot90(image, turns)[y1:y2, x1:x2] == np.rot90(image[7:12, 3:12], turns)).all()


def test_poses_count_only_if_every_object_has_one():
    sizes = [(60, 60)] * 3
    grouping = group_objects(objects_of(sizes, ["side", "front", "side"]), None)
    assert (grouping.groups.tolist(), grouping.by) == ([1, 0, 1], "pose")
    assert group_objects(objects_of(sizes, ["side", "front", ""]), None).by == "shape"
    assert group_objects(objects_of(sizes, ["side", "front", "side"]), 2).by == "appearance"


def test_clustering_finds_the_kinds_and_turns_each_to_face_one_way():
    rng = np.random.default_rng(0)
    kinds, flipped = np.arange(40) % 2, rng.random(40) < 0.5
    cells = rng.random((2, 4, 4, 32))[kinds] + rng.normal(0, 0.05, (40, 4, 4, 32))
    cells[flipped] = Features.HOG.mirrored(cells[flipped])
    groups, views = cluster(
        np.stack([cells, Features.HOG.mirrored(cells)], axis=1), 2, Features.HOG
    )
    assert len(set(zip(kinds, groups, views ^ flipped, strict=True))) == 2 == len(set(groups))


@given(most=st.integers(1, 60), mirror=st.booleans(), tilt=st.sampled_from([0, 30]))
def test_a_sample_of_copies_repeats_no_object_before_it_has_them_all(most, mirror, tilt):
    settings, rng = TrainingSettings(None, 8, None, mirror, tilt, 0, 512), np.random.default_rng(0)
    copies = all_copies(objects_of([(60, 60)] * 9), np.zeros(9, int), settings, 0, rng)
    assert copies.mirrored.any() == mirror
    counts = np.bincount(copies.sample(most, rng).objects, minlength=9)
    assert counts.sum() == min(most, len(copies.objects)) and np.ptp(counts) <= 1


def bar(angle):
    image = Image.new("RGB", (64, 64))
    ImageDraw.Draw(image).rectangle((12, 22, 51, 41), "white")
    return np.asarray(image.rotate(angle, Image.Resampling.BICUBIC))


@pytest.mark.parametrize(("usual", "spread"), [(0, 0), (30, 0), (0, 12), (20, 25), (0, 45)])
def test_the_range_of_angles_is_measured_up_to_quarter_turns(usual, spread):
    angles = usual + np.linspace(-spread, spread, 40) + 90 * np.arange(40)
    assert range_of_angles(np.array(list(map(bar, angles)))) == pytest.approx(spread, abs=3)


def test_flat_objects_may_lie_at_any_angle():
    assert range_of_angles(np.zeros((3, 64, 64, 3), np.uint8)) == 45


@pytest.mark.parametrize("count", [5, 200])
def test_copies_between_the_quarter_turns_get_the_box_of_the_rotated_object(count):
    settings, rng = TrainingSettings(None, 8, None, True, 0, 0, 512), np.random.default_rng(0)
    objects = objects_of([(120, 40)] * count).turned(range(4))
    copies = all_copies(objects, np.zeros(4 * count, int), settings, 40, rng)
    assert 35 < np.abs(copies.angles).max() <= 40
    copies = copies.where((copies.turns == 0) & (copies.angles != 0))
    outline = 60 * np.cos(around := np.linspace(0, 2 * np.pi, 720)) + 20j * np.sin(around)
    points = 60 + 20j + np.outer(np.exp(1j * np.radians(copies.angles)), outline)
    edges = [extreme(x, axis=1) for extreme in (np.min, np.max) for x in (points.real, points.imag)]
    np.testing.assert_allclose(copies.boxes, np.transpose(edges), atol=0.01)
    assert (copies.groups == -1).all()


@pytest.mark.parametrize("images", [1, 300, 5011, 12_000])
@pytest.mark.parametrize("thorough", [False, True])
def test_the_last_rounds_see_every_image_and_copy(images, thorough):
    rounds = plan_rounds(images, has_parts=True, thorough=thorough)
    assert sum(sum(each.batches) for each in rounds[-2:]) >= images
    assert rounds[-1].positives == ALL and rounds[-1].stiffness == 0
