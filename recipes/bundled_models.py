"""Train the bundled models.

python -m recipes.bundled_models voc --voc VOC2007 -o lowrank_dpm/bundled/voc.npz
python -m recipes.bundled_models face --voc VOC2007 --fddb FDDB --faces FACES.json -o face.npz
python -m recipes.bundled_models pedestrian --voc VOC2007 --inria INRIAPerson -o pedestrian.npz
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np

import lowrank_dpm as dpm
from lowrank_dpm.cli.progress import showing_progress
from lowrank_dpm.datasets import Sample
from recipes.drawn import drawn_images
from recipes.faces import voc_faces, with_poses

Recipe = tuple[list[Sample], str, dict[str, Any]]
"""The images, where they are from, and the settings of `train_many`."""

_DRAWN_IMAGES = 240


def voc_objects(voc: dpm.Dataset, _: argparse.Namespace) -> Recipe:
    """The two labels that have names of their own are for grey cameras too."""
    return list(voc), voc.source, {"colour": True, "grey": ["car", "person"]}


def face(voc: dpm.Dataset, folders: argparse.Namespace) -> Recipe:
    """Without colour, which would tie it to a skin tone and fail on grey photographs."""
    fddb = dpm.load_dataset(folders.fddb, "1-8")
    faces = with_poses(*voc_faces(folders.voc, folders.faces, held_out=False), fddb)
    scenery = [sample.only("face") for sample in voc if "person" not in sample.labels]
    source = f"{fddb.source}; {voc.source}, with faces labelled by YuNet"
    settings = {"window_cells": 49, "tilt": 30, "c": 0.002, "colour": False, "grey": False}
    return faces + scenery, source, settings


def pedestrian(voc: dpm.Dataset, folders: argparse.Namespace) -> Recipe:
    """Whole, upright people. The others are neither positives nor background.

    INRIA's crops of people are left out: they are too small to show the parts any detail.
    """

    def upright(sample: Sample) -> Sample:
        width, height = (sample.boxes[:, 2:] - sample.boxes[:, :2]).T
        whole = ~sample.ignore & ~sample.truncated & (height >= 2 * width) & (height >= 80)
        labels = np.full(len(whole), "pedestrian")
        return Sample.of(sample.image, sample.name, sample.boxes, labels=labels, ignore=~whole)

    samples = [upright(sample.only("person")) for sample in voc]
    empty = sorted((folders.inria / "Train/neg").glob("*.[jp][pn]g"))
    samples += [Sample.of(path, path.name, []) for path in empty]
    source = f"{voc.source}, whole upright people; INRIA person, training negatives"
    return samples, source, {"components": 1, "window_cells": 105, "c": 0.002, "grey": True}


RECIPES = {
    "voc": (voc_objects, ()),
    "face": (face, ("fddb", "faces")),
    "pedestrian": (pedestrian, ("inria",)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Train one of the bundled models.")
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--voc", type=Path, required=True, help="VOC2007, with all of trainval")
    parser.add_argument("--fddb", type=Path, help="the folder of FDDB-folds and originalPics")
    parser.add_argument("--faces", type=Path, help="voc2007-faces.json")
    parser.add_argument("--inria", type=Path, help="the folder INRIAPerson")
    parser.add_argument("--checkpoint", type=Path, help="a folder to resume from")
    parser.add_argument("--weights", help="a model from this recipe, to calibrate it again")
    parser.add_argument("--threads", type=int)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    recipe, needed = RECIPES[arguments.name]
    if missing := [f"--{name}" for name in needed if getattr(arguments, name) is None]:
        parser.error(f"{arguments.name} needs {' and '.join(missing)}")

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    samples, source, settings = recipe(dpm.load_dataset(arguments.voc, "trainval"), arguments)
    samples += drawn_images(_DRAWN_IMAGES)
    data = dpm.Dataset.from_samples(samples, f"{source}; drawn text, screens and patterns")
    with showing_progress() as progress:
        work = {"threads": arguments.threads, "progress": progress}
        if arguments.weights:
            models = dpm.calibrate(arguments.weights, data, **work)
        else:
            settings |= {"checkpoint": arguments.checkpoint, "turns": False}
            models = dpm.train_many(data, **settings, **work)
    models.save(arguments.output)


if __name__ == "__main__":
    main()
