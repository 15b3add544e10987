"""Our contenders: a decoded picture in, boxes out."""

from collections.abc import Iterator, Sequence

import lowrank_dpm as dpm
from asv_bench.comparison import tasks
from asv_bench.comparison.timing import US, Contender, Row, timed
from lowrank_dpm.model import CASCADES, Model

THREADS = {1: "", 2: ", 2 threads"}


def object_contenders(models: Sequence[Model]) -> Iterator[Contender]:
    """Each model alone, its pyramid, and all models at once, under every search they support."""
    for search in ("exact", *CASCADES):
        able = [model for model in models if _supports(model, search, tasks.THRESHOLD)]
        # A mean over fewer classes must not pass for a mean over all of them.
        subset = "" if len(able) == len(models) else f" ({len(able)} of {len(models)} models)"
        for threads, suffix in THREADS.items():
            settings = {"search": search, "threshold": tasks.THRESHOLD, "threads": threads}
            for model in able:
                detector = dpm.Detector(model, **settings)
                yield timed(Row(tasks.ONE_CLASS, US, search + suffix + subset), detector.detect)
                if search == "exact" and threads == 1:
                    yield timed(Row(tasks.FEATURES, US), detector.pyramid)
            if len(able) == len(models) > 1:
                row = Row(tasks.all_classes(len(models)), US, search + suffix)
                yield timed(row, dpm.Detector(models, **settings).detect)


def face_contenders(models: Sequence[Model]) -> Iterator[Contender]:
    """Each model at its operating point, as the peers run at theirs."""
    for model in models:
        for search in ("exact", *CASCADES):
            if not _supports(model, search, model.operating_point):
                continue
            for threads, suffix in THREADS.items():
                detector = dpm.Detector(
                    model, search=search, min_size=tasks.FACE_SIZE, threads=threads
                )
                row = Row(tasks.FACES, US, f"{model.label}, {search}{suffix}")
                yield timed(row, detector.detect)


def _supports(model: Model, search: str, threshold: float) -> bool:
    return search == "exact" or (model.cascade is not None and model.floor <= threshold)
