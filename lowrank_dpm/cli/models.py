"""The commands that present a model: `convert`, `show` and `info`."""

import json
import platform
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from lowrank_dpm import __version__
from lowrank_dpm.cli import options
from lowrank_dpm.cli.messages import print_table, print_text, say
from lowrank_dpm.cli.options import argument, option
from lowrank_dpm.cli.outputs import check_model_output, check_output, model_file
from lowrank_dpm.cli.progress import showing_progress
from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.words import counted

if TYPE_CHECKING:
    from lowrank_dpm.engine import Survivors
    from lowrank_dpm.model import Model


def convert(
    model: options.ModelName,
    output: options.ModelOutput,
    label: Annotated[str | None, option("NAME", "A new name for the model's class.")] = None,
    operating_point: Annotated[
        float | None, option("SCORE", "A new default threshold for detect.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Write a voc-release or OpenCV model as a .npz file."""
    from lowrank_dpm import load_model

    check_model_output(output, [model_file(model)], force)
    loaded = load_model(model)
    if label is not None:
        loaded = replace(loaded, label=label)
    if operating_point is not None:
        loaded = replace(loaded, operating_point=operating_point)
    loaded.save(output)
    say(f"Wrote {output}.")


def show(
    model: options.ModelName,
    images: Annotated[
        list[Path] | None,
        argument("IMAGE", "Images and folders to count survivors on. Default: the sample."),
    ] = None,
    output: Annotated[
        Path | None,
        option("FILE.png", "Default: the model's name and .png, in this folder.", "--output", "-o"),
    ] = None,
    backend: options.Backend = "numpy",
    threads: options.Threads = None,
    force: options.Force = False,
) -> None:
    """Draw a model's filters, deformation costs, ranks and survivors.

    The last two need a calibrated model. Survivors are counted at its floor.
    """
    from lowrank_dpm import draw_model, load_model
    from lowrank_dpm.cli.drawn import is_drawing, save_drawing
    from lowrank_dpm.cli.inputs import SAMPLE, find_sources

    loaded, file = load_model(model), model_file(model)
    sources = find_sources(images or [])
    paths = [source.path for source in sources if not source.is_video_file]
    if images and not paths:
        raise InputError("survivors are counted on images, and only videos were given")
    output = output or Path(f"{file.stem}.png")
    inputs = [file, SAMPLE, *(source.path for source in sources)]
    check_output(output, inputs, "one of our drawings", is_drawing, force, [".png", ".jpg"])
    if loaded.cascade is None:
        say("The model is not calibrated, so it has no ranks or survivors.")
        survivors = None
    else:
        survivors = _count_survivors(loaded, paths or [SAMPLE], backend, threads)
    save_drawing(draw_model(loaded, survivors), output)
    say(f"Wrote {output}.")


def _count_survivors(
    model: "Model", images: Sequence[Path], backend: str, threads: int | None
) -> dict[str, "Survivors"]:
    from lowrank_dpm.detector import Detector
    from lowrank_dpm.engine import Survivors
    from lowrank_dpm.model import CASCADES

    totals = {}
    with showing_progress() as progress:
        for search in CASCADES:
            detector = Detector(model, backend, search, model.floor, threads=threads)
            counts: list[Survivors] = []
            for done, found in enumerate(detector.detect_many(images), 1):
                counts += filter(None, found.survivors)
                progress(f"Counting the survivors of {search}", done, len(images))
            if counts:
                totals[search] = Survivors.total(counts)
    return totals


def info(
    source: Annotated[str | None, argument("MODEL", "A bundled name or a model file.")] = None,
    model: Annotated[str | None, option("MODEL", "The same.", "--model", "-m")] = None,
) -> None:
    """List backends and bundled models, or describe a model."""
    from lowrank_dpm import load_model

    names = [name for name in (source, model) if name is not None]
    for name in names:
        _describe_model(load_model(name))
    if not names:
        _describe_installation()


def _describe_installation() -> None:
    from lowrank_dpm.backend import backend_problems, get_backend
    from lowrank_dpm.model.loading import bundled_names
    from lowrank_dpm.parallel.threads import usable_cores

    rows = [
        ["lowrank-dpm", __version__],
        ["python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"],
        ["threads", str(usable_cores())],
        ["bundled models", ", ".join(bundled_names())],
    ]
    for name, problem in backend_problems().items():
        if problem is None:
            state = f"usable, on {', '.join(get_backend(name).devices())}"
        else:
            state = f"not usable: {' '.join(problem.split())}"
        rows.append([f"backend {name}", state])
    print_table(rows, "<<")


def _describe_model(model: "Model") -> None:
    settings = {
        "label": model.label,
        "smallest object": f"{model.min_size:.0f} pixels high; --min-size finds smaller ones",
        "operating point": f"{model.operating_point:.3g}",
        "floor": f"{model.floor:.3g}",
        "calibrated": _calibration_state(model),
        "overlap": f"{model.overlap:g}",
        "cell size": counted(model.cell_size, "pixel"),
        "levels per octave": model.levels_per_octave,
        "extra octave": "yes" if model.extra_octave else "no",
        "enlargement": f"{model.enlargement:.3g}",
        "parts move": "without limit"
        if model.max_displacement is None
        else f"up to {counted(model.max_displacement, 'cell')}",
    }
    for index, component in enumerate(model.components):
        rows, columns = component.window
        text = f"{columns} x {rows} cells, {counted(len(component.parts), 'part')}"
        if model.cascade is not None:
            text += f", root ranks {' '.join(map(str, model.cascade.components[index].ranks))}"
        settings[f"component {index}"] = text
    provenance = {key: value for key, value in model.provenance.items() if key != "calibration"}
    print_table([*settings.items(), *_flattened(provenance)], "<<")
    if "calibration" in model.provenance:
        from lowrank_dpm.calibration import describe

        print_text(f"\n{describe(model)}")


def _calibration_state(model: "Model") -> str:
    if model.cascade is None:
        return "no, so the search is exact"
    return "yes" if model.cascade.saves_time else "yes, but the exact search is faster"


def _flattened(tree: dict, prefix: str = "") -> list[tuple[str, str]]:
    rows = []
    for key, value in tree.items():
        if isinstance(value, dict):
            rows += _flattened(value, f"{prefix}{key}.")
        else:
            rows.append((prefix + key, value if isinstance(value, str) else json.dumps(value)))
    return rows
