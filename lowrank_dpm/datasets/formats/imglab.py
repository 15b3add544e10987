"""dlib's imglab: one XML file per split."""

from collections.abc import Iterator
from pathlib import Path

from lowrank_dpm.datasets.catalog import Entry, Shape
from lowrank_dpm.datasets.formats.geometry import sized_box
from lowrank_dpm.datasets.layouts import FilePerSplit
from lowrank_dpm.datasets.parsing import read_xml, xml_root
from lowrank_dpm.datasets.records import Element


def _read(file: Path) -> Iterator[Entry]:
    for image in (Element(node, file) for node in read_xml(file).iter("image")):
        shapes = [
            Shape(
                sized_box(*box.numbers("left top width height")),
                box.text("<label>"),
                ignore=box.flag("ignore difficult"),
                truncated=box.flag("truncated"),
                pose=box.text("pose"),
            )
            for box in image.children("box")
        ]
        # dlib's image loaders do not read EXIF.
        yield Entry([image.text("file", is_required=True)], shapes, image.size(), "stored")


find = FilePerSplit(
    "imglab", (".xml",), xml_root("dataset"), _read, lambda file: file.stem, is_exact=True
).find
