"""Drawing a tracker's lines and zones, with their counts."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from lowrank_dpm.drawing.style import BACKGROUND, TEXT, colour, font, one_line, stroke_for
from lowrank_dpm.images import ImageSource, read_as_shown
from lowrank_dpm.tracking import Total, Tracker
from lowrank_dpm.tracking.places import ALL, Line, Place


def draw_counts(image: ImageSource, tracker: Tracker) -> Image.Image:
    """A new image with the tracker's lines, zones and totals.

    Each place has the colour of its totals, and a line has an arrow that points in.
    """
    drawn = read_as_shown(image)
    canvas, stroke = ImageDraw.Draw(drawn), stroke_for(drawn.size)
    inks = {place.name: colour(number) for number, place in enumerate(tracker.places, 1)}
    for place in tracker.places:
        _draw_place(canvas, place, inks[place.name], stroke, drawn.size)
    letters, totals = font(7 * stroke), tracker.totals
    for row, (name, ink) in enumerate({ALL: TEXT, **inks}.items()):
        text = f"{name}: {_in_words(totals, name)}"
        top, width = row * 9 * stroke, letters.getlength(text) + 2 * stroke
        canvas.rectangle((0, top, width, top + 9 * stroke - 1), fill=BACKGROUND)
        canvas.text((stroke, top), text, fill=ink, font=letters)
    return drawn


def _draw_place(
    canvas: ImageDraw.ImageDraw, place: Place, ink: str, stroke: int, size: tuple[int, int]
) -> None:
    def xy(*points: complex) -> list[tuple[float, float]]:
        return [(point.real, point.imag) for point in points]

    for edge in place.edges:
        canvas.line(xy(*edge), fill=ink, width=stroke)
    if isinstance(place, Line):  # Its ends may lie far outside the image.
        ends = (complex(*np.clip(end, 0, size)) for end in xy(*place.points))
        middle, step = place.nearest(sum(ends) / 2), 5 * stroke * place.inwards
        canvas.polygon(xy(middle + 1j * step, middle + 2 * step, middle - 1j * step), fill=ink)


def _in_words(totals: Sequence[Total], place: str) -> str:
    """Of several labels, only those that have been counted here."""
    own = [total for total in totals if total.place == place]
    words = [
        f"{total.label} {total.entered} in, {total.exited} out"
        for total in own
        if total.entered or total.exited or len(own) == 1
    ]
    return one_line("; ".join(words)) or "none"
