"""A filter as a sum of terms of rank one, and its responses (Yan et al., equation 4)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj

from lowrank_dpm.support.arrays import Array, constant
from lowrank_dpm.support.errors import InputError

ROUNDING = 1e-5
"""A singular value under this share of the largest is float32's rounding error."""


class Factors(NamedTuple):
    """The terms of a filter. Each adds `outer(vertical, horizontal)` to one of its planes.

    Attributes:
        planes: (terms,), the index of each term's plane, in rising order.
        vertical: (terms, rows), which includes the singular value.
        horizontal: (terms, columns), of length 1.
    """

    planes: np.ndarray
    vertical: np.ndarray
    horizontal: np.ndarray


@dataclass(frozen=True, eq=False)
class LowRankFilter:
    """What `learn_low_rank_filter` gives. An example scores `(example * filter).sum() + bias`.

    Attributes:
        filter: (planes, rows, columns) float32.
        bias: It is not penalised.
        mu: The weight of the nuclear norm that it was learned with.
        history: (iterations,), the objective after each, with the sharp hinge.
        converged: False if the limit on iterations ended the run.
    """

    filter: np.ndarray
    bias: float
    mu: float
    history: np.ndarray
    converged: bool

    @cached_property
    def factors(self) -> Factors:
        """The filter as separable terms."""
        return factorize(self.filter)

    @property
    def ranks(self) -> np.ndarray:
        """(planes,), the rank of each."""
        return np.bincount(self.factors.planes, minlength=len(self.filter))


def factorize(weights: np.ndarray, terms: int | None = None) -> Factors:
    """The strongest terms of a filter (planes, rows, columns); by default, all that it has."""
    left, values, right = np.linalg.svd(weights, full_matrices=False)
    terms = int((values > ROUNDING * values.max()).sum()) if terms is None else terms
    largest = np.sort(np.argsort(-values, axis=None, kind="stable")[:terms])
    planes, ranks = np.divmod(largest, values.shape[1])
    vertical = left[planes, :, ranks] * values[planes, ranks, None]
    return Factors(planes, vertical, right[planes, ranks])


def strongest_terms(weights: np.ndarray, terms: int) -> np.ndarray:
    """The nearest filter that has only so many terms."""
    nearest = np.zeros_like(weights)
    for plane, vertical, horizontal in zip(*factorize(weights, terms), strict=True):
        nearest[plane] += np.outer(vertical, horizontal)
    return nearest


def apply_low_rank_filter(features: Array, learned: LowRankFilter) -> Array:
    """The score of every window of a feature map, by one pass down and one across for each term.

    It is written against the array API, so it also runs under `jax.jit` and `jax.vmap`.

    Args:
        features: (planes, rows, columns) of any array library, after any axes of a batch.
        learned: From `learn_low_rank_filter`.

    Returns:
        (rows - the filter's rows + 1, columns - its columns + 1) after the batch's axes, in the
        library and on the device of `features`. Entry (y, x) is the score, bias included, of the
        window that starts there. It is empty if the filter does not fit.
    """
    if not isinstance(learned, LowRankFilter) or not is_array_api_obj(features):
        raise InputError(
            "apply_low_rank_filter takes an array and a LowRankFilter, "
            f"not {type(features).__name__} and {type(learned).__name__}"
        )
    planes, height, width = learned.filter.shape
    if (shape := tuple(features.shape))[-3:-2] != (planes,):
        mend = "; put the planes first, with moveaxis(features, -1, -3)" * (shape[-1:] == (planes,))
        raise InputError(f"features must be ({planes}, rows, columns), not {shape}{mend}")
    xp, factors = array_namespace(features), learned.factors
    rows, columns = max(shape[-2] - height + 1, 0), max(shape[-1] - width + 1, 0)
    if features.dtype != xp.float64:
        features = xp.astype(features, xp.float32, copy=False)
    terms = xp.take(features, constant(factors.planes, features), axis=-3)
    vertical, horizontal = (constant(each[..., None, None], features) for each in factors[1:])
    down: Array = sum(terms[..., y : y + rows, :] * vertical[:, y, ...] for y in range(height))
    across = sum(down[..., x : x + columns] * horizontal[:, x, ...] for x in range(width))
    return xp.sum(across, axis=-3) + learned.bias
