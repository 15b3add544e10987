"""Our contenders: a decoded image in, boxes out."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import lowrank_dpm as dpm
from asv_bench.comparison import tasks
from asv_bench.comparison.timing import US, Contender, Row, timed
from lowrank_dpm.engine import SearchOptions
from lowrank_dpm.model import Model
from lowrank_dpm.support.errors import InputError

THREADS = (1, 2)


def object_contenders(models: Sequence[Model], searches: Sequence[str]) -> Iterator[Contender]:
    """Each model alone and all at once, under the searches they support; and a pyramid."""
    if models:
        yield timed(
            Row(tasks.FEATURES, US), dpm.Detector(models[0], search="exact", threads=1).pyramid
        )
    for search in searches:
        able = [model for model in models if _supports(model, search, tasks.THRESHOLD)]
        # A mean over fewer classes must not pass for a mean over all of them.
        subset = "" if len(able) == len(models) else f" ({len(able)} of {len(models)} models)"
        make = partial(dpm.Detector, search=search, threshold=tasks.THRESHOLD)
        for threads, model in product(THREADS, able):
            row = Row(tasks.ONE_CLASS, US, search + subset, threads)
            yield timed(row, make(model, threads=threads).detect)
        for threads in THREADS if len(able) == len(models) > 1 else ():
            row = Row(tasks.all_classes(len(models)), US, search, threads)
            yield timed(row, make(models, threads=threads).detect)


def face_contenders(model: Model, searches: Sequence[str]) -> Iterator[Contender]:
    """At the model's operating point, as the peers run at theirs."""
    for threads in THREADS:
        by_default = dpm.Detector(model, threads=threads)
        yield timed(Row(tasks.ALL_FACES, US, threads=threads), by_default.detect)
    for search, threads in product(searches, THREADS):
        if _supports(model, search, model.operating_point):
            detector = dpm.Detector(model, search=search, min_size=tasks.FACE_SIZE, threads=threads)
            yield timed(Row(tasks.FACES, US, search, threads), detector.detect)


def _supports(model: Model, search: str, threshold: float) -> bool:
    try:
        return SearchOptions(search, threshold).search_for(model) == search
    except InputError:
        return False
