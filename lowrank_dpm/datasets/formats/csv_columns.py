"""Which column of a table of boxes holds what: by its header, or else by a row's form."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lowrank_dpm.datasets.formats.tables import plain_heading
from lowrank_dpm.datasets.locating import is_image_name
from lowrank_dpm.datasets.parsing import some
from lowrank_dpm.datasets.records import is_number
from lowrank_dpm.support.errors import InputError

logger = logging.getLogger(__name__)

_LABEL_HINT = re.compile("class|label|categor|target")
# The plain headings of each role, the surest first. "bbox" or "box" may precede a box's own.
_BOX_HEADINGS = {
    "left": "xmin minx x1 left xtl xleft topleftx xstart startx x",
    "top": "ymin miny y1 top ytl ytop toplefty ystart starty y",
    "right": "xmax maxx x2 right xbr xright bottomrightx xend endx",
    "bottom": "ymax maxy y2 bottom ybr ybottom bottomrighty yend endy",
    "centre_x": "xcenter xcentre centerx centrex cx xc",
    "centre_y": "ycenter ycentre centery centrey cy yc",
    "width": "w width",
    "height": "h height",
}
_OTHER_HEADINGS = {
    "image": "imagepath filepath imgpath path filename imagename imagefile imagefilename imgname "
    "file image img imageurl url fname imageid imgid frame",
    "label": "labelname classname categoryname label class category labels classes classlabel "
    "objectname objectclass object tag species celltype type name classid categoryid labelid cls",
    "image_width": "imagewidth imgwidth imagew imgw width w",
    "image_height": "imageheight imgheight imageh imgh height h",
    "split": "split subset set",
    "ignore": "difficult ignore isdifficult",
    "crowd": "iscrowd crowd isgroupof",
    "truncated": "truncated istruncated",
    "score": "score",
}
_BOX_FORMS: tuple[tuple[str, ...], ...] = (
    ("left", "top", "right", "bottom"),
    ("centre_x", "centre_y", "width", "height"),
    ("left", "top", "width", "height"),
    ("packed",),
)
# Tables without a header, by their cells: Image, Number, other Text, or _ for empty.
_HEADERLESS = {
    "INNNN[NT]?": "image left top right bottom label",  # RetinaNet
    "ITNNNN": "image label left top right bottom",
    "INN[NT]NNNN": "image image_width image_height label left top right bottom",  # TensorFlow
    "INNNNTNN": "image left top right bottom label image_width image_height",
    "[NT]NNNNINN": "label left top width height image image_width image_height",  # makesense.ai
    "TI[NT]NN[N_]{2}NN(NN)?": "split image label left top - - right bottom",  # Google AutoML
    "I[NT]NN__NN": "image label left top - - right bottom",
}


class TableColumns(NamedTuple):
    """The position of each role; the roles that give the box; and the header, if there is one."""

    roles: dict[str, int]
    box: tuple[str, ...]
    header: list[str]


def columns_of(cells: Sequence[str]) -> TableColumns | None:
    """The columns of a table that starts with this header or this row of data."""
    return _by_header(list(map(plain_heading, cells))) or _by_form(cells)


def with_unnamed_roles(columns: TableColumns, table: list[list[str]], file: Path) -> TableColumns:
    """Find the images and labels by their values where the headings do not tell."""
    positions = dict(columns.roles)
    for heading in (columns.header[positions[role]] for role in columns.box):
        if columns.header.count(heading) > 1:
            raise InputError(
                f"{file}: two columns are called {heading}; call the box's bbox_{heading}"
            )
    samples = {
        at: next((row[at] for row in table if at < len(row) and row[at]), "")
        for at in range(len(columns.header))
    }
    named = [at for at, cell in samples.items() if is_image_name(cell)]
    if named and positions.get("image") not in named:
        positions = {role: at for role, at in positions.items() if at != named[0]}
        positions["image"] = named[0]
    if "image" not in positions:
        raise InputError(f"{file}: no column names the images; call it filename")
    texts = [
        at
        for at, cell in samples.items()
        if cell and not is_number(cell) and at not in (*positions.values(), *named)
    ]
    hinted = [at for at, heading in enumerate(columns.header) if _LABEL_HINT.search(heading)]
    if "label" not in positions and (candidates := hinted or texts):
        headings = some([columns.header[at] for at in candidates])
        if len(candidates) > 1:
            raise InputError(
                f"{file}: any of {headings} could be the label; call that column class"
            )
        logger.warning("%s: taking the column %s for the labels", file, headings)
        positions["label"] = candidates[0]
    return columns._replace(roles=positions)


def _by_header(header: list[str]) -> TableColumns | None:
    headings = {
        role: [
            prefix + name for prefix in ("bbox", "box", "boundingbox", "") for name in names.split()
        ]
        for role, names in _BOX_HEADINGS.items()
    } | {"packed": ["bbox", "box", "boundingbox"]}
    if {"x0", "y0", "x1", "y1"} <= set(header):
        headings |= {"left": ["x0"], "top": ["y0"], "right": ["x1"], "bottom": ["y1"]}
    found = {role: next(filter(header.__contains__, names), "") for role, names in headings.items()}
    box = next((form for form in _BOX_FORMS if all(found[role] for role in form)), None)
    if box is None:
        return None
    positions = {role: header.index(found[role]) for role in box}
    # Four corners of a turned box.
    for role in ("x2", "y2", "x3", "y3") if "x0" in header else ("x3", "y3", "x4", "y4"):
        if role in header and "right" in box and "y3" in header:
            positions[role], box = header.index(role), (*box, role)
    for role, names in _OTHER_HEADINGS.items():
        named = [header.index(name) for name in names.split() if name in header]
        if free := [at for at in named if at not in positions.values()]:
            positions[role] = free[0]
    return TableColumns(positions, box, header)


def _by_form(cells: Sequence[str]) -> TableColumns | None:
    form = "".join(map(_kind_of_cell, cells)).rstrip("_")
    margin = len(form) - len(form.lstrip("_"))
    for pattern, roles in _HEADERLESS.items():
        if re.fullmatch(pattern, form[margin:]):
            positions = {role: margin + at for at, role in enumerate(roles.split()) if role != "-"}
            box = next(one for one in _BOX_FORMS if all(role in positions for role in one))
            return TableColumns(positions, box, [])
    return None


def _kind_of_cell(cell: str) -> str:
    if not cell:
        return "_"
    return "N" if is_number(cell) else "I" if is_image_name(cell) else "T"
