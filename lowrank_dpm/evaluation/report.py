"""The result of an evaluation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from statistics import fmean

from lowrank_dpm.evaluation.alignment import Alignment
from lowrank_dpm.evaluation.curve import Curve
from lowrank_dpm.evaluation.mistakes import ImageMistakes, OperatingPoint, count_confusions
from lowrank_dpm.evaluation.plotting import save_plot
from lowrank_dpm.evaluation.small_objects import SmallMisses


@dataclass(frozen=True, eq=False)
class Report:
    """A detector's accuracy, under the data's labels. All figures run from 0 to 1.

    Attributes:
        metric: The metric's name.
        source: The data, in words.
        ap: The average precision of each label that has objects to find.
        miss_rate: Their log-average miss rates; empty unless the metric is "caltech".
        curves: Their curves, at an overlap of 0.5.
        left_out: The labels that have no object to find, and so are in no mean.
        alignments: What was done to each label's boxes; empty without `align_boxes`.
        operating_points: Each label's precision, recall and F1 at the detector's threshold.
        mistakes: The images that have a miss or a false alarm at that threshold, worst first.
        trained_share: About what share of the images the models were trained on. A renamed copy
            is recognised, but a resized or recompressed one is not.
        small_misses: For each label that has any, the misses that are smaller than the detector
            looks for: `too_small` of all the `misses` are under 0.9 times the least height that
            was searched, and `min_size` reaches all but the smallest twentieth of those.
    """

    metric: str
    source: str
    ap: Mapping[str, float]
    miss_rate: Mapping[str, float]
    curves: Mapping[str, Curve] = field(repr=False)
    left_out: tuple[str, ...]
    alignments: Mapping[str, Alignment]
    operating_points: Mapping[str, OperatingPoint] = field(default_factory=dict)
    mistakes: Sequence[ImageMistakes] = field(default=(), repr=False)
    trained_share: float = 0.0
    small_misses: Mapping[str, SmallMisses] = field(default_factory=dict)

    @property
    def confusions(self) -> dict[tuple[str, str], int]:
        """How often objects of the first label were given the second; the commonest pair first."""
        return count_confusions(self.mistakes)

    @property
    def mean_ap(self) -> float:
        """The mean of `ap`; NaN if every label was left out."""
        return fmean(self.ap.values()) if self.ap else math.nan

    @property
    def mean_miss_rate(self) -> float:
        """The mean of `miss_rate`; NaN if that is empty."""
        return fmean(self.miss_rate.values()) if self.miss_rate else math.nan

    def plot(self, path: str | PathLike[str]) -> None:
        """Draw the curves into a file, such as a PNG, SVG or PDF. Needs the `plot` extra."""
        save_plot(self, path)
