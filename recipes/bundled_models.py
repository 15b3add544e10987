"""Train the bundled models.

python -m recipes.bundled_models voc --voc VOC2007 -o lowrank_dpm/bundled/voc.npz
python -m recipes.bundled_models face --voc VOC2007 --fddb FDDB --faces FACES.json \\
    --wider WIDER_val -o face.npz
python -m recipes.bundled_models pedestrian --voc VOC2007 --inria TRAIN --inria-empty neg -o p.npz
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import lowrank_dpm as dpm
from lowrank_dpm.cli.progress import showing_progress
from lowrank_dpm.datasets import Sample
from recipes.drawn import dense_print, drawn_images
from recipes.faces.data import posed_faces
from recipes.faces.strictness import with_set_strictness
from recipes.pedestrians import inria_pedestrians, voc_pedestrians

Recipe = tuple[list[Sample], str, dict[str, Any]]
"""The images, where they are from, and the settings of `train_many`. Those may also have a
`min_size`, and with it an `operating_point`, that replace the ones that training chooses."""

_DRAWN_IMAGES, _PRINTED_IMAGES = 240, 300


def voc_objects(voc: dpm.Dataset, _: argparse.Namespace) -> Recipe:
    """The two labels that have names of their own are learned a second time for grey cameras."""
    samples = [*voc, *drawn_images(_PRINTED_IMAGES, seed=2, kinds=[dense_print])]
    return samples, voc.source, {"colour": True, "grey": ["car", "person"]}


def face(voc: dpm.Dataset, folders: argparse.Namespace) -> Recipe:
    """Filters without colour are tied to no skin tone, and serve grey photographs as well.

    Training enlarges the images twice for WIDER's small faces, and chooses a threshold for those.
    The default search does not enlarge, and has a threshold at which it can prune hard.
    """
    fddb = dpm.load_dataset(folders.fddb, "1-8")
    faces = posed_faces(folders.wider, folders.voc, folders.faces, fddb)
    scenery = [sample.only("face") for sample in voc if "person" not in sample.labels][::4]
    source = f"WIDER FACE; {fddb.source}; {voc.source}, with faces labelled by YuNet"
    settings = {"window_cells": 36, "tilt": 30, "c": 0.002, "colour": False, "grey": False}
    return faces + scenery, source, settings | {"min_size": 48, "operating_point": -0.6}


def pedestrian(voc: dpm.Dataset, folders: argparse.Namespace) -> Recipe:
    """People of 96 pixels are looked for, though the window is better for being taller."""
    inria = inria_pedestrians(folders.inria, folders.inria_empty)
    printed = drawn_images(_PRINTED_IMAGES, seed=2, kinds=[dense_print])
    source = f"{voc.source}, whole upright people; INRIA person, training images"
    settings = {"components": 1, "window_cells": 90, "c": 0.002, "colour": True, "grey": True}
    return voc_pedestrians(voc) + inria + printed, source, settings | {"min_size": 96}


RECIPES = {
    "voc": (voc_objects, ()),
    "face": (face, ("fddb", "faces", "wider")),
    "pedestrian": (pedestrian, ("inria", "inria_empty")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Train one of the bundled models.")
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--voc", type=Path, required=True, help="VOC2007, with all of trainval")
    parser.add_argument("--fddb", type=Path, help="the folder of FDDB-folds and originalPics")
    parser.add_argument("--faces", type=Path, help="voc2007-faces.json")
    parser.add_argument("--wider", type=Path, help="the folder of its images and labelv2.txt")
    parser.add_argument("--inria", type=Path, help="INRIA's training photos, with VOC boxes")
    parser.add_argument("--inria-empty", type=Path, help="its training images without people")
    parser.add_argument("--checkpoint", type=Path, help="a folder to resume from")
    parser.add_argument("--weights", help="a model from this recipe, to calibrate it again")
    parser.add_argument("--threads", type=int)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    recipe, needed = RECIPES[arguments.name]
    if missing := [
        f"--{name.replace('_', '-')}" for name in needed if getattr(arguments, name) is None
    ]:
        parser.error(f"{arguments.name} needs {' and '.join(missing)}")

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    samples, source, settings = recipe(dpm.load_dataset(arguments.voc, "trainval"), arguments)
    scenery = [sample for sample in samples if not len(sample.boxes)]
    samples += drawn_images(_DRAWN_IMAGES)
    data = dpm.Dataset.from_samples(samples, f"{source}; drawn text, screens and patterns")
    with showing_progress() as progress:
        work = {"threads": arguments.threads, "progress": progress}
        common = {"checkpoint": arguments.checkpoint, "turns": False}
        if arguments.weights:
            models = dpm.calibrate(arguments.weights, data, **work)
        elif min_size := settings.pop("min_size", None):
            point = settings.pop("operating_point", None)
            model = dpm.train(data, **settings, **common, **work, cascade=False)
            model = replace(model, enlargement=model.enlargement * model.min_size / min_size)
            if arguments.name == "face":
                model = with_set_strictness(model, scenery)
                for name in ("precision", "recall"):  # They were at another threshold.
                    del model.provenance["training"]["held_out"][name]
            models = dpm.calibrate(model, data, operating_point=point, **work)
        else:
            models = dpm.train_many(data, **settings, **common, **work)
    models.save(arguments.output)


if __name__ == "__main__":
    main()
