"""How often detections of each confidence are right, as in docs/detecting.md.

python -m recipes.confidence cells.npz bccd/test.json
python -m recipes.confidence person VOC2007 --every 4
"""

import argparse

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.datasets import EVALUATION_SPLITS
from lowrank_dpm.evaluation import Outcome, match_detections

_EDGES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
"""Nearly all detections at the floor are under the first, and would hide the others' errors."""


def measure(model: str, data: dpm.Dataset) -> None:
    detector, pairs = dpm.Detector(model, threads=1, confidence=_EDGES[0]), []
    for sample, found in zip(data, detector.detect_many(s.image for s in data), strict=True):
        for label in detector.labels:
            own = found[found.labels == label]
            truth = sample if len(data.labels) == 1 else sample.only(label)
            outcomes = match_detections(own.boxes, own.scores, truth)
            pairs.append(np.c_[own.confidence, outcomes][outcomes != Outcome.IGNORED])
    confidence, right = np.concatenate(pairs).T
    bins, error = np.digitize(confidence, _EDGES[1:]), 0.0
    for index in np.unique(bins):
        stated, seen = confidence[bins == index].mean(), right[bins == index].mean()
        error += abs(stated - seen) * (bins == index).mean()
        print(f"from {_EDGES[index]}: {(bins == index).sum():5} at {stated:.2f}, {seen:.2f} right")
    print(f"calibration error {error:.3f} over {len(right)} detections in {len(data)} images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split", help="such as 9-10 of FDDB; else the one for evaluating")
    parser.add_argument("--every", type=int, default=1, help="take every so many images")
    given = parser.parse_args()
    data = dpm.load_dataset(given.data, given.split, prefer=EVALUATION_SPLITS)
    measure(given.model, data[:: given.every])


if __name__ == "__main__":
    main()
