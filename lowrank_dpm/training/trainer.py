"""From annotated pictures to a calibrated model."""

from collections.abc import Callable
from concurrent.futures import Executor
from os import PathLike

from lowrank_dpm.backend import Backend
from lowrank_dpm.datasets import Dataset
from lowrank_dpm.model import Model


def train(
    data: Dataset | str | PathLike[str],
    label: str | None = None,
    *,
    backend: str | Backend = "numpy",
    components: int | None = None,
    parts: int | None = None,
    c: float | None = None,
    levels_per_octave: int | None = None,
    mirror: bool = True,
    tilt: float = 0.0,
    seed: int = 0,
    cache_mb: float = 512,
    cascade: bool = True,
    checkpoint: str | PathLike[str] | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Model:
    """Learn a detector of one label from annotated pictures.

    Unusable boxes and damaged pictures are skipped, logged as warnings and counted in
    `model.provenance["training"]`.

    Args:
        data: A `Dataset`, or a path for `load_dataset`, whose training split is taken.
        label: What to detect; needed only if the data has several labels.
        backend: Searches whole pictures, and calibrates.
        components: How many shapes or poses to learn; with `mirror`, each is a pair of the model's
            components. None: the annotated poses if every object has one, or else 1 to 3 by the
            number of objects, and more if their shapes need it.
        parts: Parts per component, 0 for a rigid detector. None: 8, or fewer in a small window.
        c: The SVM's cost of a margin violation. None: by the number of objects.
        levels_per_octave: The scales per halving at which the model detects. None: 10.
        mirror: Whether an object's mirror image is an object too. Turn it off for signs and text.
        tilt: If not 0, also learn objects that lean by about this many degrees to either side,
            from rotated copies. Meant for roundish objects such as faces.
        seed: The same data, settings and seed give the same model, on any threads or executor.
        cache_mb: The limit in megabytes on the training examples that are kept in memory.
        cascade: Whether to calibrate the fast searches at the end.
        checkpoint: A folder, made if needed, where the state is saved after each round in a file
            named by a digest of the data and settings. The same call resumes from that file.
            It is left for the caller to delete once the model is safely stored.
        threads: CPU threads. None: the cores that this process may use.
        executor: Runs the work on each picture, in place of local threads.
        progress: Called with a task's name, the work done and its total. The units of the
            longest task, "Training", take roughly equal times.

    Raises:
        ValueError: A setting is invalid, the label is unknown, or the data has nothing to learn.
    """
    raise NotImplementedError
