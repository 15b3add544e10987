import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from threadpoolctl import threadpool_info

import lowrank_dpm as dpm
from lowrank_dpm.boxes import best_overlaps
from lowrank_dpm.channels import Features
from lowrank_dpm.training.from_examples import tiles
from lowrank_dpm.training.from_examples.template import Template
from lowrank_dpm.training.from_examples.threshold import parting_score
from tests.clips import write_clip
from tests.command import run_here
from tests.synthetic import random_image

RED, BROWN, BLUE = (200, 40, 40), (170, 90, 50), (40, 60, 200)


def tray(seed=0, colours=(RED,), side=24, aspect=1, turned=False, grid=(5, 6)):
    """Pills of these colours in turn, with a pale dot, on a mottled ground; and their boxes."""
    rng, pitch = np.random.default_rng(seed), round(1.6 * side)
    ground = Image.fromarray(random_image(40, 40, seed) // 8 + 150)
    image, boxes = ground.resize((grid[1] * pitch, grid[0] * pitch)), []
    for index, place in enumerate(np.ndindex(grid)):
        width = round(side * rng.uniform(0.92, 1.08))
        pill = Image.new("RGBA", (4 * width, 4 * width // aspect))
        ImageDraw.Draw(pill).ellipse((0, 0, *pill.size), colours[index % len(colours)])
        ImageDraw.Draw(pill).circle((1.5 * width, pill.height / 2), pill.height / 6, "white")
        pill = pill.rotate(rng.uniform(0, 360) * turned, expand=True).reduce(4)
        pill = pill.crop(pill.getbbox())
        centre = (np.array(place[::-1]) + rng.uniform(0.38, 0.62, 2)) * pitch
        corner = np.rint(centre - np.divide(pill.size, 2)).astype(int)
        image.paste(pill, tuple(corner), pill)
        boxes.append([*corner, *(corner + pill.size)])
    noisy = rng.normal(np.asarray(image), 3).clip(0, 255).astype(np.uint8)
    return noisy, np.array(boxes, float)


def assert_finds(found, boxes):
    nearest, overlaps = best_overlaps(found.boxes.astype(float), boxes)
    assert sorted(nearest) == list(range(len(boxes))) and overlaps.min() > 0.5


@pytest.fixture(scope="module")
def pills():
    image, boxes = tray()
    return dpm.train_from_examples(image, boxes[[3, 14, 22]], "pill")


@pytest.mark.parametrize("side", [10, 24, 90])
def test_one_box_finds_the_rest_at_any_size(side):
    image, boxes = tray(side=side)
    model = dpm.train_from_examples(image, boxes[8].tolist())
    assert_finds(dpm.Detector(model).detect(image), boxes)
    assert model.min_size < side < model.max_size and len(model.components) == 1


def test_the_model_is_saved_and_serves_other_images(pills, tmp_path):
    pills.save(tmp_path / "pill.npz")
    detector, (image, boxes) = dpm.Detector(tmp_path / "pill.npz"), tray(1)
    assert_finds(found := detector.detect(image), boxes)
    np.testing.assert_array_equal(found.scores, dpm.Detector(pills).detect(image).scores)
    assert set(found.labels) == {"pill"} and found.confidence.min() > 0.5
    assert not len(detector.detect(random_image(150, 150) // 8 + 150))


@pytest.mark.parametrize(("side", "option"), [(10, {"min_size": 9}), (70, {"max_size": 90})])
def test_other_sizes_need_an_option(pills, side, option):
    image, boxes = tray(2, side=side, grid=(2, 3))
    heights = np.diff(dpm.Detector(pills).detect(image).boxes[:, 1::2])
    assert ((heights > 12) & (heights < pills.max_size)).all()
    found = dpm.Detector(pills, **option).detect(image)
    assert best_overlaps(boxes, found.boxes.astype(float))[1].min() > 0.5


def test_the_size_prior_is_added_by_level(pills):
    image = tray(grid=(2, 2))[0]
    for level in (0, 3, 6):
        only = np.where(np.arange(7) == level, 50, 0)
        found = dpm.Detector(replace(pills, size_prior=only), threshold=25).detect(image)
        height = np.diff(found.boxes[:, 1::2]).max()
        assert 0.75 < height / (pills.min_size * 2 ** (level / 4)) < 0.88


def test_the_detector_for_hiding_finds_them_too(pills):
    image, boxes = tray(3, side=30, grid=(2, 3))
    found = dpm.Detector(pills).for_hiding().detect(image)
    assert best_overlaps(boxes, found.boxes.astype(float))[1].min() > 0.5


@pytest.mark.slow
def test_the_model_can_be_calibrated(pills):
    model = dpm.calibrate(pills, [tray(seed)[0] for seed in range(4)])
    image, boxes = tray(9)
    assert_finds(dpm.Detector(model, search="neighborhood").detect(image), boxes)


def test_a_video_gives_the_examples_in_its_first_frame(tmp_path, capsys):
    (first, boxes), (second, _) = tray(0), tray(1)
    write_clip(tmp_path / "belt.mp4", [first, second])
    like = ",".join(map(str, boxes[8]))
    ended = run_here(capsys, f"detect --like {like}", tmp_path / "belt.mp4")
    assert [len(each["detections"]) for each in ended.records] == [30, 30]


def test_objects_at_any_angle_are_found():
    image, boxes = tray(aspect=3, side=36, turned=True)
    model = dpm.train_from_examples(image, boxes[[3, 14, 22]])
    assert_finds(dpm.Detector(model).detect(image), boxes)
    assert len(dpm.train_from_examples(image, boxes[:3], turns=False).components) == 1


def test_a_counter_example_of_another_size_removes_that_size():
    (small, boxes), (large, others) = tray(side=24, grid=(5, 4)), tray(side=35, grid=(3, 4))
    image = np.hstack([small, np.pad(large, [(0, 22), (0, 0), (0, 0)], "edge")])
    assert len(dpm.Detector(dpm.train_from_examples(image, boxes[5])).detect(image)) > 25
    model = dpm.train_from_examples(image, boxes[5], unlike=others[5] + (152, 0, 152, 0))
    assert_finds(dpm.Detector(model).detect(image), boxes)


def test_a_counter_example_removes_its_whole_kind():
    image, boxes = tray(colours=(RED, BROWN), grid=(5, 7))
    assert_finds(dpm.Detector(dpm.train_from_examples(image, boxes[8])).detect(image), boxes)
    model = dpm.train_from_examples(image, boxes[8], unlike=boxes[17])
    assert_finds(dpm.Detector(model).detect(image), boxes[::2])


@pytest.mark.parametrize("flat", [False, True])
def test_a_counter_example_on_the_background_takes_nothing_away(flat):
    image, boxes = tray()
    image = np.pad(image, [(0, 60), (0, 0), (0, 0)], "constant") if flat else image
    unlike = [50, 215, 74, 239] if flat else [26, 26, 50, 50]
    model = dpm.train_from_examples(image, boxes[[8, 15]], unlike=unlike)
    assert_finds(dpm.Detector(model).detect(image), boxes)


def test_an_object_that_is_alone_stays_alone():
    image, boxes = tray(grid=(1, 1))
    whole = random_image(200, 240) // 2 + 60
    whole[80:118, 100:138], box = image, boxes + np.array([100, 80] * 2)
    assert_finds(dpm.Detector(dpm.train_from_examples(whole, box)).detect(whole), box)


def test_a_large_image_is_learned_from_in_part(monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_CELLS", 5000)
    monkeypatch.setattr(tiles, "_TILE_SIDE", 50)
    image, boxes = tray(grid=(10, 10))
    data = dpm.Dataset([image], [boxes[-1:]])
    chosen = tiles.choose_tiles(data, "object", 2.4)
    assert sum(each.pixels.size for each in chosen) < image.size / 3
    assert chosen[0].corner.tolist() == [253, 253]
    assert_finds(dpm.Detector(dpm.train_from_examples(image, boxes[-1])).detect(image), boxes)


def test_several_images_and_labels_that_are_partly_labelled():
    images, boxes = zip(*(tray(seed, (RED, BROWN, BLUE)) for seed in range(3)), strict=True)
    names = ["red", "brown", "blue"]
    data = dpm.Dataset(images[:2], [boxes[0][6:8], boxes[1][8:9]], [names[:2], names[2:]])
    found = dpm.Detector(dpm.train_many(data, partly_labelled=True)).detect(images[2])
    for index, name in enumerate(names):
        assert_finds(found[found.labels == name], boxes[2][index::3])
    model = dpm.train_from_examples(images[:2], [[], boxes[1][8]], unlike=[boxes[0][6:8], []])
    assert_finds(dpm.Detector(model).detect(images[2]), boxes[2][2::3])
    with pytest.raises(ValueError, match="do not apply"):
        dpm.train_many(data, partly_labelled=True, parts=4)


def test_threads_change_nothing_and_the_process_is_left_as_it_was(pills):
    image, boxes = tray()
    before = threadpool_info()
    again = dpm.train_from_examples(image, boxes[[3, 14, 22]], "pill", threads=1)
    np.testing.assert_array_equal(again.components[0].root, pills.components[0].root)
    assert threadpool_info() == before


@pytest.mark.parametrize(
    ("boxes", "options", "words"),
    [
        ([], {}, "no example"),
        ([100, 100, 24, 24], {}, "not x1,y1,x2,y2"),
        ([0.1, 0.1, 0.3, 0.3], {}, "under 4x4"),
        ([220, 10, 260, 50], {}, "outside the 228x190"),
        ([1, 2, 3], {}, "four numbers"),
        ([[1, 2, 30, 40], [1]], {}, "four numbers"),
        ([1, 2, np.nan, 40], {}, "four numbers"),
        ([1, 2, 30, 40], {"unlike": [1, 2, 30, 40]}, "both"),
    ],
)
def test_wrong_boxes_are_named(boxes, options, words):
    with pytest.raises(ValueError, match=words):
        dpm.train_from_examples(tray()[0], boxes, **options)


def test_a_flat_image_is_refused():
    with pytest.raises(ValueError, match="flat"):
        dpm.train_from_examples(np.full((80, 80), 9, np.uint8), [10, 10, 40, 40])


@pytest.mark.parametrize("seed", range(8))
def test_any_box_in_any_image_gives_a_model_or_a_message(seed):
    rng = np.random.default_rng(seed)
    size = np.rint(2 ** rng.uniform(3, 7, 2)).astype(int)
    sides = size * rng.choice([0.3, 0.6, 1], 2)
    corner = (size - sides) * rng.choice([0, 0.5, 1], 2) - sides / 8
    image = random_image(*size[::-1], seed)
    try:
        model = dpm.train_from_examples(image, [*corner, *(corner + sides)])
    except dpm.support.errors.InputError as error:
        assert "under 4x4" in str(error) or "narrow" in str(error)
    else:
        assert np.isfinite(dpm.Detector(model).detect(image).scores).all()


@pytest.mark.parametrize("view", [0, 4, 9, 13])
def test_a_turned_filter_scores_as_the_features_that_are_turned_back(view):
    rng = np.random.default_rng(view)
    template = Template.of(np.array([[0, 0, 50, 20.0]]), Features.COLOUR, turns=True)
    weights, mean = rng.normal(size=np.prod(template.window) * 31), rng.random(31)
    component = template.model("thing", weights, mean, 1, bias=0.3).components[view]
    cells = rng.random((1, *component.window, 32))
    cells[..., 31], cells[0, 0] = 0, np.arange(32) == 31
    score = np.vdot(component.root, cells) + component.bias
    assert score == pytest.approx(template.upright(view, cells, mean) @ weights + 0.3, abs=1e-2)


@pytest.mark.parametrize(("objects", "others"), [(300, 50), (15, 3000), (0, 500), (0, 0)])
def test_the_threshold_is_nearly_the_best_one(objects, others):
    rng = np.random.default_rng(0)
    true, false = rng.normal(1, 0.2, objects), 0.1 + rng.exponential(0.07, others)

    def mistakes(threshold):
        return (true < threshold).sum() + (false > threshold).sum()

    assert mistakes(parting_score(np.r_[true, false])) <= min(map(mistakes, np.r_[0:1:0.01])) + 2


def test_the_commands_count_save_and_label(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (first, boxes), (second, _) = tray(0, (RED, BLUE)), tray(1, (RED, BLUE), grid=(4, 4))
    for name, image in {"b.png": first, "a.png": second}.items():
        Image.fromarray(image).save(name)
    like, unlike = (",".join(map(str, boxes[row])) for row in (8, 9))
    line = f"detect b.png a.png --like {like} --unlike {unlike} --label pill"
    counts = 'file,frame,time,"pill"\n"b.png","","",15\n"a.png","","",8\n'
    counted = run_here(capsys, f"{line} --format counts --draw out --save-model pill.npz")
    assert counted.out.replace('""', "") == counts.replace('""', "")
    assert run_here(capsys, "detect -m pill.npz b.png a.png --format counts").out == counted.out

    assert run_here(capsys, f"{line} --format labelme -o .").status == 0
    document = json.loads((tmp_path / "b.json").read_text())
    assert len(document["shapes"]) == 15
    (tmp_path / "b.json").write_text(json.dumps(document | {"shapes": document["shapes"][:2]}))
    trained = run_here(capsys, "train b.json --partly-labelled -o again.npz")
    assert trained.status == 0 and trained.out.split()[5:8] == ["pill", "2", "upright"]
    assert len(dpm.Detector("again.npz").detect("a.png")) >= 8


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "either --model"),
        ("-m face --like 1,1,9,9", "either --model"),
        ("-m face --unlike 1,1,9,9", "need --like"),
        ("--like 1,1,9", "four numbers"),
        ("--like 1,1,9,9 --label a --label b", "one label"),
        ("- --like 1,1,9,9", "in a file"),
        ("--like 900,900,990,990", "outside"),
    ],
)
def test_the_command_refuses_what_it_cannot_do(line, words, capsys):
    run_here(capsys, f"detect {line}").assert_refused(words)
