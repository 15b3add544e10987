"""The events of WIDER FACE, in a part to learn from and one that is held out."""

from pathlib import Path

from lowrank_dpm.datasets import Sample

_HELD_OUT_EVENTS = {3, 13, 18, 23, 28, 33, 43, 53}
_UNUSED_EVERY = 5
"""WIDER's events whose number is divisible by this are left untouched, for independent tests."""


def wider_faces(folder: Path, held_out: bool) -> list[Sample]:
    """With WIDER's own boxes. The folder has `images` and `labelv2.txt` of its validation part.

    `load_dataset` reads that list too, but would open the images of the unused events.
    """
    samples = []
    for block in (folder / "labelv2.txt").read_text().split("#")[1:]:
        heading, *lines = block.strip().splitlines()
        name = heading.split()[0]
        event = int(name.partition("-")[0])
        if event % _UNUSED_EVERY and (event in _HELD_OUT_EVENTS) == held_out:
            boxes = [line.split()[:4] for line in lines]
            samples.append(Sample.of(folder / "images" / name, name, boxes, labels="face"))
    return samples
