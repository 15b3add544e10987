"""The jobs that end in a model file, or in a drawing of one."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowrank_dpm import training
from lowrank_dpm.jobs.detecting import earlier_outputs
from lowrank_dpm.jobs.files.checks import Guard, make_folder
from lowrank_dpm.jobs.piped import STANDARD_INPUT
from lowrank_dpm.jobs.sources import find_sources
from lowrank_dpm.model import Model, ModelSet
from lowrank_dpm.model.loading import load_models, model_file
from lowrank_dpm.model.model_set import with_labels
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import AnyPath, fitted
from lowrank_dpm.video.addresses import is_stream

logger = logging.getLogger(__name__)


def train_to_file(
    data: Any, output: AnyPath, labels: Any = None, *, force: bool = False, **options: Any
) -> ModelSet:
    """Learn as `train_many` does, and save the models. After a crash, the same call resumes.

    Args:
        data: As for `train_many`.
        output: The `.npz` file, which is checked first.
        labels: As for `train_many`.
        force: Whether to replace a file that is not a model.
        **options: Those of `train_many`. Without a `checkpoint`, the checkpoints are kept beside
            the output until it is written.
    """
    from lowrank_dpm.training.svm.checkpoint import CheckpointFolder  # Slow to load.

    check_model_output(Path(output), [], force)
    named = options.pop("checkpoint", None)
    folder = CheckpointFolder(Path(named or fitted(Path(f"{os.fspath(output)}.checkpoint"))))
    make_folder(folder.path)
    try:
        models = training.train_many(data, labels, checkpoint=folder, **options)
        models.save(output)
        for file in () if named else folder.files:
            file.unlink(missing_ok=True)
    except KeyboardInterrupt:
        if any(file.exists() for file in folder.files):
            logger.info("Stopped. The same command resumes from %s.", folder.path)
        raise
    finally:
        if not named:
            with suppress(OSError):
                folder.path.rmdir()  # Succeeds only if it is empty.
    return models


def train_on_first_input(
    inputs: Sequence[str | Path],
    *arguments: Any,
    output: Path | None,
    folders: Sequence[Path],
    force: bool,
    **options: Any,
) -> Model:
    """`train_from_examples` on the first image or frame that `detect_files` would search.

    Args:
        output: A file to save the model in, or None.
        folders: Those for copies and crops, whose earlier contents are no input.
    """
    first = inputs[0]
    if first == STANDARD_INPUT or Path(first).is_fifo() or is_stream(str(first)):
        raise InputError(
            "the examples must be in a file: save a frame, and name it as the first input"
        )
    with ExitStack() as held:
        source = find_sources([first], held, earlier_outputs(folders, inputs))[0]
        if output is not None:
            check_model_output(output, inputs, force)
        image: Any = source.path
        if source.is_video:
            frames = held.enter_context(source.open_video(1))
            if (image := next((frame.pixels for frame in frames), None)) is None:
                raise InputError(f"{source}: there is no frame to take the examples from")
    model = training.train_from_examples(image, *arguments, **options)
    if output is not None:
        model.save(output)
    return model


def convert_model(
    model: AnyPath,
    output: AnyPath,
    *,
    label: str | None = None,
    only: Sequence[str] | None = None,
    operating_point: float | None = None,
    force: bool = False,
) -> ModelSet:
    """Write a voc-release or OpenCV model as a `.npz` file, or a changed copy of any model.

    Args:
        model: A file or a bundled name.
        output: The `.npz` file, which must not be the model's own.
        label: A new name for the class of a single model.
        only: The labels to keep. None: all.
        operating_point: A new default threshold.
        force: Whether to replace a file that is not a model.
    """
    check_model_output(Path(output), [model_file(model)], force)
    models = with_labels(load_models(model), only) if only else list(load_models(model))
    if label is not None:
        if len(models) > 1:
            raise InputError(f"{model} has several labels; choose the one to rename with --only")
        models = [replace(models[0], label=label)]
    if operating_point is not None:
        models = [replace(each, operating_point=operating_point) for each in models]
    (converted := ModelSet(tuple(models))).save(output)
    return converted


def check_model_output(path: Path, inputs: Iterable[AnyPath], force: bool) -> None:
    Guard(inputs, force).check_file(path, "a model", _is_model, [".npz"])


def _is_model(path: Path) -> bool:
    with suppress(InputError):
        return bool(load_models(path))
    return False
