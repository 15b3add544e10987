"""Drawing a whole model on one page."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from lowrank_dpm.drawing.filters import PART_CELL, cost_images, part_images, root_image
from lowrank_dpm.drawing.style import BACKGROUND, TEXT, colour, font, one_line
from lowrank_dpm.drawing.survivors import draw_survivors
from lowrank_dpm.engine import Survivors
from lowrank_dpm.model import Component, Model, ModelSet

_PAGE_WIDTH = 1700
_PANEL_GAP, _CARD_GAP = 8, 24
_TITLE, _HEADING, _CAPTION = 22, 15, 13


def draw_model(
    model: Model | ModelSet, survivors: Mapping[str, Survivors] | None = None
) -> Image.Image:
    """Each component's root and parts as HOG glyphs, its deformation costs and its root's ranks.

    Args:
        model: A loaded model; or a set of them, which are drawn one under another.
        survivors: Counts to plot by stage, each under a name such as that of its search.
    """
    if isinstance(model, ModelSet):
        return stacked_pages([draw_model(each, survivors) for each in model])
    cards = [_card(model, index) for index in range(len(model.components))]
    widest = max(card.width for card in cards)
    # An even number keeps mirror pairs side by side.
    across = max(1, _PAGE_WIDTH // (widest + _CARD_GAP) // 2 * 2)
    rows = [
        _joined(cards[first : first + across], _CARD_GAP, pitch=widest)
        for first in range(0, len(cards), across)
    ]
    if survivors:
        chart = draw_survivors(survivors)
        rows.append(_titled(chart, "hypotheses left after each stage", _HEADING))
    page = _titled(_stacked(rows, _CARD_GAP), one_line(model.label), _TITLE)
    return ImageOps.expand(page, _CARD_GAP, BACKGROUND)


def stacked_pages(pages: Sequence[Image.Image]) -> Image.Image:
    return _stacked(pages, 0)


def _card(model: Model, index: int) -> Image.Image:
    component = model.components[index]
    panels = {"root": _grey(root_image(component))}
    if len(component.parts):
        panels["parts"] = _at_anchors(component, part_images(component))
        panels["cost of moving"] = _at_anchors(component, cost_images(component))
    heading = "component {}: {} x {} cells".format(index, *component.window[::-1])
    if model.cascade is not None:
        ranks = model.cascade.components[index].ranks
        heading += f"; ranks by plane: {', '.join(map(str, ranks))}"
    captioned = [_titled(panel, caption, _CAPTION) for caption, panel in panels.items()]
    return _titled(_joined(captioned, _PANEL_GAP), heading, _HEADING)


def _at_anchors(component: Component, images: np.ndarray) -> Image.Image:
    """Each part's image at its anchor in the window, which grows if a part sticks out."""
    corners, size = component.anchors[:, ::-1] * PART_CELL, np.array(images.shape[:0:-1])
    origin = np.minimum(corners.min(axis=0), 0)
    window = np.array(component.window[::-1]) * 2 * PART_CELL
    panel = Image.new("RGB", (np.maximum(corners.max(axis=0) + size, window) - origin).tolist())
    for corner, image in zip(corners - origin, images, strict=True):
        panel.paste(_grey(image), corner.tolist())
    for corner in corners - origin:
        outline = [*corner.tolist(), *(corner + size - 1).tolist()]
        ImageDraw.Draw(panel).rectangle(outline, outline=colour(2))
    return panel


def _grey(image: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(255 * image).astype(np.uint8)).convert("RGB")


def _blank(width: int, height: int) -> Image.Image:
    return Image.new("RGB", (width, height), BACKGROUND)


def _titled(image: Image.Image, text: str, size: int) -> Image.Image:
    title = _blank(math.ceil(font(size).getlength(text)) + 1, round(1.5 * size))
    ImageDraw.Draw(title).text((0, 0), text, fill=TEXT, font=font(size))
    return _stacked([title, image], 0)


def _joined(images: Sequence[Image.Image], gap: int, pitch: int = 0) -> Image.Image:
    """Side by side, each in a column at least `pitch` wide."""
    lefts = np.cumsum([0, *(max(image.width, pitch) + gap for image in images)]).tolist()
    row = _blank(lefts.pop() - gap, max(image.height for image in images))
    for image, left in zip(images, lefts, strict=True):
        row.paste(image, (left, 0))
    return row


def _stacked(images: Sequence[Image.Image], gap: int) -> Image.Image:
    flip = Image.Transpose.TRANSPOSE
    return _joined([image.transpose(flip) for image in images], gap).transpose(flip)
