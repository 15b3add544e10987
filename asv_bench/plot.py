"""Plot mAP against time, from the results of `compare --json` and of `ablation accuracy`.

    python -m asv_bench.plot run.json work/ docs/images/accuracy-time.png

The peers run the same weights, and are drawn at the exact search's mAP: theirs is not measured.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from asv_bench.comparison.tasks import ONE_CLASS
from asv_bench.comparison.timing import US

_COLOUR = "#1f5fa8"
_LABELLED_BELOW = {"neighborhood", "flex3d", "FFLD2"}
"""Their points lie close to another's."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("times", "folder", "output"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for row in json.loads(options.times.read_text())["rows"]:
        if row["task"] != ONE_CLASS or row["threads"] > 1:
            continue
        ours = row["program"] == US
        name = row["setting"] if ours else row["program"]
        scores = json.loads((options.folder / f"{name if ours else 'exact'}.json").read_text())
        point = row["ms"], 100 * fmean(scores.values())
        kind = US if ours else "peers, same weights (mAP not measured)"
        axes.plot(
            *point,
            "o",
            color=_COLOUR if ours else "grey",
            fillstyle="full" if ours else "none",
            label=kind,
        )
        rise = -15 if name in _LABELLED_BELOW else 8
        axes.annotate(name, point, (0, rise), textcoords="offset points", ha="center")
    entries = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    axes.legend(entries.values(), entries.keys(), loc="lower right", frameon=False)
    axes.set(xscale="log", xlabel="ms per image and class, one thread", ylabel="mAP, VOC2007")
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.margins(x=0.12, y=1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.output, dpi=110)


if __name__ == "__main__":
    main()
