"""Checking the values that users give."""

import math
from numbers import Integral, Real
from typing import Any

from lowrank_dpm.support.errors import InputError


def check_number(
    name: str, value: object, lowest: float, highest: float = math.inf, *, whole: bool = False
) -> None:
    kind, noun = (Integral, "a whole number") if whole else (Real, "a number")
    if (
        not isinstance(value, kind)
        or isinstance(value, bool)
        or not lowest <= float(value) <= highest
    ):
        limits = (
            f"of {lowest:g} or more" if highest == math.inf else f"from {lowest:g} to {highest:g}"
        )
        raise InputError(f"{name} must be {noun} {limits}, not {value!r}")


def as_dict(value: Any) -> dict[str, Any]:
    """For a model's provenance and its entries, where a file may have any JSON."""
    return value if isinstance(value, dict) else {"provenance": value} if value else {}
