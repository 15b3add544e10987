"""Learning a filter from examples: checking them, running the solver, and finding a rank's mu."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from lowrank_dpm.backend import Backend, get_backend
from lowrank_dpm.engine.geometry import padded
from lowrank_dpm.low_rank import proximal
from lowrank_dpm.low_rank.filters import ROUNDING, LowRankFilter, strongest_terms
from lowrank_dpm.support.arrays import Array, to_host
from lowrank_dpm.support.checks import check_number
from lowrank_dpm.support.errors import InputError

_MILD_SHARE = 0.05
"""Of the mu that leaves no filter."""
_RANK_SLACK = 1.1
"""The search for mu stops this near the rank; the few weakest terms are then dropped."""
_MOST_RUNS = 10
_LARGEST_VALUE = 1e12
"""Sums of squares must fit in float32."""


def learn_low_rank_filter(
    examples: Array,
    labels: Array,
    *,
    rank: float | None = None,
    mu: float | None = None,
    weights: Array | None = None,
    backend: str | Backend = "numpy",
    smoothing: float = 0.01,
    tolerance: float = 1e-6,
    iterations: int = 5000,
) -> LowRankFilter:
    """Learn a linear SVM whose planes have a low rank (Yan et al., equation 6 and Algorithm 1).

    It minimises the mean hinge loss plus `mu` times the sum of every plane's singular values, by
    accelerated proximal gradient in float32. On JAX that is one compiled loop, with no autodiff.

    The step sizes are found on the host, and the results are NumPy arrays. With `rank`, the
    result's `mu` and `history` are those of the last run.

    Args:
        examples: (n, planes, rows, columns), of any array library.
        labels: (n,), 1 for the positives and -1 for the negatives.
        rank: The mean rank of a plane, which may be a fraction. The loop is run for a few values of
            `mu` until one gives this rank, and twice more to learn the terms that are left under a
            mild penalty. The result never has a higher rank.
        mu: In place of `rank`, the weight of the penalty. A larger one gives a lower rank.
        weights: (n,), how much each example counts in the mean. None: all alike.
        backend: A name from `available_backends()`, or a `Backend`.
        smoothing: The width over which the hinge's corner is rounded. A smaller one comes closer to
            the optimum, in more iterations.
        tolerance: A run ends when a step promises less than this share of the objective.
        iterations: Or after this many.
    """
    examples, labels, weights = _checked(examples, labels, weights)
    if (rank is None) == (mu is None):
        raise InputError("give either rank or mu, such as rank=2")
    check_number("smoothing", smoothing, 1e-6, 1)
    check_number("tolerance", tolerance, 1e-15, 1)
    check_number("iterations", iterations, 1, 100_000, whole=True)
    if mu is not None:
        check_number("mu", mu, 0, _LARGEST_VALUE)
    else:
        check_number("rank", rank, 1e-6)
    # Plain numbers, since NumPy's would make float32 arrays wider.
    solver_of = partial(
        Solver,
        get_backend(backend),
        labels,
        weights,
        smoothing=float(smoothing),
        tolerance=float(tolerance),
        iterations=int(iterations),
    )
    if mu is not None:
        return solver_of(examples).run(float(mu))
    return _with_terms(terms_for(rank, examples), examples, solver_of)


def _with_terms(terms: int, examples: np.ndarray, solver_of: Callable) -> LowRankFilter:
    """The penalty that removes some terms shrinks the others, so they are then learned again."""
    solver = solver_of(examples)
    search = MuSearch(mild := _MILD_SHARE * solver.crushing_mu(), terms)
    by_terms: dict[int, LowRankFilter] = {}
    for _ in range(_MOST_RUNS):
        learned = solver.run(search.mu)
        by_terms[found := len(learned.factors.planes)] = learned
        if search.is_near(found):
            break
        search.move(found)
    learned = by_terms[min((found for found in by_terms if found >= terms), default=max(by_terms))]
    # A plane's columns can only be mixtures of its examples' columns, and likewise its rows. So
    # holding either to their present span holds the rank, and leaves the other free. The examples
    # keep their shape, so a backend runs the loop that it has compiled.
    for holds_columns in (True, False):
        kept = strongest_terms(learned.filter, terms)
        inverse = np.linalg.pinv(kept, rtol=ROUNDING)
        spanned = kept @ inverse @ examples if holds_columns else examples @ (inverse @ kept)
        learned = solver_of(spanned).run(min(learned.mu, mild))
    return replace(learned, filter=strongest_terms(learned.filter, terms))


def terms_for(rank: Any, like: np.ndarray) -> int:
    """The terms that give a filter of (..., planes, rows, columns) this mean rank; at least one."""
    planes, *sides = like.shape[-3:]
    return max(round(min(rank, *sides) * planes), 1)


class Solver:
    """Some examples made ready for a backend. The settings are those of `proximal.pose`."""

    def __init__(
        self,
        backend: Backend,
        labels: np.ndarray,
        weights: np.ndarray,
        examples: np.ndarray,
        **settings: Any,
    ) -> None:
        if (length := backend.capacity(len(examples))) > len(examples):
            examples, labels, weights = (padded(a, length) for a in (examples, labels, weights))
        self._problem = proximal.pose(examples, labels, weights, 0.0, **settings)
        self._backend, self._zero = backend, np.zeros(examples.shape[1:], np.float32)

    def run(self, mu: float, start: np.ndarray | None = None, bias: float = 0.0) -> LowRankFilter:
        problem = self._problem._replace(mu=mu)
        first = proximal.begin(problem, self._zero if start is None else start, bias)
        last = self._backend.iterate(proximal.step, proximal.should_continue, problem, first)
        return LowRankFilter(
            np.array(last.point.filter),
            proximal.uncentred_bias(problem, last.point),
            mu,
            np.array(last.history[-int(last.iteration) :]),
            bool(proximal.is_settled(problem, last)),
        )

    def crushing_mu(self) -> float:
        return proximal.crushing_mu(self._problem, self._zero)


class MuSearch:
    """A bisection for the mu that leaves a wanted number of terms."""

    def __init__(self, first: float, wanted: int) -> None:
        self.mu, self._wanted, self._too_small, self._too_large = first, wanted, 0.0, math.inf

    def is_near(self, terms: int) -> bool:
        return self._wanted <= terms <= _RANK_SLACK * self._wanted + 1

    def move(self, terms: int) -> None:
        """Choose the next `mu`, after the present one left this other number of terms."""
        if terms > self._wanted:
            self._too_small = self.mu
        else:
            self._too_large = self.mu
        # How far the rank is off guides the search, as long as that stays in the bracket.
        self.mu *= float(np.clip(terms / self._wanted, 0.5, 1.6)) ** 2
        if not self._too_small < self.mu < self._too_large:
            self.mu = math.sqrt(self._too_small * self._too_large)


def _checked(examples: Any, labels: Any, weights: Any) -> tuple[np.ndarray, ...]:
    """As float32 on the host, with weights that sum to 1."""
    examples, labels = _numbers("examples", examples), _numbers("labels", labels)
    if examples.ndim != 4 or 0 in examples.shape:
        mend = "; for one plane, give examples[:, None]" * (examples.ndim == 3)
        raise InputError(f"examples must be (n, planes, rows, columns), not {examples.shape}{mend}")
    weights = np.ones_like(labels) if weights is None else _numbers("weights", weights)
    for name, values in {"labels": labels, "weights": weights}.items():
        if values.shape != examples.shape[:1]:
            raise InputError(f"{len(examples)} examples, but {name} has shape {values.shape}")
    if len(others := labels[abs(labels) != 1]):
        mend = "; turn 0 and 1 into those with 2 * labels - 1" * (not others.any())
        raise InputError(f"labels must be 1 or -1, not {others[0]:g}{mend}")
    if weights.min() < 0:
        raise InputError(f"weights must be 0 or more, not {weights.min():g}")
    if len(np.unique(labels[weights > 0])) < 2:
        raise InputError("labels must have both a 1 and a -1, among the examples that have weight")
    return examples, labels, weights / weights.sum()


def _numbers(name: str, given: Any) -> np.ndarray:
    def on_host(values: Any) -> Any:
        return to_host(values) if is_array_api_obj(values) else values

    try:
        values = [*map(on_host, given)] if isinstance(given, list | tuple) else on_host(given)
        with np.errstate(over="ignore"):
            values = np.asarray(values).astype(np.float32, "C", "same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error})") from error
    if not -_LARGEST_VALUE <= values.min(initial=0) <= values.max(initial=0) <= _LARGEST_VALUE:
        raise InputError(f"{name} has NaN, or values beyond {_LARGEST_VALUE:g}")
    return values
