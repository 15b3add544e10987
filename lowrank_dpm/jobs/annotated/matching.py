"""Which annotated image an input is. Boxes on the wrong photo hide nothing, so doubt means none."""

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lowrank_dpm.datasets.catalog import Entry
from lowrank_dpm.datasets.locating import Ending, endings, plain_name, spellings
from lowrank_dpm.datasets.placement import ImageHeader
from lowrank_dpm.jobs.sources import below_common_folder
from lowrank_dpm.support.errors import InputError

_SAME_SHAPE = 0.01
"""By how much the scales along the two sides of a resized image may differ, for its rounding."""


def annotated_images(inputs: Sequence[Path], images: Sequence[Path]) -> dict[Path, list[Path]]:
    """For each input, the images that are the same file or a copy, or are missing and match it."""
    by_file, by_name, missing = defaultdict(list), defaultdict(list), []
    for image in images:
        if image.is_file():
            by_file[image.resolve()].append(image)
            by_name[plain_name(image.name), image.stat().st_size].append(image)
        else:
            missing.append(image)

    def same(path: Path) -> list[Path]:
        namesakes = by_name.get((plain_name(path.name), path.stat().st_size), [])
        copies = (image for image in namesakes if filecmp.cmp(path, image, shallow=False))
        return by_file.get(path.resolve()) or list(copies)

    found = {path: same(path) for path in inputs if path.is_file()}
    return found | _by_ending([path for path in found if not found[path]], missing, images)


def _by_ending(
    inputs: Iterable[Path], missing: Sequence[Path], images: Sequence[Path]
) -> dict[Path, list[Path]]:
    """An input must end in as much of a missing image's path as tells that from all the others."""
    ends = dict(zip(images, map(_ends, below_common_folder(images)), strict=True))
    uses = Counter(end for own in ends.values() for end in own)
    named = defaultdict(list)
    for image in missing:
        *folders, name = next((end for end in ends[image][::-1] if uses[end] == 1), ends[image][0])
        for spelling in set(spellings(name)):
            named[*folders, spelling].append(image)
    subfolders = {end[0] for own in ends.values() for end in own if len(end) == 2}
    claims = defaultdict(list)
    for path in inputs:
        whole = Path(os.path.normpath(path.absolute()))
        # YOLO's labels name their images without a suffix.
        own = sorted(_ends(whole) + _ends(whole.with_suffix("")), key=len, reverse=True)
        candidates, folder = next(filter(None, map(named.get, own)), []), own[0][-2:-1]
        if len(candidates) == 1:
            in_common = len(set(own) & set(_ends(candidates[0])))
            # If its folder is annotated too, a namesake in another folder is another image.
            if in_common > 1 or subfolders.isdisjoint(folder):
                claims[candidates[0]].append((in_common, path))
    closest = {image: [at for n, at in own if n == max(own)[0]] for image, own in claims.items()}
    return {paths[0]: [image] for image, paths in closest.items() if len(paths) == 1}


def _ends(path: Path) -> list[Ending]:
    return [tuple(map(plain_name, parts)) for parts in endings(path)]


def fitted(entry: Entry, image: Path) -> Entry:
    """The entry for this file, which may be the annotated image at another size."""
    header = ImageHeader.of(image)
    if entry.size in (None, header.upright, header.stored):
        return replace(entry, image=image)
    for size in (header.upright, header.stored):
        across, down = np.divide(size, entry.size)
        if abs(across / down - 1) <= _SAME_SHAPE:
            scale = 1 if entry.coordinates == "relative" else np.array([across, down] * 2)
            shapes = [
                shape._replace(box=shape.box and tuple(np.multiply(shape.box, scale)))
                for shape in entry.shapes
            ]
            return replace(entry, image=image, size=size, shapes=shapes)
    stated, real = ("x".join(map(str, size)) for size in (entry.size, header.upright))
    raise InputError(f"it is {real}, which is not the shape of the {stated} in {entry.origin}")
