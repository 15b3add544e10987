"""Blurring, crops, counts and annotations."""

import csv
import io
import json
from pathlib import Path

import av
import numpy as np
import pytest
import supervision
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms
from pycocotools.coco import COCO

import lowrank_dpm as dpm
from lowrank_dpm.boxes import side_lengths
from lowrank_dpm.images import Frame, read_image
from lowrank_dpm.jobs.blur import Blur
from lowrank_dpm.jobs.copies import folder_name
from lowrank_dpm.jobs.hiding import blurring_frames
from lowrank_dpm.jobs.sources import SAMPLE
from lowrank_dpm.video import Video
from tests.clips import write_clip, write_with_sound
from tests.command import contents, files_under
from tests.synthetic import detections_of, random_image, random_model

HOSTILE = '=../<a href="x">&é'


def detail(pixels):
    return np.abs(np.diff(pixels.astype(int), 2, axis=1)).mean()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_a_blurred_copy_is_upright_and_has_no_face_and_no_metadata(command, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "secret"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "secret"
    Image.fromarray(np.rot90(read_image(SAMPLE))).save(f"me{suffix}", exif=exif.tobytes())
    assert b"secret" in Path(f"me{suffix}").read_bytes()
    found = command(f"detect -m face me{suffix} --blur safe").records[0]["detections"]
    [copy] = Path("safe").iterdir()
    with Image.open(copy) as image:
        assert not image.getexif() and b"secret" not in copy.read_bytes()
    before, after = read_image(SAMPLE), read_image(copy)
    assert detail(after[70:185, 165:275]) < 1 < 5 < detail(before[70:185, 165:275])
    untouched = np.ones(before.shape[:2], bool)
    for box in np.array([each["box"] for each in found]):
        x1, y1, x2, y2 = np.maximum(box + 0.5 * side_lengths(box) * (-1, -1, 1, 1), 0).astype(int)
        untouched[y1:y2, x1:x2] = False
    assert untouched.mean() > 0.8 and np.abs(after.astype(int) - before)[untouched].mean() < 6
    assert not len(dpm.Detector("face").detect(copy))


def test_blurred_copies_replace_only_their_own_kind_and_share_no_folder(command):
    assert command("detect -m thing.npz photos --draw out").status == 0
    before = contents(".")
    command("detect -m thing.npz photos --blur out").assert_refused("not one of our blurred")
    command("detect -m thing.npz photos --blur photos --force").assert_refused("an input")
    command("detect -m thing.npz photos --blur new --crops new/a").assert_refused("of its own")
    assert contents(".") == before
    for _ in range(2):
        assert len(command("detect -m thing.npz photos --blur photos/safe").records) == 3
    command("detect -m thing.npz photos/a.png --draw photos/safe").assert_refused("our drawings")


def blurred_columns(boxes_by_frame):
    """For each frame, at 10 a second, which columns were changed."""
    pixels, changed = random_image(30, 400), []

    def add(image, _):
        changed.append(np.flatnonzero((np.asarray(image) != pixels).any(axis=(0, 2))))

    with blurring_frames(add, Blur("box")) as blur:
        for number, boxes in enumerate(boxes_by_frame):
            blur(Frame(pixels, number, number / 10), detections_of(boxes))
    return changed


def test_a_box_is_held_across_a_short_gap_but_not_for_long():
    box = [(100, 5, 120, 25)]
    changed = blurred_columns([[]] * 8 + [box] + [[]] * 9 + [box] + [[]] * 8)
    assert [len(columns) > 0 for columns in changed[:3] + changed[-3:]] == [False] * 6
    assert all(columns[0] == 93 and columns[-1] == 126 for columns in changed[4:23])


def test_a_moving_box_leaves_no_trail():
    changed = blurred_columns([[(20 + 8 * k, 5, 40 + 8 * k, 25)] for k in range(20)])
    assert [np.ptp(columns) for columns in changed] == [33] * 20


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "aac"), ("a.mkv", "pcm_s16le"), ("a.ts", "mp2")]
)
def test_a_blurred_video_keeps_its_sound_in_step(command, name, codec):
    write_with_sound(name, [read_image(SAMPLE)[:256, 100:356]] * 10, codec, beep_from=0.5)
    assert command(f"detect -m face {name} --blur safe").status == 0
    dpm.blur_video(name, "same.mp4", dpm.Detector("face").for_hiding())
    for copy in ("safe/a.mp4", "same.mp4"):
        with Video(copy) as video:
            assert [len(dpm.Detector("face").detect(frame.pixels)) for frame in video] == [0] * 10
        with av.open(copy) as container:
            loud = [f.time for f in container.decode(audio=0) if np.abs(f.to_ndarray()).max() > 0.1]
        assert loud[0] == pytest.approx(0.5, abs=0.06) and loud[-1] == pytest.approx(1, abs=0.06)
    with pytest.raises(ValueError, match="overwrite the video"):
        dpm.blur_video(name, name, dpm.Detector("face"))


