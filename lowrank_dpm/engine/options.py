"""What to search for and how, checked once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lowrank_dpm.engine.rescoring import lowest_needed
from lowrank_dpm.model import CASCADES, Model
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError

COARSE_TO_FINE = "coarse_to_fine"
FAST_SEARCHES = (*CASCADES, COARSE_TO_FINE)
SEARCHES = ("auto", "exact", *FAST_SEARCHES)


@dataclass(frozen=True)
class SearchOptions:
    """`Detector` describes the fields."""

    search: str = "auto"
    threshold: float | None = None
    min_size: float | None = None
    max_size: float | None = None
    overlap: float | None = None
    components: Sequence[int] | None = None
    threads: int | None = None
    towards_floor: float = 0.0
    """How far the default threshold lies on the way from the operating point to the floor."""
    finer_up_to: int = 0
    """Without a `min_size`, objects of half the usual size are sought within so many pixels."""

    def __post_init__(self) -> None:
        if self.search not in SEARCHES:
            raise InputError(f"unknown search {self.search!r}: choose from {', '.join(SEARCHES)}")
        limits = {
            "threshold": (-math.inf, math.inf),
            "min_size": (1, 1e9),
            "max_size": (1, math.inf),
            "overlap": (0, 1),
            "threads": (1, 4096),
        }
        for name, (lowest, highest) in limits.items():
            if (value := getattr(self, name)) is not None:
                check_number(name, value, lowest, highest, whole=name == "threads")
        if self.min_size and self.max_size and self.min_size > self.max_size:
            raise InputError(f"min_size {self.min_size:g} is over max_size {self.max_size:g}")
        if self.components is not None:
            object.__setattr__(self, "components", tuple(self.components))
            if not self.components:
                raise InputError("components is empty: name at least one, or give None for all")

    def check_model(self, model: Model) -> None:
        for index in self.components or ():
            check_number(
                f"a component of {model.label!r}", index, 0, len(model.components) - 1, whole=True
            )
        if self.min_size is None and self.max_size is not None and self.max_size < model.min_size:
            raise InputError(
                f"max_size {self.max_size:g} is under the {model.min_size:g} pixels at which "
                f"{model.label!r} starts: give a min_size too"
            )

    def threshold_for(self, model: Model) -> float:
        if self.threshold is None:
            share = self.towards_floor
            return (1 - share) * model.operating_point + share * model.floor
        return float(self.threshold)

    def search_threshold_for(self, model: Model) -> float:
        """Context rescoring needs lower scores too, as far as the model's cascade finds them."""
        threshold = self.threshold_for(model)
        if model.context is None or threshold < model.floor:
            return threshold
        return max(lowest_needed(model.context, threshold), model.floor)

    def overlap_for(self, model: Model) -> float:
        return model.overlap if self.overlap is None else float(self.overlap)

    def search_for(self, model: Model) -> str:
        """The search that a model gets; raises if a cascade was named that cannot serve."""
        threshold, problem = self.threshold_for(model), None
        if model.cascade is None:
            problem = f"the model {model.label!r} is not calibrated"
        elif threshold < model.floor:
            problem = (
                f"threshold {threshold:g} is under the floor of {model.label!r}, {model.floor:g}"
            )
        refines = model.cascade is not None and model.cascade.coarse_to_fine is not None
        if self.search == "auto":
            if problem or model.cascade is None or not model.cascade.saves_time:
                return "exact"
            return COARSE_TO_FINE if refines else "neighborhood"
        if self.search == COARSE_TO_FINE and not refines:
            problem = problem or f"the calibration of {model.label!r} has no thresholds for it"
        if problem and self.search != "exact":
            raise InputError(
                f"search {self.search!r} is impossible, as {problem}: "
                "use 'auto', or calibrate the model"
            )
        return self.search
