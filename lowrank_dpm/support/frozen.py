"""What the model's dataclasses share: checked, read-only arrays that stay so when pickled."""

from collections.abc import Container, Iterable
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lowrank_dpm.support.errors import InputError


def check_known(noun: str, names: Iterable[str], known: Container[str]) -> None:
    """Refuse a name that a later release may give a meaning, rather than read a model in part."""
    for name in names:
        if name not in known:
            raise InputError(
                f"{noun} {name!r} is unknown, so a newer lowrank-dpm may have written the file; "
                "upgrade lowrank-dpm"
            )


def frozen_array(
    name: str, values: Any, dtype: DTypeLike, shape: tuple[int | None, ...]
) -> np.ndarray:
    """A checked, read-only copy. None in `shape` stands for any length."""
    array = np.array(values, dtype=dtype, order="C")
    if array.ndim != len(shape) or any(
        wanted not in (None, actual) for wanted, actual in zip(shape, array.shape, strict=True)
    ):
        expected = ", ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"{name} has shape {array.shape}, expected ({expected})")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds values that are not finite")
    array.flags.writeable = False
    return array


class Frozen:
    """Base of frozen dataclasses that normalise their fields in `__post_init__`."""

    def __post_init__(self) -> None:
        pass

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _freeze(self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...]) -> None:
        self._set(name, frozen_array(name, getattr(self, name), dtype, shape))

    def _bound(self, name: str, kind: type, lowest: float, highest: float) -> None:
        """Replace a field by a plain int or float within the given limits."""
        value = getattr(self, name)
        if not lowest <= value <= highest or (kind is int and value != int(value)):
            noun = "a whole number" if kind is int else "a number"
            raise InputError(f"{name} is {value}, expected {noun} from {lowest:g} to {highest:g}")
        self._set(name, kind(value))

    def __reduce__(self) -> tuple[Any, ...]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        return partial(type(self), **values), ()
