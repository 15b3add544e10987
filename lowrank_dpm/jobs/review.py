"""Drawing the mistakes that an evaluation found."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from lowrank_dpm.drawing.detections import LabelledBox, draw_boxes
from lowrank_dpm.evaluation import Report
from lowrank_dpm.evaluation.mistakes import ImageMistakes, Mistake
from lowrank_dpm.images.writing import save_image
from lowrank_dpm.jobs.files.checks import Guard, make_folder
from lowrank_dpm.jobs.files.marks import Kind, Mark, check_apart, read_mark
from lowrank_dpm.support.files import AnyPath

_MOST_DRAWN, _LONGEST_STEM = 200, 50
_MARK = Mark(Kind.DRAWINGS_OF_MISTAKES)
_ANNOTATED, _MISSED, _FALSE = "#35e06f", "#ff9f1c", "#ff6b5e"


def draw_mistakes(image: ImageMistakes) -> Image.Image:
    """One of `Report.mistakes`: misses in orange, false alarms in red, other objects in green."""
    annotated = [LabelledBox(box, "", _ANNOTATED) for box in image.sample.boxes]
    return draw_boxes(image.sample.image, [*annotated, *map(_labelled, image.mistakes)])


def save_mistakes(report: Report, folder: AnyPath, *, force: bool = False) -> list[Path]:
    """Draw up to 200 images that have mistakes, the worst as `001-NAME.jpg`, and list the files.

    Args:
        report: From `evaluate`.
        folder: Such drawings in it from an earlier call go, as they would mix two orders.
        force: Whether to replace files that this library did not write.
    """
    worst, paths = report.mistakes[:_MOST_DRAWN], []
    earlier = check_mistakes_folder(Path(folder), [each.sample.image for each in worst], force)
    for rank, image in enumerate(worst, 1):
        paths.append(Path(folder, f"{rank:03}-{_stem(image.sample.image)}.jpg"))
        save_image(draw_mistakes(image), paths[-1], str(_MARK))
    for path in earlier - set(paths):
        path.unlink(missing_ok=True)
    return paths


def check_mistakes_folder(folder: Path, images: Sequence[object], force: bool) -> set[Path]:
    """Raise unless the folder can take a drawing of any of these. Returns the earlier drawings."""
    check_apart(None, [folder])
    guard = Guard([image for image in images if isinstance(image, Path)], force)
    numbered, stems = sorted(folder.glob("[0-9][0-9][0-9]-*.jpg")), set(map(_stem, images))
    earlier = {path for path in numbered if read_mark(path) == _MARK}
    for path in numbered:
        if path in earlier or path.stem[4:] in stems:
            guard.check_replaceable(path, "one of our drawings of mistakes", earlier.__contains__)
    make_folder(folder)
    return earlier


def _stem(image: object) -> str:
    return image.stem[:_LONGEST_STEM] if isinstance(image, Path) else "image"


def _labelled(mistake: Mistake) -> LabelledBox:
    if mistake.score is None:
        return LabelledBox(mistake.box, f"missed {mistake.label}", _MISSED)
    return LabelledBox(mistake.box, f"false {mistake.label} {mistake.score:.2f}", _FALSE)
