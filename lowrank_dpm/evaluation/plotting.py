"""Drawing a report's curves."""

import io
import re
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.extras import import_extra
from lowrank_dpm.support.files import write_whole

if TYPE_CHECKING:
    from lowrank_dpm.evaluation.report import Report

_COLOURS = 10  # In Matplotlib's default cycle.
_DASHES = ("-", "--", ":", "-.")
_LEGEND_ROWS = 20
_MISS_RATE_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1)
_FALSE_RATE_RANGE = (1e-3, 10)

_MARK = "Plotted by lowrank-dpm"
_MARKING = {
    **{kind: {"metadata": {"Creator": _MARK}} for kind in ("eps", "pdf", "png", "ps", "svg")},
    **{kind: {"pil_kwargs": {"comment": _MARK}} for kind in ("jpeg", "jpg")},
}
# A document that includes a plot may hold the mark too, but not in these places.
_OUR_PLOT = re.compile(
    rb"\A.{0,1000}%(mark)b"
    rb"|/Creator \(%(mark)b\)[^<>]*>>\nendobj\nxref\n"  # A PDF's own description comes last.
    rb"|\A<\?xml.{0,1000}>Matplotlib v.*<!-- recall at IoU 0\.5 -->"  # Version 0.1 had no mark.
    % {b"mark": _MARK.encode()},
    re.DOTALL,
)
_LARGEST_PLOT_BYTES = 32 << 20


def check_plot_path(path: str | PathLike[str]) -> str:
    """The file format for `path`. Call it before a long evaluation, to fail early."""
    canvas = import_extra("matplotlib.backend_bases", "plot", "plotting").FigureCanvasBase
    kind = Path(path).suffix[1:].lower()
    # PGF would need TeX, and would run the labels through it.
    if kind == "pgf" or kind not in canvas.get_supported_filetypes():
        raise InputError(f"{path}: a plot's name should end in .png, .svg or .pdf")
    return kind


def is_plot(path: Path) -> bool:
    """Whether `save_plot` wrote the file."""
    with path.open("rb") as file:
        return bool(_OUR_PLOT.search(file.read(_LARGEST_PLOT_BYTES)))


def save_plot(report: "Report", path: str | PathLike[str]) -> None:
    """Draw precision against recall, or for Caltech the miss rate against false detections."""
    kind = check_plot_path(path)
    figure = import_extra("matplotlib.figure", "plot", "plotting").Figure(figsize=(5.5, 5))
    axes = figure.subplots()
    lines, names = (_miss_rates if report.miss_rate else _precisions)(axes, report)
    for index, line in enumerate(lines):
        line.set(color=f"C{index % _COLOURS}", linestyle=_DASHES[index // _COLOURS % len(_DASHES)])
    axes.grid(alpha=0.3)
    texts = [axes.set_title(report.source)]
    if lines:
        legend = axes.legend(
            lines,
            names,
            title="log-average miss rate" if report.miss_rate else f"AP ({report.metric})",
            loc="upper left",
            bbox_to_anchor=(1.02, 1),
            borderaxespad=0,
            ncols=-(-len(lines) // _LEGEND_ROWS),
            fontsize="small",
        )
        texts += legend.get_texts()
    for text in texts:
        text.set_parse_math(False)  # A dollar sign in a label is no formula.
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=150, bbox_inches="tight", **_MARKING.get(kind, {}))
    write_whole(Path(path), content.getvalue())


def _precisions(axes: Any, report: "Report") -> tuple[list[Any], list[str]]:
    lines = [
        axes.plot(
            np.append(0, curve.recall), np.append(curve.precision[:1].sum(), curve.precision)
        )[0]
        for curve in report.curves.values()
    ]
    axes.set(xlim=(0, 1.01), ylim=(0, 1.01), xlabel="recall at IoU 0.5", ylabel="precision")
    return lines, [f"{100 * ap:.1f}  {label}" for label, ap in report.ap.items()]


def _miss_rates(axes: Any, report: "Report") -> tuple[list[Any], list[str]]:
    axes.set(xscale="log", yscale="log", xlim=_FALSE_RATE_RANGE, ylim=(_MISS_RATE_TICKS[0], 1.05))
    axes.set(xlabel="false positives per image", ylabel="miss rate")
    axes.set_yticks(_MISS_RATE_TICKS, [f"{tick:.0%}" for tick in _MISS_RATE_TICKS])
    lines = []
    for curve in report.curves.values():
        # Past its last detection a curve stays level, and the average counts it so.
        rates = np.concatenate([[0], curve.false_per_image, [_FALSE_RATE_RANGE[1]]])
        missed = 1 - np.concatenate([[0], curve.recall, [curve.recall.max(initial=0)]])
        lines += axes.plot(np.maximum.accumulate(rates), missed, drawstyle="steps-post")
    return lines, [f"{rate:.1%}  {label}" for label, rate in report.miss_rate.items()]
