"""What to search for and how, checked once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from lowrank_dpm.model import Model
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError


class Search(StrEnum):
    """The ways to search an image."""

    EXACT = "exact"
    CASCADE = "cascade"
    NEIGHBORHOOD = "neighborhood"
    FLEX3D = "flex3d"
    COARSE_TO_FINE = "coarse_to_fine"

    @property
    def prunes(self) -> bool:
        return self is not Search.EXACT

    @property
    def compares_scales(self) -> bool:
        """Whether its rules read other scales, so that it needs the whole pyramid at once."""
        return self is Search.FLEX3D

    @property
    def refines(self) -> bool:
        """Whether it searches most scales only around what it finds at the others."""
        return self is Search.COARSE_TO_FINE


FAST_SEARCHES = tuple(search.value for search in Search if search.prunes)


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
    confidence: float | None = None
    towards_floor: float = 0.0
    """How far the default threshold lies on the way from the operating point to the floor."""

    def __post_init__(self) -> None:
        if self.search not in (known := ("auto", *Search)):
            raise InputError(f"unknown search {self.search!r}: choose from {', '.join(known)}")
        limits = {
            "threshold": (-math.inf, math.inf),
            "confidence": (0, 1),
            "min_size": (1, 1e9),
            "max_size": (1, math.inf),
            "overlap": (0, 1),
            "threads": (1, 4096),
        }
        for name, (lowest, highest) in limits.items():
            if (value := getattr(self, name)) is not None:
                check_number(name, value, lowest, highest, whole=name == "threads")
        if self.threshold is not None and self.confidence is not None:
            raise InputError("confidence takes the place of threshold: give one of them")
        if self.min_size and self.max_size and self.min_size > self.max_size:
            raise InputError(f"min_size {self.min_size:g} is over max_size {self.max_size:g}")
        if self.components is not None:
            object.__setattr__(self, "components", tuple(self.components))
            if not self.components:
                raise InputError("components is empty: name at least one, or give None for all")

    @property
    def has_threshold(self) -> bool:
        """Whether the caller chose one, as a score or as a confidence."""
        return self.threshold is not None or self.confidence is not None

    def with_default_threshold(self, towards_floor: float) -> "SearchOptions":
        return replace(self, threshold=None, confidence=None, towards_floor=towards_floor)

    def default_threshold(self, model: Model) -> float:
        return (1 - self.towards_floor) * model.operating_point + self.towards_floor * model.floor

    def threshold_for(self, model: Model) -> float:
        if self.confidence is not None:
            return max(model.confidence_curve.score_at(self.confidence), model.floor)
        return self.default_threshold(model) if self.threshold is None else float(self.threshold)

    def search_for(self, model: Model) -> Search:
        """The search that a model gets. Raises if the options do not suit the model."""
        for index in self.components or ():
            check_number(
                f"a component of {model.label!r}", index, 0, len(model.components) - 1, whole=True
            )
        if self.min_size is None and self.max_size is not None and self.max_size < model.min_size:
            raise InputError(
                f"max_size {self.max_size:g} is under the {model.min_size:g} pixels at which "
                f"{model.label!r} starts: give a min_size too"
            )
        cascade, threshold = model.cascade, self.threshold_for(model)
        if self.search == "auto":
            if cascade is None or threshold < model.floor or not cascade.saves_time:
                return Search.EXACT
            return Search.COARSE_TO_FINE if cascade.coarse_to_fine else Search.NEIGHBORHOOD
        if not (search := Search(self.search)).prunes:
            return search
        if cascade is None:
            cause = f"the model {model.label!r} is not calibrated"
        elif threshold < model.floor:
            cause = (
                f"threshold {threshold:g} is under the floor of {model.label!r}, {model.floor:g}"
            )
        elif search.refines and cascade.coarse_to_fine is None:
            cause = f"the calibration of {model.label!r} has no thresholds for it"
        else:
            return search
        raise InputError(
            f"search {search.value!r} is impossible, as {cause}: use 'auto', or calibrate the model"
        )