def test_crops_lie_in_a_folder_for_each_label(command):
    random_model(1, label=HOSTILE, operating_point=-0.9).save("other.npz")
    write_clip("clip.mp4", [random_image(70, 90)] * 2)
    line = "detect -m thing.npz -m other.npz photos clip.mp4 --crops out"
    records, before = command(line).records, files_under(".")
    assert len(files_under("out")) == sum(len(record["detections"]) for record in records)
    assert {path.name for path in Path("out").iterdir()} == {"thing", folder_name(HOSTILE)}
    best = records[0]["detections"][0]
    crop, (x1, y1, x2, y2) = f"out/{folder_name(best['label'])}/a-1.jpg", best["box"]
    expected = read_image("photos/a.png")[int(y1) : -int(-y2 // 1), int(x1) : -int(-x2 // 1)]
    assert np.abs(read_image(crop).astype(int) - expected).mean() < 8
    assert any(name.endswith("clip.frames/000001-1.jpg") for name in before)
    assert command(line).status == 0 and files_under(".") == before
    Image.new("RGB", (9, 9)).save(crop)
    command(line).assert_refused("not one of our crops")


@given(label=st.text(max_size=60) | st.sampled_from([".", "..", "CON", "nul.txt", "-rf", "a/../b"]))
def test_any_label_is_one_harmless_folder(label):
    name = folder_name(label)
    assert Path(name).parts == (name,) and name[0] not in ".-~ " and not set(name) & set("\\:*\0")
    assert name.split(".")[0].upper() not in ("CON", "NUL") and len(name.encode()) < 255


def test_counts_have_zeros_and_keep_labels_as_text(command):
    random_model(label=HOSTILE, operating_point=50).save("never.npz")
    line = "detect -m thing.npz -m never.npz photos"
    for _ in range(2):
        assert command(f"{line} --format counts -o counts.csv").status == 0
    heading, *rows = csv.reader(io.StringIO(Path("counts.csv").read_text("utf-8")))
    assert heading == ["file", "frame", "time", "thing", f"'{HOSTILE}"]
    assert rows == [
        [r["file"], "", "", str(len(r["detections"])), "0"] for r in command(line).records
    ]


@pytest.mark.parametrize(
    ("format", "output"),
    [
        (format, output)
        for format in ("voc", "labelme")
        for output in ("photos", "labels", "far/away")
    ]
    + [("coco-dataset", "photos/all.json"), ("coco-dataset", "all.json")],
)
def test_annotations_are_read_back_as_they_were_found(command, format, output):
    random_model(label=HOSTILE, operating_point=-0.9).save("other.npz")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(random_image(70, 99)).save("photos/turned.jpg", exif=exif)
    Image.new("RGB", (9, 9)).save("photos/more/a.png")
    Path("images").mkdir()
    Image.new("RGB", (9, 9)).save("images/a.png")
    assert command(f"detect -m other.npz photos --format {format} -o {output}").status == 0
    data = {sample.image: sample for sample in dpm.load_dataset(output)}
    for record in command("detect -m other.npz photos").records:
        sample = data.pop(Path(record["file"]).resolve())
        expected = np.reshape([each["box"] for each in record["detections"]], (-1, 4))
        np.testing.assert_allclose(sample.boxes, expected, atol=0.51)
        assert set(sample.labels) <= {HOSTILE}
    assert not data


def test_other_tools_read_the_annotations(command):
    expected = len(command("detect -m thing.npz photos/a.png").records[0]["detections"])
    Path("one").mkdir()
    Path("photos/a.png").rename("one/a.png")
    command("detect -m thing.npz one --format voc -o labels")
    command("detect -m thing.npz one --format coco-dataset -o all.json")
    [(_, _, found)] = supervision.DetectionDataset.from_pascal_voc("one", "labels")
    assert len(found) == len(COCO("all.json").getAnnIds()) == expected > 0


@pytest.mark.parametrize("output", ["all.json", "photos/more/all.json", "far/away/all.json"])
def test_a_coco_file_name_is_the_end_of_the_name_in_any_upload(command, output):
    """CVAT matches an image whose name in the task ends in all of `file_name`."""
    Path("far/away").mkdir(parents=True)
    assert command(f"detect -m thing.npz photos --format coco-dataset -o {output}").status == 0
    images = json.loads(Path(output).read_text())["images"]
    assert [image["file_name"] for image in images] == ["a.png", "b.jpg", "more/c.png"]
    for image, sample in zip(images, dpm.load_dataset(output), strict=True):
        assert Path(output).parent.joinpath(image["path"]).samefile(sample.image)
        assert Path("photos", image["file_name"]).samefile(sample.image)


def test_an_annotation_is_never_replaced(command):
    for name in ("photos/a.json", "photos/a.xml"):
        Path(name).write_text("mine")
    for format in ("voc", "labelme"):
        ended = command(f"detect -m thing.npz photos --format {format} -o photos --force")
        assert ended.status == 0 and "Kept 1 annotation from" in ended.err
    line = "detect -m thing.npz photos --format coco-dataset -o photos/a.json --force"
    command(line).assert_refused("never replaced")
    with pytest.raises(FileExistsError):
        dpm.save_annotation("photos/a.png", detections_of([]), "photos/a.xml")
    assert Path("photos/a.json").read_text() == Path("photos/a.xml").read_text() == "mine"
    assert json.loads(Path("photos/b.json").read_text())["imagePath"] == "b.jpg"


def test_annotations_need_a_place_and_image_files(command):
    command("detect -m thing.npz photos --format voc").assert_refused("--output")
    write_clip("clip.mp4", [random_image(70, 90)])
    command("detect -m thing.npz clip.mp4 --format voc -o new").assert_refused(
        "clip.mp4 is a video"
    )


def test_copies_and_crops_keep_alpha_and_a_gif_stays_one(command):
    face = Image.fromarray(read_image(SAMPLE)[:256, 100:356])
    face.save("photos/still.gif")
    face.putalpha(230)
    face.save("photos/clear.png")
    line = "detect -m face photos/clear.png photos/still.gif --blur a --draw b --crops c"
    assert command(line).status == command(line).status == 0
    assert files_under("a") == files_under("b") == ["clear.png", "still.gif"]
    for name in ("a/clear.png", "b/clear.png", "c/face/clear-1.png"):
        with Image.open(name) as copy:
            assert copy.mode == "RGBA" and copy.getpixel((0, copy.height - 1))[3] == 230
    with Image.open("a/still.gif") as copy:
        assert copy.format == "GIF"


def test_a_wide_gamut_photo_keeps_its_colours(command, shared):
    photo = shared / "inputs/media/p3.jpg"
    assert command("detect -m face --threshold 0 --blur a --draw b", photo).status == 0
    with Image.open(photo) as image:
        profile = io.BytesIO(image.info["icc_profile"])
        shown = np.asarray(
            ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"))
        )
        plain = np.asarray(image)
    changed = np.abs(shown - 1.0 * plain) > 8
    for copy in ("a/p3.jpg", "b/p3.jpg"):
        errors = [
            np.median(np.abs(read_image(copy) - 1.0 * each)[changed]) for each in (shown, plain)
        ]
        assert errors[0] < errors[1] / 2
