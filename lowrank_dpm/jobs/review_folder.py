"""The folder of `evaluate --draw`."""

from pathlib import Path

from lowrank_dpm.datasets import Dataset
from lowrank_dpm.evaluation import Report
from lowrank_dpm.jobs.files.checks import make_folder
from lowrank_dpm.jobs.files.marks import REVIEWED
from lowrank_dpm.jobs.review import draw_mistakes

MOST_DRAWN = 200
_LONGEST_STEM = 50


class MistakeDrawings:
    """`001-NAME.jpg` is the worst image. Making one checks the folder, and writes nothing."""

    def __init__(self, folder: Path, data: Dataset, force: bool) -> None:
        self._folder, stems = folder, {_stem(sample.image) for sample in data}
        numbered = sorted(folder.glob("[0-9][0-9][0-9]-*.jpg"))
        self._earlier = list(filter(REVIEWED.is_on, numbered))
        in_the_way = [path for path in numbered if path.stem[4:] in stems]
        REVIEWED.check_places(self._earlier + in_the_way, [sample.image for sample in data], force)
        make_folder(folder)

    def save(self, report: Report) -> int:
        """Returns how many were drawn. Those of an earlier run go, as they would mix two orders."""
        paths = []
        for rank, image in enumerate(report.mistakes[:MOST_DRAWN], 1):
            paths.append(self._folder / f"{rank:03}-{_stem(image.sample.image)}.jpg")
            REVIEWED.save(draw_mistakes(image), paths[-1])
        for path in set(self._earlier) - set(paths):
            path.unlink(missing_ok=True)
        return len(paths)


def _stem(image: Path) -> str:
    return image.stem[:_LONGEST_STEM]
