"""Tables about the installation, about models and about data sets."""

import json
import platform
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from lowrank_dpm import __version__
from lowrank_dpm.cli.messages import print_table, print_text
from lowrank_dpm.support.checks import as_dict
from lowrank_dpm.support.words import counted

if TYPE_CHECKING:
    from lowrank_dpm.datasets.summary import DatasetSummary
    from lowrank_dpm.model import Model


def print_training(models: Iterable["Model"]) -> None:
    """How well each label is found, and what to try for the weak ones."""
    rows, advice = [["label", "objects", "AP", "precision", "recall", "smallest"]], []
    for model in models:
        record = model.provenance["training"]
        held_out = record["held_out"] or {}
        shares = (held_out.get(name) for name in ("ap", "precision", "recall"))
        figures = ["-" if share is None else f"{100 * share:.0f}" for share in shares]
        rows.append([model.label, record["objects"], *figures, f"{model.min_size:.0f} px"])
        if "advice" in held_out:
            advice.append(f"{model.label} is weak: {held_out['advice']}")
    print_table(rows, "<>>>>>")
    note = (
        "Figures are in percent, on held-out images; precision and recall at the default threshold."
    )
    print_text("\n".join([note, *advice]))


def print_examples(models: Iterable["Model"]) -> None:
    """What was learned from partly labelled images, in which no accuracy can be measured."""
    rows = [["label", "examples", "angles", "smallest", "largest"]]
    for model in models:
        angles = "any" if model.provenance["training"]["settings"]["turns"] else "upright"
        sizes = (f"{size:.0f} px" for size in (model.min_size, model.max_size))
        rows.append([model.label, model.provenance["training"]["objects"], angles, *sizes])
    print_table(rows, "<>>>>")


def print_dataset(summary: "DatasetSummary") -> None:
    print_text(f"Format: {summary.format}")
    for name, split in summary.splits.items():
        sizes = " to ".join(dict.fromkeys("{}x{}".format(*size) for size in split.sizes))
        print_text(
            f"\n{f'Split {name}' if name else 'All'}: {counted(split.images, 'image')} of {sizes} "
            f"pixels, {split.without_objects:,} without objects"
        )
        rows = [[label, *each[:3], *each.heights] for label, each in split.labels.items()]
        heading = ["label", "objects", "ignored", "images", "least height", "median", "most"]
        print_table([heading, *rows], "<>>>>>>")
    print_text(f"\n{counted(len(summary.problems), 'problem')}{':' if summary.problems else '.'}")
    for problem in summary.problems:
        print_text(f"  {' '.join(problem.split())}")


def print_installation() -> None:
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


def print_model(model: "Model") -> None:
    from lowrank_dpm.stages import STAGES

    settings = {
        "label": model.label,
        "smallest object": f"{model.min_size:.0f} pixels high; --min-size finds smaller ones",
        "largest object": "any"
        if model.max_size is None
        else f"{model.max_size:.0f} pixels high; --max-size finds larger ones",
        "operating point": f"{model.operating_point:.3g}",
        "floor": f"{model.floor:.3g}",
        "confidence": f"0.5 at a score of {model.confidence_curve.midpoint:.3g}, "
        + ("fitted" if model.confidence else "by the operating point"),
        "calibrated": _calibration_state(model),
        "overlap": f"{model.overlap:g}",
        "box voting": "yes" if model.box_voting else "no",
        "colour": "yes" if model.colour else "no",
        "weights for grey images": "yes" if model.grey else "no",
        **{stage.name.replace("_", " "): stage.in_words(model) for stage in STAGES},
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
    # Any JSON may stand there. What is not our record of a calibration is listed as the rest is.
    provenance, report = as_dict(model.provenance).copy(), ""
    with suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        if provenance.get("calibration") and model.cascade:
            from lowrank_dpm.calibration import describe

            report = f"\n{describe(model)}"
            del provenance["calibration"]
    print_table([*settings.items(), *_flattened(provenance)], "<<")
    if report:
        print_text(report)


def _calibration_state(model: "Model") -> str:
    if model.cascade is None:
        return "no, so the search is exact"
    return "yes" if model.cascade.saves_time else "yes, but the exact search is faster"


def _flattened(tree: dict, prefix: str = "") -> list[tuple[str, str]]:
    rows = []
    for key, value in tree.items():
        if isinstance(value, dict):
            rows += _flattened(value, f"{prefix}{key}.")
        elif key != "fingerprints":
            rows.append((prefix + key, value if isinstance(value, str) else json.dumps(value)))
    return rows
