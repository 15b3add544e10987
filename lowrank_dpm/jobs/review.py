"""Drawing the mistakes that an evaluation found."""

from PIL import Image

from lowrank_dpm.drawing.detections import LabelledBox, draw_boxes
from lowrank_dpm.evaluation.mistakes import ImageMistakes, Mistake

_ANNOTATED, _MISSED, _FALSE = "#35e06f", "#ff9f1c", "#ff6b5e"


def draw_mistakes(image: ImageMistakes) -> Image.Image:
    """One of `Report.mistakes`: misses in orange, false alarms in red, other objects in green."""
    annotated = [LabelledBox(box, "", _ANNOTATED) for box in image.sample.boxes]
    return draw_boxes(image.sample.image, [*annotated, *map(_labelled, image.mistakes)])


def _labelled(mistake: Mistake) -> LabelledBox:
    if mistake.score is None:
        return LabelledBox(mistake.box, f"missed {mistake.label}", _MISSED)
    return LabelledBox(mistake.box, f"false {mistake.label} {mistake.score:.2f}", _FALSE)
