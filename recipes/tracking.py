"""HOTA, MOTA and crossings on MOTChallenge sequences, as in docs/counting.md.

pip install trackeval
python -m recipes.tracking PETS09-S2L1 TUD-Stadtmitte MOT16-11

The lines are upright, at a third, a half and two thirds of the width. The truth for each is how
often the centre of an annotated box changes sides.
"""

import argparse
from configparser import ConfigParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trackeval

import lowrank_dpm as dpm
from lowrank_dpm.images import Frame, image_size, list_images, read_image


def track(tracker: dpm.Tracker, images: list[Path], rate: float) -> list[list[float]]:
    """Rows in the format of MOTChallenge, whose frames and pixels count from 1."""
    frames = (Frame(read_image(path), number, number / rate) for number, path in enumerate(images))
    return [
        [frame.number + 1, identity, x1 + 1, y1 + 1, x2 - x1, y2 - y1, 1, -1, -1, -1]
        for frame, found in tracker.detect_frames(frames)
        for identity, (x1, y1, x2, y2) in zip(found.track_ids, found.boxes, strict=True)
    ]


def scores(sequence: Path, rows: list[list[float]], benchmark: str) -> str:
    with TemporaryDirectory() as folder:
        (results := Path(folder, "ours", "data")).mkdir(parents=True)
        np.savetxt(results / f"{sequence.name}.txt", rows, "%g", ",")
        settings = {"GT_FOLDER": str(sequence.parent), "TRACKERS_FOLDER": folder}
        dataset = trackeval.datasets.MotChallenge2DBox(
            settings
            | {"BENCHMARK": benchmark, "SEQ_INFO": {sequence.name: None}}
            | {"SKIP_SPLIT_FOL": True, "PRINT_CONFIG": False}
        )
        raw = dataset.get_raw_seq_data("ours", sequence.name)
    data = dataset.get_preprocessed_seq_data(raw, "pedestrian")
    hota = trackeval.metrics.HOTA().eval_sequence(data)["HOTA"].mean()
    mota = trackeval.metrics.CLEAR({"PRINT_CONFIG": False}).eval_sequence(data)["MOTA"]
    people = f"{data['num_tracker_ids']} people of {data['num_gt_ids']}"
    return f"HOTA {100 * hota:.1f}, MOTA {100 * mota:.1f}, {people}"


def true_crossings(sequence: Path, x: float) -> int:
    rows = np.loadtxt(sequence / "gt/gt.txt", delimiter=",")
    rows = rows[rows[:, 6] > 0]  # The others are not to be scored.
    rows = rows[np.lexsort((rows[:, 0], rows[:, 1]))]
    is_right = rows[:, 2] - 1 + rows[:, 4] / 2 > x
    return int((np.diff(is_right) & (np.diff(rows[:, 1]) == 0)).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure tracking and counting.")
    parser.add_argument("sequences", type=Path, nargs="+")
    parser.add_argument("--model", default="pedestrian")
    arguments = parser.parse_args()
    for sequence in arguments.sequences:
        (about := ConfigParser()).read(sequence / "seqinfo.ini")
        images = list_images(sequence / "img1")
        height, width = image_size(images[0])
        across = [width / 3, width / 2, 2 * width / 3]
        tracker = dpm.Tracker(dpm.Detector(arguments.model), [(x, 0, x, height) for x in across])
        rows = track(tracker, images, about.getfloat("Sequence", "frameRate"))
        # Only the later benchmarks have classes, such as reflections, that are not scored.
        benchmark = "MOT16" if sequence.name.startswith("MOT") else "MOT15"
        crossings = ", ".join(
            f"{total.entered + total.exited} of {true_crossings(sequence, x)}"
            for total, x in zip(tracker.totals[1:], across, strict=True)
        )
        print(f"{sequence.name}: {scores(sequence, rows, benchmark)}; crossings {crossings}")


if __name__ == "__main__":
    main()
